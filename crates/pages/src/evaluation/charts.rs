//! The page's charts.

use gramlens_fit::detectors::Evaluation;
use gramlens_fit::metrics::Calibration;

use crate::chart::{Chart, Line};
use crate::table::figure;

const DIAGONAL: [(f64, f64); 2] = [(0.0, 0.0), (1.0, 1.0)];

fn of_shares(title: &str, x: &str, y: &str) -> Chart {
    Chart::new(title, x, y).x_range(0.0..1.0).y_range(0.0..1.0)
}

fn line(of: &Evaluation, points: impl Iterator<Item = (f64, f64)>) -> Line {
    let line = Line::new(of.detector.name, points);
    if of.detector.is_control() { line.dashed() } else { line }
}

pub(super) fn roc(detectors: &[&Evaluation]) -> Chart {
    of_shares("ROC", "share of right answers rejected", "share of wrong answers rejected")
        .lines(detectors.iter().map(|each| line(each, each.metrics.curve.roc())))
        .reference("chance", DIAGONAL)
}

pub(super) fn rejection(detectors: &[&Evaluation], accuracy: f64) -> Chart {
    let lines = detectors.iter().map(|each| {
        let rejected = (0..each.count()).rev().map(|count| count as f64 / each.count() as f64);
        line(each, rejected.zip(each.metrics.curve.rejection()))
    });
    let (x, y) = ("share of answers rejected, the riskiest first", "accuracy of the rest");
    let chart = Chart::new("Accuracy against rejection", x, y).x_range(0.0..1.0);
    chart.lines(lines).level("all answers", accuracy)
}

pub(super) fn calibration(calibration: &Calibration) -> Chart {
    let bins = calibration.bins.iter().map(|bin| (bin.risk, bin.error_rate));
    of_shares("Error rate against risk", "mean risk", "share of wrong answers")
        .line(Line::new("bins of equal count", bins.clone()).marks(bins))
        .reference("calibrated", DIAGONAL)
}

/// Charts the AUROC at each layer. A detector without layers has no such chart.
pub(super) fn by_layer(evaluation: &Evaluation) -> Option<Chart> {
    let Evaluation { detector, metrics, layers, choice, .. } = evaluation;
    let choice = choice.as_ref()?;
    let mut points =
        Vec::from_iter(layers.iter().zip(&choice.aurocs).map(|(&x, &y)| (x as f64, y)));
    let best = points[choice.best];
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (xs, auroc) = (points.iter().map(|point| point.0), metrics.auroc);
    let held_out = format!("held out: {}", figure(auroc).plain());
    let held_out = Line::new(held_out, xs.clone().map(|x| (x, auroc.value)))
        .band(xs.map(|x| (x, auroc.interval)));
    let each = Line::new(format!("best: {:.3} at layer {}", best.1, best.0), points).marks([best]);
    let chart = Chart::new(detector.name, "layer", "AUROC").y_range(0.0..1.0);
    Some(chart.lines([each, held_out]).level("chance", 0.5))
}
