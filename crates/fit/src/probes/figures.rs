//! What the study has found: one list of figures, from which every table and chart is made.

use super::Scored;
use super::data::Data;
use crate::auroc::{Estimate, Ranking};
use crate::curve::Curve;

/// A place says what a figure measures. A part that does not apply is empty.
#[derive(Clone, Default, PartialEq)]
pub struct Place {
    pub experiment: &'static str,
    pub set: String,
    pub method: String,
    /// This is the value of what the experiment varies.
    pub setting: String,
}

impl Place {
    pub fn new(experiment: &'static str, set: &str) -> Self {
        Self { experiment, set: set.into(), ..Self::default() }
    }

    pub fn of(&self, method: &str) -> Self {
        Self { method: method.into(), ..self.clone() }
    }

    pub fn at(&self, setting: impl ToString) -> Self {
        Self { setting: setting.to_string(), ..self.clone() }
    }
}

pub struct Figure {
    pub place: Place,
    pub metric: &'static str,
    pub estimate: Estimate,
    /// The figure rests on so many answers.
    pub answers: usize,
}

#[derive(Default)]
pub struct Figures {
    pub list: Vec<Figure>,
    /// The notes say what could not be measured, and why.
    pub notes: Vec<String>,
}

/// Returns those of the answers that have a score.
fn having(scored: &Scored, answers: &[usize]) -> Vec<usize> {
    answers.iter().copied().filter(|&at| !scored.scores[at].is_nan()).collect()
}

fn ranking(scored: &Scored, answers: &[usize], wrong: &[bool]) -> Ranking {
    Ranking::new(&Vec::from_iter(answers.iter().map(|&at| scored.scores[at])), wrong)
}

impl Figures {
    /// Adds a figure, unless its value is NaN.
    pub fn add(&mut self, place: &Place, metric: &'static str, estimate: Estimate, answers: usize) {
        if !estimate.value.is_nan() {
            self.list.push(Figure { place: place.clone(), metric, estimate, answers });
        }
    }

    /// Adds a figure that has no interval.
    pub fn count(&mut self, place: &Place, metric: &'static str, value: f64, answers: usize) {
        self.add(place, metric, Estimate { value, interval: [f64::NAN; 2] }, answers);
    }

    pub fn mean(&mut self, place: &Place, metric: &'static str, of: impl Iterator<Item = f64>) {
        let (sum, count) = of.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
        self.count(place, metric, sum / count as f64, count);
    }

    /// Adds a method's figures on these answers. It has none if they are all right or all wrong.
    pub fn judge(&mut self, place: &Place, data: &Data, scored: &Scored, answers: &[usize]) {
        const METRICS: [&str; 5] =
            ["auroc", "aurac", "calibration_error", "brier", "base_rate_brier"];
        let answers = having(scored, answers);
        let labels = data.labels(&answers);
        let ranking = ranking(scored, &answers, &labels.wrong);
        if ranking.auroc(|_| 1.0).is_nan() {
            return;
        }
        let estimates = labels.questions.estimates(|weights| {
            let curve = Curve::new(&ranking, |at| weights[at]);
            let mut figures = vec![ranking.auroc(|at| weights[at]), curve.aurac()];
            if scored.is_risk {
                figures.extend([curve.calibration_error(), curve.brier(), curve.base_rate_brier()]);
            }
            figures
        });
        for (metric, estimate) in METRICS.into_iter().zip(estimates) {
            self.add(place, metric, estimate, answers.len());
        }
        self.mean(place, "flops", answers.iter().map(|&at| scored.flops[at]));
    }

    /// Adds the first method's AUROC less the second's, on the answers that both have scored. Each
    /// resample is the same for both, so the interval is that of the difference.
    pub fn compare(
        &mut self,
        (place, metric): (&Place, &'static str),
        data: &Data,
        pair: [&Scored; 2],
        answers: &[usize],
    ) {
        let answers = having(pair[0], &having(pair[1], answers));
        let labels = data.labels(&answers);
        let [first, second] = pair.map(|scored| ranking(scored, &answers, &labels.wrong));
        let lead = labels.questions.estimate(|weight| first.auroc(weight) - second.auroc(weight));
        self.add(place, metric, lead, answers.len());
    }

    /// Adds the accuracy of the rest as the riskiest answers are rejected, a twentieth at a time.
    pub fn reject(&mut self, place: &Place, data: &Data, scored: &Scored, answers: &[usize]) {
        let answers = having(scored, answers);
        let labels = data.labels(&answers);
        let ranking = ranking(scored, &answers, &labels.wrong);
        let shares = || (0..20).map(|step| f64::from(step) / 20.0);
        let estimates = labels.questions.estimates(|weights| {
            let curve = Curve::new(&ranking, |at| weights[at]);
            shares().map(|rejected| curve.accuracy_at(1.0 - rejected)).collect()
        });
        for (rejected, accuracy) in shares().zip(estimates) {
            self.add(&place.at(rejected), "accuracy", accuracy, answers.len());
        }
    }

    pub fn of(&self, experiment: &str, metric: &str) -> Vec<&Figure> {
        let is_wanted = |it: &&Figure| it.place.experiment == experiment && it.metric == metric;
        self.list.iter().filter(is_wanted).collect()
    }
}
