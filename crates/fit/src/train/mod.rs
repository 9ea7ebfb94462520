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
mod raw;
mod regression;
mod spectrum;
mod states;
pub mod tokens;
mod vector;

use std::fmt;

use anyhow::Result;
use gramlens_probe::{Calibration, Network, Pooling, Term};

pub use self::calibrate::{correction, logistic};
pub use self::combine::Table;
pub use self::descent::initial;
pub use self::examples::{
    Examples, FOLDS, LEAST_GROUPS, LEAST_QUESTIONS, check_calibration_labels, check_groups,
    check_labels,
};
pub use self::linear::choose_layer;
pub use self::memory::Workload;
use self::model::{Model, Tensors};
use self::raw::Raw;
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
        Raw::new(examples, network, seed, progress)?.finish(examples.table, seed)
    }

    /// Fits a probe at a layer that is chosen already.
    pub fn at(
        layer: usize,
        examples: &Examples,
        network: Option<&Network>,
        seed: u64,
        progress: Progress,
    ) -> Result<Self> {
        Raw::at(layer, examples, network, seed, progress)?.finish(examples.table, seed)
    }

    pub fn risks(&self, examples: &Examples) -> Result<Vec<f64>> {
        let model = Model::new(&self.network, examples.states.width, &self.tensors)?;
        let logits = model.predict(&examples.inputs(self.layer))?;
        Ok(self.risks_of(&logits, examples, examples.table))
    }

    /// Gives the risks of examples whose logits are known. The terms read `table`.
    fn risks_of(&self, logits: &[f64], examples: &Examples, table: Option<&Table>) -> Vec<f64> {
        let added = |record| table.map_or(0.0, |table| table.sum(&self.terms, record));
        let pairs = logits.iter().zip(&examples.records);
        pairs.map(|(&logit, &record)| self.calibration.risk(logit, added(record))).collect()
    }
}

/// A comparison asks for three more risks to be measured: that of a probe alone, that of the
/// log-probabilities alone, and their combination.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    /// If the trained risk has a network, this is the same one.
    pub network: &'a Network,
    pub log_probs: &'a Table,
}

pub struct Trained {
    pub fitted: Fitted,
    /// These are the records that `fitted` has seen.
    pub seen: Vec<usize>,
    /// These are the records that the AUROC was measured on.
    pub held_out: Vec<usize>,
    pub auroc: Estimate,
    /// These are the AUROCs of a [`Comparison`]'s three risks on the same records, in its order.
    pub compared: Option<[Estimate; 3]>,
}

/// Holds out a fifth of the questions, or each of so many `folds` in turn, and then fits to all.
/// Only a transformer without `folds` is kept as it was measured, to spare a second long fit.
/// Without a network the risk is of the statistics alone.
pub fn train(
    examples: &Examples,
    network: Option<&Network>,
    comparison: Option<Comparison>,
    folds: Option<usize>,
    seed: u64,
    progress: Progress,
) -> Result<Trained> {
    check_groups(&examples.wrong, &examples.questions, folds.unwrap_or(FOLDS))?;
    let measured = network.or(comparison.map(|it| it.network));
    if let Some(network) = measured {
        let (width, inputs) = (examples.states.width, examples.inputs(0));
        let vectors = inputs.iter().map(|input| input.len() / width).max().unwrap_or(1);
        Workload { width, examples: inputs.len(), vectors }.check(network)?;
    }
    let refits = folds.is_some() || network.is_none_or(|it| it.pooling().is_some());
    let (rounds, fold_of) = (folds.unwrap_or(1), examples.folds(folds.unwrap_or(FOLDS), seed));
    let fits = rounds + usize::from(refits);
    let progress_of = |round: usize| {
        move |step: fmt::Arguments| progress(format_args!("fit {} of {fits}: {step}", round + 1))
    };

    let (mut held_out, mut risks, mut wrong, mut questions) = (vec![], vec![], vec![], vec![]);
    let (mut kept, mut compared_risks) = (None, [vec![], vec![], vec![]]);
    for fold in 0..rounds {
        let [rest, held] = examples.split(&fold_of, fold);
        // The network is fitted and run once, and every risk that reads it starts from its logits.
        let probe = Raw::new(&rest, measured, seed, &progress_of(fold))?;
        let blank = Raw::new(&rest, None, seed, progress)?;
        let [probe, blank] = [(&probe, probe.logits(&held)?), (&blank, blank.logits(&held)?)];
        let measure = |(raw, logits): &(&Raw, Vec<f64>), table, risks: &mut Vec<f64>| {
            let fitted = raw.finish(table, seed)?;
            risks.extend(fitted.risks_of(logits, &held, table));
            anyhow::Ok(fitted)
        };
        let own = if network.is_some() { &probe } else { &blank };
        let fitted = measure(own, examples.table, &mut risks)?;
        if let Some(Comparison { log_probs, .. }) = comparison {
            let three = [(&probe, None), (&blank, Some(log_probs)), (&probe, Some(log_probs))];
            for ((raw, table), risks) in three.into_iter().zip(&mut compared_risks) {
                measure(raw, table, risks)?;
            }
        }
        held_out.extend(held.records);
        wrong.extend(held.wrong);
        questions.extend(held.questions.of.into_iter().map(|question| (fold, question)));
        kept = (!refits).then_some((fitted, rest.records));
    }
    let questions = Questions::new(questions);
    let auroc = |risks: Vec<f64>| {
        let ranking = Ranking::new(&risks, &wrong);
        questions.estimate(|weight| ranking.auroc(weight))
    };
    let (fitted, seen) = match kept {
        Some(kept) => kept,
        None => {
            (Fitted::new(examples, network, seed, &progress_of(rounds))?, examples.records.clone())
        }
    };
    let compared = comparison.map(|_| compared_risks.map(auroc));
    Ok(Trained { fitted, seen, held_out, auroc: auroc(risks), compared })
}

#[cfg(test)]
mod tests;
