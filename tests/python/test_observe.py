"""`observe` on transformers' own models, against the oracle."""

import copy
from pathlib import Path
from typing import Any

import pytest
from compare import check
from harness import DATA, LLAMA, Json, plain, read_lines, smollm2_cases

import gramlens

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
reference = pytest.importorskip("reference")
ATTENTIONS = pytest.importorskip("transformers.modeling_utils").ALL_ATTENTION_FUNCTIONS

PROMPTS = [[5, 6, 7, 8, 9, 10, 11], [20, 21, 22], [30, 31, 32, 33, 34]]
GEOMETRIC = list(reference.STATISTICS)


def load(name: str | Path = LLAMA, attention: str = "sdpa", dtype: Any = torch.float32) -> Any:
    kind = transformers.AutoModelForCausalLM
    return kind.from_pretrained(name, dtype=dtype, attn_implementation=attention)


def padded(sequences: list[list[int]], side: str = "left") -> Json:
    def pad(rows: list[list[int]]) -> Any:
        tensors = list(map(torch.tensor, rows))
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_side=side)

    return {"input_ids": pad(sequences), "attention_mask": pad([[1] * len(s) for s in sequences])}


def observed(model: Any, requests: list[Json], side: str, **options: Any) -> list[Json]:
    """One batch for each request, with its variants."""
    marks = []
    with gramlens.observe(model, **options) as observer, torch.inference_mode():
        for request in requests:
            first = len(observer)
            model(**padded([request["tokens"], *request.get("variants", [])], side))
            own = {key: request[key] for key in ("id", "response_start") if key in request}
            marks.append(own | {"sequence": first, "variants": range(first + 1, len(observer))})
    return plain(observer.results(marks))


def assert_equals_the_oracle(
    results: list[Json], sequences: list[list[int]], first: Any = None
) -> None:
    """`first` has the start of each one's span."""
    model, spans = reference.load_model(LLAMA), first or [0] * len(sequences)
    for result, tokens, start in zip(results, sequences, spans, strict=True):
        assert result.get("error") is None and result["token_count"] == len(tokens)
        expected = reference.score_sequence(model, tokens, slice(start, None), 0.0)
        for name in GEOMETRIC:
            assert result[name] == pytest.approx(expected[name], abs=5e-4)


def mean_log_prob(model: Any, tokens: list[int], start: int) -> Any:
    logs = model(torch.tensor([tokens])).logits[0, start - 1 : -1].log_softmax(-1)
    return pytest.approx(logs[range(len(logs)), tokens[start:]].mean().item(), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "attention", "side"),
    [
        ("llama", "sdpa", "left"),
        ("llama", "sdpa", "right"),
        ("llama", "eager", "left"),
        ("mistral", "sdpa", "left"),
        ("qwen2", "sdpa", "right"),
        ("qwen3", "sdpa", "left"),
        ("gemma3-text", "sdpa", "right"),
        ("gemma3-multimodal", "sdpa", "left"),
    ],
)
def test_padded_batches_give_the_oracles_values(name: str, attention: str, side: str) -> None:
    folder = DATA / "models" / name
    model, requests = load(folder, attention), read_lines(folder / "requests.jsonl")
    check(read_lines(folder / "expected.jsonl"), observed(model, requests, side), "exact")
    results = observed(model, requests, side, span="response", ridge=0.001)
    check(read_lines(folder / "expected-response-ridge.jsonl"), results, "exact")


@pytest.mark.hub
def test_real_model_gives_the_oracles_values() -> None:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    requests, expected = smollm2_cases()
    tokenizer = reference.load_tokenizer(name, requests)
    for request in requests:
        request["tokens"], *request["variants"] = reference.token_sequences(request, tokenizer)
    # An observer sees only tokens, so it cannot tell that a text answer lacks alternatives.
    for record in expected:
        record["warnings"] = [it for it in record["warnings"] if it["code"] != "no_alternatives"]
    results = observed(load(name), requests, "left")
    check(expected, results, "exact")


@pytest.mark.parametrize("name", ["linear", "mlp", "transformer"])
def test_probes_give_pytorchs_risks(name: str) -> None:
    requests, probe = read_lines(DATA / "probes/risks.jsonl"), DATA / f"probes/{name}.safetensors"
    expected = pytest.approx([it[name] for it in requests], abs=1e-4)
    results = observed(load(), requests, "left", probe=probe, statistics=[])
    assert [it["risk"] for it in results] == expected
    if name == "linear":
        prompts = [{"tokens": it["tokens"][: it["response_start"]]} for it in requests]
        results = observed(load(), prompts, "right", probe=probe, statistics=[])
        assert [it["risk"] for it in results] == expected


def test_log_probabilities_of_a_pass_are_the_oracles() -> None:
    requests = read_lines(LLAMA / "requests.jsonl")
    results = observed(load(), requests, "right", statistics="log_prob")
    for result, stored in zip(results, read_lines(LLAMA / "token-scores.jsonl"), strict=True):
        for key in ("mean", "min", "entropy"):
            assert result["log_prob"][key] == pytest.approx(stored["log_prob"][key], abs=1e-3)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"use_cache": False},
        {"prefill_chunk_size": 2},
        {"return_dict_in_generate": True},
        {"guidance_scale": 1.1},
    ],
)
def test_generate_gives_the_scores_of_what_it_returns(how: Json) -> None:
    model = load()

    def generate(stop: int | None) -> list[list[int]]:
        torch.manual_seed(0)
        sampling = {"do_sample": True, "temperature": 50.0, "max_new_tokens": 8}
        output = model.generate(
            **padded(PROMPTS), **sampling, **how, eos_token_id=stop, pad_token_id=0
        )
        return getattr(output, "sequences", output)[:, 7:].tolist()

    stop = generate(None)[1][4]
    unobserved = generate(stop)
    with gramlens.observe(model, statistics=[*GEOMETRIC, "log_prob"], span="response") as observer:
        assert generate(stop) == unobserved
    responses = [it[: it.index(stop)] if stop in it else it for it in unobserved]
    assert len(responses[1]) <= 4 < len(responses[0])

    results, sequences = observer.results(), list(map(list.__add__, PROMPTS, responses))
    assert_equals_the_oracle(results, sequences, list(map(len, PROMPTS)))
    for result, tokens, response in zip(results, sequences, responses, strict=True):
        start = len(tokens) - len(response)
        assert result["log_prob"]["mean"] == mean_log_prob(model, tokens, start)


def test_sums_of_pytorchs_kernel_are_caught_unless_it_rounds_the_queries() -> None:
    from gramlens._sums import attend_with_sums

    queries, keys, values = torch.randn(3, 2, 4, 20, 8, generator=torch.Generator().manual_seed(0))
    logits = queries @ keys.mT / 8**0.5
    expected = logits.where(torch.ones(20, 20).tril().bool(), -torch.inf).logsumexp(-1)

    def attend() -> Any:
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(queries, keys, values, is_causal=True)

    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            output, sums = attend_with_sums(attend, queries)
            assert torch.equal(output, attend()) and torch.allclose(sums, expected, atol=1e-5)
    with torch.autocast("cpu", torch.bfloat16):
        assert attend_with_sums(attend, queries)[1] is None


def test_rejected_drafts_leave_no_rows_and_no_log_probabilities() -> None:
    model, prompt = load(), [5, 6, 7, 8, 5, 6, 9, 5, 6]
    rows: list[int] = []
    model.model.norm.register_forward_hook(lambda *call: rows.append(call[2].shape[1]))
    with gramlens.observe(model, statistics=[*GEOMETRIC, "log_prob"]) as observer:
        how = {"prompt_lookup_num_tokens": 3, "max_new_tokens": 6}
        [tokens] = model.generate(torch.tensor([prompt]), **how).tolist()
    [result] = observer.results()
    assert sum(rows) > len(tokens)
    assert_equals_the_oracle([result], [tokens])
    assert result["log_prob"]["mean"] == mean_log_prob(model, tokens, len(prompt))


def test_response_of_one_token_is_read_and_a_returned_cache_is_as_without_observe() -> None:
    model = load()
    with gramlens.observe(model, span="response") as observer:
        output = model.generate(**padded(PROMPTS), max_new_tokens=1, return_dict_in_generate=True)
    assert output.cache.get_seq_length() == 7
    sequences = list(map(list.__add__, PROMPTS, output.sequences[:, 7:].tolist()))
    assert_equals_the_oracle(observer.results(), sequences, list(map(len, PROMPTS)))


def test_stop_token_that_is_turned_off_cuts_nothing() -> None:
    model, prompt = load(), torch.tensor([PROMPTS[0]])
    model.generation_config.eos_token_id = model.generate(prompt, max_new_tokens=1)[0, -1].item()
    with gramlens.observe(model, ridge=0.1) as observer:
        model.generate(prompt, max_new_tokens=3, eos_token_id=None)
        model.generate(prompt, max_new_tokens=3)
    assert [it["token_count"] for it in observer.results()] == [10, 7]


def test_second_turn_continues_sequences_that_stopped_at_different_times() -> None:
    model, batch = load(), padded(PROMPTS[:2])
    cache = transformers.DynamicCache(config=model.config)
    stop = model.generate(**batch, max_new_tokens=1)[0, -1].item()
    how = {"do_sample": True, "temperature": 50.0, "max_new_tokens": 3, "pad_token_id": 0}
    with gramlens.observe(model) as observer:
        first = model.generate(**batch, cache=cache, max_new_tokens=3, eos_token_id=stop)
        assert [it["token_count"] for it in observer.results(keep=True)] == [7, 6]
        prompts = torch.cat([first, torch.tensor([[40], [41]])], 1)
        mask = torch.nn.functional.pad(batch["attention_mask"], (0, 4), value=1)
        second = model.generate(prompts, attention_mask=mask, cache=cache, eos_token_id=None, **how)
    lengths = [it["token_count"] for it in observer.results()]
    assert lengths == [second.shape[1], second.shape[1] - 4]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_attention_that_is_not_a_plain_causal_softmax_is_refused(attention: str) -> None:
    def tiny(kind: str, **more: Any) -> Any:
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.AutoConfig.for_model(kind, vocab_size=50, **sizes, **more)
        return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)

    both_ways = load(attention=attention)
    both_ways.config.is_causal = False
    for model in (both_ways, tiny("falcon", alibi=True)):
        with pytest.raises(gramlens.ModelError, match="leave out"), gramlens.observe(model):
            model(torch.tensor([PROMPTS[0]]))
        with gramlens.observe(model, statistics="hidden_score") as observer:
            model(torch.tensor([PROMPTS[0]]))
        assert observer.results()[0]["token_count"] == 7


def test_calls_that_share_a_cache_continue_its_sequences() -> None:
    model, tokens = load(), torch.tensor([PROMPTS[0]])
    cache = transformers.DynamicCache(config=model.config)
    with gramlens.observe(model) as observer, torch.no_grad():
        model(tokens[:, :4], None, None, cache)
        assert_equals_the_oracle(observer.results(keep=True), [PROMPTS[0][:4]])
        unknown = copy.deepcopy(cache)
        model.model(tokens[:, 4:], None, None, cache)
        model(tokens[:, 4:], None, None, unknown)
    whole, partial = observer.results()
    assert_equals_the_oracle([whole], [PROMPTS[0]])
    assert "positions 0..4 of sequence 1 were not observed" in partial["error"]
    assert observer.results() == []


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_output_and_other_models_are_untouched_and_all_is_restored(attention: str) -> None:
    model, other, batch = load(attention=attention), load(attention=attention), padded(PROMPTS)
    module = transformers.models.llama.modeling_llama

    def state() -> list[Any]:
        own = [(set(vars(it)), len(it._forward_hooks)) for it in model.modules()]
        return [
            own,
            dict(ATTENTIONS),
            dict(ATTENTIONS._local_mapping),
            module.eager_attention_forward,
        ]

    logits, before = model(**batch).logits, state()
    first, second = gramlens.observe(model).__enter__(), gramlens.observe(other).__enter__()
    with pytest.raises(gramlens.UsageError, match="already"), gramlens.observe(model):
        pass
    output = model(**batch).logits
    assert torch.equal(output, logits) and output.requires_grad
    assert (len(first), len(second)) == (3, 0)
    first.__exit__()
    other(**padded(PROMPTS[:1]))
    second.__exit__()
    model(**batch)
    assert state() == before
    assert_equals_the_oracle(first.results() + second.results(), [*PROMPTS, PROMPTS[0]])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_states_are_read_exactly(dtype: Any) -> None:
    model = load(dtype=dtype)
    with gramlens.observe(model, layers=0) as observer:
        states = model(torch.tensor(PROMPTS[:1]), output_hidden_states=True).hidden_states[1][0]
    expected = reference.matrix_entropy(states.double() @ states.double().T)
    assert observer.results()[0]["matrix_entropy"][0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_failed_call_leaves_no_sequence_and_the_observer_usable(error: type[BaseException]) -> None:
    def fail(*_: Any) -> None:
        raise error

    model = load()
    with gramlens.observe(model) as observer:
        model(**padded(PROMPTS[:1]))
        for module in (model.model.layers[1], model.lm_head):
            with module.register_forward_hook(fail), pytest.raises(error):
                model.generate(**padded(PROMPTS), max_new_tokens=2)
        model(**padded(PROMPTS[1:]))
    assert_equals_the_oracle(observer.results(), PROMPTS)


def test_what_cannot_be_followed_is_refused() -> None:
    model, tokens = load(), torch.tensor([PROMPTS[0]])
    with pytest.raises(gramlens.ModelError, match="decoder-only"):
        gramlens.observe(torch.nn.Linear(2, 2))
    with pytest.raises(gramlens.SpecError, match="layer"):
        gramlens.observe(model, layers=3)
    with gramlens.observe(model) as observer:
        for cause, call, arguments in [
            ("beam search", model.generate, {"num_beams": 2, "max_new_tokens": 2}),
            (
                "static cache",
                model.generate,
                {"cache_implementation": "static", "max_new_tokens": 2},
            ),
            ("packed", model, {"position_ids": torch.tensor([[0, 1, 2, 0, 1, 2, 3]])}),
            ("attention mask", model, {"attention_mask": torch.ones(1, 1, 7, 7).bool()}),
        ]:
            with pytest.raises(gramlens.RequestError, match=cause):
                call(tokens, **arguments)
        assert len(observer) == 0


def test_bad_request_or_sequence_loses_no_other() -> None:
    model = load()
    with gramlens.observe(model, budget=40_000) as observer:
        model(**padded([PROMPTS[0], [9] * 200]))
    causes = {
        "budget": {"sequence": 1},
        '"sequence" is 2': {"sequence": 2},
        '"variants" must': {"sequence": 0, "variants": 1},
        '"response_start" is -1': {"sequence": 0, "response_start": -1},
        'needs "answer_start"': {"sequence": 0, "answer_end": 3},
    }
    *bad, good = observer.results([*causes.values(), {"sequence": 0, "note": "mine"}])
    assert all(cause in it["error"] for cause, it in zip(causes, bad, strict=True)), bad
    assert_equals_the_oracle([good], PROMPTS[:1])
    assert good["note"] == "mine"
