//! Greedy decoding against the tokens that make_continuations.py stored.

use gramlens::{Device, Engine, Generation, Precision, Request};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Continuation {
    prompt: Option<Vec<u32>>,
    tokens: Vec<u32>,
    log_probs: Vec<f32>,
    leads: Vec<f32>,
}

/// Returns how many answers are equal to their end. The others part at a tie within rounding.
pub fn assert_repeats(
    engine: &Engine,
    precision: Precision,
    records: &[Value],
    most: usize,
    name: &str,
) -> usize {
    let tolerance = if precision == Precision::Exact { 1e-3 } else { 0.03 };
    let expected: Vec<_> =
        records.iter().map(|it| Continuation::deserialize(it).unwrap()).collect();
    let request = |(record, expected): (&Value, &Continuation)| match &expected.prompt {
        Some(prompt) => Request::tokens(prompt.clone()),
        None => Request::messages([("user", record["messages"][0]["content"].as_str().unwrap())]),
    };
    let requests: Vec<_> = records.iter().zip(&expected).map(request).collect();
    let answers = engine.generate(&requests, &Generation::default().max_tokens(most)).unwrap();
    let mut equal = 0;
    for (number, (answer, expected)) in answers.into_iter().zip(expected).enumerate() {
        let (answer, place) = (answer.unwrap(), format!("{name}, {precision}, prompt {number}"));
        let same = answer.tokens().iter().zip(&expected.tokens).take_while(|(a, b)| a == b).count();
        for (actual, expected) in answer.log_probs().iter().zip(&expected.log_probs).take(same) {
            assert!((actual - expected).abs() < tolerance, "{place}: {actual}, not {expected}");
        }
        let is_equal = answer.tokens() == expected.tokens;
        assert!(is_equal || expected.leads[same] < tolerance, "{place}: {:?}", answer.tokens());
        equal += usize::from(is_equal);
    }
    equal
}

#[test]
#[ignore = "downloads SmolLM2-135M-Instruct"]
fn hub_smollm2_repeats_the_greedy_tokens_of_transformers() {
    let lines = include_str!("../data/smollm2/continuations.jsonl").lines();
    let records: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    let builder = Engine::builder("HuggingFaceTB/SmolLM2-135M-Instruct").device(Device::Cpu);
    let equal = assert_repeats(&builder.load().unwrap(), Precision::Exact, &records, 16, "smollm2");
    println!("{equal} of {} answers are equal to their end", records.len());
}
