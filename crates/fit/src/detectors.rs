//! The scores that a record may have: where they are, and how they are judged.

use self::Kind::{Number, PerLayer, Probability};
use super::guarantee::Guarantee;
use super::layer_choice::LayerChoice;
use super::metrics::{Answers, Calibration, Metrics};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Probability,
    Number,
    PerLayer,
}

pub struct Detector {
    pub name: &'static str,
    /// The path is a record's key, or two keys with a dot between them.
    pub path: &'static str,
    /// The direction is 1 if a higher value means "wrong", and −1 if a lower one does. Data never
    /// chooses it.
    pub direction: f64,
    pub kind: Kind,
}

const fn at(path: &'static str, direction: f64, kind: Kind) -> Detector {
    Detector { name: path, path, direction, kind }
}

pub const DETECTORS: &[Detector] = &[
    at("risk", 1.0, Probability),
    at("hidden_score", 1.0, PerLayer),
    at("matrix_entropy", 1.0, PerLayer),
    at("attention_score", 1.0, PerLayer),
    at("normalized.hidden_score", 1.0, PerLayer),
    at("normalized.matrix_entropy", 1.0, PerLayer),
    at("normalized.attention_score", 1.0, PerLayer),
    at("log_prob.mean", -1.0, Number),
    at("log_prob.min", -1.0, Number),
    at("log_prob.entropy", 1.0, Number),
    at("log_prob.answer_mean", -1.0, Number),
    at("log_prob.answer_min", -1.0, Number),
    at("log_prob.answer_entropy", 1.0, Number),
    at("normalized.log_prob", -1.0, Number),
    Detector { name: "length", ..at("token_count", 1.0, Number) },
];

/// This control counts the characters of the response after any reasoning. No key holds it.
pub const RESPONSE_LENGTH: Detector = at("response_length", 1.0, Number);

/// A control comes near the risk if its AUROC is at most so much lower.
pub const NEAR: f64 = 0.05;

/// Gives a caveat if a control does about as well as the risk. A probe can learn a control in
/// either direction, so an AUROC of 0.1 counts as 0.9.
pub fn near_control(risk_auroc: f64, control: &str, auroc: f64) -> Option<String> {
    let (skill, which) = if auroc < 0.5 { (1.0 - auroc, "shorter") } else { (auroc, "longer") };
    (skill >= risk_auroc - NEAR).then(|| {
        format!(
            "{control} alone has an AUROC of {skill:.3}, taking {which} for wrong, and the risk \
             has {risk_auroc:.3}: the risk may know no more than that, so read some of the labels"
        )
    })
}

impl Detector {
    /// Tells whether it is only there for the others to be compared with.
    pub fn is_control(&self) -> bool {
        ["length", RESPONSE_LENGTH.name].contains(&self.name)
    }
}

/// A column holds a detector's values, for the answers that have any.
pub struct Column {
    pub detector: &'static Detector,
    /// These are the indices of those answers among all answers.
    indices: Vec<usize>,
    /// This names the block that each series belongs to.
    pub layers: Vec<usize>,
    /// `series[layer][answer]` is higher for "wrong" and NaN for null. A plain number has one
    /// series.
    series: Vec<Vec<f64>>,
}

impl Column {
    pub fn new(detector: &'static Detector) -> Self {
        Self { detector, indices: Vec::new(), layers: Vec::new(), series: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.indices.len()
    }

    /// Spreads its series over all `count` answers, with NaN for those that have no values.
    pub fn among(self, count: usize) -> Vec<Vec<f64>> {
        let spread = |series: Vec<f64>| {
            let mut all = vec![f64::NAN; count];
            self.indices.iter().zip(series).for_each(|(&at, value)| all[at] = value);
            all
        };
        self.series.into_iter().map(spread).collect()
    }

    /// Adds the values of the answer with this index: one, or one for each of the layers.
    pub fn push(&mut self, index: usize, values: Vec<Option<f64>>) {
        self.series.resize(values.len(), Vec::new());
        for (series, value) in self.series.iter_mut().zip(values) {
            series.push(value.map_or(f64::NAN, |value| value * self.detector.direction));
        }
        self.indices.push(index);
    }

    /// Measures the detector. The result is `None` if too few of the answers that have a value are
    /// right, or too few are wrong.
    pub fn evaluate(self, all: &Answers, coverages: &[f64], accuracy: f64) -> Option<Evaluation> {
        let Self { detector, indices, layers, series } = self;
        let answers = all.only(&indices);
        let choice = match detector.kind {
            PerLayer => Some(LayerChoice::new(&series, &answers)?),
            Probability | Number => None,
        };
        let scores = choice.as_ref().map(|choice| &choice.scores).or(series.first())?;
        let metrics = Metrics::new(scores, &answers, coverages)?;
        let calibration = match detector.kind {
            Probability => Calibration::new(scores, &answers, accuracy),
            Number | PerLayer => None,
        };
        let best = &series[choice.as_ref().map_or(0, |choice| choice.best)];
        let scores = indices.into_iter().zip(best.iter().copied());
        let scores = scores.filter(|(_, score)| !score.is_nan()).collect();
        Some(Evaluation { detector, metrics, layers, choice, calibration, scores })
    }
}

pub struct Evaluation {
    pub detector: &'static Detector,
    pub metrics: Metrics,
    /// This names the block for each of the choice's layers.
    pub layers: Vec<usize>,
    pub choice: Option<LayerChoice>,
    /// Only a probability whose values are all from 0 to 1 has a calibration.
    pub calibration: Option<Calibration>,
    /// These are the answers' indices in rising order, with their scores at the best layer, which
    /// are higher for "wrong".
    scores: Vec<(usize, f64)>,
}

impl Evaluation {
    /// Returns how many answers the metrics rest on.
    pub fn count(&self) -> usize {
        self.metrics.curve.total().answers as usize
    }

    /// Returns the detector's name, with its best layer if it has layers.
    pub fn name_at_best_layer(&self) -> String {
        let layer = self.choice.as_ref().map(|it| format!(" at layer {}", self.layers[it.best]));
        format!("{}{}", self.detector.name, layer.unwrap_or_default())
    }

    /// Returns the value of the answer with this index, as its record has it, at the best layer.
    pub fn value(&self, index: usize) -> Option<f64> {
        let at = self.scores.binary_search_by_key(&index, |it| it.0).ok()?;
        Some(self.scores[at].1 * self.detector.direction)
    }

    /// Searches for a threshold with a guarantee, on those of `all` that have a value. The result
    /// is `None` unless the detector is a probability.
    pub fn guarantee(&self, all: &Answers, max_error: f64) -> Option<Guarantee> {
        self.calibration.as_ref()?;
        let (indices, risks): (Vec<_>, Vec<_>) = self.scores.iter().copied().unzip();
        Some(Guarantee::new(&risks, &all.only(&indices), max_error))
    }

    /// Returns the indices of at most so many answers, the riskiest first. Ties keep their order.
    pub fn riskiest(&self, count: usize) -> Vec<usize> {
        let mut scores = self.scores.clone();
        scores.sort_by(|a, b| b.1.total_cmp(&a.1));
        scores.iter().take(count).map(|it| it.0).collect()
    }
}
