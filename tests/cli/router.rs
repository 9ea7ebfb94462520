//! Routing by risk: the command against a local server, and `Engine::route`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use gramlens::{AnsweredBy, Device, Engine, Generation, Probe, Request};
use safetensors::tensor::{Dtype, TensorView};
use serde_json::{Value, json};

use crate::generate::prompts;
use crate::harness::*;
use crate::label::column;
use crate::server::{Server, completion, http};

const WIDTH: usize = 48;

/// With a linear `probe`, whose logit is `bias` and so much `weight` times a fixed direction.
pub fn with_probe(span: &str, weight: f32, bias: f32) -> Scratch {
    let settings = json!({
        "version": 1,
        "model": {"width": WIDTH},
        "site": "block:1",
        "span": span,
        "answer_fraction": 1.0,
        "network": {"architecture": "linear", "pooling": "mean"},
        "calibration": {"slope": 1.0, "intercept": 0.0},
        "questions": [],
    });
    let tensors = [
        ("input.mean", vec![WIDTH], vec![0.0; WIDTH]),
        ("input.scale", vec![WIDTH], vec![1.0; WIDTH]),
        (
            "head.0.weight",
            vec![1, WIDTH],
            (0..WIDTH).map(|at| weight * (at as f32).sin()).collect(),
        ),
        ("head.0.bias", vec![1], vec![bias]),
    ];
    let views = tensors.iter().map(|(name, shape, values)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap())
    });
    let metadata = [("gramlens_probe".into(), settings.to_string())];
    let scratch = Scratch::new();
    // The tiny Llama gives every question the same answer.
    scratch.add_model("model", "qwen3");
    scratch.write("probe", safetensors::serialize(views, Some(metadata.into())).unwrap());
    scratch
}

/// Three prompts from the riskiest down, their unrouted records, and a risk between the first two.
fn one_risky(span: &str) -> (Scratch, Vec<String>, Vec<Value>, f64) {
    let scratch = with_probe(span, 0.1, 0.0);
    let run = scratch.generate(prompts(&["aaaa", "mmmm", "zzzz"]), "--probe probe");
    let mut plain = records(&run.succeeds());
    let risk = |record: &Value| record["risk"].as_f64().unwrap();
    plain.sort_by(|a, b| risk(b).total_cmp(&risk(a)));
    assert_ne!(plain[1]["response"], plain[2]["response"]);
    let texts = plain.iter().map(|record| record["prompt"].as_str().unwrap().into()).collect();
    let between = f64::midpoint(risk(&plain[0]), risk(&plain[1]));
    (scratch, texts, plain, between)
}

fn input(texts: &[String]) -> String {
    prompts(&texts.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Sends every prompt to the server.
fn all_to(server: &Server, texts: &[&str], words: &str) -> Run {
    let words = format!("--probe probe --max-risk 0.1 --fallback {} {words}", server.url);
    with_probe("question", 0.0, 0.0).generate(prompts(texts), &words)
}

#[test]
fn probe_alone_gives_a_risk_and_routes_nothing() {
    let run = with_probe("question", 0.0, 3f32.ln()).generate(prompts(&["a"]), "--probe probe");
    let record = records(&run.succeeds()).remove(0);
    assert!((record["risk"].as_f64().unwrap() - 0.75).abs() < 1e-6, "{record}");
    assert_eq!((&record["seen_in_training"], record.get("answered_by")), (&json!(false), None));
}

#[test]
fn risky_question_goes_to_the_fallback_or_is_declined() {
    for span in ["question", "answer"] {
        let ((scratch, texts, plain, risk), server) = (one_risky(span), Server::saying(" Lima.\n"));
        let words = format!("--probe probe --max-risk {risk}");
        let declined = records(&scratch.generate(input(&texts), &words).ends(0, &["1 by neither"]));
        assert_eq!(column(&declined, "answered_by"), json!(["none", "model", "model"]));
        assert_eq!((&declined[0]["response"], declined[0].get("correct")), (&Value::Null, None));

        let words = format!("{words} --fallback {}/v1 --fallback-model big", server.url);
        let run = scratch.generate(input(&texts), &words);
        let routed = records(&run.ends(0, &["2 answered by the model, 1 by the fallback"]));
        assert_eq!(column(&routed, "answered_by"), json!(["fallback", "model", "model"]));
        assert_eq!(column(&routed, "risk"), column(&plain, "risk"));
        assert_eq!(column(&routed[1..], "response"), column(&plain[1..], "response"));
        let told = ["response", "finish_reason", "correct"].map(|key| &routed[0][key]);
        assert_eq!(json!(told), json!(["Lima.", "risk", true]));
        let sent: Vec<_> = server.calls().into_iter().map(|call| call.body).collect();
        let messages = json!([{"role": "user", "content": texts[0]}]);
        assert_eq!(sent, [json!({"messages": messages, "model": "big", "temperature": 0})]);
    }
}

#[test]
fn local_fallback_answers_as_it_does_alone() {
    let scratch = with_probe("question", 0.0, 0.0);
    scratch.add_model("other", "mistral");
    let input = lines([json!({"question": "Where?"}), json!({"prompt": "Why?"})]);
    let alone = records(&scratch.generate(&input, "--model other").succeeds());
    let run = scratch.generate(&input, "--probe probe --max-risk 0.1 --fallback other");
    let routed = records(&run.ends(0, &["2 by the fallback"]));
    assert_eq!(column(&routed, "messages"), column(&alone, "messages"));
}

#[test]
fn confident_questions_are_answered_and_judged_while_the_fallback_is_busy() {
    let (scratch, texts, _, risk) = one_risky("question");
    let released = Arc::new(AtomicBool::new(false));
    let (held, judge) = (released.clone(), Server::saying("yes"));
    let fallback = Server::start(move |_| {
        wait_until(|| held.load(Ordering::Relaxed));
        Some(completion("Lima"))
    });
    let mut live = Live::start(scratch.generate_command(&format!(
        "--probe probe --max-risk {risk} --fallback {} --judge {} --timeout 3600",
        fallback.url, judge.url
    )));
    live.send(input(&[texts[1].clone(), texts[0].clone()]));
    assert_eq!(records(&live.line())[0]["answered_by"], "model");
    wait_until(|| fallback.calls().len() == 1);
    live.send(input(&texts[2..]));
    wait_until(|| judge.calls_about(&texts[2]).len() == 1);
    released.store(true, Ordering::Relaxed);
    let rest = records(&live.close_input().wait().ends(0, &["3 right"]));
    assert_eq!(column(&rest, "answered_by"), json!(["fallback", "model"]));
}

#[test]
fn passing_faults_are_retried() {
    let server = Server::start(|call| match (call.text(), call.repeat) {
        ("silent", 0) => None,
        ("busy", 0) => Some(http("503 Busy", "")),
        ("hidden", 0) => Some(http("200 OK", r#"{"error": {"code": 429}}"#)),
        ("cut", 0) => Some(completion("Lima").replace("}]}", "")),
        ("closed", 0) => Some(String::new()),
        _ => Some(completion("Lima")),
    });
    let texts = ["silent", "busy", "hidden", "cut", "closed"];
    all_to(&server, &texts, "--timeout 2").ends(0, &["5 by the fallback", "5 right"]);
}

#[test]
fn failed_fallback_is_told_in_its_record_and_the_run_goes_on() {
    let faults = [
        ("broken", "500", 4),
        ("hidden", "is an error: \"Lost.\"", 1),
        ("html", "no chat completion", 1),
        ("hollow", "no chat completion", 1),
        ("null", "no text", 1),
        ("huge", "limit of 1 MiB", 1),
        ("moved", "check the URL", 2),
    ];
    let server = Server::start(|call| {
        Some(match call.text() {
            "broken" => http("500 Broken", ""),
            "hidden" => http(
                "200 OK",
                r#"{"choices": [{"message": {"content": "Li"}, "error": {"message": "Lost."}}]}"#,
            ),
            "html" => http("200 OK", "<html>\u{1b}[2J"),
            "hollow" => http("200 OK", r#"{"choices": []}"#),
            "null" => http("200 OK", r#"{"choices": [{"message": {"content": null}}]}"#),
            "huge" => completion(&"x".repeat(2 << 20)),
            "moved" => http("307 Moved\r\nLocation: /elsewhere", ""),
            _ => completion("Lima"),
        })
    });
    let texts = [&faults.map(|(text, ..)| text)[..], &["fine"]].concat();
    let output = records(&all_to(&server, &texts, "").ends(1, &["7 where the fallback failed"]));
    for (record, (text, said, calls)) in output.iter().zip(faults) {
        assert_has(record["fallback_error"].as_str().unwrap(), &[said]);
        assert_eq!((&record["answered_by"], &record["risk"]), (&json!("none"), &json!(0.5)));
        assert_eq!(server.calls_about(text).len(), calls, "{text}");
    }
    assert_eq!(output[7]["response"], "Lima");
}

#[test]
fn silent_fallback_times_out() {
    let server = Server::start(|_| None);
    all_to(&server, &["a"], "--timeout 0.2").fails(1, &["timed out after 0.2 s", "--resume"]);
}

#[test]
fn library_delivers_confident_answers_before_the_fallback_returns() {
    let (scratch, texts, plain, risk) = one_risky("question");
    let model = scratch.path("model").display().to_string();
    let engine = Engine::builder(model).device(Device::Cpu).load().unwrap();
    let probe = Probe::load(scratch.path("probe")).unwrap();
    let generation = Generation::default().max_tokens(6).probe(&probe).max_risk(risk);
    let questions = [0, 1, 0, 2].map(|at| Request::messages([("user", &texts[at])]));

    let ((confident, delivered), mut answers) = (mpsc::channel(), Vec::new());
    let fallback = move |index| {
        if index == 2 {
            return Err("out of credit");
        }
        (0..2).for_each(|_| delivered.recv_timeout(Duration::from_secs(600)).unwrap());
        Ok("Lima".to_owned())
    };
    let deliver = |index, answer: Result<gramlens::Answer, _>| {
        let answer = answer.unwrap();
        if answer.answered_by() == AnsweredBy::Model {
            confident.send(()).unwrap();
        }
        answers.push(json!([index, answer.answered_by(), answer.text(), answer.fallback_error()]));
    };
    engine.route(&questions, &generation, fallback, deliver).unwrap();
    answers.sort_by_key(|answer| answer[0].as_u64());
    let expected = json!([
        [0, "fallback", "Lima", null],
        [1, "model", plain[1]["response"], null],
        [2, "none", null, "out of credit"],
        [3, "model", plain[2]["response"], null],
    ]);
    assert_eq!(json!(answers), expected);
}

/// Puts a line before the chat template of a model.
fn prefix_template(scratch: &Scratch, model: &str, line: &str) {
    let name = format!("{model}/chat_template.jinja");
    scratch.write(&name, format!("{line}\n{}", scratch.read(&name)));
}

#[test]
fn question_probe_reads_one_prompt_in_generation_and_in_scoring() {
    let scratch = with_probe("question", 0.1, 0.0);
    prefix_template(&scratch, "model", "{% if enable_thinking is false %}Do not think.{% endif %}");
    let live = records(&scratch.generate(prompts(&["Why?"]), "--probe probe").succeeds());
    let scored = records(&scratch.score("in --probe probe --statistics none").succeeds());
    assert_eq!(live[0]["risk"].as_f64().unwrap(), scored[0]["risk"]);
}

#[test]
fn answer_at_the_models_limit_is_kept_without_a_risk() {
    let scratch = with_probe("answer", 0.1, 0.0);
    scratch.configure("max_position_embeddings", 40);
    let run = scratch.generate(prompts(&["mmmmmmmm"]), "--probe probe --max-tokens 40");
    let record = &records(&run.succeeds())[0];
    assert!(record["response"].is_string() && record["risk"].is_null(), "{record}");
    assert_eq!(record["warnings"][0]["code"], "no_risk");
}

#[test]
fn system_message_opens_the_question_where_a_template_refuses_it() {
    let scratch = with_probe("question", 0.0, 0.0);
    scratch.add_model("plain", "qwen3");
    let refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No.') }}{% endif %}";
    prefix_template(&scratch, "plain", refusal);
    let question = lines([json!({"messages": [{"role": "user", "content": "mmmm"}]})]);
    let words = "--system Brief --model plain -o out --resume";
    scratch.generate(&question, words).succeeds();
    scratch.generate(&question, words).ends(0, &["resuming after 1"]);
    let own = &records(&scratch.read("out"))[0];
    assert_eq!(own["messages"][0], json!({"role": "user", "content": "Brief\n\nmmmm"}));

    let run =
        scratch.generate(&question, "--system Brief --probe probe --max-risk 0 --fallback plain");
    assert_eq!(records(&run.succeeds())[0]["response"], own["response"]);
}

#[test]
fn reply_that_the_server_cut_off_is_a_failure() {
    let cut = json!({"choices": [{"message": {"content": "Li"}, "finish_reason": "length"}]});
    let server = Server::start(move |_| Some(http("200 OK", &cut.to_string())));
    let record = &records(&all_to(&server, &["Capital?"], "").ends(1, &[]))[0];
    assert_has(record["fallback_error"].as_str().unwrap(), &["cut the reply off"]);
}
