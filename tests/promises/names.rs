//! What the Rust API of release 0.1.0 promises beyond its signatures: names as text, and defaults.

use gramlens::{AnsweredBy, Device, FinishReason, Perturb, Precision, Span, Statistic};
use serde_json::{from_value, json};

#[test]
fn statistics_keep_their_names_and_their_order() {
    use Statistic::{AttentionScore, HiddenScore, LogProb, MatrixEntropy, PerToken, Spectrum};

    let all = [HiddenScore, MatrixEntropy, AttentionScore, LogProb, Spectrum, PerToken];
    let names = "hidden_score matrix_entropy attention_score log_prob spectrum per_token";
    assert_eq!(all.map(Statistic::name).join(" "), names);
    assert!(all.is_sorted());
}

#[test]
fn devices_and_precisions_keep_their_text() {
    for (device, text) in
        [(Device::Auto, "auto"), (Device::Cpu, "cpu"), (Device::Cuda(1), "cuda:1")]
    {
        assert_eq!((device.to_string(), text.parse()), (text.into(), Ok(device)));
    }
    assert_eq!("cuda".parse(), Ok(Device::Cuda(0)));
    assert_eq!([Precision::Exact, Precision::Fast].map(|it| it.to_string()), ["exact", "fast"]);
}

#[test]
fn variants_keep_their_json() {
    let sources = [AnsweredBy::Model, AnsweredBy::Fallback, AnsweredBy::Nobody];
    assert_eq!(json!(sources), json!(["model", "fallback", "none"]));
    let reasons = [FinishReason::Stop, FinishReason::Length, FinishReason::Risk];
    assert_eq!(json!(reasons), json!(["stop", "length", "risk"]));
    let (perturbs, names) = ([Perturb::Numbers, Perturb::Model], json!(["numbers", "model"]));
    assert_eq!(json!(perturbs), names);
    assert_eq!(from_value::<[Perturb; 2]>(names).unwrap(), perturbs);
}

#[test]
fn defaults_stay() {
    assert_eq!((Device::Auto, Precision::Exact, Span::All), Default::default());
}
