//! How well each statistic tells each fault from the right response.

use rayon::prelude::*;

use super::Condition;
use super::scored::{Scored, Values};
use crate::auroc::{Estimate, Questions, Ranking};
use crate::detectors::{Detector, Kind};
use crate::layer_choice::LayerChoice;
use crate::metrics::Answers;

/// A figure is one statistic's AUROC in one condition.
pub struct Figure {
    pub condition: Condition,
    pub statistic: &'static str,
    /// This has the AUROC at each layer, or NaN. A statistic without layers has one entry.
    pub aurocs: Vec<f64>,
    /// This is the layer that is best on these very responses, which is how the paper chooses.
    pub best_layer: Option<usize>,
    /// This AUROC takes each item at the layer that is best on the other folds.
    pub held_out: Estimate,
}

impl Figure {
    /// Returns `None` unless some right and some faulty response have a value.
    fn new(
        condition: Condition,
        pairs: &[[usize; 2]],
        (detector, values): &(&Detector, Values),
    ) -> Option<Self> {
        let responses = pairs.as_flattened();
        let answers = Answers {
            wrong: [false, true].repeat(pairs.len()),
            questions: Questions::new((0..responses.len()).map(|at| at / 2)),
        };
        let of_layer = |values: &Vec<f64>| responses.iter().map(|&at| values[at]).collect();
        let series: Vec<Vec<f64>> = values.iter().map(of_layer).collect();
        let LayerChoice { aurocs, best, scores, .. } = LayerChoice::new(&series, &answers)?;
        let ranking = Ranking::new(&scores, &answers.wrong);
        Some(Self {
            condition,
            statistic: detector.name,
            aurocs,
            best_layer: (detector.kind == Kind::PerLayer).then_some(best),
            held_out: answers.questions.estimate(|weight| ranking.auroc(weight)),
        })
    }

    pub fn best(&self) -> f64 {
        self.aurocs[self.best_layer.unwrap_or(0)]
    }
}

pub struct Figures(pub Vec<Figure>);

impl Figures {
    pub fn new(scored: &Scored) -> Self {
        let of_condition = |condition| {
            let pairs = scored.pairs(condition);
            scored.statistics.iter().filter_map(move |it| Figure::new(condition, &pairs, it))
        };
        Self(Vec::from_iter(Condition::all()).into_par_iter().flat_map_iter(of_condition).collect())
    }

    pub fn of(&self, condition: Condition) -> impl Iterator<Item = &Figure> {
        self.0.iter().filter(move |figure| figure.condition == condition)
    }

    pub fn get(&self, condition: Condition, statistic: &str) -> Option<&Figure> {
        self.of(condition).find(|figure| figure.statistic == statistic)
    }
}
