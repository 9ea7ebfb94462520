//! An observer inside a server that is written in candle, against transformers' stored results.

mod host;
#[path = "../../../examples/candle/llama.rs"]
mod llama;
mod memory;

use gramlens::{Probe, Span, Spec, Statistic};
use serde_json::{Value, json};

use self::host::{Host, Request, Style, Sums};
use self::llama::Llama;
use self::memory::Place;
use crate::token_risks::{self, Stored};
use crate::{directory, expected, harness, lines, tolerance};

const MODEL: &str = "llama";
const PROBES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/probes");

fn serve(requests: &[Request], spec: &Spec, style: Style) -> Vec<Value> {
    let model = Llama::load(directory(MODEL).as_ref(), &candle_core::Device::Cpu).unwrap();
    Host::new(&model, spec, style).serve(requests).iter().map(|it| json!(it)).collect()
}

fn requests() -> Vec<Request> {
    lines(MODEL, "requests.jsonl", |line| serde_json::from_str(line).unwrap())
}

fn assert_statistics(place: Place) {
    let all = ("expected.jsonl", Spec::default());
    let response = Spec::default().span(Span::Response).ridge(0.001);
    let response = ("expected-response-ridge.jsonl", response);
    for ((file, spec), sums, padded) in [
        (&all, Sums::Nothing, false),
        (&all, Sums::Binary, true),
        (&response, Sums::Nothing, true),
        (&response, Sums::Natural, false),
    ] {
        let actual = serve(&requests(), spec, Style { place, sums, padded });
        let found = tolerance::mismatches(&expected(MODEL, file), &actual, "exact");
        assert!(found.is_empty(), "{file}, padded: {padded}: {found:?}");
    }
}

fn assert_risks(place: Place) {
    let stored = std::fs::read_to_string(format!("{PROBES}/risks.jsonl")).unwrap();
    let requests: Vec<_> = stored.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    for name in ["linear", "mlp", "transformer"] {
        let probe = Probe::load(format!("{PROBES}/{name}.safetensors")).unwrap();
        let spec = Spec::default().statistics([]).probe(&probe);
        let results = serve(&requests, &spec, Style { place, sums: Sums::Nothing, padded: false });
        for (result, line) in results.iter().zip(stored.lines()) {
            let want = serde_json::from_str::<Value>(line).unwrap()[name].as_f64().unwrap();
            let got = result["risk"].as_f64().unwrap();
            assert!((got - want).abs() < 1e-4, "{name} gives {got}, not {want}");
        }
    }
}

fn assert_token_risks(place: Place) {
    let stored: Vec<Stored> = token_risks::stored("token-risks");
    let request = |it: &Stored| json!({"tokens": it.ids, "response_start": it.response_start()});
    let requests = serde_json::from_value::<Vec<_>>(stored.iter().map(request).collect()).unwrap();
    let spec = Spec::default().statistics([]).probe(&token_risks::probe());
    let results = serve(&requests, &spec, Style { place, sums: Sums::Nothing, padded: true });
    for (result, want) in results.iter().zip(&stored) {
        let risks = result["token_risks"].as_array().unwrap().iter();
        token_risks::assert_close(risks.flat_map(|it| it["risk"].as_f64()), &want.each);
    }
}

#[test]
fn host_memory_gives_the_oracles_statistics_and_pytorchs_risks() {
    assert_statistics(Place::Host);
    assert_risks(Place::Host);
    assert_token_risks(Place::Host);
}

#[test]
fn simulated_device_memory_gives_them_on_the_hosts_stream_alone() {
    let counters = harness::simulate_and_read("GPU_SIM_COUNTERS", || {
        let place = Place::gpu();
        assert_statistics(place);
        assert_risks(place);
        assert_token_risks(place);
    });
    let counters: Value = serde_json::from_str(&counters).unwrap();
    assert_eq!(counters["streams"], 1);
}

#[test]
fn hosts_log_probabilities_are_summarised_as_the_oracles() {
    let spec = Spec::default().statistics([Statistic::LogProb]);
    let style = Style { place: Place::Host, sums: Sums::Nothing, padded: false };
    let stored = expected(MODEL, "token-scores.jsonl");
    for (got, want) in serve(&requests(), &spec, style).iter().zip(&stored) {
        for key in ["mean", "min", "entropy"] {
            let [got, want] = [got, want].map(|it| it["log_prob"][key].as_f64());
            let is_close = got.zip(want).is_some_and(|(a, b)| (a - b).abs() < 1e-3);
            assert!(is_close || (got, want) == (None, None), "{key}: {got:?}, not {want:?}");
        }
    }
}
