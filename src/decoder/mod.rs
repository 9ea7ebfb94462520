//! A model on a backend, and one pass of a plan through it.

mod cache;
mod head;

use std::collections::BTreeMap;
use std::mem::swap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use self::cache::Cache;
use self::head::{Head, HeadBuffers};
use crate::backend::{Backend, Queue, Stage, States};
use crate::block::{Activations, Axis, Block, Embedding, Loader};
use crate::checkpoint::{BlockKind, Description, Element, FeedForwardKind, Weights};
use crate::error::Result;
use crate::plan::{Plan, Tuning};
use crate::recorder::{LoadedProbes, PassOutput, Recorder};

/// A pass under way. Calling it waits for what it brings.
pub(crate) type Running<'a> = Box<dyn FnOnce() -> Result<PassOutput> + Send + 'a>;

/// Starts passes that find the keys, the cached states and the predictions of those before them,
/// for as long as none fails. Their [`slot_count`](Plan::slot_count) may grow.
pub(crate) type Steps<'a> = Box<dyn FnMut(Plan) -> Result<Running<'a>> + Send + 'a>;

/// A [`Decoder`] on whichever backend.
pub(crate) trait Pass: Send + Sync {
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command asks"))]
    fn describe_device(&self) -> String;

    fn tuning(&self) -> Tuning;

    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command asks"))]
    fn peak_bytes(&self) -> Option<usize>;

    fn has_head(&self) -> bool;

    /// Must come before a plan with queries. See [`Head::load`].
    fn load_head(&self, model: &Description, tensors: Option<(&dyn Weights, &str)>) -> Result<()>;

    fn start(&self, plan: Arc<Plan>) -> Result<Running<'_>>;

    fn steps(&self) -> Steps<'_>;

    /// Runs a pass, and returns the seconds of each stage instead of its output.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command asks"))]
    fn time(&self, plan: Arc<Plan>) -> Result<BTreeMap<Stage, f64>>;

    /// Frees the buffers that are kept for the next pass.
    fn release(&self);
}

struct Workspace<B: Backend> {
    flow: Activations<B>,
    recorder: Recorder<B>,
    head: Option<HeadBuffers<B>>,
}

pub(crate) struct Decoder<B: Backend> {
    embedding: Embedding<B>,
    blocks: Vec<Block<B>>,
    head: OnceLock<Head<B>>,
    probes: LoadedProbes<B>,
    element: Element,
    pitch: usize,
    tuning: Tuning,
    /// A pass takes one out, so no lock is held while it runs. A thread of rayon's that held one
    /// could pick up another caller's task, and wait for itself.
    idle: Mutex<Vec<Workspace<B>>>,
    backend: B,
}

/// Every chunk reads all of a mixture's experts, so such a model takes a usual batch whole.
fn tuning_for(model: &Description, usual: Tuning) -> Tuning {
    let is_mixture = |block: &BlockKind| matches!(block.feed_forward, FeedForwardKind::Mixture(_));
    if !model.blocks.iter().any(is_mixture) {
        return usual;
    }
    Tuning { chunk_rows: usual.chunk_rows.max(3 * usual.batch_rows / 2), ..usual }
}

impl<B: Backend> Decoder<B> {
    /// Without tensors, the weights are random.
    pub fn load(
        backend: B,
        description: &Description,
        tensors: Option<&dyn Weights>,
    ) -> Result<Self> {
        let element = tensors.map_or(Element::Bf16, Weights::weight_element);
        let tensors = tensors.map(|it| it as _);
        let loader = Loader { backend: &backend, description, tensors, element };
        let (embedding, blocks) =
            backend.enter(|| -> Result<_> { Ok((Embedding::load(&loader)?, loader.blocks()?)) })?;
        Ok(Self {
            embedding,
            blocks,
            head: OnceLock::new(),
            probes: LoadedProbes::new(),
            element,
            pitch: Axis::plain(description.width).padded(),
            tuning: tuning_for(description, backend.tuning()?),
            idle: Mutex::default(),
            backend,
        })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Workspace<B>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a whole pass. After a failure its workspace is dropped. Without a cache, the blocks
    /// take turns with one store of keys.
    fn queue(
        &self,
        queue: &mut Queue<B>,
        plan: Arc<Plan>,
        mut cache: Option<&mut Cache<B>>,
    ) -> Result<B::Pending> {
        let _range = nvtx::range!("batch");
        let idle = self.idle().pop();
        let Workspace { mut flow, mut recorder, mut head } = idle.unwrap_or_else(|| Workspace {
            flow: Activations::new(&self.backend, self.element, self.pitch),
            recorder: Recorder::new(),
            head: None,
        });
        let batch = self.backend.upload(plan)?;
        recorder.begin(&self.backend, &batch)?;
        let swap_cache = |cache: &mut Cache<B>, flow: &mut Activations<B>, to: &mut Recorder<B>| {
            swap(&mut cache.stores, &mut flow.stores);
            swap(&mut cache.predictions, &mut to.predictions);
        };
        cache.iter_mut().for_each(|cache| swap_cache(cache, &mut flow, &mut recorder));
        self.embedding.run(queue, &batch, &recorder.predictions, &mut flow)?;

        let blocks = &self.blocks[..batch.wanted.depth()];
        for index in 0..blocks.len() {
            let _range = nvtx::range!("block {index}");
            let keep_diagonal = Recorder::<B>::reads_attention(&batch, index);
            flow.run(queue, &batch, blocks, index, keep_diagonal)?;
            if keep_diagonal {
                recorder.attention(queue, &batch, index, &flow.log_diagonal)?;
            }
            let mut states = States { values: &flow.residual, pitch: self.pitch };
            if let Some(cache) =
                cache.as_mut().filter(|_| batch.wanted.cached_states.contains(&index))
            {
                states =
                    queue.run(Stage::Probe, |it| cache.keep_states(it, &batch, index, &states))?;
            }
            recorder.states(queue, &batch, index, &states, &self.probes)?;
        }
        if !batch.head.tiles.is_empty() {
            let weights = self.head.get().expect("the head is loaded before it is asked");
            let states = States { values: &flow.residual, pitch: self.pitch };
            queue.run(Stage::Head, |backend| {
                weights.predict(backend, &batch, &states, &mut head, &mut recorder.predictions)
            })?;
        }

        let pending = recorder.finish(queue, batch)?;
        cache.iter_mut().for_each(|cache| swap_cache(cache, &mut flow, &mut recorder));
        self.idle().push(Workspace { flow, recorder, head });
        Ok(pending)
    }

    fn run(&self, plan: Arc<Plan>, cache: Option<&mut Cache<B>>) -> Result<Running<'_>> {
        let queue = || self.queue(&mut Queue::new(&self.backend, false), plan, cache);
        let pending = self.backend.enter(queue)?;
        Ok(Box::new(move || PassOutput::wait(&self.backend, pending)))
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

    fn has_head(&self) -> bool {
        self.head.get().is_some()
    }

    fn load_head(&self, model: &Description, tensors: Option<(&dyn Weights, &str)>) -> Result<()> {
        // Not inside `get_or_init`, which is a lock. Of two callers' heads, one is dropped.
        let head = self.backend.enter(|| Head::load(&self.backend, model, tensors))?;
        self.head.get_or_init(|| head);
        Ok(())
    }

    fn start(&self, plan: Arc<Plan>) -> Result<Running<'_>> {
        self.run(plan, None)
    }

    fn steps(&self) -> Steps<'_> {
        let mut cache = Cache::new();
        Box::new(move |mut plan| {
            cache.prepare(&mut plan);
            self.run(Arc::new(plan), Some(&mut cache))
        })
    }

    fn time(&self, plan: Arc<Plan>) -> Result<BTreeMap<Stage, f64>> {
        self.backend.enter(|| {
            let mut queue = Queue::new(&self.backend, true);
            let pending = self.queue(&mut queue, plan, None)?;
            let seconds = queue.seconds()?;
            self.backend.wait(pending).map(|_| seconds)
        })
    }

    fn release(&self) {
        self.idle().clear();
    }
}
