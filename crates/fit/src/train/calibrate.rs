//! Platt's scaling: from the logits of examples that a probe has not seen to probabilities.

use gramlens_probe::Calibration;

/// This is the least slope, for logits of variance 1. Where they say nothing, the risk is nearly
/// the base rate, and still ranks answers as the probe does.
const LEAST_SLOPE: f64 = 0.01;
/// Logits that vary less than this are not stretched any further.
const LEAST_SPREAD: f64 = 1e-3;

pub fn logistic(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

pub(super) fn cross_entropy(logit: f64, target: f64) -> f64 {
    logit.max(0.0) + (-logit.abs()).exp().ln_1p() - target * logit
}

pub(super) fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

/// Returns the logit of the share of wrong answers, with one more of each kind so that it is
/// finite.
pub(super) fn base_logit(wrong: &[bool]) -> f64 {
    let wrongs = wrong.iter().filter(|&&wrong| wrong).count();
    base_logit_of([wrong.len() - wrongs, wrongs])
}

/// Does the same for counts of right and wrong examples.
pub(super) fn base_logit_of([rights, wrongs]: [usize; 2]) -> f64 {
    ((wrongs + 1) as f64 / (rights + 1) as f64).ln()
}

/// Fits the line from logits to log-odds. Its slope is positive and finite, whatever the labels.
pub(super) fn calibrate(logits: &[f64], wrong: &[bool]) -> Calibration {
    let centre = mean(logits.iter().copied());
    let spread = mean(logits.iter().map(|it| (it - centre).powi(2))).sqrt().max(LEAST_SPREAD);
    // Targets short of 0 and 1, by Laplace's rule, keep the slope finite on separable labels.
    let wrongs = wrong.iter().filter(|&&wrong| wrong).count() as f64;
    let targets = [1.0 / (wrong.len() as f64 - wrongs + 2.0), 1.0 - 1.0 / (wrongs + 2.0)];
    let point = |(logit, &wrong)| [(logit - centre) / spread, targets[usize::from(wrong)]];
    let points: Vec<[f64; 2]> = logits.iter().zip(wrong).map(point).collect();

    let rate = mean(points.iter().map(|[_, target]| *target));
    let flat = [LEAST_SLOPE, (rate / (1.0 - rate)).ln()];
    let steps = std::iter::successors(Some(flat), |&line| newton_step(&points, line));
    let [slope, intercept] =
        steps.take(100).last().filter(|[slope, _]| *slope > LEAST_SLOPE).unwrap_or(flat);
    Calibration { slope: slope / spread, intercept: intercept - slope * centre / spread }
}

/// Fits the line from a calibrated probe's log-odds to those of new labels, which may be few.
///
/// A line that is fitted to few labels is mostly noise. Its gain in log-likelihood, doubled, would be
/// about 2 by chance alone, one for each of its numbers. So the result moves from the identity
/// towards that line only by the share of the gain that is beyond 2, as James and Stein's estimate
/// does.
pub fn correction(log_odds: &[f64], wrong: &[bool]) -> Calibration {
    const CHANCE: f64 = 2.0;
    let identity = Calibration { slope: 1.0, intercept: 0.0 };
    if log_odds.is_empty() {
        return identity;
    }
    let loss = |line: Calibration| -> f64 {
        let loss = |(&logit, &wrong)| cross_entropy(line.logit(logit), u8::from(wrong).into());
        log_odds.iter().zip(wrong).map(loss).sum()
    };
    let fitted = calibrate(log_odds, wrong);
    let share = 1.0 - CHANCE / (2.0 * (loss(identity) - loss(fitted))).max(CHANCE);
    Calibration { slope: 1.0 + share * (fitted.slope - 1.0), intercept: share * fitted.intercept }
}

/// Finds a slope and an intercept with a lower loss, if there are any.
fn newton_step(points: &[[f64; 2]], line: [f64; 2]) -> Option<[f64; 2]> {
    let loss = |[a, b]: [f64; 2]| mean(points.iter().map(|&[x, y]| cross_entropy(a * x + b, y)));
    let [mut ga, mut gb, mut haa, mut hab, mut hbb] = [0.0; 5];
    for [x, target] in points {
        let risk = logistic(line[0] * x + line[1]);
        let (error, curvature) = (risk - target, risk * (1.0 - risk));
        (ga, gb) = (ga + error * x, gb + error);
        (haa, hab, hbb) = (haa + curvature * x * x, hab + curvature * x, hbb + curvature);
    }
    let determinant = haa * hbb - hab * hab;
    let step = [(hbb * ga - hab * gb) / determinant, (haa * gb - hab * ga) / determinant];
    let shortened = |halvings| [0, 1].map(|at| line[at] - step[at] * 0.5f64.powi(halvings));
    let before = loss(line);
    (0..12).map(shortened).find(|&line| loss(line) < before - 1e-12)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calibration_recovers_the_line_that_drew_the_labels() {
        let mut rng = fastrand::Rng::with_seed(1);
        let logits: Vec<f64> = (0..20_000).map(|_| 40.0 * rng.f64() - 10.0).collect();
        let wrong: Vec<_> = logits.iter().map(|it| rng.f64() < logistic(0.2 * it - 1.5)).collect();
        let Calibration { slope, intercept } = calibrate(&logits, &wrong);
        assert!((slope - 0.2).abs() < 0.01 && (intercept + 1.5).abs() < 0.1, "{slope} {intercept}");
    }

    /// Draws log-odds, and labels by this line of them.
    fn drawn(rng: &mut fastrand::Rng, count: usize, truth: Calibration) -> (Vec<f64>, Vec<bool>) {
        let log_odds = Vec::from_iter((0..count).map(|_| 6.0 * rng.f64() - 2.0));
        let wrong = log_odds.iter().map(|&it| rng.f64() < truth.risk(it, 0.0)).collect();
        (log_odds, wrong)
    }

    #[test]
    fn correction_follows_many_labels() {
        let truth = Calibration { slope: 0.5, intercept: 1.0 };
        let (log_odds, wrong) = drawn(&mut fastrand::Rng::with_seed(1), 20_000, truth);
        let Calibration { slope, intercept } = correction(&log_odds, &wrong);
        assert!(
            (slope - 0.5).abs() < 0.04 && (intercept - 1.0).abs() < 0.06,
            "{slope} {intercept}"
        );
    }

    #[test]
    fn few_labels_disturb_a_sound_calibration_less_than_a_fresh_fit_does() {
        let (mut rng, mut errors) = (fastrand::Rng::with_seed(1), [0.0; 2]);
        for _ in 0..200 {
            let (log_odds, wrong) = drawn(&mut rng, 50, Calibration { slope: 1.0, intercept: 0.0 });
            for (error, fit) in errors.iter_mut().zip([correction, calibrate]) {
                let line = fit(&log_odds, &wrong);
                *error +=
                    mean(log_odds.iter().map(|&it| (line.risk(it, 0.0) - logistic(it)).powi(2)));
            }
        }
        assert!(errors[0] < errors[1] / 2.0, "{errors:?}");
    }

    #[test]
    fn separable_labels_give_laplaces_risks() {
        let wrong: Vec<_> = (0..26).map(|at| at < 8).collect();
        let logits: Vec<_> = wrong.iter().map(|&wrong| if wrong { 30.0 } else { -50.0 }).collect();
        let calibration = calibrate(&logits, &wrong);
        assert!((calibration.risk(30.0, 0.0) - 9.0 / 10.0).abs() < 1e-5);
        assert!((calibration.risk(-50.0, 0.0) - 1.0 / 20.0).abs() < 1e-5);
    }

    #[test]
    fn backward_or_constant_logits_give_the_base_rate() {
        let wrong: Vec<_> = (0..400).map(|at| at < 100).collect();
        for logits in [(0..400).map(f64::from).collect(), vec![7.0; 400]] {
            let calibration = calibrate(&logits, &wrong);
            assert!(calibration.slope > 0.0);
            assert!(logits.iter().all(|&logit| (calibration.risk(logit, 0.0) - 0.25).abs() < 0.01));
        }
    }
}
