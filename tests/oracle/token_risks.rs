//! A token probe in scoring and generation, against the risks that make_token_probe.py stored.

use std::fs;

use gramlens::{
    Device, Engine, Event, Generation, Observed, Observer, Probe, Request, Segment, Spec, View,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{directory, harness};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");

#[derive(Deserialize)]
pub struct Stored {
    pub ids: Vec<u32>,
    /// The risk of each token of the response.
    pub each: Vec<f64>,
    risk: f64,
}

impl Stored {
    pub fn response_start(&self) -> usize {
        self.ids.len() - self.each.len()
    }
}

pub fn probe() -> Probe {
    Probe::load(format!("{DATA}/probes/tokens.safetensors")).unwrap()
}

pub fn stored<T: for<'a> Deserialize<'a>>(name: &str) -> Vec<T> {
    let lines = fs::read_to_string(format!("{DATA}/probes/{name}.jsonl")).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn assert_close(got: impl IntoIterator<Item = f64>, want: &[f64]) {
    let got = Vec::from_iter(got);
    let is_close = got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-4);
    assert!(is_close && got.len() == want.len(), "{got:?}, not {want:?}");
}

/// The tiny Llama with a tokenizer in which most characters beyond ASCII take several tokens.
fn chat_engine(device: Device) -> (Engine, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    for (from, to) in [
        ("models/llama/config.json", "config.json"),
        ("models/llama/model.safetensors", "model.safetensors"),
        ("text/bytes.tokenizer.json", "tokenizer.json"),
        ("text/turns.jinja", "chat_template.jinja"),
    ] {
        fs::copy(format!("{DATA}/{from}"), folder.path().join(to)).unwrap();
    }
    let settings =
        json!({"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "GPT2Tokenizer"});
    fs::write(folder.path().join("tokenizer_config.json"), settings.to_string()).unwrap();
    (Engine::builder(folder.path().to_str().unwrap()).device(device).load().unwrap(), folder)
}

fn assert_scoring(device: Device) {
    let ((engine, _folder), expected) = (chat_engine(device), stored::<Value>("token-risks"));
    let text = |it: &Value, key: &str| it[key].as_str().unwrap().to_owned();
    let requests = expected.iter().map(|it| Request::new(text(it, "prompt"), text(it, "response")));
    let spec = Spec::default().layers([1]).probe(&probe());
    let results = engine.score_all(&Vec::from_iter(requests), &spec).unwrap();
    for (got, want) in results.into_iter().map(|it| json!(it.unwrap())).zip(&expected) {
        assert_close(got["risk"].as_f64(), &[want["risk"].as_f64().unwrap()]);
        for level in ["token_risks", "sentence_risks"] {
            for key in ["start", "end", "risk"] {
                let [got, want] = [&got, want].map(|it| {
                    Vec::from_iter(
                        it[level].as_array().unwrap().iter().map(|it| it[key].as_f64().unwrap()),
                    )
                });
                assert_close(got, &want);
            }
        }
    }
}

fn assert_generation(device: Device) {
    let engine = Engine::builder(directory("llama")).device(device).load().unwrap();
    let (mut scheduler, expected) = (engine.scheduler(), stored::<Stored>("generated-risks"));
    let generation = Generation::default().max_tokens(6).probe(&probe());
    let submit = |it: &Stored| {
        scheduler
            .generate(&Request::tokens(it.ids[..it.response_start()].to_vec()), &generation)
            .unwrap()
    };
    let tickets: Vec<_> = expected.iter().map(submit).collect();
    let steps: Vec<_> =
        std::iter::from_fn(|| (!scheduler.is_idle()).then(|| scheduler.step())).collect();
    for (ticket, want) in tickets.into_iter().zip(&expected) {
        let (mut streamed, mut tokens, mut finished) = (Vec::new(), 0, None);
        for event in steps.iter().flatten().filter(|event| event.ticket() == ticket) {
            match event {
                Event::Token { .. } => tokens += 1,
                Event::TokenRisk { index, risk, .. } => {
                    // It comes before the token after it.
                    assert_eq!((*index, index + 1), (streamed.len(), tokens));
                    streamed.push(*risk);
                }
                Event::Answered { answer, .. } => finished = Some(answer),
                _ => {}
            }
        }
        let answer = finished.unwrap();
        assert_eq!(answer.tokens(), &want.ids[want.response_start()..]);
        assert_close(streamed, &want.each);
        assert_close(answer.token_risks().unwrap().iter().flat_map(|it| it.risk()), &want.each);
        assert_close(answer.risk(), &[want.risk]);
    }
}

#[test]
fn cpu_gives_pytorchs_token_risks() {
    assert_scoring(Device::Cpu);
    assert_generation(Device::Cpu);
}

#[test]
fn simulated_cuda_gives_pytorchs_token_risks() {
    let body = || {
        assert_scoring(Device::Cuda(0));
        assert_generation(Device::Cuda(0));
    };
    harness::simulate(&[], body).assert_finished();
}

#[test]
fn observer_places_risks_in_a_text_after_its_reasoning() {
    let spec = Spec::default().statistics([]).probe(&probe());
    let mut observer = Observer::builder(3, 72).spec(&spec).build().unwrap();
    observer.begin(&[Segment::new(1, 0..6, 0).response_start(1)]).unwrap();
    for block in [0, 2] {
        observer.states(block, &View::new(&[0.5f32; 6 * 72], &[6, 72]).unwrap()).unwrap();
    }
    observer.end().unwrap();
    let with = |bounds: &[usize]| Observed::new(1).text("a</think>é. B", bounds.to_vec());
    let requests =
        [with(&[0, 1, 9, 9, 11, 13]), with(&[0, 1, 9, 11, 13]), with(&[0, 1, 9, 9, 11, 14])];
    let results = observer.score(&requests).unwrap();
    let scores = results[0].as_ref().unwrap();
    let spans = |risks: &[gramlens::SpanRisk]| Vec::from_iter(risks.iter().map(|it| it.span()));
    assert_eq!(spans(scores.token_risks().unwrap()), [9..11, 11..13]);
    assert_eq!(spans(scores.sentence_risks().unwrap()), [9..11, 12..13]);
    for refused in &results[1..] {
        assert!(refused.as_ref().unwrap_err().to_string().contains("needs 6 bounds"));
    }
}
