//! Runs a probe on a pass's states, on their device.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::backend::{Dense, Memory, Pool, Probing, Queue, States};
use crate::block::{Activations, Axis, Block, Loader};
use crate::checkpoint::{Description, Element, Source, Tensor};
use crate::error::Result;
use crate::probe::{Contents, Pooling, Probe, Stack};

/// A probe's weights on a device.
pub(crate) struct LoadedProbe<B: Probing> {
    probe: Weak<Contents>,
    /// A probe is as accurate as f32 in either precision.
    exact: B,
    stacks: Vec<Vec<Dense<B>>>,
    blocks: Vec<Block<B>>,
    /// A probe that [sums rows](crate::probe::Settings::sums_rows) has no stacks, but a part of its
    /// one layer for each site.
    sites: Vec<Dense<B>>,
}

/// Those that are in use. Each is loaded at its first pass, and dropped after its [`Probe`].
pub(crate) struct LoadedProbes<B: Probing>(Mutex<Vec<Arc<LoadedProbe<B>>>>);

impl<B: Probing> LoadedProbes<B> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get(&self, backend: &B, probe: &Probe) -> Result<Arc<LoadedProbe<B>>> {
        // Not held while loading, which uses rayon.
        let loaded = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        loaded().retain(|it| it.probe.strong_count() > 0);
        if let Some(found) = loaded().iter().find(|it| it.probe.as_ptr() == Arc::as_ptr(&probe.0)) {
            return Ok(found.clone());
        }
        let new = Arc::new(LoadedProbe::load(backend, probe)?);
        loaded().push(new.clone());
        Ok(new)
    }
}

/// [`Probe::new`] has checked the shapes.
impl Source for Contents {
    fn get(&self, name: &str, _: &[usize]) -> Result<Tensor<'_>> {
        Ok(Tensor::of(&self.tensors[name]))
    }
}

/// The very first layer takes in the standardisation, and may read several pooled vectors.
fn load_layer<B: Memory>(
    backend: &B,
    Contents { settings, tensors }: &Contents,
    stack: &Stack,
    layer: usize,
    is_first: bool,
) -> Result<Dense<B>> {
    let [inputs, outputs] = [stack.widths[layer], stack.widths[layer + 1]];
    let size = if is_first { settings.model.width } else { inputs };
    let columns = Axis::pieces(inputs / size, size);
    let mut weights = tensors[&format!("{}.{layer}.weight", stack.name)].clone();
    let mut centre = &vec![0.0; inputs];
    if is_first {
        let scales = tensors["input.scale"].iter().cycle();
        weights.iter_mut().zip(scales).for_each(|(weight, scale)| *weight *= scale);
        centre = &tensors["input.mean"];
    }
    // A logit or a score stays alone. Any other output is the next layer's padded input.
    let is_last = layer + 2 == stack.widths.len();
    let outputs = if is_last && outputs == 1 { 1 } else { Axis::plain(outputs).padded() };
    let mut weights: Vec<f32> = weights.chunks(inputs).flat_map(|row| columns.pad(row)).collect();
    let mut bias = tensors[&format!("{}.{layer}.bias", stack.name)].clone();
    weights.resize(outputs * columns.padded(), 0.0);
    bias.resize(outputs, 0.0);
    Ok(Dense {
        inputs: columns.padded(),
        outputs,
        centre: backend.array(&columns.pad(centre).collect::<Vec<_>>())?,
        weights: backend.array(&weights)?,
        bias: backend.array(&bias)?,
        relu: !is_last,
    })
}

/// Loads the part of a linear probe that reads one of its sites. The first part has the bias.
fn load_site<B: Memory>(
    backend: &B,
    Contents { settings, tensors }: &Contents,
    site: usize,
) -> Result<Dense<B>> {
    let (width, columns) = (settings.model.width, Axis::plain(settings.model.width));
    let part = |name: &str| &tensors[name][site * width..][..width];
    let weights = part("head.0.weight").iter().zip(part("input.scale"));
    let weights: Vec<f32> = weights.map(|(weight, scale)| weight * scale).collect();
    let upload = |values: &[f32]| backend.array(&columns.pad(values).collect::<Vec<_>>());
    Ok(Dense {
        inputs: columns.padded(),
        outputs: 1,
        centre: upload(part("input.mean"))?,
        weights: upload(&weights)?,
        bias: backend.array(if site == 0 { &tensors["head.0.bias"] } else { &[0.0][..] })?,
        relu: false,
    })
}

impl<B: Probing> LoadedProbe<B> {
    fn load(backend: &B, Probe(contents): &Probe) -> Result<Self> {
        let (exact, settings) = (backend.exact(), &contents.settings);
        let (probe, mut stacks) = (Arc::downgrade(contents), Vec::new());
        if settings.sums_rows() {
            let sites = (0..settings.blocks().count()).map(|at| load_site(&exact, contents, at));
            let sites = sites.collect::<Result<_>>()?;
            return Ok(Self { probe, exact, stacks, blocks: Vec::new(), sites });
        }
        for stack in settings.network.stacks(settings.model.width) {
            let load = |at| load_layer(&exact, contents, &stack, at, stacks.is_empty() && at == 0);
            stacks.push((0..stack.widths.len() - 1).map(load).collect::<Result<_>>()?);
        }
        let blocks = settings.network.encoder().map(Description::from).map(|description| {
            let (tensors, element) = (Some(&**contents as &dyn Source), Element::F32);
            Loader { backend: &exact, description: &description, tensors, element }.blocks()
        });
        let blocks = blocks.transpose()?.unwrap_or_default();
        Ok(Self { probe, exact, stacks, blocks, sites: Vec::new() })
    }
}

/// It keeps its buffers from one batch to the next.
pub(super) struct ProbeRecorder<B: Probing> {
    /// In the end these are [`PassOutput::logits`](super::PassOutput::logits).
    pub logits: B::Array<f32>,
    pooled: B::Array<f32>,
    hidden: [B::Array<f32>; 2],
    flow: Option<Activations<B>>,
}

fn run_stack<B: Probing>(
    backend: &B,
    layers: &[Dense<B>],
    (input, rows): (&B::Array<f32>, usize),
    hidden: &mut [B::Array<f32>; 2],
    output: &mut B::Array<f32>,
) -> Result<()> {
    for (at, layer) in layers.iter().enumerate() {
        let [even, odd] = &mut *hidden;
        let (written, read) = if at % 2 == 0 { (even, &*odd) } else { (odd, &*even) };
        let to = if at + 1 == layers.len() { &mut *output } else { written };
        backend.dense(if at == 0 { input } else { read }, rows, layer, to)?;
    }
    Ok(())
}

impl<B: Probing> ProbeRecorder<B> {
    pub fn new() -> Self {
        let (logits, pooled, hidden) = Default::default();
        Self { logits, pooled, hidden, flow: None }
    }

    /// Reads the states of the probe's site of this index. `encoder` is the batch's
    /// [`encoder`](crate::plan::Plan::encoder), uploaded.
    pub fn record(
        &mut self,
        LoadedProbe { exact: backend, stacks, blocks, sites, .. }: &LoadedProbe<B>,
        site: usize,
        batch: &B::Batch,
        encoder: Option<&B::Batch>,
        states: &States<B>,
    ) -> Result<()> {
        let Self { logits, pooled, hidden, flow } = self;
        if let Some(layer) = sites.get(site) {
            return backend.dot_rows(batch, batch.probed.rows, states, layer, site > 0, logits);
        }
        let network = batch.wanted.probe.as_ref().map(|probe| &probe.settings().network);
        let pooling = network.and_then(|it| it.pooling()).unwrap_or(Pooling::Last);
        let mut rows = batch.probed.spans.len();
        backend.reserve(pooled, rows * pooling.vectors() * states.pitch)?;
        backend.pool(batch, batch.probed, states, Pool::By(pooling), pooled, 0)?;

        if let (Some(tokens), [project, scorer, _]) = (encoder, &stacks[..]) {
            let pitch = tokens.dimensions.width;
            let flow = flow.get_or_insert_with(|| Activations::new(backend, Element::F32, pitch));
            flow.pitch = pitch;
            run_stack(backend, project, (pooled, rows), hidden, &mut flow.residual)?;
            let queue = &mut Queue::new(backend, false);
            (0..blocks.len()).try_for_each(|at| flow.run(queue, tokens, blocks, at, false))?;
            run_stack(backend, scorer, (&flow.residual, rows), hidden, logits)?;

            rows = tokens.probed.spans.len();
            let states = States { values: &flow.residual, pitch };
            backend.reserve(pooled, rows * pitch)?;
            backend.pool(tokens, tokens.probed, &states, Pool::Softmax(logits), pooled, 0)?;
        }
        run_stack(backend, &stacks[stacks.len() - 1], (pooled, rows), hidden, logits)
    }
}
