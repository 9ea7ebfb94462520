//! What is accepted as a threshold on a score rises, and the figures that follow from that.
//!
//! Answers with equal scores have no order, so a figure that cuts through them is the average
//! over all their orders.

use super::auroc::Ranking;

const BINS: usize = 10;

/// A step holds the totals over the answers whose score is at most `threshold`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    pub threshold: f64,
    pub answers: f64,
    pub wrong: f64,
    score_sum: f64,
}

impl Step {
    pub fn accuracy(&self) -> f64 {
        (self.answers - self.wrong) / self.answers
    }

    /// Interpolates the totals on the way to `next`, where they reach so many answers.
    fn towards(&self, next: &Self, answers: f64) -> Self {
        let (more, run) = (answers - self.answers, next.answers - self.answers);
        let wrong = self.wrong + more * (next.wrong - self.wrong) / run;
        Self { answers, wrong, score_sum: self.score_sum + more * next.threshold, ..*next }
    }
}

/// A bin is a point of the calibration curve.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Bin {
    pub records: usize,
    pub risk: f64,
    pub error_rate: f64,
}

pub struct Curve {
    /// The first step has no answers, and then there is one for each score. They are the corners of
    /// the ROC curve too.
    pub steps: Vec<Step>,
}

impl Curve {
    /// Makes the curve. Answer i counts `weight(i)` times, which is a whole number.
    pub fn new(ranking: &Ranking, weight: impl Fn(usize) -> f64) -> Self {
        let mut steps = Vec::with_capacity(ranking.scores.len() + 1);
        let mut step = Step::default();
        steps.push(step);
        for ([right, wrong], &threshold) in ranking.runs(weight).zip(&ranking.scores) {
            if right + wrong > 0.0 {
                step = Step {
                    threshold,
                    answers: step.answers + right + wrong,
                    wrong: step.wrong + wrong,
                    score_sum: step.score_sum + (right + wrong) * threshold,
                };
                steps.push(step);
            }
        }
        Self { steps }
    }

    pub fn total(&self) -> Step {
        self.steps[self.steps.len() - 1]
    }

    /// Returns the totals of so many answers, the least risky ones.
    fn first(&self, answers: f64) -> Step {
        match self.steps.partition_point(|step| step.answers < answers) {
            0 => self.steps[0],
            at if at == self.steps.len() => self.total(),
            at => self.steps[at - 1].towards(&self.steps[at], answers),
        }
    }

    /// Returns, for each threshold, the shares of the right and of the wrong answers that lie above
    /// it.
    pub fn roc(&self) -> impl Iterator<Item = (f64, f64)> {
        let (total, right) = (self.total(), |step: &Step| step.answers - step.wrong);
        (self.steps.iter())
            .map(move |step| (1.0 - right(step) / right(&total), 1.0 - step.wrong / total.wrong))
    }

    /// Returns the accuracy of the k least risky answers, for k from 1 to all.
    pub fn rejection(&self) -> impl Iterator<Item = f64> {
        self.steps.array_windows().flat_map(|[step, next]| {
            let counts = step.answers as u64..next.answers as u64;
            counts.map(|count| step.towards(next, count as f64 + 1.0).accuracy())
        })
    }

    pub fn aurac(&self) -> f64 {
        self.rejection().sum::<f64>() / self.total().answers
    }

    /// Returns the accuracy of this share of the answers, the least risky ones. The share is
    /// rounded to whole answers, and to one at least.
    pub fn accuracy_at(&self, coverage: f64) -> f64 {
        self.first((coverage * self.total().answers).round().max(1.0)).accuracy()
    }

    /// Finds the highest score such that the answers up to it have at least this accuracy.
    pub fn threshold(&self, accuracy: f64) -> Option<f64> {
        self.steps[1..].iter().rfind(|step| step.accuracy() >= accuracy).map(|step| step.threshold)
    }

    /// Returns ten bins whose counts differ by one at most, or one for each answer if there are
    /// fewer.
    pub fn bins(&self) -> impl Iterator<Item = Bin> {
        let edge = |bin| self.first((bin * self.total().answers as usize / BINS) as f64);
        (0..BINS).filter_map(move |bin| {
            let (low, high) = (edge(bin), edge(bin + 1));
            let count = high.answers - low.answers;
            (count > 0.0).then(|| Bin {
                records: count as usize,
                risk: (high.score_sum - low.score_sum) / count,
                error_rate: (high.wrong - low.wrong) / count,
            })
        })
    }

    pub fn calibration_error(&self) -> f64 {
        let gaps = self.bins().map(|bin| bin.records as f64 * (bin.risk - bin.error_rate).abs());
        gaps.sum::<f64>() / self.total().answers
    }

    pub fn brier(&self) -> f64 {
        let squares = self.steps.array_windows().map(|[step, next]| {
            let (answers, wrong) = (next.answers - step.answers, next.wrong - step.wrong);
            (answers - wrong) * next.threshold.powi(2) + wrong * (1.0 - next.threshold).powi(2)
        });
        squares.sum::<f64>() / self.total().answers
    }

    /// Returns the Brier score of giving every answer the error rate of all as its risk.
    pub fn base_rate_brier(&self) -> f64 {
        let accuracy = self.total().accuracy();
        accuracy * (1.0 - accuracy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
        let values = Vec::from_iter(values);
        values.iter().sum::<f64>() / values.len() as f64
    }

    /// Makes curves of weighted answers with many ties or none, each with its answers written out
    /// by rising risk, as pairs of the risk and 1 for a wrong answer.
    fn cases() -> impl Iterator<Item = (Curve, Vec<(f64, f64)>)> {
        [(3, 1e9), (57, 1e9), (57, 6.0), (40, 1.0)].into_iter().map(|(count, levels)| {
            let mut rng = fastrand::Rng::with_seed(count as u64);
            let risks: Vec<_> = (0..count).map(|_| (rng.f64() * levels).floor() / levels).collect();
            let wrong: Vec<_> = risks.iter().map(|risk| rng.f64() < 0.1 + 0.8 * risk).collect();
            let copies = |at| vec![(risks[at], f64::from(wrong[at])); at % 3];
            let mut answers: Vec<_> = (0..count).flat_map(copies).collect();
            answers.sort_by(|a, b| a.0.total_cmp(&b.0));
            (Curve::new(&Ranking::new(&risks, &wrong), |at| (at % 3) as f64), answers)
        })
    }

    /// Returns, for each place, the chance that it holds a wrong answer when ties are shuffled.
    fn errors(answers: &[(f64, f64)]) -> Vec<f64> {
        let of = |risk| mean(answers.iter().filter(|it| it.0 == risk).map(|it| it.1));
        answers.iter().map(|it| of(it.0)).collect()
    }

    #[track_caller]
    fn assert_near(got: f64, want: f64) {
        assert!((got - want).abs() < 1e-12, "{got} is not {want}");
    }

    #[test]
    fn aurac_is_the_mean_accuracy_of_the_least_risky_answers() {
        for (curve, answers) in cases() {
            let (errors, count) = (errors(&answers), answers.len());
            let accuracy = |k| 1.0 - mean(errors[..k].iter().copied());
            assert_near(curve.aurac(), mean((1..=count).map(accuracy)));
            for k in 1..=count {
                assert_near(curve.accuracy_at(k as f64 / count as f64), accuracy(k));
            }
            assert_near(curve.accuracy_at(1e-9), accuracy(1));
        }
    }

    #[test]
    fn area_under_the_roc_curve_is_the_share_of_pairs_in_order() {
        for (curve, answers) in cases().skip(1) {
            let of = |class| answers.iter().filter(move |it| it.1 == class).map(|it| it.0);
            let wins = |wrong: f64, right: f64| {
                f64::midpoint(f64::from(wrong > right), f64::from(wrong >= right))
            };
            let pairs = of(1.0).flat_map(|wrong| of(0.0).map(move |right| wins(wrong, right)));
            let corners = Vec::from_iter(curve.roc());
            let strips = corners.array_windows().map(|[a, b]| (a.0 - b.0) * a.1.midpoint(b.1));
            assert_near(strips.sum(), mean(pairs));
        }
    }

    #[test]
    fn calibration_error_and_brier_follow_their_definitions() {
        for (curve, answers) in cases() {
            let (errors, count) = (errors(&answers), answers.len());
            let gap = |bin| {
                let places = bin * count / 10..(bin + 1) * count / 10;
                places.map(|at: usize| answers[at].0 - errors[at]).sum::<f64>().abs()
            };
            assert_near(curve.calibration_error(), (0..10).map(gap).sum::<f64>() / count as f64);
            assert_near(curve.brier(), mean(answers.iter().map(|it| (it.0 - it.1).powi(2))));
            let rate = mean(errors);
            let base = mean(answers.iter().map(|it| (rate - it.1).powi(2)));
            assert_near(curve.base_rate_brier(), base);
        }
    }

    #[test]
    fn threshold_is_the_highest_that_meets_the_accuracy() {
        for (curve, answers) in cases() {
            for wanted in [0.3, 0.6, 0.75, 0.8, 0.9, 1.0] {
                let meets = |risk: &f64| {
                    mean(answers.iter().filter(|it| it.0 <= *risk).map(|it| 1.0 - it.1)) >= wanted
                };
                assert_eq!(curve.threshold(wanted), answers.iter().map(|it| it.0).rfind(meets));
            }
        }
    }
}
