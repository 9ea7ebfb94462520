//! What is asked of an engine: where and how precisely it runs, and which numbers it gives.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::probe::Probe;
use crate::statistic::{Perturb, Statistic};
use crate::tap::Tap;

/// Where the pass runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The first CUDA device if one is usable, else the CPU.
    #[default]
    Auto,
    /// The CPU, on rayon's global thread pool.
    Cpu,
    /// The CUDA device with this ordinal.
    Cuda(usize),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    /// Reads `auto`, `cpu`, `cuda` or `cuda:N`, in any letter case.
    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => (other.strip_prefix("cuda:"))
                .and_then(|ordinal| ordinal.parse().ok())
                .map(Self::Cuda)
                .ok_or_else(|| {
                    Error::Device(format!("no device {text:?}: use auto, cpu, cuda or cuda:N"))
                }),
        }
    }
}

/// How closely the forward pass follows float32. The statistics themselves are always f64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// As accurate as float32, with the checkpoint's own values.
    #[default]
    Exact,
    /// 16-bit inputs to the weight products, which is about twice as fast.
    Fast,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exact => "exact",
            Self::Fast => "fast",
        })
    }
}

/// The tokens over which the statistics are taken. The prompt is attended to either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Span {
    /// The whole sequence.
    #[default]
    All,
    /// The tokens that overlap the response's text.
    Response,
}

/// Which numbers to compute. The default is the hidden score, the matrix entropy and the attention
/// score, at every layer and over the whole sequence.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub(crate) statistics: Vec<Statistic>,
    pub(crate) layers: Option<Vec<usize>>,
    pub(crate) span: Span,
    pub(crate) ridge: f64,
    pub(crate) perturb: Option<Perturb>,
    pub(crate) probe: Option<Probe>,
    pub(crate) tap: Option<Tap>,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            statistics: Statistic::GEOMETRIC.to_vec(),
            layers: None,
            span: Span::All,
            ridge: 0.0,
            perturb: None,
            probe: None,
            tap: None,
        }
    }
}

fn sorted_set<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    std::collections::BTreeSet::from_iter(items).into_iter().collect()
}

impl Spec {
    /// Computes only these statistics.
    #[must_use]
    pub fn statistics(self, statistics: impl IntoIterator<Item = Statistic>) -> Self {
        Self { statistics: sorted_set(statistics), ..self }
    }

    /// Reads only these blocks, counted from 0. The pass stops after the deepest of them.
    #[must_use]
    pub fn layers(self, layers: impl IntoIterator<Item = usize>) -> Self {
        Self { layers: Some(sorted_set(layers)), ..self }
    }

    /// Takes the statistics over this span.
    #[must_use]
    pub fn span(self, span: Span) -> Self {
        Self { span, ..self }
    }

    /// Adds `ridge · I` to the Gram matrix of [`Statistic::HiddenScore`].
    #[must_use]
    pub fn ridge(self, ridge: f64) -> Self {
        Self { ridge, ..self }
    }

    /// Makes variants in this way.
    #[must_use]
    pub fn perturb(self, perturb: Perturb) -> Self {
        Self { perturb: Some(perturb), ..self }
    }

    /// Adds the probe's [risk](crate::Scores::risk). Without statistics, the pass stops at its layer.
    #[must_use]
    pub fn probe(self, probe: &Probe) -> Self {
        Self { probe: Some(probe.clone()), ..self }
    }

    /// Whether only a probe or a tap reads the pass.
    pub(crate) fn skips_statistics(&self) -> bool {
        self.statistics.is_empty() && (self.probe.is_some() || self.tap.is_some())
    }

    pub(crate) fn needs_head(&self) -> bool {
        self.wants(Statistic::LogProb) || self.wants(Statistic::PerToken)
    }

    pub(crate) fn taps_log_probs(&self) -> bool {
        self.tap.as_ref().is_some_and(|tap| tap.log_probs)
    }

    /// The statistics of this spec that are one number for each layer.
    pub(crate) fn geometric(&self) -> impl Iterator<Item = Statistic> {
        Statistic::GEOMETRIC.into_iter().filter(|&statistic| self.wants(statistic))
    }

    pub(crate) fn wants(&self, statistic: Statistic) -> bool {
        self.statistics.contains(&statistic)
    }

    /// Checks the spec against a model with so many blocks, and lists the layers to read, ascending.
    pub(crate) fn resolve_layers(&self, blocks: usize) -> Result<Vec<usize>> {
        if !(self.ridge >= 0.0 && self.ridge.is_finite()) {
            let ridge = self.ridge;
            return Err(Error::Spec(format!(
                "the ridge is {ridge}; it must be 0 or more, and finite"
            )));
        }
        let layers = self.layers.clone().unwrap_or_else(|| (0..blocks).collect());
        match layers.last() {
            None => Err(Error::Spec("the list of layers is empty".into())),
            Some(layer) if *layer >= blocks => Err(Error::Spec(format!(
                "there is no layer {layer}: this model's layers are 0 to {}",
                blocks - 1
            ))),
            Some(_) => Ok(layers),
        }
    }
}
