//! Checks what an observer is asked for, and opens its device.

use std::any::Any;
use std::ffi::c_void;

use super::ledger::{Ledger, Needs};
use super::store::{AnyStore, Shape, Store};
use super::{Observer, refuse};
use crate::backend::cpu::Cpu;
use crate::backend::cuda::{CallerStream, Cuda};
use crate::error::{Error, Result};
use crate::plan::{Dimensions, Wanted};
use crate::probe::Identity;
use crate::readout::Readout;
use crate::spec::{Precision, Span, Spec};

/// The upper limit on the number of layers, the number of heads and a width.
const LARGEST: usize = 1 << 16;
/// The widest head that `attend` takes.
const WIDEST_HEAD: usize = 256;

/// The options of an [`Observer`], from [`Observer::builder`].
#[must_use]
pub struct ObserverBuilder {
    layers: usize,
    width: usize,
    heads: Option<[usize; 3]>,
    spec: Spec,
    has_sums: bool,
    budget: usize,
    pub(crate) stream: Option<CallerStream>,
    /// The object that keeps the stream alive.
    pub(crate) owner: Option<Box<dyn Any + Send>>,
}

impl ObserverBuilder {
    pub(super) fn new(layers: usize, width: usize) -> Self {
        let (heads, spec, has_sums, stream, owner) = Default::default();
        let budget = usize::try_from(4u64 << 30).unwrap_or(usize::MAX);
        Self { layers, width, heads, spec, has_sums, budget, stream, owner }
    }

    /// Sets the numbers of query heads and of key heads, and the width of one head. The attention
    /// score needs them.
    pub fn heads(self, queries: usize, keys: usize, width: usize) -> Self {
        Self { heads: Some([queries, keys, width]), ..self }
    }

    /// Sets what to compute. The default is [`Spec::default`].
    pub fn spec(self, spec: &Spec) -> Self {
        Self { spec: spec.clone(), ..self }
    }

    /// Promises that each [`Attention`](crate::Attention) has its log-sum-exp. Otherwise the
    /// observer keeps a copy of every key, and computes the logits a second time.
    pub fn with_log_sum_exp(self) -> Self {
        Self { has_sums: true, ..self }
    }

    /// Sets the most memory that the kept rows may take on the observer's device. The default is
    /// 4 GiB. Memory is taken as it is needed, and reused once sequences are removed.
    pub fn budget(self, bytes: usize) -> Self {
        Self { budget: bytes, ..self }
    }

    /// Works on a CUDA device, behind the caller's own work. The default is the CPU.
    ///
    /// Each call leaves the calling thread's current context as it was.
    ///
    /// # Safety
    ///
    /// `context` is a `CUcontext`, or null for the device's primary one, which the CUDA runtime and
    /// PyTorch use. `stream` is a `CUstream` of it, or null for the default stream. Both outlive
    /// the observer.
    pub unsafe fn cuda(self, ordinal: usize, context: *mut c_void, stream: *mut c_void) -> Self {
        // SAFETY: the caller's promise.
        Self { stream: Some(unsafe { CallerStream::new(ordinal, context, stream) }), ..self }
    }

    /// Checks the options, and opens the device.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`] for the model's shape, [`Error::Spec`], [`Error::Probe`] if the probe is for
    /// another shape, or [`Error::Device`].
    pub fn build(self) -> Result<Observer> {
        let Self { layers, width, .. } = self;
        if ![layers, width].iter().all(|it| (1..=LARGEST).contains(it)) {
            return refuse(format!("no model has {layers} layers of width {width}"));
        }
        if self.spec.perturb.is_some()
            || self.spec.statistics.is_empty()
                && self.spec.probe.is_none()
                && self.spec.tap.is_none()
        {
            let message = "an observer needs a statistic or a probe, and it makes no variants: \
                           run those yourself, and name them when you score";
            return Err(Error::Spec(message.into()));
        }
        let model = Identity::of_shape(None, width, Some(layers));
        self.spec.probe.iter().try_for_each(|probe| probe.check_model(&model))?;

        let readout = Readout::new(&self.spec, layers, width)?;
        let blocks = blocks_read(&readout.wanted);
        let [heads, kv_heads, head_width] =
            if blocks[1].is_empty() { [1; 3] } else { self.check_heads()? };
        let needs = Needs {
            before_response: before_response(&readout),
            keys: !blocks[1].is_empty() && !self.has_sums,
        };
        let dimensions = Dimensions { width, heads, kv_heads };
        let shape = Shape { dimensions, head_width: needs.keys.then_some(head_width), blocks };
        let store: Box<dyn AnyStore> = match &self.stream {
            None => Box::new(Store::new(Cpu::new(Precision::Exact), &shape)?),
            Some(stream) => Box::new(Store::new(Cuda::borrow(stream)?, &shape)?),
        };
        Ok(Observer {
            ledger: Ledger::new(needs, store.slot_bytes(), self.budget),
            readout,
            layers,
            head_width,
            shape,
            step: None,
            store,
            stream: self.stream,
            _owner: self.owner,
        })
    }

    fn check_heads(&self) -> Result<[usize; 3]> {
        let Some(heads @ [queries, keys, width]) = self.heads else {
            return refuse(
                "the attention score needs the model's heads: give them, or leave it out",
            );
        };
        if !heads.iter().all(|it| (1..=LARGEST).contains(it))
            || !queries.is_multiple_of(keys)
            || queries * width > 16 * LARGEST
        {
            return refuse(format!(
                "no model has {queries} query heads and {keys} key heads of width {width}"
            ));
        }
        if width > WIDEST_HEAD && !self.has_sums {
            return refuse(format!("heads wider than {WIDEST_HEAD} need the host's log-sum-exp"));
        }
        Ok(heads)
    }
}

/// Lists the blocks whose states are read and those whose attention is, for [`Shape::blocks`].
fn blocks_read(wanted: &Wanted) -> [Vec<usize>; 2] {
    let only = |is_read| if is_read { wanted.blocks.clone() } else { Vec::new() };
    let mut states = only(wanted.hidden || wanted.entropy || wanted.details());
    states.extend(wanted.probed_blocks().chain(wanted.tapped_blocks().iter().copied()));
    states.sort_unstable();
    states.dedup();
    [states, only(wanted.attention || wanted.per_token)]
}

/// Gives the most tokens before the response that are read, for [`Needs::before_response`].
fn before_response(Readout { spec, wanted, .. }: &Readout) -> Option<usize> {
    let measured = if spec.span == Span::All { usize::MAX } else { 0 };
    let probed = spec.probe.as_ref().map(|probe| probe.settings().network.tokens());
    let tapped = wanted.tap.as_ref().map(|_| usize::MAX);
    (!wanted.blocks.is_empty()).then_some(measured).max(probed).max(tapped)
}
