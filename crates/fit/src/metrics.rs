//! How well one score tells wrong answers from right ones, with intervals.

use super::auroc::{Estimate, Questions, Ranking};
use super::curve::{Bin, Curve};

/// Whatever is chosen from labels is chosen on all folds but the one that it is judged on.
pub const FOLDS: usize = 5;

/// These are the labels of some answers. Their scores are passed separately, in the same order.
pub struct Answers {
    pub wrong: Vec<bool>,
    pub questions: Questions,
}

impl Answers {
    /// Returns the answers at these indices.
    pub fn only(&self, indices: &[usize]) -> Self {
        Self {
            wrong: indices.iter().map(|&at| self.wrong[at]).collect(),
            questions: Questions::new(indices.iter().map(|&at| self.questions.of[at])),
        }
    }

    pub fn wrong_count(&self) -> usize {
        self.wrong.iter().filter(|&&wrong| wrong).count()
    }

    pub fn accuracy(&self) -> Estimate {
        self.questions.share(|at| Some(!self.wrong[at]))
    }

    /// Returns each answer's fold.
    pub fn folds(&self) -> Vec<usize> {
        self.questions.folds(&self.wrong, FOLDS, 0)
    }
}

/// These figures can be computed for any score.
pub struct Metrics {
    /// The curve covers only the answers that have the score.
    pub curve: Curve,
    pub auroc: Estimate,
    pub aurac: Estimate,
    /// These are pairs of a coverage and the accuracy at it.
    pub accuracy_at: Vec<(f64, Estimate)>,
}

impl Metrics {
    /// Measures a score. A higher one means "wrong", and NaN stands for none. The result is `None`
    /// unless some right and some wrong answer have one.
    pub fn new(scores: &[f64], answers: &Answers, coverages: &[f64]) -> Option<Self> {
        let ranking = Ranking::new(scores, &answers.wrong);
        if ranking.auroc(|_| 1.0).is_nan() {
            return None;
        }
        let figures = answers.questions.estimates(|weights| {
            let curve = Curve::new(&ranking, |at| weights[at]);
            let accuracies = coverages.iter().map(|&coverage| curve.accuracy_at(coverage));
            [ranking.auroc(|at| weights[at]), curve.aurac()].into_iter().chain(accuracies).collect()
        });
        Some(Self {
            curve: Curve::new(&ranking, |_| 1.0),
            auroc: figures[0],
            aurac: figures[1],
            accuracy_at: coverages.iter().copied().zip(figures[2..].iter().copied()).collect(),
        })
    }
}

/// These further figures apply to a score that is a probability.
pub struct Calibration {
    pub error: Estimate,
    pub brier: Estimate,
    pub base_rate_brier: Estimate,
    pub bins: Vec<Bin>,
    /// This is `None` if no threshold meets the wanted accuracy.
    pub threshold: Option<Threshold>,
}

impl Calibration {
    /// Returns `None` unless every risk is from 0 to 1.
    pub fn new(risks: &[f64], answers: &Answers, wanted_accuracy: f64) -> Option<Self> {
        if !risks.iter().all(|risk| (0.0..=1.0).contains(risk)) {
            return None;
        }
        let ranking = Ranking::new(risks, &answers.wrong);
        let figures = answers.questions.estimates(|weights| {
            let curve = Curve::new(&ranking, |at| weights[at]);
            vec![curve.calibration_error(), curve.brier(), curve.base_rate_brier()]
        });
        let curve = Curve::new(&ranking, |_| 1.0);
        let threshold = curve.threshold(wanted_accuracy).map(|max_risk| {
            let folds = answers.folds();
            let chosen: [_; FOLDS] = std::array::from_fn(|fold| {
                Curve::new(&ranking, |at| f64::from(folds[at] != fold)).threshold(wanted_accuracy)
            });
            let passes = |at: usize| chosen[folds[at]].is_some_and(|most| risks[at] <= most);
            Threshold {
                max_risk,
                here: Accepted::new(answers, |at| risks[at] <= max_risk),
                held_out: Accepted::new(answers, passes),
            }
        });
        let (error, brier, base_rate_brier) = (figures[0], figures[1], figures[2]);
        Some(Self { error, brier, base_rate_brier, bins: curve.bins().collect(), threshold })
    }
}

pub struct Threshold {
    pub max_risk: f64,
    /// This is its effect on the answers that chose it, which flatters it.
    pub here: Accepted,
    /// This is the effect when each fold gets the threshold that the others choose.
    pub held_out: Accepted,
}

/// This describes the answers that a threshold lets through.
pub struct Accepted {
    pub coverage: Estimate,
    pub accuracy: Estimate,
}

impl Accepted {
    pub fn new(answers: &Answers, passes: impl Fn(usize) -> bool) -> Self {
        Self {
            coverage: answers.questions.share(|at| Some(passes(at))),
            accuracy: answers.questions.share(|at| passes(at).then(|| !answers.wrong[at])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threshold_that_fits_by_luck_fails_on_held_out_answers() {
        // Only the least risky answer is right. Without it there is no threshold, and with it
        // one that nothing else passes.
        let answers =
            Answers { wrong: (0..20).map(|at| at > 0).collect(), questions: Questions::new(0..20) };
        let risks: Vec<_> = (1..=20).map(|at| f64::from(at) / 20.0).collect();
        let Threshold { max_risk, here, held_out } =
            Calibration::new(&risks, &answers, 0.9).unwrap().threshold.unwrap();
        assert_eq!((max_risk, here.coverage.value, here.accuracy.value), (0.05, 0.05, 1.0));
        assert!(held_out.coverage.value == 0.0 && held_out.accuracy.value.is_nan());
    }
}
