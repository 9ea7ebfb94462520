//! Requests in, scores out: batching around the pass.

mod alternatives;
mod builder;
mod encode;
mod generate;
mod probing;
mod route;
mod scheduler;
mod stream;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub use builder::EngineBuilder;
#[cfg(any(test, feature = "cli"))]
pub(crate) use builder::Opened;
#[cfg(feature = "python")]
pub(crate) use route::with_reply;
#[cfg(feature = "cli")]
pub(crate) use route::{Pace, pass_on, router};
pub use scheduler::{Event, Scheduler, Ticket};
#[cfg(feature = "cli")]
pub(crate) use scheduler::{Prepared, Prompt, before_stop};
pub(crate) use stream::Stream;

use crate::checkpoint::{Description, Files};
use crate::decoder::Pass;
use crate::error::{Error, Result};
use crate::plan::{Dimensions, Plan, Sequences, Tuning, Wanted};
use crate::probe::Identity;
use crate::readout::Readout;
use crate::request::Request;
use crate::scores::Scores;
use crate::sequence::Encoded;
use crate::spec::{Device, Spec};
use crate::statistic::Perturb;
use crate::text::Encoder;

/// A model on a device, ready to score.
///
/// Threads can share one. Calls that overlap each take working memory of their own, so one call
/// with many requests is both faster and smaller. A failed call leaves the engine usable.
///
/// ```no_run
/// use gramlens::{Engine, Request, Spec, Statistic};
///
/// let engine = Engine::builder("HuggingFaceTB/SmolLM2-135M-Instruct").load()?;
/// let request = Request::new("What is 46 x 53?", "It is 2438.").answer("2438");
/// let scores = engine.score(&request, &Spec::default())?;
/// println!("{:?}", scores.normalized(Statistic::HiddenScore));
/// # Ok::<(), gramlens::Error>(())
/// ```
pub struct Engine {
    pub(crate) description: Description,
    pub(crate) pass: Box<dyn Pass>,
    pub(crate) encoder: Encoder,
    device: Device,
    /// Why [`Device::Auto`] took the CPU on a machine with an NVIDIA driver.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command prints it"))]
    pub(crate) passed_over: Option<Error>,
    /// The model, as it was given.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command prints it"))]
    pub(crate) name: String,
    /// For the head, which is loaded when it is needed. Random weights have no files.
    files: Option<Files>,
    /// The tokens that end an answer, read from the files when the first is generated.
    stops: OnceLock<Vec<u32>>,
    /// What a probe remembers of its model.
    pub(crate) identity: Identity,
}

impl Engine {
    /// `model` is a directory, or an id on the Hugging Face hub.
    pub fn builder(model: impl Into<String>) -> EngineBuilder {
        EngineBuilder::new(model.into())
    }

    /// Where the pass runs: never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.device
    }

    /// The number of the model's blocks.
    pub fn layer_count(&self) -> usize {
        self.description.blocks.len()
    }

    /// Scores one request.
    ///
    /// # Errors
    ///
    /// As [`score_all`](Self::score_all).
    pub fn score(&self, request: &Request, spec: &Spec) -> Result<Scores> {
        self.score_all(std::slice::from_ref(request), spec)?.remove(0)
    }

    /// Scores any number of requests, in batches that share their common prefixes. The results are
    /// in the order of the requests, and one that fails loses no other.
    ///
    /// # Errors
    ///
    /// The whole call fails with [`Error::Spec`], or with [`Error::Probe`] if the probe is another
    /// model's, or as [`generate`](Self::generate) does if it needs the model's head.
    /// A request fails with [`Error::Request`], [`Error::OutOfMemory`] or [`Error::Device`].
    pub fn score_all(&self, requests: &[Request], spec: &Spec) -> Result<Vec<Result<Scores>>> {
        /// So many requests are tokenized at a time, while a GPU runs the batch before them.
        const AHEAD: usize = 64;
        let mut stream = self.stream(spec)?;
        let mut results = Vec::with_capacity(requests.len());
        for requests in requests.chunks(AHEAD) {
            let encoded = self.encode_all(requests.iter().cloned().map(Ok).collect(), spec)?;
            results.extend(encoded.into_iter().flat_map(|encoded| stream.push(encoded)));
        }
        results.extend(stream.flush());
        Ok(results)
    }

    pub(crate) fn stream(&self, spec: &Spec) -> Result<Stream<'_>> {
        Stream::new(self, spec)
    }

    /// Checks a spec against the model, and loads the head if the spec needs it.
    pub(crate) fn readout(&self, spec: &Spec) -> Result<Readout<'_>> {
        spec.probe.iter().try_for_each(|probe| self.check_probe(probe))?;
        let mut readout = Readout::new(spec, self.layer_count(), self.description.width)?;
        readout.encoder = Some(&self.encoder);
        readout.wanted = readout.wanted.on(&self.description);
        if readout.wanted.head.is_some() || readout.spec.perturb == Some(Perturb::Model) {
            self.load_head()?;
        }
        Ok(readout)
    }

    pub(crate) fn plan(&self, requests: &[Encoded], wanted: &Wanted, tuning: Tuning) -> Arc<Plan> {
        let wanted = &wanted.on(&self.description);
        let sequences = Sequences::new(requests, wanted);
        Arc::new(Plan::scoring(&sequences, Dimensions::of(&self.description), wanted, tuning))
    }

    #[cfg(feature = "cli")]
    pub(crate) fn describe_device(&self) -> String {
        self.pass.describe_device()
    }

    /// Gives the identity for a file that is made with this model.
    #[cfg(any(test, feature = "cli"))]
    pub(crate) fn identity(&self) -> Identity {
        self.identity.clone()
    }

    /// Differs when the weights, the config, the tokenizer or the template do.
    #[cfg(feature = "cli")]
    pub(crate) fn fingerprint(&self) -> String {
        let model = self.identity.fingerprint.as_deref().unwrap_or_default();
        format!("{model}{}", self.encoder.fingerprint())
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Engine");
        fields.field("device", &self.device).field("layers", &self.layer_count());
        fields.finish_non_exhaustive()
    }
}
