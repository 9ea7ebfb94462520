"""Token probes in `observe`, and the states that it saves for `train`."""

import json
from pathlib import Path

import pytest
from harness import DATA, LLAMA, read_lines

import gramlens
from gramlens._text import decoded, hidden_tokens

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

PROBE = DATA / "probes/tokens.safetensors"


@pytest.fixture(scope="module")
def model():
    return transformers.AutoModelForCausalLM.from_pretrained(LLAMA, dtype=torch.float32)


def tokenizer_of(name):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(DATA / f"text/{name}.tokenizer.json")
    )


def flat(risks):
    return [it[key] for it in risks for key in ("start", "end", "risk")]


def test_forward_pass_gives_pytorchs_token_risks(model):
    stored = read_lines(DATA / "probes/token-risks.jsonl")
    options = {"probe": PROBE, "statistics": [], "tokenizer": tokenizer_of("bytes")}
    with gramlens.observe(model, **options) as observer:
        for it in stored:
            model(torch.tensor([it["ids"]]))
    requests = [
        {
            "sequence": at,
            "response_start": len(it["ids"]) - len(it["each"]),
            "response": it["response"],
        }
        for at, it in enumerate(stored)
    ]
    *results, other = observer.results([*requests, requests[0] | {"response": "It is 2."}])
    for result, expected in zip(results, stored, strict=True):
        assert result["risk"] == pytest.approx(expected["risk"], abs=1e-4)
        for level in ("token_risks", "sentence_risks"):
            assert flat(result[level]) == pytest.approx(flat(expected[level]), abs=1e-4)
    assert "is not the text" in other["error"]


def test_generation_gives_pytorchs_token_risks(model):
    for stored in read_lines(DATA / "probes/generated-risks.jsonl"):
        with gramlens.observe(model, probe=PROBE, statistics=[]) as observer:
            model.generate(torch.tensor([stored["ids"][:-6]]), do_sample=False, max_new_tokens=6)
        [result] = observer.results()
        expected = [
            {"start": at, "end": at + 1, "risk": it} for at, it in enumerate(stored["each"])
        ]
        assert flat(result["token_risks"]) == pytest.approx(flat(expected), abs=1e-4)


@pytest.mark.parametrize(
    "name", sorted(it.name.split(".")[0] for it in DATA.glob("text/*.tokenizer.json"))
)
def test_bounds_are_where_a_decoded_prefix_ends(name):
    tokenizer = tokenizer_of(name)
    tokens = tokenizer.encode("It is the 😀😀 of e\u0301 東京. So", add_special_tokens=False)
    text, bounds = decoded(tokenizer, tokens, hidden_tokens(tokenizer))
    prefixes = [
        tokenizer.decode(tokens[:end], skip_special_tokens=True) for end in range(len(tokens) + 1)
    ]
    assert text == prefixes[-1] and bounds == sorted(bounds)
    whole = [(bound, it) for bound, it in zip(bounds, prefixes, strict=True) if "\ufffd" not in it]
    assert len(whole) > 5 and all(text[:bound] == prefix for bound, prefix in whole)


def test_states_of_a_family_that_the_engine_lacks_train_both_kinds_of_probe(tmp_path: Path):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=320, n_embd=32, n_layer=2, n_head=2)
    model, tokenizer = transformers.GPT2LMHeadModel(config).eval(), tokenizer_of("bytes")
    path, records = tmp_path / "states.safetensors", []
    options = {"tokenizer": tokenizer, "statistics": []}

    def results(observer, at):
        prompt = tokenizer.encode(f"Q{at}:", add_special_tokens=False)
        response = tokenizer.encode(f"é{'x#'[at % 2]}", add_special_tokens=False)
        model(torch.tensor([prompt + response]))
        return observer.results([{"sequence": 0, "response_start": len(prompt)}])

    with gramlens.observe(model, save_states=path, **options) as observer:
        for at in range(30):
            records += [it | {"wrong_spans": ["#"][: at % 2]} for it in results(observer, at)]
        records += observer.results([{"sequence": 5}])
    with pytest.raises(gramlens.UsageError, match="inside the `with` block"):
        observer.results([{"sequence": 0}])

    saved = safetensors.load_file(path)
    tokens = saved["tokens"][: saved["offsets"][1]]
    output = model(tokens[None], output_hidden_states=True)
    torch.testing.assert_close(saved["block:0"][: len(tokens)], output.hidden_states[1][0])
    torch.testing.assert_close(
        saved["log_prob"][len(tokens) - 1], output.logits[0, -2].log_softmax(0)[tokens[-1]]
    )

    whole = gramlens.train(records, states=path)
    assert list(whole.figures["comparison"]) == ["states", "log_prob", "combined"]
    assert whole.figures["left_out"] == {"error": 1}, json.dumps(whole.figures)
    probe = gramlens.train(records, states=path, per_token=True)
    with gramlens.observe(model, probe=probe, **options) as observer:
        [result] = results(observer, 41)
    assert [(it["start"], it["risk"] > 0.5) for it in result["token_risks"]] == [
        (0, False),
        (1, True),
    ]


def test_sequences_that_wait_at_the_end_are_saved_once(model, tmp_path: Path):
    for asks_inside in (False, True):
        with gramlens.observe(model, save_states=tmp_path / "states", layers=1) as observer:
            model.generate(torch.tensor([[5, 6], [7, 8]]), do_sample=False, max_new_tokens=3)
            if asks_inside:
                observer.results([{"sequence": 0}], keep=True)
            model.generate(torch.tensor([[9]]), do_sample=False, max_new_tokens=3)
        saved = safetensors.load_file(tmp_path / "states")
        assert saved["response"].tolist() == [[2, 5], [2, 5], [1, 4]]
        assert len(observer.results()) == 3


def test_special_tokens_have_no_text_unless_they_are_tags_of_reasoning():
    tokenizer = tokenizer_of("bytes")
    tokenizer.add_special_tokens({"additional_special_tokens": ["</think>"]})
    tokens = tokenizer.encode("Q</think>L</s>", add_special_tokens=False)
    hidden = hidden_tokens(tokenizer)
    assert decoded(tokenizer, tokens, hidden) == ("Q</think>L", [0, 1, 9, 10, 10])
