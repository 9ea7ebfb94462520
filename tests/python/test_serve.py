"""`gramlens serve` as the one that answers, against `generate`, `score` and transformers."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from harness import DATA, as_lines, command_results, read_lines, run, sums
from serving import (
    TOKEN_PROBE,
    asking,
    complete,
    early_risks,
    joined,
    pick,
    serving,
    stream,
)


@pytest.fixture(scope="module")
def server(chat_model):
    with serving(chat_model, "--probe", TOKEN_PROBE) as server:
        yield server


@pytest.fixture(scope="module")
def loose(chat_model, tmp_path_factory):
    """This tiny Llama is unsure enough for its samples to differ, and its template writes nothing
    between a prompt and its answer. The server has its `model` and its `probe`."""
    safetensors = pytest.importorskip("safetensors.torch")
    model = shutil.copytree(chat_model, tmp_path_factory.mktemp("loose") / "model")
    weights = safetensors.load_file(chat_model / "model.safetensors")
    weights["model.norm.weight"] /= 8
    safetensors.save_file(weights, model / "model.safetensors")
    template = model / "chat_template.jinja"
    template.write_text(template.read_text().replace("'] '", "']'"))
    with safetensors.safe_open(TOKEN_PROBE, "pt") as file:
        settings = json.loads(file.metadata()["gramlens_probe"])
    del settings["model"]["fingerprint"]
    metadata, probe = {"gramlens_probe": json.dumps(settings)}, model.with_name("probe")
    safetensors.save_file(safetensors.load_file(TOKEN_PROBE), probe, metadata)
    with serving(model, "--probe", probe) as server:
        server.model, server.probe = model, probe
        yield server


@pytest.fixture(scope="module")
def reasoner():
    """It writes "<think>Q?\n\n7</think> Li\nx", in 12 tokens with the one that ends its turn."""
    with serving(DATA / "reasoner") as server:
        yield server.client


def generated(model, probe, texts, *words):
    records = [{"messages": asking(text)} for text in texts]
    return command_results("generate", model, records, "--probe", probe, *words)


def test_greedy_answers_and_risks_are_those_of_generate_whatever_else_runs(server, chat_model):
    texts = [f"Où est {'😀' * count}?" for count in range(12)]
    # That is more tokens than the cache reserves at a time.
    expected = generated(chat_model, TOKEN_PROBE, texts, "--max-tokens", 300)
    with ThreadPoolExecutor(12) as pool:
        choices = pool.map(lambda text: complete(server.client, text, max_tokens=300)[0], texts)
    for choice, record in zip(choices, expected, strict=True):
        assert choice["message"]["content"] == record["response"]
        assert choice["finish_reason"] == record["finish_reason"]
        assert pick(choice["gramlens"]) == pick(record) and record["token_risks"]


def test_choices_are_the_samples_of_generate_and_a_stream_spells_them(loose):
    words = "--samples", 8, "--temperature", 2, "--top-p", 0.9, "--seed", 5, "--max-tokens", 30
    expected = generated(loose.model, loose.probe, ["Où?"], *words)
    options = {"n": 8, "temperature": 2, "top_p": 0.9, "seed": 5, "max_completion_tokens": 30}
    choices, streams = complete(loose.client, **options), stream(loose.client, **options)
    assert len({it["response"] for it in expected}) == 8
    for choice, chunks, record in zip(choices, streams, expected, strict=True):
        assert choice["message"]["content"] == joined(chunks) == record["response"]
        assert pick(choice["gramlens"]) == pick(chunks[-1]["gramlens"]) == pick(record)
        assert [it for it in chunks if "role" in it["delta"]] == chunks[:1]
        assert [it["finish_reason"] for it in chunks if it["finish_reason"]] == [
            record["finish_reason"]
        ]


def test_samples_without_a_seed_differ(loose):
    first, second = (complete(loose.client, temperature=2, max_tokens=20) for _ in range(2))
    assert first[0]["message"] != second[0]["message"]


def test_a_tokens_risk_comes_with_the_next_token(loose):
    [chunks] = stream(loose.client, max_tokens=6)
    whole = chunks[-1]["gramlens"]["token_risks"]
    assert len(whole) == 6 and early_risks(chunks) == whole[:5]
    assert chunks[1]["gramlens"] == {"token_risks": whole[:1]}


def test_log_probs_and_usage_are_those_of_transformers(server, chat_model):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat_model)
    model = transformers.AutoModelForCausalLM.from_pretrained(chat_model, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(asking("Où?"), add_generation_prompt=True)["input_ids"]
    tokens = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=3)
    expected = model(tokens).logits[0, len(prompt) - 1 : -1].log_softmax(-1).topk(4).values.tolist()

    options = {"max_tokens": 3, "logprobs": True, "top_logprobs": 4}
    [choice], [chunks] = complete(server.client, **options), stream(server.client, **options)
    entries = choice["logprobs"]["content"]
    assert entries == [
        entry for it in chunks if it["logprobs"] for entry in it["logprobs"]["content"]
    ]
    assert bytes(sum((it["bytes"] for it in entries), [])).decode() == choice["message"]["content"]
    for entry, likeliest in zip(entries, expected, strict=True):
        assert [it["logprob"] for it in entry["top_logprobs"]] == pytest.approx(likeliest, abs=1e-4)
        assert entry["top_logprobs"][0] == pick(entry, ["token", "logprob", "bytes"])

    create = server.client.chat.completions.create
    call = {"model": "m", "messages": asking("Où?"), "max_tokens": 3, "temperature": 0, "n": 2}
    *_, last = create(**call, stream=True, stream_options={"include_usage": True})
    usage = {"prompt_tokens": len(prompt), "completion_tokens": 6, "total_tokens": len(prompt) + 6}
    assert create(**call).usage.to_dict() == last.usage.to_dict() == usage and not last.choices


@pytest.mark.parametrize(
    ("options", "reasoning", "content", "finish_reason"),
    [
        ({}, "Q?\n\n7", "Li\nx", "stop"),
        # A stop text counts only in the answer, and may end inside a later token than it began in.
        ({"stop": ["Q", "i\n"]}, "Q?\n\n7", "L", "stop"),
        ({"stop": "\n"}, "Q?\n\n7", "Li", "stop"),
        ({"stop": ["Lix", ""]}, "Q?\n\n7", "Li\nx", "stop"),
        # The limits count the reasoning too, and the newer one wins.
        ({"max_tokens": 8}, "Q?\n\n7", "L", "length"),
        ({"max_tokens": 99, "max_completion_tokens": 3}, "Q?", None, "length"),
    ],
)
def test_reasoning_stops_and_limits(reasoner, options, reasoning, content, finish_reason):
    [choice], [chunks] = complete(reasoner, **options), stream(reasoner, **options)
    assert (
        choice["message"]["reasoning_content"] == joined(chunks, "reasoning_content") == reasoning
    )
    assert choice["message"]["content"] == (joined(chunks) or None) == content
    assert choice["finish_reason"] == chunks[-1]["finish_reason"] == finish_reason
    codes = [it["code"] for it in chunks[-1]["gramlens"]["warnings"]]
    assert codes == ([] if content else ["unfinished_reasoning"])


def test_requests_own_statistics_are_those_of_score(server, chat_model):
    asked = {"statistics": ["hidden_score", "log_prob"], "layers": [0, 2], "span": "response"}
    options = {"max_tokens": 4, "extra_body": {"gramlens": asked}}
    [choice], [chunks] = complete(server.client, **options), stream(server.client, **options)
    record = {"prompt": "Où?", "response": choice["message"]["content"]}
    words = "--statistics", "hidden_score,log_prob", "--layers", "0,2", "--span", "response"
    [expected] = command_results("score", chat_model, [record], *words, "--probe", TOKEN_PROBE)
    keys = "hidden_score", "log_prob", "layers", "token_count", "risk", "warnings"
    assert (
        pick(choice["gramlens"], keys) == pick(chunks[-1]["gramlens"], keys) == pick(expected, keys)
    )


def test_score_takes_one_request_or_a_list(server, chat_model):
    stored = read_lines(DATA / "probes/token-risks.jsonl")[0]
    records = [*sums(2), {"prompt": 5, "mine": "kept"}, pick(stored, ["prompt", "response"])]
    words = "score", "--model", chat_model, "--device", "cpu", "--probe", TOKEN_PROBE
    expected = [json.loads(it) for it in run(*words, stdin=as_lines(records)).stdout.splitlines()]

    def score(body):
        return server.client.post("/score", body=body, cast_to=object)

    assert score(records) == expected and "error" in expected[2]
    assert expected[3]["risk"] == pytest.approx(stored["risk"], abs=1e-4)
    assert score(records[0]) == expected[0] and score([]) == []
    assert "hidden_score" not in score(records[0] | {"gramlens": {"statistics": []}})
    with pytest.raises(openai.BadRequestError, match="response"):
        score(records[2])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("frequency_penalty", 0.5),
        ("logit_bias", {"5": 1}),
        ("tools", [{"type": "function", "function": {"name": "f"}}]),
        ("tool_choice", "required"),
        ("response_format", {"type": "json_object"}),
        ("temprature", 0),
        ("temperature", 2.5),
        ("top_p", "high"),
        ("n", 0),
        ("max_tokens", -1),
        ("seed", 1.5),
        ("stop", [5]),
        ("top_logprobs", 21),
        ("messages", []),
        ("messages", [{"role": "user"}]),
        ("messages", asking("long " * 2000)),
        ("messages", [*asking("Hi"), {"role": "assistant", "content": "Hello"}]),
        ("messages", asking([{"type": "image_url", "image_url": {"url": "data:,"}}])),
        ("gramlens", {"statistics": ["hidden"]}),
        ("gramlens", {"statistics": ["hidden_score"], "layers": [3]}),
        ("gramlens", {"risk": True}),
        ("gramlens", {"statistics": ["log_prob"], "perturb": "model"}),
    ],
)
def test_parameter_that_cannot_be_honoured_is_refused_by_name(server, name, value):
    for call in (complete, stream):
        with pytest.raises(openai.BadRequestError) as refusal:
            call(server.client, max_tokens=1, extra_body={name: value})
        assert (refusal.value.param, refusal.value.type) == (name, "invalid_request_error")


def test_neutral_values_change_nothing(server):
    neutral = {"frequency_penalty": 0.0, "presence_penalty": 0, "logit_bias": {}, "tools": []}
    neutral |= {"response_format": {"type": "text"}, "user": "u", "audio": None, "stop": None}
    plain = complete(server.client, max_tokens=2)
    assert complete(server.client, max_tokens=2, extra_body=neutral) == plain


def test_only_its_own_model_is_listed_and_answers(server):
    assert [it.id for it in server.client.models.list()] == ["m"]
    assert server.client.models.retrieve("m").id == "m"
    with pytest.raises(openai.NotFoundError):
        server.client.models.retrieve("another")
    with pytest.raises(openai.NotFoundError, match='"m"'):
        complete(server.client, model="another")


def test_metrics_have_a_histogram_of_the_risks(chat_model):
    with serving(chat_model, "--probe", TOKEN_PROBE) as server:
        choices = complete(server.client, n=5, temperature=2, seed=1, max_tokens=9)
        risks = [it["gramlens"]["risk"] for it in choices]
        assert server.metric("gramlens_risk_sum") == pytest.approx(sum(risks))
        for edge in (0.3, 0.5, 0.7, 1.0):
            count = server.metric(f'gramlens_risk_bucket{{le="{edge}"}}')
            assert count == sum(risk <= edge for risk in risks)
        assert server.metric('gramlens_answers_total{answered_by="model"}') == 5
