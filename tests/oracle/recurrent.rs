//! The models whose sequences cannot share a prefix by its keys alone: those with recurrent blocks,
//! and those whose RoPE depends on a sequence's length.

use gramlens::{Device, Engine, Precision, Request, Spec, Statistic};
use serde_json::json;

use super::{assert_equals_the_oracle, directory, harness};

const RECURRENT: &str = "qwen3-5";
const MIXTURE: &str = "qwen3-5-moe";
const LONG: &str = "phi3-long";

#[test]
fn recurrent_model_on_the_cpu_equals_the_oracle() {
    assert_equals_the_oracle(RECURRENT, Device::Cpu);
}

#[test]
fn recurrent_model_on_simulated_cuda_equals_the_oracle() {
    harness::simulate(&[], || assert_equals_the_oracle(RECURRENT, Device::Cuda(0)))
        .assert_finished();
}

#[test]
fn recurrent_mixture_on_the_cpu_equals_the_oracle() {
    assert_equals_the_oracle(MIXTURE, Device::Cpu);
}

#[test]
fn recurrent_mixture_on_simulated_cuda_equals_the_oracle() {
    harness::simulate(&[], || assert_equals_the_oracle(MIXTURE, Device::Cuda(0))).assert_finished();
}

#[test]
fn long_rope_on_the_cpu_equals_the_oracle() {
    assert_equals_the_oracle(LONG, Device::Cpu);
}

#[test]
fn long_rope_on_simulated_cuda_equals_the_oracle() {
    harness::simulate(&[], || assert_equals_the_oracle(LONG, Device::Cuda(0))).assert_finished();
}

fn engine(model: &str, precision: Precision) -> Engine {
    Engine::builder(directory(model)).device(Device::Cpu).precision(precision).load().unwrap()
}

/// Sequences of which each leaves an earlier one at some place, and together fill several chunks.
fn tangle() -> Vec<Request> {
    let (rng, mut sequences) =
        (&mut fastrand::Rng::with_seed(0), vec![vec![5, 6], (0..90).collect()]);
    for _ in 0..100 {
        let other: &Vec<u32> = rng.choice(&sequences).unwrap();
        let shared = other[..rng.usize(1..=other.len())].to_vec();
        let own = (0..rng.usize(1..24)).map(|_| rng.u32(..300));
        sequences.push(shared.into_iter().chain(own).collect());
    }
    assert!(sequences.iter().filter(|it| it.len() > 64).count() > 3, "some must be long");
    sequences.into_iter().map(Request::tokens).collect()
}

#[test]
fn sequences_that_fork_get_the_bytes_that_they_give_alone() {
    let all = [
        Statistic::HiddenScore,
        Statistic::MatrixEntropy,
        Statistic::AttentionScore,
        Statistic::LogProb,
    ];
    let (requests, spec) = (tangle(), Spec::default().statistics(all));
    for (model, precision) in
        [(RECURRENT, Precision::Exact), (RECURRENT, Precision::Fast), (LONG, Precision::Exact)]
    {
        let engine = engine(model, precision);
        for (request, together) in requests.iter().zip(engine.score_all(&requests, &spec).unwrap())
        {
            assert_eq!(together.unwrap(), engine.score(request, &spec).unwrap(), "{model}");
        }
    }
}

#[test]
fn only_who_asks_for_a_recurrent_blocks_attention_is_warned() {
    let engine = engine(RECURRENT, Precision::Exact);
    let request = Request::tokens([3, 4, 5]).variants([[3, 4, 6], [3, 7, 8]]).response_start(1);
    let score = |statistics: &[Statistic], layers: &[usize]| {
        let spec = Spec::default().statistics(statistics.to_vec()).layers(layers.to_vec());
        let scores = engine.score(&request, &spec).unwrap();
        let codes: Vec<_> = scores.warnings().iter().map(|it| it.code().to_string()).collect();
        (json!(scores), codes)
    };
    let (scores, codes) = score(&[Statistic::AttentionScore, Statistic::PerToken], &[0, 1, 2]);
    assert_eq!(codes, ["no_attention"]);
    for holder in [&scores, &scores["normalized"], &scores["per_token"][2]] {
        let values = holder["attention_score"].as_array().unwrap();
        assert_eq!(Vec::from_iter(values.iter().map(|it| it.is_null())), [true, false, true]);
    }
    assert_eq!(score(&[Statistic::PerToken], &[2]).1, ["no_attention"]);
    assert!(score(&[Statistic::AttentionScore, Statistic::PerToken], &[1]).1.is_empty());
    assert!(score(&[Statistic::HiddenScore, Statistic::LogProb], &[0, 1, 2]).1.is_empty());
}
