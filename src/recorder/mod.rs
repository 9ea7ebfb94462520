//! Turns a pass's activations into statistics and risks, whoever runs the pass.

mod details;
mod long;
mod probe;
mod short;

use std::ops::Range;

pub(crate) use self::details::DetailRecorder;
pub(crate) use self::long::LongRecorder;
pub(crate) use self::probe::LoadedProbes;
use self::probe::ProbeRecorder;
pub(crate) use self::short::ShortRecorder;
use crate::backend::{Backend, Measures, Outcome, Pool, Prediction, Queue, Stage, States};
use crate::error::Result;
use crate::plan::Plan;
use crate::probe::Pooling;

/// All that a pass brings to the host.
#[derive(Default)]
pub(crate) struct PassOutput {
    /// `[request][layer]`.
    pub outcomes: Vec<Outcome>,
    /// The probe's: one for each probed sequence or, with a token probe, for each of its positions.
    pub logits: Vec<f32>,
    /// The tap's: `[layer][vector][pitch]`.
    pub states: Vec<f32>,
    /// For each query, in the order in which they were given.
    pub predictions: Vec<Prediction>,
    /// As [`DetailRecorder::values`].
    pub details: [Vec<f64>; 3],
}

impl PassOutput {
    /// Waits for what [`Recorder::finish`] has queued.
    pub fn wait<B: Backend>(backend: &B, pending: B::Pending) -> Result<Self> {
        let parts = backend.wait(pending)?;
        Ok(Self {
            outcomes: bytemuck::pod_collect_to_vec(&parts[0]),
            logits: bytemuck::pod_collect_to_vec(&parts[1]),
            states: bytemuck::pod_collect_to_vec(&parts[2]),
            predictions: bytemuck::pod_collect_to_vec(&parts[3]),
            details: [4, 5, 6].map(|at| bytemuck::pod_collect_to_vec(&parts[at])),
        })
    }
}

/// It keeps its buffers from one batch to the next.
pub(crate) struct Recorder<B: Backend> {
    measures: B::Array<Measures>,
    outcomes: B::Array<Outcome>,
    short: ShortRecorder<B>,
    long: LongRecorder<B>,
    details: DetailRecorder<B>,
    probe: ProbeRecorder<B>,
    /// The batch of a transformer probe.
    encoder: Option<B::Batch>,
    tapped: B::Array<f32>,
    /// The values in `tapped`.
    tapped_len: usize,
    /// So many NaNs, which stand for the log diagonal of a block without attention.
    no_diagonal: (B::Array<f32>, usize),
    /// The head's, which whoever has the logits writes.
    pub predictions: B::Array<Prediction>,
}

impl<B: Backend> Recorder<B> {
    pub fn new() -> Self {
        Self {
            measures: Default::default(),
            outcomes: Default::default(),
            short: ShortRecorder::new(),
            long: LongRecorder::new(),
            details: DetailRecorder::new(),
            probe: ProbeRecorder::new(),
            encoder: None,
            tapped: Default::default(),
            tapped_len: 0,
            no_diagonal: Default::default(),
            predictions: Default::default(),
        }
    }

    pub fn begin(&mut self, backend: &B, batch: &B::Batch) -> Result<()> {
        self.encoder = batch.encoder.clone().map(|plan| backend.upload(plan)).transpose()?;
        self.tapped_len = 0;
        self.details.begin(backend, batch)?;
        backend.reserve(&mut self.measures, batch.wanted.layers() * batch.spans.len())
    }

    /// Whether [`attention`](Self::attention) is to be called for this block.
    pub fn reads_attention(plan: &Plan, block: usize) -> bool {
        (plan.wanted.attention || plan.wanted.per_token)
            && plan.wanted.blocks.binary_search(&block).is_ok()
    }

    /// Reads a block's log diagonal. If the block has no attention, its values are NaN instead.
    pub fn attention(
        &mut self,
        queue: &mut Queue<B>,
        batch: &B::Batch,
        block: usize,
        log_diagonal: &B::Array<f32>,
    ) -> Result<()> {
        let layer = batch.wanted.blocks.partition_point(|&it| it < block);
        let (nans, len) = &mut self.no_diagonal;
        let (attends, needed) =
            (batch.wanted.attends(block), batch.rows() * batch.dimensions.heads);
        if !attends && *len < needed {
            *len = needed.next_power_of_two();
            *nans = queue.backend.array(&vec![f32::NAN; *len])?;
        }
        let log_diagonal = if attends { log_diagonal } else { nans };
        if batch.wanted.per_token {
            self.details.attention(queue, batch, layer, log_diagonal)?;
        }
        if !batch.wanted.attention {
            return Ok(());
        }
        queue.run(Stage::AttentionScore, |backend| {
            backend.attention_score(batch, layer, log_diagonal, &mut self.measures)
        })
    }

    /// Called after each block in turn. The states need not outlive the call.
    pub fn states(
        &mut self,
        queue: &mut Queue<B>,
        batch: &B::Batch,
        block: usize,
        states: &States<B>,
        probes: &LoadedProbes<B>,
    ) -> Result<()> {
        let wanted = &batch.wanted;
        if let Ok(layer) = wanted.blocks.binary_search(&block) {
            self.short.record(queue, batch, layer, states, &mut self.measures)?;
            self.long.record(queue, batch, layer, states, &mut self.measures)?;
            self.details.record(queue, batch, layer, states)?;
        }
        if let Some(probe) = &wanted.probe
            && let Some(site) = wanted.probed_blocks().position(|it| it == block)
            && batch.logit_count() > 0
        {
            let probe = probes.get(queue.backend, probe)?;
            let encoder = self.encoder.as_ref();
            queue.run(Stage::Probe, |_| self.probe.record(&probe, site, batch, encoder, states))?;
        }
        if let (Some(tap), Ok(layer)) = (&wanted.tap, wanted.tapped_blocks().binary_search(&block))
        {
            let pool = Pool::By(tap.pooling.unwrap_or(Pooling::Last));
            let size = batch.tapped.spans.len() * pool.vectors() * states.pitch;
            self.tapped_len = tap.blocks.len() * size;
            queue.run(Stage::Tap, |backend| {
                backend.reserve(&mut self.tapped, self.tapped_len)?;
                backend.pool(batch, batch.tapped, states, pool, &mut self.tapped, layer * size)
            })?;
        }
        Ok(())
    }

    pub fn finish(&mut self, queue: &mut Queue<B>, batch: B::Batch) -> Result<B::Pending> {
        let [outcomes, probed] = [batch.outcomes(), batch.logit_count()];
        if outcomes > 0 {
            queue.run(Stage::Normalize, |backend| {
                backend.normalize(&batch, &self.measures, &mut self.outcomes)
            })?;
        }
        let (backend, queries) = (queue.backend, batch.head.queries.len());
        let lengths = details::lengths(&batch);
        let mut pending = backend.pending([batch].into_iter().chain(self.encoder.take()).collect());
        backend.download(&mut pending, &self.outcomes, outcomes)?;
        backend.download(&mut pending, &self.probe.logits, probed)?;
        backend.download(&mut pending, &self.tapped, self.tapped_len)?;
        backend.download(&mut pending, &self.predictions, queries)?;
        for (values, len) in self.details.values.iter().zip(lengths) {
            backend.download(&mut pending, values, len)?;
        }
        Ok(pending)
    }
}

/// The layers whose matrices wait with `layer`'s, to be factorised together after the last of
/// them. Waves are of nearly one size, and within the budget unless one layer alone exceeds it.
fn wave(layer: usize, layers: usize, bytes_a_layer: usize, budget: usize) -> Range<usize> {
    let most = (budget / bytes_a_layer.max(1)).max(1);
    let size = layers.div_ceil(layers.div_ceil(most));
    let start = layer / size * size;
    start..layers.min(start + size)
}
