//! What flows through the blocks, and how their parts add to the residual stream.

use super::Block;
use super::attention::KeyStores;
use super::delta::{DeltaBuffers, DeltaStores};
use super::mixture::MixtureBuffers;
use crate::backend::{BlockOperations, Norm, Queue, Residual, Stage, Update};
use crate::checkpoint::Element;
use crate::error::Result;
use crate::plan::Chunk;

/// What the mixers keep of the rows that have gone through them.
pub(crate) struct Stores<B: BlockOperations> {
    /// Whether later passes read them. Otherwise the blocks can take turns with one store.
    pub(super) are_lasting: bool,
    pub(super) keys: KeyStores<B>,
    pub(super) delta: DeltaStores<B>,
}

impl<B: BlockOperations> Stores<B> {
    pub fn new(are_lasting: bool) -> Self {
        Self { are_lasting, keys: Default::default(), delta: Default::default() }
    }
}

pub(crate) struct Activations<B: BlockOperations> {
    pub residual: B::Array<f32>,
    pub pitch: usize,
    pub log_diagonal: B::Array<f32>,
    pub stores: Stores<B>,
    /// Each block's own input, for all rows, if the model has those.
    pub(super) inputs: B::Array<f32>,
    /// The input of the part that is running.
    pub(super) normed: B::Operand,
    /// The input of that part's last product: a mixer's context, or an MLP's gated units.
    pub(super) inner: B::Operand,
    pub(super) product: B::Product,
    pub(super) queries: B::Queries,
    pub(super) delta: DeltaBuffers<B>,
    pub(super) mixture: MixtureBuffers<B>,
}

impl<B: BlockOperations> Activations<B> {
    pub fn new(backend: &B, element: Element, pitch: usize) -> Self {
        Self {
            residual: Default::default(),
            pitch,
            log_diagonal: Default::default(),
            stores: Stores::new(false),
            inputs: Default::default(),
            normed: backend.operand(element),
            inner: backend.operand(element),
            product: Default::default(),
            queries: Default::default(),
            delta: Default::default(),
            mixture: MixtureBuffers::new(backend, element),
        }
    }

    /// Takes the whole batch through one of `blocks`, which are to run in turn.
    pub fn run(
        &mut self,
        queue: &mut Queue<B>,
        batch: &B::Batch,
        blocks: &[Block<B>],
        index: usize,
        keep_diagonal: bool,
    ) -> Result<()> {
        // With one chunk, a block's last addition and the next block's norm are one operation.
        let fused = batch.chunks.len() == 1;
        let next = blocks.get(index + 1).filter(|_| fused).map(|next| &next.mixer.entry);
        for chunk in &batch.chunks {
            let step = &mut Step { queue: &mut *queue, batch, chunk, flow: self, keep_diagonal };
            if index == 0 || !fused {
                step.normalize(&blocks[index].mixer.entry)?;
            }
            blocks[index].forward(step, next)?;
        }
        Ok(())
    }
}

/// What happens to a part's output as it joins the residual stream.
pub(super) struct Exit<B: BlockOperations> {
    pub norm: Option<Norm<B>>,
    /// This and the next are as in [`Update`].
    pub scale: f32,
    pub sum_scale: f32,
}

impl<B: BlockOperations> Exit<B> {
    fn is_plain(&self) -> bool {
        self.norm.is_none() && self.scale == 1.0 && self.sum_scale == 1.0
    }
}

/// One chunk on its way through one block.
pub(super) struct Step<'a, 'b, B: BlockOperations> {
    pub queue: &'a mut Queue<'b, B>,
    pub batch: &'a B::Batch,
    pub chunk: &'a Chunk,
    pub flow: &'a mut Activations<B>,
    /// Whether attention is to write [`Activations::log_diagonal`].
    pub keep_diagonal: bool,
}

impl<B: BlockOperations> Step<'_, '_, B> {
    /// Normalises the chunk's residual into [`Activations::normed`].
    pub fn normalize(&mut self, norm: &Norm<B>) -> Result<()> {
        let Activations { residual: values, pitch, normed, .. } = self.flow;
        let residual = Residual { values, pitch: *pitch, rows: self.chunk.rows.clone() };
        self.queue.run(Stage::Norm, |b| b.rms_norm(residual, None, Some((norm, normed))))
    }

    /// Adds [`Activations::product`] to the residual. With `next`, it then normalises the sum.
    pub fn add(&mut self, exit: &Exit<B>, next: Option<&Norm<B>>) -> Result<()> {
        let Activations { residual: values, pitch, normed, product, .. } = self.flow;
        let residual = Residual { values, pitch: *pitch, rows: self.chunk.rows.clone() };
        let update = Update {
            product,
            norm: exit.norm.as_ref(),
            scale: exit.scale,
            sum_scale: exit.sum_scale,
        };
        let output = next.map(|next| (next, normed));
        self.queue.run(Stage::Norm, |b| b.rms_norm(residual, Some(update), output))
    }

    /// Does what [`add`](Self::add) does for the product of [`Activations::inner`] and a weight.
    pub fn project_and_add(
        &mut self,
        weight: &B::Weight,
        exit: &Exit<B>,
        next: Option<&Norm<B>>,
    ) -> Result<()> {
        let Activations { residual: values, pitch, inner, product, .. } = self.flow;
        let residual = Residual { values, pitch: *pitch, rows: self.chunk.rows.clone() };
        let is_added = self.queue.run(Stage::Linear, |b| {
            if exit.is_plain() && b.accumulate(inner, weight, residual)? {
                return Ok(true);
            }
            b.linear(inner, weight, product).map(|()| false)
        })?;
        if is_added {
            next.map_or(Ok(()), |next| self.normalize(next))
        } else {
            self.add(exit, next)
        }
    }
}
