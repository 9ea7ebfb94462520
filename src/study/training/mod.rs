//! Makes a probe from labelled records: it gathers their states, and `gramlens_fit` does the fitting.

mod gather;
mod recipe;
mod records;

use anyhow::Result;
use gramlens_fit::train::{Examples, States, Table, Trained};

pub(crate) use self::gather::{check_file, from_file, from_model};
pub(crate) use self::recipe::{Layer, Recipe};
pub(crate) use self::records::{Needs, Records};
use crate::probe::{Combination, Identity, Probe, ProbeSpan, Settings, Site};
use crate::request::{Opening, Request};

/// This holds the states of the labelled records, and what a probe file says of their origin.
pub(crate) struct Gathered {
    model: Identity,
    template: Option<String>,
    opening: Option<Opening>,
    states: States,
    /// A combined risk has the records' statistics too, and a combination without terms so far.
    statistics: Option<(Table, Combination)>,
}

impl Gathered {
    pub fn examples(&self, records: &Records) -> Examples<'_> {
        let table = self.statistics.as_ref().map(|(table, _)| table);
        Examples { table, ..Examples::new(&self.states, records.wrong(), records.questions()) }
    }

    /// Makes a probe of the numbers that were trained on [`Self::examples`].
    pub fn probe(&self, records: &Records, recipe: &Recipe, trained: &Trained) -> Result<Probe> {
        let Trained { fitted, seen, .. } = trained;
        let seen = seen.iter().filter_map(|&record| records.labelled[record].request.as_ref());
        let with_terms =
            |(_, it): &(_, Combination)| Combination { terms: fitted.terms.clone(), ..*it };
        let settings = Settings {
            model: self.model.clone(),
            template: self.template.clone(),
            opening: self.opening.clone(),
            site: Site(self.states.blocks[fitted.layer]),
            span: if recipe.reach.is_some() { ProbeSpan::Answer } else { ProbeSpan::Question },
            answer_fraction: recipe.reach.unwrap_or(1.0),
            network: recipe.network.clone(),
            calibration: fitted.calibration,
            combination: self.statistics.as_ref().map(with_terms),
            questions: seen.map(Request::question_hash).collect(),
        };
        Ok(Probe::new(settings, fitted.tensors.clone())?)
    }
}

#[cfg(test)]
mod tests;
