//! Makes a probe from labelled records: it gathers their states, and `gramlens_fit` does the fitting.

mod gather;
mod recalibration;
mod recipe;
mod records;
mod source;
pub(crate) mod tokens;

use anyhow::Result;
use gramlens_fit::auroc::Ranking;
use gramlens_fit::detectors::RESPONSE_LENGTH;
use gramlens_fit::train::{Comparison, Examples, States, Table, Trained};

pub(crate) use self::gather::{check_file, from_file, from_model};
pub(crate) use self::recalibration::{Recalibrated, recalibrate};
pub(crate) use self::recipe::{Layer, Recipe};
use self::records::Labelled;
pub(crate) use self::records::{NO_SPANS, Needs, Purpose, Records};
use self::source::Source;
use crate::probe::{Combination, Part, Probe, Score, Settings, Site};

/// This is the one baseline that is no control.
pub(crate) const LOG_PROB: &str = "log_prob.mean";

/// This holds the states of the labelled records, and what a probe file says of their origin.
pub(crate) struct Gathered {
    source: Source,
    states: States,
    /// A combined risk has the records' statistics too, and a combination without terms so far.
    statistics: Option<(Table, Combination)>,
    /// These are the statistics of the log-probabilities, if the probe can be compared with them.
    log_probs: Option<Table>,
}

impl Gathered {
    pub fn examples(&self, records: &Records) -> Examples<'_> {
        let table = self.statistics.as_ref().map(|(table, _)| table);
        Examples {
            table,
            ..Examples::new(&self.states, records.wrong(), records.grouping().groups)
        }
    }

    pub fn comparison<'a>(&'a self, recipe: &'a Recipe) -> Option<Comparison<'a>> {
        Some(Comparison { network: &recipe.network, log_probs: self.log_probs.as_ref()? })
    }

    /// Gives the AUROCs on these records of what needs no probe: the controls, and the mean
    /// log-probability if the pass gave it.
    pub fn baselines(&self, records: &Records, chosen: &[usize]) -> Vec<(&'static str, f64)> {
        let labelled = || chosen.iter().map(|&record| &records.labelled[record]);
        let control = |value: fn(&Labelled) -> Option<usize>| {
            Vec::from_iter(labelled().map(|it| value(it).map_or(f64::NAN, |it| it as f64)))
        };
        let mean = Score::LogProb { of_answer: false, part: Part::Mean };
        let means = self.statistics.iter().flat_map(|(table, _)| table.series(mean, chosen));
        let series = [
            (LOG_PROB, means.flatten().map(|mean| -mean).collect()),
            ("length", control(|it| it.token_count)),
            (RESPONSE_LENGTH.name, control(|it| it.response_length)),
        ];
        let wrong = Vec::from_iter(labelled().map(|record| record.wrong));
        let aurocs =
            series.map(|(name, values)| (name, Ranking::new(&values, &wrong).auroc(|_| 1.0)));
        aurocs.into_iter().filter(|(_, auroc)| !auroc.is_nan()).collect()
    }

    /// Makes a probe of the numbers that were trained on [`Self::examples`].
    pub fn probe(&self, records: &Records, recipe: &Recipe, trained: &Trained) -> Result<Probe> {
        let Trained { fitted, seen, .. } = trained;
        let with_terms =
            |(_, it): &(_, Combination)| Combination { terms: fitted.terms.clone(), ..*it };
        let site = Site(if recipe.reads_states { self.states.blocks[fitted.layer] } else { 0 });
        let settings = Settings {
            span: recipe.span,
            answer_fraction: recipe.reach.unwrap_or(1.0),
            network: fitted.network.clone(),
            combination: self.statistics.as_ref().map(with_terms),
            ..self.source.settings(records, seen, site, fitted.calibration)?
        };
        Ok(Probe::new(settings, fitted.tensors.clone())?)
    }
}

#[cfg(test)]
mod tests;
