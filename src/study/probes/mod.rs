//! The part of the probe study that needs a model: it reads the states and statistics of the
//! answers, and keeps them on disk. The experiments on them are in `gramlens_fit::probes`.

pub(crate) mod estimate;
pub(crate) mod extract;
pub(crate) mod fallback;
pub(crate) mod kept;
pub(crate) mod sampling;
pub(crate) mod sets;

use gramlens_judge::Judge;
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::spec::{Device, Precision};

/// This is a model under study, with the judge of its answers.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub engine: &'a Engine,
    pub judge: &'a Judge,
    pub precision: Precision,
}

impl Subject<'_> {
    /// Returns a value that changes whenever a pass may give other numbers.
    fn identity(&self) -> Value {
        let is_cpu = self.engine.device() == Device::Cpu;
        json!([self.engine.fingerprint(), self.precision.to_string(), is_cpu])
    }
}
