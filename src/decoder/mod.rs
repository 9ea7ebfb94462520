//! A model on a backend, and one pass of a plan through it.

mod block;
mod load;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::block::{Activations, Block};
use self::load::{Axis, Loader};
use crate::backend::{Backend, Outcome, Queue, Stage, States};
use crate::checkpoint::{Description, Element, Tensors};
use crate::error::Result;
use crate::plan::{Plan, Tuning};
use crate::recorder::Recorder;

/// A pass under way. Calling it waits for the outcomes.
pub(crate) type Running<'a> = Box<dyn FnOnce() -> Result<Vec<Outcome>> + Send + 'a>;

/// A [`Decoder`] on whichever backend.
pub(crate) trait Pass: Send + Sync {
    fn describe_device(&self) -> String;

    fn tuning(&self) -> Tuning;

    fn peak_bytes(&self) -> Option<usize>;

    fn start(&self, plan: Arc<Plan>) -> Result<Running<'_>>;

    /// Runs a pass, and returns the seconds of each stage instead of its outcomes.
    fn time(&self, plan: Arc<Plan>) -> Result<BTreeMap<Stage, f64>>;

    /// Frees the buffers that are kept for the next pass.
    fn release(&self);
}

struct Workspace<B: Backend> {
    flow: Activations<B>,
    recorder: Recorder<B>,
}

pub(crate) struct Decoder<B: Backend> {
    embedding: B::Table,
    embedding_scale: f32,
    blocks: Vec<Block<B>>,
    element: Element,
    pitch: usize,
    tuning: Tuning,
    /// A pass takes one out, so no lock is held while it runs. A thread of rayon's that held one
    /// could pick up another caller's task, and wait for itself.
    idle: Mutex<Vec<Workspace<B>>>,
    backend: B,
}

impl<B: Backend> Decoder<B> {
    /// Without tensors, the weights are random.
    pub fn load(backend: B, description: &Description, tensors: Option<&Tensors>) -> Result<Self> {
        let element = tensors.map_or(Element::Bf16, Tensors::weight_element);
        let loader = Loader { backend: &backend, description, tensors, element };
        let (embedding, blocks) = backend.enter(|| -> Result<_> {
            let embedding = loader.embedding()?;
            let turns = description.ropes.iter().map(|rope| loader.turns(rope).map(Arc::new));
            let turns = turns.collect::<Result<Vec<_>>>()?;
            let blocks = (0..description.blocks.len()).map(|at| Block::load(&loader, at, &turns));
            Ok((embedding, blocks.collect::<Result<_>>()?))
        })?;
        Ok(Self {
            embedding,
            embedding_scale: description.embedding_scale,
            blocks,
            element,
            pitch: Axis::plain(description.width).padded(),
            tuning: backend.tuning()?,
            idle: Mutex::default(),
            backend,
        })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Workspace<B>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a whole pass. After a failure its workspace is dropped.
    fn queue(&self, queue: &mut Queue<B>, plan: Arc<Plan>) -> Result<B::Pending> {
        let _range = nvtx::range!("batch");
        let idle = self.idle().pop();
        let Workspace { mut flow, mut recorder } = idle.unwrap_or_else(|| Workspace {
            flow: Activations::new(&self.backend, self.element, self.pitch),
            recorder: Recorder::new(),
        });
        let batch = self.backend.upload(plan)?;
        recorder.begin(&self.backend, &batch)?;
        queue.run(Stage::Embed, |backend| {
            backend.embed(&batch, &self.embedding, self.embedding_scale, &mut flow.residual)
        })?;

        let wanted = &batch.wanted;
        let blocks = &self.blocks[..wanted.depth()];
        // With one chunk, a block's last addition and the next block's norm are one operation.
        let fused = batch.chunks.len() == 1;
        for (index, block) in blocks.iter().enumerate() {
            let _range = nvtx::range!("block {index}");
            let layer = wanted.blocks.binary_search(&index).ok();
            let keep_diagonal = layer.is_some() && wanted.attention;
            let next = blocks.get(index + 1).filter(|_| fused).map(|next| &next.attention_norm);
            for chunk in &batch.chunks {
                if index == 0 || !fused {
                    flow.normalize(queue, chunk, &block.attention_norm)?;
                }
                block.forward(queue, &batch, chunk, &mut flow, keep_diagonal, next)?;
            }
            let Some(layer) = layer else { continue };
            if keep_diagonal {
                recorder.attention(queue, &batch, layer, &flow.log_diagonal)?;
            }
            let states = States { values: &flow.residual, pitch: self.pitch };
            recorder.states(queue, &batch, layer, &states)?;
        }

        let pending = recorder.finish(queue, batch)?;
        self.idle().push(Workspace { flow, recorder });
        Ok(pending)
    }
}

impl<B: Backend> Pass for Decoder<B> {
    fn describe_device(&self) -> String {
        self.backend.describe()
    }

    fn tuning(&self) -> Tuning {
        self.tuning
    }

    fn peak_bytes(&self) -> Option<usize> {
        self.backend.peak_bytes()
    }

    fn start(&self, plan: Arc<Plan>) -> Result<Running<'_>> {
        let backend = &self.backend;
        let pending = backend.enter(|| self.queue(&mut Queue::new(backend, false), plan))?;
        Ok(Box::new(move || backend.wait(pending)))
    }

    fn time(&self, plan: Arc<Plan>) -> Result<BTreeMap<Stage, f64>> {
        self.backend.enter(|| {
            let mut queue = Queue::new(&self.backend, true);
            let pending = self.queue(&mut queue, plan)?;
            let seconds = queue.seconds()?;
            self.backend.wait(pending).map(|_| seconds)
        })
    }

    fn release(&self) {
        self.idle().clear();
    }
}
