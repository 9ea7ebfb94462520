//! Scores the entries of an input, and gives one result for each, in the same order.

mod results;
mod run;

use std::sync::Arc;

use anyhow::Result;
use gramlens_records::input::Entry;

pub(crate) use self::results::{Outcome, ScoreCounts};
#[cfg(feature = "python")]
pub(crate) use self::run::Source;
use super::perturb::encode_all;
use super::responder::Responder;
use crate::engine::Engine;
use crate::error::Error;
use crate::request::Request;
use crate::sequence::Encoded;
use crate::spec::Spec;
use crate::statistic::{Perturb, Statistic};

/// A scorer holds all that shapes the results of a run.
#[derive(Clone)]
pub(crate) struct Scorer {
    pub engine: Arc<Engine>,
    pub spec: Spec,
    pub locator: Option<Arc<Responder>>,
}

impl Scorer {
    /// Reads an entry's request. A probe and saved states need no response, and take a bare question.
    pub fn request(&self, entry: &Entry) -> Result<Request, Error> {
        Request::from_entry(entry, self.spec.probe.is_some() || self.spec.tap.is_some())
    }

    /// Lists those of the optional keys of a result that this scorer's options write.
    pub fn own_keys(&self) -> impl Iterator<Item = &'static str> {
        let spec = &self.spec;
        let perturb = spec.perturb.or_else(|| spec.probe.as_ref()?.combination()?.perturb);
        let statistics = Statistic::OTHERS.map(|it| (it.name(), spec.wants(it)));
        let is_per_token = spec.probe.as_ref().is_some_and(|probe| probe.is_per_token());
        let others = [
            ("numbers", perturb == Some(Perturb::Numbers)),
            ("model_alternatives", perturb == Some(Perturb::Model)),
            ("located", self.locator.is_some()),
            ("risk", spec.probe.is_some()),
            ("seen_in_training", spec.probe.is_some()),
            ("token_risks", is_per_token),
            ("sentence_risks", is_per_token),
        ];
        statistics.into_iter().chain(others).filter_map(|(key, is_own)| is_own.then_some(key))
    }

    /// Names the passages as the probe does, and drops the keys that the result will replace. Under
    /// other options those are the user's.
    pub fn prepare(&self, entry: &mut Entry) {
        self.spec.probe.iter().for_each(|probe| probe.name_passages(&mut entry.record));
        self.own_keys().for_each(|key| entry.record.remove(key));
    }

    fn encode(&self, mut entries: Vec<Entry>) -> Result<Vec<(Entry, Result<Encoded, Error>)>> {
        entries.iter_mut().for_each(|entry| self.prepare(entry));
        let requests = entries.iter().map(|entry| self.request(entry)).collect();
        let encoded = encode_all(&self.engine, &self.spec, self.locator.as_deref(), requests)?;
        Ok(entries.into_iter().zip(encoded).collect())
    }
}
