//! What a mixture of experts promises beside the oracle's values.

use std::collections::BTreeMap;
use std::{env, fs};

use gramlens::{Device, Engine, Precision, Request, Spec};

use super::{directory, harness};

fn engine(model: &str, device: Device, precision: Precision) -> Engine {
    Engine::builder(directory(model)).device(device).precision(precision).load().unwrap()
}

/// So many requests of 30 random tokens.
fn requests(seed: u64, count: usize) -> Vec<Request> {
    let rng = &mut fastrand::Rng::with_seed(seed);
    (0..count).map(|_| Request::tokens((0..30).map(|_| rng.u32(..300)))).collect()
}

/// The other requests decide how many rows an expert has, and where among them a row lies.
#[test]
fn request_gets_the_bytes_that_it_gives_alone() {
    let (requests, spec) = (requests(0, 40), Spec::default());
    for (model, precision) in [("qwen3-moe", Precision::Exact), ("gemma4-moe", Precision::Fast)] {
        let engine = engine(model, Device::Cpu, precision);
        let together = engine.score_all(&requests, &spec).unwrap();
        for (request, together) in requests.iter().zip(together) {
            assert_eq!(together.unwrap(), engine.score(request, &spec).unwrap(), "{model}");
        }
    }
}

/// The simulator's counters after some batches of one size, each with other tokens and so with
/// other routes.
fn counters(batches: u64) -> BTreeMap<String, i64> {
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/mixture-counters.json");
    let body = || {
        let engine = engine("gpt-oss", Device::Cuda(0), Precision::Fast);
        for seed in 0..env::var("BATCHES").unwrap().parse().unwrap() {
            let results = engine.score_all(&requests(seed, 2), &Spec::default()).unwrap();
            assert!(results.iter().all(Result::is_ok));
        }
    };
    let variables = [("GPU_SIM_COUNTERS", file), ("BATCHES", &batches.to_string())];
    harness::simulate(&variables, body).assert_finished();
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

#[test]
fn warm_batch_is_one_upload_one_download_and_one_wait() {
    let [once, twice] = [1, 2].map(counters);
    let added = |name: &str| twice[name] - once[name];
    let names = ["uploads", "downloads", "synchronizations", "allocations"];
    assert_eq!(names.map(added), [1, 1, 1, 0]);
}
