//! The tables of an evaluation, and their form for a terminal.

use gramlens_fit::auroc::Estimate;
use gramlens_fit::detectors::Evaluation;
use gramlens_fit::findings::{Figures, Findings};
use gramlens_fit::guarantee::{CONFIDENCE, Guarantee};
use gramlens_fit::metrics::{Accepted, Calibration};
use gramlens_fit::routing::Routing;

use crate::page::Cell;
use crate::table::{Table, figure, row};

pub(super) const HELD_OUT: &str = "AUROC and AURAC are of layers chosen on other questions. The \
                                   best layer's own AUROC flatters it.";

const HERE: &str = "on these records";

pub fn for_terminal(findings: &Findings) -> String {
    let mut parts = vec![format!("{}\n", counts(findings))];
    match &findings.figures {
        Figures::Routing(it) => parts.extend(routing(it).iter().map(Table::aligned)),
        Figures::Detectors { accuracy, wanted_accuracy, detectors, guarantee } => {
            parts[0] += &format!("{}\n", overall(*accuracy));
            parts.extend([areas(detectors).aligned(), accuracies(detectors).aligned()]);
            if has_layers(detectors) {
                parts[1] += &format!("{HELD_OUT}\n");
            }
            for each in detectors.iter().filter_map(|each| each.calibration.as_ref()) {
                parts.push(calibration(each).aligned());
                parts.push(advised(threshold(each, *wanted_accuracy)));
            }
            parts.extend(guarantee.as_ref().map(self::guarantee).map(advised));
        }
    }
    parts.join("\n")
}

fn advised((advice, effect): Advice) -> String {
    format!("{advice}\n{}", effect.as_ref().map(Table::aligned).unwrap_or_default())
}

pub(super) fn counts(Findings { records, questions, .. }: &Findings) -> String {
    format!("Records: {records}. Questions: {questions}. In brackets: 95 % intervals, by question.")
}

pub(super) fn overall(accuracy: Estimate) -> String {
    format!("Accuracy of all answers: {}", figure(accuracy).plain())
}

pub(super) fn has_layers(detectors: &[Evaluation]) -> bool {
    detectors.iter().any(|each| each.choice.is_some())
}

pub(super) fn areas(detectors: &[Evaluation]) -> Table {
    let last = has_layers(detectors).then_some("best layer");
    let highest = detectors.iter().map(|each| each.metrics.auroc.value).fold(0.0, f64::max);
    let rows = detectors.iter().map(|each| {
        let Evaluation { detector, metrics, layers, choice, .. } = each;
        let best = choice.as_ref().map(|choice| {
            let auroc = format!("({:.3})", choice.aurocs[choice.best]);
            Cell::from(layers[choice.best].to_string()).note(auroc)
        });
        let auroc = figure(metrics.auroc).strong(metrics.auroc.value == highest);
        let cells = [each.count().to_string().into(), auroc, figure(metrics.aurac)];
        row(detector.name, cells.into_iter().chain(best.or(last.map(|_| "".into()))))
    });
    let header = row("detector", ["records", "AUROC", "AURAC"].into_iter().chain(last));
    Table { header, rows: rows.collect() }
}

pub(super) fn accuracies(detectors: &[Evaluation]) -> Table {
    let coverages = detectors[0].metrics.accuracy_at.iter().map(|at| at.0.to_string());
    let rows = detectors.iter().map(|Evaluation { detector, metrics, .. }| {
        row(detector.name, metrics.accuracy_at.iter().map(|at| figure(at.1)))
    });
    Table { header: row("accuracy at coverage", coverages), rows: rows.collect() }
}

pub(super) fn calibration(calibration: &Calibration) -> Table {
    let rows = vec![
        row("calibration error of risk", [figure(calibration.error)]),
        row("Brier score of risk", [figure(calibration.brier)]),
        row("Brier score of the base rate", [figure(calibration.base_rate_brier)]),
    ];
    Table { header: Vec::new(), rows }
}

/// Advice is a sentence that names a threshold, and its effect if there is one. The threshold is in
/// full: rounded down it would turn away the very answers that it was set at, and rounded up admit
/// more.
type Advice = (String, Option<Table>);

fn effect(rows: &[(&str, &Accepted)]) -> Table {
    let rows = rows.iter().map(|(name, it)| row(name, [it.coverage, it.accuracy].map(figure)));
    Table { header: row("", ["coverage", "accuracy"]), rows: rows.collect() }
}

pub(super) fn threshold(calibration: &Calibration, wanted: f64) -> Advice {
    let Some(threshold) = &calibration.threshold else {
        return (format!("No threshold on risk gives an accuracy of {wanted}."), None);
    };
    let rows = [(HERE, &threshold.here), ("chosen on other questions", &threshold.held_out)];
    let advice = format!("For an accuracy of {wanted}: --max-risk {}", threshold.max_risk);
    (advice, Some(effect(&rows)))
}

pub(super) fn guarantee(guarantee: &Guarantee) -> Advice {
    let Guarantee { max_error, questions, max_risk, here } = guarantee;
    let aim = format!("an error under {max_error} with {} % confidence", 100.0 * CONFIDENCE);
    let Some(max_risk) = max_risk else {
        let advice = format!(
            "No threshold on risk guarantees {aim}. It would have to accept at least {} questions, \
             and more for each wrong answer among them; there are {questions} in all. Label more \
             questions, or allow more error.",
            guarantee.least_accepted()
        );
        return (advice, None);
    };
    (format!("For {aim}: --max-risk {max_risk}"), Some(effect(&[(HERE, here)])))
}

pub(super) fn routing(routing: &Routing) -> [Table; 2] {
    let [model, fallback, none] = routing.counts;
    let by = |name, count: usize, accuracy| row(name, [count.to_string().into(), accuracy]);
    let counts = vec![
        by("the model", model, figure(routing.model_accuracy)),
        by("the fallback", fallback, figure(routing.fallback_accuracy)),
        by("either", model + fallback, figure(routing.accuracy)),
        by("neither", none, "".into()),
    ];
    let shares = vec![
        row("coverage", [figure(routing.coverage)]),
        row("the fallback's share", [figure(routing.fallback_share)]),
    ];
    [
        Table { header: row("answered by", ["records", "accuracy"]), rows: counts },
        Table { header: Vec::new(), rows: shares },
    ]
}
