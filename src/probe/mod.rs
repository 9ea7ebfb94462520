//! A trained probe as plain data, and its file. docs/probe-file.md defines the format.

mod combination;
mod encoder;
mod file;
mod identity;
mod settings;
mod source;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub(crate) use combination::*;
pub(crate) use gramlens_probe::*;
pub(crate) use identity::{Identity, Kinship};
pub(crate) use settings::*;

use crate::error::{Error, Result};
use crate::warning::Warning;

/// A small network that reads the states of one model, and gives the risk of a wrong answer.
///
/// `gramlens train` makes them. Hand one to [`Spec::probe`](crate::Spec::probe) or
/// [`Generation::probe`](crate::Generation::probe). Clones share their weights, also on a device.
#[derive(Clone)]
pub struct Probe(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    pub settings: Settings,
    /// These are exactly the tensors that [`Settings::shapes`] lists, in row-major order.
    pub tensors: BTreeMap<String, Vec<f32>>,
}

impl Probe {
    /// Reads a probe file.
    ///
    /// # Errors
    ///
    /// [`Error::Probe`] if it cannot be read, or is no probe.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        file::read(path).map_err(|cause| Error::Probe(format!("{}: {cause}", path.display())))
    }

    /// Tells whether the probe reads the response too, and so can judge only a finished answer.
    pub fn reads_answer(&self) -> bool {
        self.settings().span != ProbeSpan::Question
    }

    /// Tells whether the probe also gives a risk for each token and each sentence of an answer.
    pub fn is_per_token(&self) -> bool {
        self.settings().per_token.is_some()
    }

    /// Checks that the tensors are the network's, and finite.
    pub(crate) fn new(settings: Settings, tensors: BTreeMap<String, Vec<f32>>) -> Result<Self> {
        settings.check().map_err(Error::Probe)?;
        let shapes = settings.shapes();
        let refuse = |name, fault| Err(Error::Probe(format!("the tensor {name} {fault}")));
        if let Some(name) = tensors.keys().find(|name| !shapes.contains_key(*name)) {
            return refuse(name, "is no part of the network");
        }
        for (name, shape) in &shapes {
            match tensors.get(name) {
                None => return refuse(name, "is missing"),
                Some(values) if values.len() != shape.iter().product::<usize>() => {
                    return refuse(name, "has the wrong size");
                }
                Some(values) if !values.iter().all(|it| it.is_finite()) => {
                    return refuse(name, "has a value that is not finite");
                }
                Some(_) => {}
            }
        }
        Ok(Self(Arc::new(Contents { settings, tensors })))
    }

    /// Compares a model with that of the training.
    pub(crate) fn kinship(&self, ours: &Identity) -> Kinship {
        self.settings().model.kinship(ours, self.settings().site.0)
    }

    /// Refuses another model than that of its training, as far as both are known. A quantised copy
    /// passes.
    pub(crate) fn check_model(&self, ours: &Identity) -> Result<()> {
        let difference = match self.kinship(ours) {
            Kinship::Same | Kinship::Copy | Kinship::PerhapsCopy => return Ok(()),
            Kinship::OtherWeights => "has other weights or another config".into(),
            Kinship::OtherShape(difference) => difference,
        };
        Err(Error::Probe(format!(
            "the probe was trained on another model{}, which {difference}: use that model, or \
             train a probe on {}",
            self.model_name(),
            ours.name.as_deref().unwrap_or("this one")
        )))
    }

    /// Gives the warning for every result on this model, if it is taken for a quantised copy.
    pub(crate) fn copy_warning(&self, ours: &Identity) -> Option<Warning> {
        let name = self.model_name();
        let relation = match self.kinship(ours) {
            Kinship::Copy => {
                format!("this model differs from the probe's{name} in how its weights are stored")
            }
            Kinship::PerhapsCopy => format!(
                "this model has the shape of the probe's{name}, but the probe's file cannot tell \
                 whether it is a quantised copy of that one"
            ),
            _ => return None,
        };
        let message = format!(
            "{relation}, so the risk may be off: calibrate the probe on a few labelled answers \
             with `gramlens train --recalibrate PROBE`"
        );
        Some(Warning::new("quantised_copy", message))
    }

    /// Gives the name of the training's model in brackets after a space, if it has one.
    fn model_name(&self) -> String {
        self.settings().model.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Has a record read its passages as in training, if it has them under the same key and names no
    /// other.
    #[cfg(feature = "cli")]
    pub(crate) fn name_passages(&self, record: &mut gramlens_records::Record) {
        use gramlens_records::CONTEXT_KEY;
        if let Some(key) = &self.settings().context
            && record.get(key).is_some()
            && record.text(CONTEXT_KEY).is_ok_and(|own| own.is_none_or(|it| it.is_empty()))
        {
            record.set(CONTEXT_KEY, key);
        }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        file::parse(bytes).map_err(Error::Probe)
    }

    /// Returns the bytes of its file. Equal probes give equal bytes.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command writes probes"))]
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        file::write(&self.0)
    }
}

impl PartialEq for Probe {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.settings() == other.settings() && self.0.tensors == other.0.tensors)
    }
}

impl fmt::Debug for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { model, site, span, network, .. } = self.settings();
        let mut fields = f.debug_struct("Probe");
        fields.field("model", &model.name).field("site", site).field("span", span);
        fields.field("network", network).finish_non_exhaustive()
    }
}
