//! The report for people.

use super::{Figures, Report};
use crate::study::auroc::Estimate;
use crate::study::detectors::Evaluation;
use crate::study::metrics::{Accepted, Calibration};
use crate::study::routing::Routing;

type Row = Vec<String>;

pub(super) fn of(Report { records, questions, figures, .. }: &Report) -> String {
    let mut parts = vec![format!(
        "Records: {records}. Questions: {questions}. In brackets: 95 % intervals, by question.\n"
    )];
    match figures {
        Figures::Routing(it) => parts.push(routing(it)),
        Figures::Detectors { accuracy, wanted_accuracy, detectors } => {
            parts[0] += &format!("Accuracy of all answers: {}\n", figure(*accuracy));
            parts.extend([areas(detectors), accuracies(detectors)]);
            let calibrations = detectors.iter().filter_map(|each| each.calibration.as_ref());
            parts.extend(calibrations.map(|each| calibration(each, *wanted_accuracy)));
        }
    }
    parts.join("\n")
}

fn figure(Estimate { value, interval: [low, high] }: Estimate) -> String {
    match (value.is_nan(), low.is_nan()) {
        (true, _) => "-".into(),
        (_, true) => format!("{value:.3}"),
        _ => format!("{value:.3} [{low:.3}, {high:.3}]"),
    }
}

fn row(name: &str, cells: impl IntoIterator<Item = impl ToString>) -> Row {
    [name.into()].into_iter().chain(cells.into_iter().map(|cell| cell.to_string())).collect()
}

fn aligned(rows: impl IntoIterator<Item = Row>) -> String {
    let rows = Vec::from_iter(rows);
    let width = |at| rows.iter().filter_map(|row| row.get(at)).map(String::len).max().unwrap_or(0);
    let line = |row: &Row| {
        let cells = row.iter().enumerate().map(|(at, cell)| format!("{cell:0$}  ", width(at)));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

fn areas(detectors: &[Evaluation]) -> String {
    let has_layers = detectors.iter().any(|each| each.choice.is_some());
    let header =
        ["records", "AUROC", "AURAC"].into_iter().chain(has_layers.then_some("best layer"));
    let rows = detectors.iter().map(|each| {
        let Evaluation { detector, metrics, layers, choice, .. } = each;
        let best = (choice.as_ref())
            .map(|choice| format!("{} ({:.3})", layers[choice.best], choice.aurocs[choice.best]));
        let cells = [each.count().to_string(), figure(metrics.auroc), figure(metrics.aurac)];
        row(detector.name, cells.into_iter().chain(best))
    });
    let mut text = aligned([row("detector", header)].into_iter().chain(rows));
    if has_layers {
        text += "AUROC and AURAC are of layers chosen on other questions. The best layer's own \
                 AUROC flatters it.\n";
    }
    text
}

fn accuracies(detectors: &[Evaluation]) -> String {
    let coverages = detectors[0].metrics.accuracy_at.iter().map(|at| at.0);
    let rows = detectors.iter().map(|Evaluation { detector, metrics, .. }| {
        row(detector.name, metrics.accuracy_at.iter().map(|at| figure(at.1)))
    });
    aligned([row("accuracy at coverage", coverages)].into_iter().chain(rows))
}

fn calibration(calibration: &Calibration, wanted: f64) -> String {
    let scores = aligned([
        row("calibration error of risk", [figure(calibration.error)]),
        row("Brier score of risk", [figure(calibration.brier)]),
        row("Brier score of the base rate", [figure(calibration.base_rate_brier)]),
    ]);
    let Some(threshold) = &calibration.threshold else {
        return format!("{scores}\nNo threshold on risk gives an accuracy of {wanted}.\n");
    };
    let accepted = |name, it: &Accepted| row(name, [it.coverage, it.accuracy].map(figure));
    let effect = aligned([
        row("", ["coverage", "accuracy"]),
        accepted("on these records", &threshold.here),
        accepted("chosen on other questions", &threshold.held_out),
    ]);
    // In full: rounded down, it would turn away the very answers that it was set at.
    format!("{scores}\nFor an accuracy of {wanted}: --max-risk {}\n{effect}", threshold.max_risk)
}

fn routing(routing: &Routing) -> String {
    let [model, fallback, none] = routing.counts;
    let counts = aligned([
        row("answered by", ["records", "accuracy"]),
        row("the model", [model.to_string(), figure(routing.model_accuracy)]),
        row("the fallback", [fallback.to_string(), figure(routing.fallback_accuracy)]),
        row("either", [(model + fallback).to_string(), figure(routing.accuracy)]),
        row("neither", [none]),
    ]);
    let shares = aligned([
        row("coverage", [figure(routing.coverage)]),
        row("the fallback's share", [figure(routing.fallback_share)]),
    ]);
    format!("{counts}\n{shares}")
}
