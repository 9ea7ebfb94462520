//! The findings as JSON, for programs. A figure that does not exist is null.

use gramlens_fit::auroc::Estimate;
use gramlens_fit::detectors::Evaluation;
use gramlens_fit::findings::{Figures, Findings};
use gramlens_fit::guarantee::{CONFIDENCE, Guarantee};
use gramlens_fit::metrics::{Accepted, Threshold};
use serde_json::{Value, json};

use crate::study::labels::LeftOut;
use crate::warning::Warning;

/// Adds each figure as a plain number, and its interval under the same key with `_interval`.
fn with<const N: usize>(mut object: Value, figures: [(&str, Estimate); N]) -> Value {
    for (key, Estimate { value, interval }) in figures {
        object[key] = json!(value);
        object[format!("{key}_interval")] = json!((!interval[0].is_nan()).then_some(interval));
    }
    object
}

pub(super) fn of(findings: &Findings, left_out: &LeftOut, warnings: &[Warning]) -> Value {
    let Findings { records, questions, figures } = findings;
    let mut object = json!({"records": records, "questions": questions, "left_out": left_out});
    match figures {
        Figures::Detectors { accuracy, wanted_accuracy, detectors, guarantee } => {
            object = with(object, [("accuracy", *accuracy)]);
            for each in detectors {
                object["detectors"][each.detector.name] = detector(each, *wanted_accuracy);
            }
            if let Some(it) = guarantee {
                object["detectors"]["risk"]["guarantee"] = self::guarantee(it);
            }
        }
        Figures::Routing(routing) => {
            let [model, fallback, none] = routing.counts;
            object["answered_by"] = json!({"model": model, "fallback": fallback, "none": none});
            let figures = [
                ("accuracy", routing.accuracy),
                ("model_accuracy", routing.model_accuracy),
                ("fallback_accuracy", routing.fallback_accuracy),
                ("coverage", routing.coverage),
                ("fallback_share", routing.fallback_share),
            ];
            object = with(object, figures);
        }
    }
    object["warnings"] = json!(warnings);
    object
}

fn detector(evaluation: &Evaluation, wanted_accuracy: f64) -> Value {
    let Evaluation { metrics, layers, choice, calibration, .. } = evaluation;
    let areas = [("auroc", metrics.auroc), ("aurac", metrics.aurac)];
    let mut object = with(json!({"records": evaluation.count()}), areas);
    object["accuracy_at_coverage"] = (metrics.accuracy_at.iter())
        .map(|&(coverage, accuracy)| with(json!({"coverage": coverage}), [("accuracy", accuracy)]))
        .collect();
    if let Some(choice) = choice {
        object["chosen_layers"] = json!(choice.chosen.map(|at| at.map(|at| layers[at])));
        object["best_layer"] = json!(layers[choice.best]);
        object["best_layer_auroc"] = json!(choice.aurocs[choice.best]);
        object["layers"] = json!(layers);
        object["layer_aurocs"] = json!(choice.aurocs);
    }
    if let Some(calibration) = calibration {
        let figures = [
            ("calibration_error", calibration.error),
            ("brier", calibration.brier),
            ("base_rate_brier", calibration.base_rate_brier),
        ];
        object = with(object, figures);
        object["calibration_bins"] = json!(calibration.bins);
        object["wanted_accuracy"] = json!(wanted_accuracy);
        object["threshold"] = json!(calibration.threshold.as_ref().map(threshold));
    }
    object
}

fn with_accepted(object: Value, accepted: &Accepted) -> Value {
    with(object, [("coverage", accepted.coverage), ("accuracy", accepted.accuracy)])
}

fn threshold(Threshold { max_risk, here, held_out }: &Threshold) -> Value {
    let mut object = with_accepted(json!({"max_risk": max_risk}), here);
    object["held_out"] = with_accepted(json!({}), held_out);
    object
}

fn guarantee(guarantee: &Guarantee) -> Value {
    let Guarantee { max_error, questions, max_risk, here } = guarantee;
    let object = json!({
        "max_error": max_error,
        "confidence": CONFIDENCE,
        "questions": questions,
        "least_accepted": guarantee.least_accepted(),
        "max_risk": max_risk,
    });
    with_accepted(object, here)
}
