"""The logic of the vLLM plugin, on transformers' states. tests/vllm runs it in the real vLLM."""

import copy
from types import SimpleNamespace

import pytest
from harness import DATA, LLAMA, read_lines

import gramlens
from gramlens._sequences import Marks
from gramlens.vllm._log_probs import LogProbs
from gramlens.vllm._placing import Placer, Stream
from gramlens.vllm._readers import Readers
from gramlens.vllm._request import Request
from gramlens.vllm._settings import TESTED_VERSION, Settings, check_host
from gramlens.vllm._tracker import Sequence, Tracker

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PROBE = str(DATA / "probes/tokens.safetensors")
STORED = read_lines(DATA / "probes/token-risks.jsonl")
PLAN = {"statistics": None, "reads_prompt": False, "reads_answer": True}


@pytest.fixture(scope="module")
def model():
    return transformers.AutoModelForCausalLM.from_pretrained(LLAMA, dtype=torch.float32)


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(DATA / "reasoner")


def states_of(model, tokens, blocks):
    states = []
    layers = [model.model.layers[block] for block in blocks]
    hooks = [it.register_forward_hook(lambda *call: states.append(call[2][0])) for it in layers]
    with torch.no_grad():
        model(torch.tensor([tokens]))
    for hook in hooks:
        hook.remove()
    return states


class Host:
    """Runs a tracker's steps, each with some positions of some requests."""

    def __init__(self, model, **settings):
        config = model.config
        readers = Readers(
            Settings(PROBE, **settings), config.num_hidden_layers, config.hidden_size, None
        )
        self.model, self.tracker = model, Tracker(readers)

    def step(self, *parts):
        requests, rows, row = [], [], 0
        for request, tokens, start, end in parts:
            requests.append((request, row, row + end - start, start))
            states = states_of(self.model, tokens, self.tracker.readers.blocks)
            rows.append([it[start:end] for it in states])
            row += end - start
        self.tracker.step(requests, [torch.cat(block) for block in zip(*rows, strict=True)])


def prompt_length(stored):
    return len(stored["ids"]) - len(stored["each"])


def marks_of(stored):
    response, text = (
        (prompt_length(stored), len(stored["ids"])),
        (stored["response"], stored["bounds"]),
    )
    return Marks(0, stored["ids"], 0, response, None, text)


def assert_is_pytorchs(result, stored):
    assert result["risk"] == pytest.approx(stored["risk"], abs=1e-4) and not result["warnings"]
    for key in ("token_risks", "sentence_risks"):
        assert result[key] == [pytest.approx(it, abs=1e-4) for it in stored[key]]


def tag(key, index=0, statistics=None):
    return {"key": key, "index": index, "statistics": statistics}


def test_chunks_prefix_hits_preemption_and_further_steps_give_pytorchs_risks(model):
    host, (first, second, _) = Host(model), STORED
    tracker, a, b = host.tracker, first["ids"], second["ids"]
    prompts = prompt_length(first), prompt_length(second)
    # These are two choices of one request. The second finds its first 8 tokens in the prefix cache.
    tracker.join("0_x", tag("x", None), prompts[0], prompts[0])
    tracker.join("1_x", tag("x", None), prompts[1], prompts[1])
    host.step(("0_x", a, 0, 5), ("untagged", b, 0, 3))
    host.step(("1_x", b, 8, prompts[1] + 2), ("0_x", a, 5, prompts[0] + 4))
    assert tracker.token_risks([("gone", 0, 0, 9), ("x", 0, 1, 99)]) == [
        [],
        pytest.approx(first["each"][1:4], abs=1e-4),
    ]

    # A step that ran ahead had a token that is dropped, and the request starts over.
    known = prompts[0] + 5
    host.step(("0_x", [*a[: known - 1], 9, 9], known - 1, known + 1))
    tracker.join("0_x", tag("x", None), prompts[0], known)
    host.step(("0_x", a, 0, 3))
    host.step(("0_x", a, 3, len(a)), ("1_x", b, prompts[1] + 2, len(b) - 1))
    assert_is_pytorchs(tracker.score("x", 0, marks_of(first)), first)

    # The second has no row for its last token, until another request runs that.
    assert tracker.score("x", 1, marks_of(second))["risk"] is None
    tracker.join("further", tag("x", 1), len(b), len(b))
    host.step(("1_x", [*b[:-1], 9], len(b) - 1, len(b)), ("further", b, 16, len(b)))
    assert_is_pytorchs(tracker.score("x", 1, marks_of(second)), second)


def test_released_requests_hold_nothing_and_leave_their_budget_to_others(model):
    stored, start = STORED[0], prompt_length(STORED[0])
    # A row of two blocks takes 640 bytes, so the probe's half of the budget holds one answer.
    host = Host(model, budget=2 * 640 * 40)
    for key in "abc":
        host.tracker.join(key, tag(key), start, start)
        host.tracker.join("other", tag(f"other {key}"), start, start)
        host.step(*((it, stored["ids"], 0, len(stored["ids"])) for it in (key, "other")))
        assert_is_pytorchs(host.tracker.score(key, 0, marks_of(stored)), stored)
        other = host.tracker.score(f"other {key}", 0, marks_of(stored))
        assert other["risk"] is None and "budget" in other["warnings"][0]["message"]
        host.tracker.release(key)
        host.tracker.release(f"other {key}")
    # An aborted request may reach the worker after its release.
    host.tracker.join("late", tag("a"), start, start)
    assert len(host.tracker) == 0 and not host.tracker.is_busy


def test_step_that_fails_costs_a_risk_and_raises_nothing(model):
    tracker = Host(model).tracker
    tracker.join("a", tag("a"), 2, 2)
    tracker.step([("a", 0, 3, 0)], [torch.zeros(3, 5)] * 2)
    result = tracker.score("a", 0, Marks(0, [0] * 3, 0, (2, 3), None))
    assert result["risk"] is None and "shape" in result["warnings"][0]["message"]


def test_requests_statistics_are_the_oracles(model):
    request, expected = (
        read_lines(LLAMA / f"{name}.jsonl")[0] for name in ("requests", "expected")
    )
    host, tokens, start = Host(model, layers=(1,)), request["tokens"], request["response_start"]
    statistics = host.tracker.readers.checked({"statistics": ["hidden_score"], "layers": [0, 1]})
    host.tracker.join("a", tag("a", 0, statistics), start, start)
    host.step(("a", tokens, 0, len(tokens)))
    result = host.tracker.score("a", 0, Marks(0, tokens, 0, (start, len(tokens)), None))
    assert result["hidden_score"] == pytest.approx(expected["hidden_score"][:2], abs=1e-4)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"statistics": ["attention_score"]}, "no attention_score"),
        ({"statistics": ["hidden_score"], "layers": [1]}, "layer 1 is not among"),
        ({"statistics": ["hidden_score"], "span": 1}, "span must be"),
        ({"perturb": "numbers"}, "no option 'perturb'"),
        (True, "must be an object"),
    ],
)
def test_statistics_that_vllm_cannot_give_are_refused(model, asked, cause):
    with pytest.raises(gramlens.SpecError, match=cause):
        Host(model).tracker.readers.checked(asked)


def test_other_versions_and_features_are_refused_by_name():
    ranks = {f"{it}_parallel_size": 1 for it in ("pipeline", "data", "prefill_context")}
    config = SimpleNamespace(
        **dict.fromkeys(["speculative_config", "kv_transfer_config", "lora_config"]),
        model_config=SimpleNamespace(runner_type="generate"),
        cache_config=SimpleNamespace(kv_sharing_fast_prefill=False),
        parallel_config=SimpleNamespace(**ranks, enable_batch_sharded_sampling=False),
    )
    check_host(f"{TESTED_VERSION}+cu130", config)
    with pytest.raises(gramlens.UsageError, match="this is 0.99.0"):
        check_host("0.99.0", config)
    other = copy.deepcopy(config)
    other.parallel_config.pipeline_parallel_size = 2
    with pytest.raises(gramlens.UsageError, match="--pipeline-parallel-size"):
        check_host(TESTED_VERSION, other)
    with pytest.raises(gramlens.SpecError, match="no setting 'layer'"):
        Settings.of(SimpleNamespace(additional_config={"gramlens": {"probe": "p", "layer": 1}}))


def spelled(tokenizer, *pieces):
    return [it for piece in pieces for it in tokenizer.encode(piece, add_special_tokens=False)]


@pytest.mark.parametrize(
    ("content", "first", "bounds", "needs_step"),
    [
        # The tokens are <think> é é </think> \n é é Z ! and the end of the turn, é taking two.
        ("éZ!", 5, [0, 0, 1, 2, 3], False),
        ("\néZ!", 5, [1, 1, 2, 3, 4], False),
        ("<think>é</think>\néZ", 5, [17, 17, 18, 19], False),
        ("", 0, [0], False),
        ("éZ!", 5, [0, 0, 1, 2, 3], True),
    ],
)
def test_content_is_found_after_the_reasoning(tokenizer, content, first, bounds, needs_step):
    tokens = spelled(tokenizer, "<think>", "é", "</think>", "\n", "é", "Z", "!")
    tokens += [] if needs_step else [tokenizer.eos_token_id]
    finished = Request(PLAN, Placer(tokenizer), 99, []).finish(0, [7, 7], tokens, content)
    whole, _, response, text = finished.scored[2]
    assert response == (2 + first, 2 + first + len(bounds) - 1) and text == (content, bounds)
    assert finished.further_prompt == (whole if needs_step else None) and not finished.warnings


def test_stop_string_inside_a_token_and_the_models_limit(tokenizer):
    tokens = spelled(tokenizer, "It", " is")
    assert Placer(tokenizer).place([], tokens, "It i") == (0, 2, ("It i", [0, 2, 4]), True)
    finished = Request(PLAN, Placer(tokenizer), 4, []).finish(0, [7, 7], tokens, "It is")
    assert finished.scored[2][2] == (2, 3) and finished.further_prompt is None
    assert [it["code"] for it in finished.warnings] == ["last_token_unread"]


def test_answer_is_not_taken_for_the_same_words_in_unmarked_reasoning(tokenizer):
    placer, tokens = Placer(tokenizer), spelled(tokenizer, "Z", "?", "|", "Z", "!")
    assert placer.place([], tokens[:4], "Z")[:2] == (3, 4)
    stream, news = Stream(placer, []), []
    for count, content in ((3, ""), (4, "Z"), (5, "Z!")):
        stream.risks = [0.1, 0.1, 0.1, 0.8, 0.9][: count - 1]
        news += stream.news(tokens[:count], content)
    assert news == [{"start": 0, "end": 1, "risk": 0.8}]


def test_reasoning_that_the_prompt_opened_and_nothing_closed_is_no_answer(tokenizer):
    placer, prompt = Placer(tokenizer), spelled(tokenizer, "]", "<think>", "\n")
    assert placer.place(prompt, spelled(tokenizer, "Z", "?"), "Z?")[:2] == (0, 0)
    tokens = spelled(tokenizer, "Z", "</think>", "Z")
    assert placer.place(prompt, tokens, "Z</think>Z") == (2, 3, ("Z</think>Z", [9, 10]), True)


def test_log_probs_are_those_of_the_models_own_logits():
    logits = torch.randn(40, 50, generator=torch.Generator().manual_seed(0))
    sequences, log_probs = [Sequence(at, 1) for at in range(40)], LogProbs()
    log_probs.wanted = [(at, sequences[at], 5) for at in range(1, 40)]
    expected = torch.distributions.Categorical(logits=logits.clone())
    log_probs.take_logits(logits)
    # A grammar masks this token.
    logits[:, 49] = -torch.inf
    log_probs.take_tokens(torch.arange(40)[:, None])
    log_probs.download()
    both = torch.stack([expected.log_prob(torch.arange(40)), expected.entropy()], 1).tolist()
    assert [it.predictions[5] for it in sequences[1:]] == [
        pytest.approx(it, abs=1e-5) for it in both[1:]
    ]
    assert not sequences[0].predictions


def test_question_starts_at_the_last_copy_of_its_text(tokenizer):
    before = spelled(tokenizer, "Zé?", "\n")
    prompt = [*before, *spelled(tokenizer, "Zé?", "]")]
    assert Placer(tokenizer).question_start(prompt, "Zé?") == len(before)


@pytest.mark.parametrize("stride", [1, 2, 5])
def test_streamed_risks_have_the_offsets_of_the_finished_answer(tokenizer, stride):
    stored, placer = STORED[1], Placer(tokenizer)
    reasoning = spelled(tokenizer, "<think>", "😀", "</think>")
    tokens = reasoning + stored["ids"][prompt_length(stored) :]
    text = placer.decoded(tokens)[0]
    risks, stream, news = [0.0] * len(reasoning) + stored["each"], Stream(placer, []), []
    for count in [*range(1, len(tokens), stride), len(tokens)]:
        stream.risks = risks[:count]
        sent = placer.decoded(tokens[:count])[0].rstrip("\ufffd")[text.index("</think>") + 8 :]
        news += stream.news(tokens[:count], sent.lstrip())
    assert news == stored["token_risks"]
