//! From an input's entries to their sequences.

use std::sync::Arc;

use anyhow::Result;

use crate::cli::input::Entry;
use crate::cli::perturbing::encode_all;
use crate::engine::Engine;
use crate::error::Error;
use crate::request::Request;
use crate::sequence::Encoded;
use crate::spec::Spec;
use crate::statistic::{Perturb, Statistic};
use crate::study::responder::Responder;

/// All that shapes a run's results.
#[derive(Clone)]
pub(crate) struct Scorer {
    pub engine: Arc<Engine>,
    pub spec: Spec,
    pub locator: Option<Arc<Responder>>,
}

impl Scorer {
    /// A probe and saved states need no response, and take a bare question.
    pub fn request(&self, entry: &Entry) -> Result<Request, Error> {
        entry.request(self.spec.probe.is_some() || self.spec.tap.is_some())
    }

    /// Of the keys that only some options write, those that these do.
    pub fn own_keys(&self) -> impl Iterator<Item = &'static str> {
        let spec = &self.spec;
        let perturb = spec.perturb.or_else(|| spec.probe.as_ref()?.combination()?.perturb);
        let statistics = Statistic::OTHERS.map(|it| (it.name(), spec.wants(it)));
        let others = [
            ("numbers", perturb == Some(Perturb::Numbers)),
            ("model_alternatives", perturb == Some(Perturb::Model)),
            ("located", self.locator.is_some()),
            ("risk", spec.probe.is_some()),
            ("seen_in_training", spec.probe.is_some()),
        ];
        statistics.into_iter().chain(others).filter_map(|(key, is_own)| is_own.then_some(key))
    }

    /// Its own keys replace the record's. Otherwise those are the user's.
    pub fn without_own_keys(&self, mut entry: Entry) -> Entry {
        self.own_keys().for_each(|key| entry.record.remove(key));
        entry
    }

    pub fn encode(&self, entries: Vec<Entry>) -> Result<Vec<(Entry, Result<Encoded, Error>)>> {
        let requests = entries.iter().map(|entry| self.request(entry)).collect();
        let encoded = encode_all(&self.engine, &self.spec, self.locator.as_deref(), requests)?;
        Ok(entries.into_iter().map(|entry| self.without_own_keys(entry)).zip(encoded).collect())
    }
}
