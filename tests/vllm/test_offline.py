"""vLLM's `LLM` with the plugin: risks, saved states, and a probe that is trained on them."""

import gc
import statistics
import subprocess

import numpy as np
import pytest
from harness import as_lines
from host import ARGUMENTS, NAME, TOLERANCE, assert_equals_score, engine, folder, scored
from safetensors.numpy import load_file
from serving import asking
from vllm import LLM, SamplingParams

import gramlens
import gramlens.vllm

PROMPTS = [f"What is {at} plus {at * at}?" for at in range(24)]
ROOMY = ARGUMENTS | {"max_num_batched_tokens": 256, "num_gpu_blocks_override": 20}


def answers(options, prompts, sampling, **arguments):
    llm = LLM(folder(), **ROOMY, **options)
    try:
        outputs = gramlens.vllm.chat(llm, [*map(asking, prompts)], sampling, **arguments)
        assert llm.collective_rpc("gramlens_release", args=([],)) == [0]
        return outputs
    finally:
        llm.llm_engine.engine_core.shutdown()
        del llm
        gc.collect()


def test_states_are_the_engines_and_train_a_probe_that_vllm_then_runs(tmp_path):
    ours, theirs, probe = (tmp_path / f"{it}.safetensors" for it in ("ours", "theirs", "probe"))
    options = gramlens.vllm.options("starter", layers=[12])
    outputs = answers(
        options, PROMPTS, SamplingParams(temperature=0, max_tokens=5), save_states=ours
    )
    records = []
    for prompt, output in zip(PROMPTS, outputs, strict=True):
        [choice] = output.outputs
        assert_equals_score(choice.gramlens, scored(output.prompt_token_ids, choice.token_ids))
        records.append({"prompt": prompt, "response": choice.text})

    requests = [
        {
            "tokens": it.prompt_token_ids + list(it.outputs[0].token_ids),
            "response_start": len(it.prompt_token_ids),
        }
        for it in outputs
    ]
    words = "score", "--model", NAME, "--device", "cpu", "--layers", "12", "--save-states", theirs
    subprocess.run(
        ["gramlens", *words, "-o", tmp_path / "out"],
        input=as_lines(requests),
        text=True,
        check=True,
    )
    saved, expected = load_file(ours), load_file(theirs)
    floats = [name for name, it in expected.items() if it.dtype.kind == "f"]
    assert len(floats) >= 2
    for name in floats:
        np.testing.assert_allclose(saved[name], expected[name], rtol=2e-3, atol=2e-3, err_msg=name)

    # These labels are made up, so that the risk leans on the log-probabilities.
    means = [it["log_prob"]["mean"] for it in engine().score(records, statistics="log_prob")]
    labelled = [
        it | {"correct": mean > statistics.median(means)}
        for it, mean in zip(records, means, strict=True)
    ]
    words = (
        "train",
        "--states",
        ours,
        "--features",
        "states,log_prob",
        "--pooling",
        "mean",
        "-o",
        probe,
    )
    subprocess.run(["gramlens", *words], input=as_lines(labelled), text=True, check=True)

    # This probe reads the question, which comes after a cached system message.
    prompts = ["Who wrote Emma?", "Who wrote Emma?", "Name a river."]
    sampling = SamplingParams(temperature=0.7, seed=2, max_tokens=12, n=2)
    for prompt, output in zip(
        prompts, answers(gramlens.vllm.options(probe), prompts, sampling), strict=True
    ):
        for choice in output.outputs:
            record = {"prompt": prompt, "response": choice.text}
            [expected] = engine().score([record], probe=probe, statistics=[])
            # These risks lie near 0 and 1, so their log-odds are compared. A risk changes by at
            # most a quarter as much as those do.
            ours, theirs = (
                np.log(it["risk"] / (1 - it["risk"])) for it in (choice.gramlens, expected)
            )
            assert ours == pytest.approx(theirs, abs=4 * TOLERANCE)


def test_what_it_cannot_serve_is_refused_at_the_start(capfd):
    with pytest.raises(RuntimeError):
        LLM(folder(), **ROOMY, **gramlens.vllm.options("starter"), kv_sharing_fast_prefill=True)
    assert "cannot serve vLLM with --kv-sharing-fast-prefill" in "".join(capfd.readouterr())
