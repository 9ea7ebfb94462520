//! What the library promises beyond its numbers, which tests/oracle checks.

mod batches;
mod device;
mod generation;
#[allow(dead_code)]
#[path = "../gpu-sim/harness.rs"]
mod harness;
mod observer;
mod values;

use fastrand::Rng;
use gramlens::{Device, Engine, Precision, Request, Scores, Spec};

/// Three blocks of width 72, and 320 tokens.
const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/models/llama");

fn load(directory: &str, device: Device, precision: Precision) -> Engine {
    Engine::builder(directory).device(device).precision(precision).load().unwrap()
}

/// All requests begin alike, and the variants differ in the third token from the end.
fn request(rng: &mut Rng, length: usize, variants: u32) -> Request {
    let tokens: Vec<u32> =
        (0..length).map(|at| if at < 4 { at as u32 } else { rng.u32(8..300) }).collect();
    let variant = |step| {
        let mut tokens = tokens.clone();
        tokens[length - 3] += step;
        tokens
    };
    Request::tokens(tokens.clone()).variants((1..=variants).map(variant)).response_start(length / 2)
}

fn score_all(engine: &Engine, requests: &[Request], spec: &Spec) -> Vec<Scores> {
    engine.score_all(requests, spec).unwrap().into_iter().map(Result::unwrap).collect()
}
