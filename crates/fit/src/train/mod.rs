//! Fits probes to labelled states, and measures them on questions that no choice has seen.
//!
//! It needs no model and no files. The same examples and seed give the same bytes.

mod calibrate;
mod combine;
mod descent;
mod examples;
mod linear;
mod memory;
mod model;
mod regression;
mod spectrum;
mod states;
mod vector;

use std::fmt;

use anyhow::Result;
use gramlens_probe::{Calibration, Network, Pooling, Term};

pub use self::calibrate::logistic;
pub use self::combine::Table;
pub use self::descent::initial;
pub use self::examples::{
    Examples, FOLDS, LEAST_GROUPS, LEAST_QUESTIONS, check_groups, check_labels,
};
pub use self::linear::choose_layer;
pub use self::memory::Workload;
use self::model::{Model, Tensors};
pub use self::states::{Collector, MEMORY_BUDGET, States};
use super::auroc::{Estimate, Questions, Ranking};

/// A risk without states has this network, with weights of zero.
pub const STATELESS: Network = Network::Linear { pooling: Pooling::Last };

/// Training calls this to say which step it is at.
pub type Progress<'a> = &'a dyn Fn(fmt::Arguments);

/// These are the numbers that training finds for a probe.
pub struct Fitted {
    pub network: Network,
    /// This is an index into the blocks of the states.
    pub layer: usize,
    pub tensors: Tensors,
    pub calibration: Calibration,
    /// Only a combined risk has terms.
    pub terms: Vec<Term>,
}

impl Fitted {
    /// Makes every choice, the layer's too, from these examples alone.
    pub fn new(
        examples: &Examples,
        network: Option<&Network>,
        seed: u64,
        progress: Progress,
    ) -> Result<Self> {
        let layer = network.map_or(Ok(0), |it| choose_layer(examples, it, seed, progress))?;
        Self::at(layer, examples, network, seed, progress)
    }

    /// Fits a probe at a layer that is chosen already.
    pub fn at(
        layer: usize,
        examples: &Examples,
        network: Option<&Network>,
        seed: u64,
        progress: Progress,
    ) -> Result<Self> {
        let ((tensors, logits), unseen) = match network {
            None => {
                let zeros = |(name, shape): (_, Vec<_>)| (name, vec![0.0; shape.iter().product()]);
                let tensors = STATELESS.tensors(examples.states.width).into_iter().map(zeros);
                ((tensors.collect(), vec![0.0; examples.records.len()]), examples.clone())
            }
            Some(Network::Linear { .. }) => (linear::fit(examples, layer, seed)?, examples.clone()),
            Some(network) => {
                let split = examples.split(&examples.folds(FOLDS, seed), 0);
                (descent::fit(&split, layer, network, seed, progress)?, split[1].clone())
            }
        };
        let (calibration, terms) = match examples.table {
            Some(table) => combine::fit(table, &unseen, &logits, seed)?,
            None => (calibrate::calibrate(&logits, &unseen.wrong), Vec::new()),
        };
        let network = network.cloned().unwrap_or(STATELESS);
        Ok(Self { network, layer, tensors, calibration, terms })
    }

    pub fn risks(&self, examples: &Examples) -> Result<Vec<f64>> {
        let model = Model::new(&self.network, examples.states.width, &self.tensors)?;
        let logits = model.predict(&examples.inputs(self.layer))?;
        let added = |record| examples.table.map_or(0.0, |table| table.sum(&self.terms, record));
        let pairs = logits.into_iter().zip(&examples.records);
        Ok(pairs.map(|(logit, &record)| self.calibration.risk(logit, added(record))).collect())
    }
}

pub struct Trained {
    pub fitted: Fitted,
    /// These are the records that `fitted` has seen.
    pub seen: Vec<usize>,
    /// These are the records that the AUROC was measured on.
    pub held_out: Vec<usize>,
    pub auroc: Estimate,
}

/// Holds out a fifth of the questions, or each of so many `folds` in turn, and then fits to all.
/// Only a transformer without `folds` is kept as it was measured, to spare a second long fit.
/// Without a network the risk is of the statistics alone.
pub fn train(
    examples: &Examples,
    network: Option<&Network>,
    folds: Option<usize>,
    seed: u64,
    progress: Progress,
) -> Result<Trained> {
    check_groups(&examples.wrong, &examples.questions, folds.unwrap_or(FOLDS))?;
    if let Some(network) = network {
        let (width, inputs) = (examples.states.width, examples.inputs(0));
        let vectors = inputs.iter().map(|input| input.len() / width).max().unwrap_or(1);
        Workload { width, examples: inputs.len(), vectors }.check(network)?;
    }
    let refits = folds.is_some() || network.is_none_or(|it| it.pooling().is_some());
    let (rounds, fold_of) = (folds.unwrap_or(1), examples.folds(folds.unwrap_or(FOLDS), seed));
    let fit = |examples: &Examples, round: usize| {
        let (number, fits) = (round + 1, rounds + usize::from(refits));
        Fitted::new(examples, network, seed, &|step| {
            progress(format_args!("fit {number} of {fits}: {step}"));
        })
    };

    let (mut held_out, mut risks, mut wrong, mut questions) = (vec![], vec![], vec![], vec![]);
    let mut kept = None;
    for fold in 0..rounds {
        let [rest, held] = examples.split(&fold_of, fold);
        let fitted = fit(&rest, fold)?;
        risks.extend(fitted.risks(&held)?);
        held_out.extend(held.records);
        wrong.extend(held.wrong);
        questions.extend(held.questions.of.into_iter().map(|question| (fold, question)));
        kept = (!refits).then_some((fitted, rest.records));
    }
    let ranking = Ranking::new(&risks, &wrong);
    let auroc = Questions::new(questions).estimate(|weight| ranking.auroc(weight));
    let (fitted, seen) = match kept {
        Some(kept) => kept,
        None => (fit(examples, rounds)?, examples.records.clone()),
    };
    Ok(Trained { fitted, seen, held_out, auroc })
}

#[cfg(test)]
mod tests;
