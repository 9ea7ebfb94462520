//! Chooses a device and loads a model onto it.

use std::sync::{Arc, OnceLock};

use super::Engine;
use crate::backend::Backend;
use crate::backend::cpu::Cpu;
use crate::backend::cuda::Cuda;
use crate::checkpoint::{Description, Files, Progress, Weights, open_weights};
use crate::decoder::{Decoder, Pass};
use crate::error::{Error, Result};
use crate::probe::Identity;
use crate::spec::{Device, Precision};
use crate::text::{Encoder, Template};

/// The options of an [`Engine`], from [`Engine::builder`].
#[must_use]
pub struct EngineBuilder {
    model: String,
    revision: Option<String>,
    adapter: Option<String>,
    device: Device,
    precision: Precision,
    template: Template,
    progress: Option<Progress>,
}

impl EngineBuilder {
    pub(super) fn new(model: String) -> Self {
        Self {
            model,
            revision: None,
            adapter: None,
            device: Device::default(),
            precision: Precision::default(),
            template: Template::Model,
            progress: None,
        }
    }

    /// Where the pass runs. The default is [`Device::Auto`].
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// The default is [`Precision::Exact`].
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// A branch, tag or commit of a model on the hub.
    pub fn revision(self, revision: impl Into<String>) -> Self {
        Self { revision: Some(revision.into()), ..self }
    }

    /// A LoRA adapter that PEFT has saved, as a directory or a hub id. It is merged into the model's
    /// weights as they load. Its tokenizer and its chat template, if it has any, replace the model's.
    pub fn adapter(self, adapter: impl Into<String>) -> Self {
        Self { adapter: Some(adapter.into()), ..self }
    }

    /// The source of a Jinja chat template to use instead of the model's own.
    pub fn template(self, source: impl Into<String>) -> Self {
        Self { template: Template::Source(source.into()), ..self }
    }

    /// Joins a request's messages with newlines, as suits a base model.
    pub fn no_template(self) -> Self {
        Self { template: Template::None, ..self }
    }

    /// Is told a file's name, the bytes fetched so far and its size, while the file downloads.
    pub fn on_download(self, report: impl Fn(&str, u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }

    /// Fetches the model if need be, and loads it.
    ///
    /// # Errors
    ///
    /// [`Error::Model`], [`Error::Device`] or [`Error::OutOfMemory`].
    pub fn load(self) -> Result<Engine> {
        // First, so that a missing device is not found out after a long download.
        let backend = Opened::open(self.device, self.precision)?;
        let (revision, adapter) = (self.revision.as_deref(), self.adapter.as_deref());
        let files = Files::open_adapted(&self.model, revision, adapter, self.progress)?;
        let description = Description::read(&files)?;
        let Description { vocabulary, max_tokens, .. } = description;
        let encoder = Encoder::load(&files, &self.template, vocabulary, max_tokens)?;
        let tensors = open_weights(&files, false)?;
        let engine = backend.load(self.model, description, encoder, Some((files, &*tensors)))?;
        tensors.refuse_unused()?;
        Ok(engine)
    }

    /// Takes the model's name for that of a shape, and makes up its weights.
    #[cfg(feature = "cli")]
    pub(crate) fn load_random(self) -> Result<Engine> {
        if self.adapter.is_some() {
            return Err(Error::Model("a shape takes no adapter; give the adapter's model".into()));
        }
        let description = Description::shape(&self.model)?;
        let encoder = Encoder::without_text(
            format!("the shape {} has no tokenizer: give \"tokens\" requests", self.model),
            description.vocabulary,
            description.max_tokens,
        );
        Opened::open(self.device, self.precision)?.load(self.model, description, encoder, None)
    }
}

/// A backend that has no model yet.
pub(crate) enum Opened {
    /// With the reason, if a GPU was passed over.
    Cpu(Cpu, Option<Error>),
    Cuda(usize, Box<Cuda>),
}

impl Opened {
    pub fn open(device: Device, precision: Precision) -> Result<Self> {
        match device {
            Device::Cpu => Ok(Self::Cpu(Cpu::new(precision), None)),
            Device::Cuda(ordinal) => {
                Ok(Self::Cuda(ordinal, Cuda::open(ordinal, precision)?.into()))
            }
            Device::Auto => Self::open(Device::Cuda(0), precision).or_else(|reason| {
                Ok(Self::Cpu(Cpu::new(precision), Cuda::has_driver().then_some(reason)))
            }),
        }
    }

    pub fn load(
        self,
        name: String,
        description: Description,
        encoder: Encoder,
        checkpoint: Option<(Files, &dyn Weights)>,
    ) -> Result<Engine> {
        let (files, tensors) = checkpoint.unzip();
        let (device, pass, passed_over) = match self {
            Self::Cpu(cpu, reason) => (Device::Cpu, load_pass(cpu, &description, tensors), reason),
            Self::Cuda(ordinal, cuda) => {
                (Device::Cuda(ordinal), load_pass(*cuda, &description, tensors), None)
            }
        };
        let pass = pass.map_err(|error| match error {
            Error::OutOfMemory(cause) => Error::OutOfMemory(format!(
                "the model does not fit on {device} ({cause}): free some memory, or choose another \
                 device"
            )),
            other => other,
        })?;
        let stops = OnceLock::new();
        let identity = Identity::of(&name, &description, tensors);
        Ok(Engine { description, encoder, pass, device, passed_over, name, files, stops, identity })
    }
}

fn load_pass<B: Backend>(
    backend: B,
    description: &Description,
    tensors: Option<&dyn Weights>,
) -> Result<Box<dyn Pass>> {
    Ok(Box::new(Decoder::load(backend, description, tensors)?))
}
