//! What a batch costs a GPU, and what happens when it does not fit, on the simulator.

use std::collections::BTreeMap;
use std::{env, fs};

use fastrand::Rng;
use gramlens::{Device, Error, Generation, Precision, Request, Spec, Statistic};

use crate::harness::simulate;
use crate::{MODEL, load, request, score_all};

/// The simulator's counters after a model has loaded and scored one batch so many times.
fn counters(passes: usize, layers: usize, variants: usize, length: usize) -> BTreeMap<String, i64> {
    let case = serde_json::to_string(&[passes, layers, variants, length]).unwrap();
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/counters.json");
    let body = || {
        // The simulated process gets here from the first call, whichever call started it.
        let [passes, layers, variants, length]: [usize; 4] =
            serde_json::from_str(&env::var("CASE").unwrap()).unwrap();
        let rng = &mut Rng::with_seed(1);
        // f16 weights take the most buffers.
        let engine = load(&format!("{MODEL}-f16-sharded"), Device::Cuda(0), Precision::Exact);
        let requests = [request(rng, 12, variants as u32), request(rng, length, variants as u32)];
        for _ in 0..passes {
            score_all(&engine, &requests, &Spec::default().layers(0..layers).ridge(0.1));
        }
    };
    simulate(&[("GPU_SIM_COUNTERS", file), ("CASE", &case)], body).assert_finished();
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

#[test]
fn warm_batch_is_one_upload_one_download_and_one_wait() {
    for (layers, variants, length) in [(1, 0, 12), (2, 12, 12), (2, 6, 90)] {
        let [once, twice] = [1, 2].map(|passes| counters(passes, layers, variants, length));
        let added = |name: &str| twice[name] - once[name];
        let transfers = ["uploads", "downloads", "synchronizations", "allocations"].map(added);
        assert_eq!(transfers, [1, 1, 1, 0], "{layers} layers, {variants} variants");
        assert_eq!(added("products"), 4 * layers as i64);
    }
}

/// The simulator's counters after three questions have had so many tokens each.
fn counters_of_decoding(tokens: usize) -> BTreeMap<String, i64> {
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/decoding-counters.json");
    let body = || {
        let tokens = env::var("TOKENS").unwrap().parse().unwrap();
        let engine = load(MODEL, Device::Cuda(0), Precision::Fast);
        // This model repeats its last token, so these never reach a stop token.
        let questions = [9, 10, 11].map(|token| Request::tokens([token; 20]));
        let answers = engine.generate(&questions, &Generation::default().max_tokens(tokens));
        assert!(answers.unwrap().into_iter().all(|it| it.unwrap().tokens().len() == tokens));
    };
    simulate(&[("GPU_SIM_COUNTERS", file), ("TOKENS", &tokens.to_string())], body)
        .assert_finished();
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

#[test]
fn each_step_of_decoding_is_queued_before_the_wait_for_the_last() {
    let [short, long] = [4, 12].map(counters_of_decoding);
    let added = |name: &str| long[name] - short[name];
    let names = ["uploads", "downloads", "synchronizations", "overlapped_waits", "allocations"];
    assert_eq!(names.map(added), [8, 8, 8, 8, 0]);
}

#[test]
fn batch_that_does_not_fit_is_split_and_a_request_that_does_not_is_refused() {
    // On this chip cuBLAS takes 4 MiB, which leaves 2 for the model and the pass.
    let variables =
        [("GPU_SIM_CHIP", "sm_89"), ("GPU_SIM_MEMORY_MIB", "6"), ("GPU_SIM_CHECKS", "0")];
    let body = || {
        let rng = &mut Rng::with_seed(2);
        // Their 1,100 rows would need 1.7 MB for one product.
        let mut requests: Vec<_> = (0..30).map(|_| request(rng, 35, 2)).collect();
        requests[20] = Request::tokens([0; 1000]).variants((1..8).map(|token| [token; 1000]));
        let [cpu, gpu] = [Device::Cpu, Device::Cuda(0)].map(|it| load(MODEL, it, Precision::Exact));
        let mut results = gpu.score_all(&requests, &Spec::default()).unwrap();
        assert!(
            matches!(results.remove(20), Err(Error::OutOfMemory(it)) if it.contains("even alone"))
        );
        requests.remove(20);
        let expected = score_all(&cpu, &requests, &Spec::default());
        assert_eq!(results.len(), expected.len());
        for (actual, expected) in results.into_iter().zip(expected) {
            let last =
                |it: gramlens::Scores| it.values(Statistic::HiddenScore).unwrap()[2].unwrap();
            assert!((last(actual.unwrap()) - last(expected)).abs() < 5e-4);
        }
    };
    simulate(&variables, body).assert_finished();
}
