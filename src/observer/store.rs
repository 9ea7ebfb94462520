//! The observer's side of a device: the rows that it keeps, and the recorder that reads them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::ledger::Intake;
use crate::backend::{ALIGN, Backend, Foreign, Logits, Move, Queue, Stage, States};
use crate::error::Result;
use crate::plan::{Dimensions, List, Plan, Readings, Sequences, Tuning, Wanted};
use crate::recorder::{LoadedProbes, PassOutput, Recorder};

/// The most steps that may be queued on a device. The next one waits for the first, and reuses its
/// memory.
const STEPS_AHEAD: usize = 2;

/// A [`Store`] on whichever backend. `states`, `attention` and `end` come inside a step.
pub(super) trait AnyStore: Send {
    fn tuning(&self) -> Tuning;

    /// Gives the bytes of a slot for states and log diagonals, and of a slot for keys.
    fn slot_bytes(&self) -> [usize; 2];

    /// Begins a step. `capacities` are in slots.
    fn begin(&mut self, intake: Intake, capacities: [usize; 2]) -> Result<()>;

    fn states(&mut self, block: usize, addends: &[Foreign]) -> Result<()>;

    /// Takes one block's attention. `sums` is the log-sum-exp, with the natural logarithm of its
    /// base. It is required if no keys are kept.
    fn attention(
        &mut self,
        block: usize,
        logits: &Logits,
        sums: Option<(Foreign, f32)>,
    ) -> Result<()>;

    fn end(&mut self) -> Result<()>;

    /// Computes the scores from the kept rows. The sequences have slots for their tokens, so a trie
    /// finds the rows that forks share. The output comes with the plan's [`Plan::tapped_vectors`].
    fn score(
        &mut self,
        sequences: &Sequences,
        wanted: &Wanted,
    ) -> Result<(PassOutput, Vec<Vec<u32>>)>;
}

/// What is kept of each row.
pub(super) struct Shape {
    pub dimensions: Dimensions,
    /// The width of an attention head, if keys are kept.
    pub head_width: Option<usize>,
    /// The blocks whose states are read, and those whose attention is.
    pub blocks: [Vec<usize>; 2],
}

struct Step<B: Backend> {
    batch: B::Batch,
    /// The moves from the host's rows to their slots.
    kept: List<Move>,
    keys: List<Move>,
    /// `queries` moves the host's rows to the batch's, and `diagonals` moves those to their slots.
    queries: List<Move>,
    diagonals: List<Move>,
}

/// For each block that is read, an array of slots.
type Layers<B> = BTreeMap<usize, <B as crate::backend::Memory>::Array<f32>>;

pub(super) struct Store<B: Backend> {
    dimensions: Dimensions,
    tuning: Tuning,
    states: Layers<B>,
    diagonals: Layers<B>,
    keys: Layers<B>,
    /// The pitch of a slot in `states`, in `diagonals` and in `keys`.
    pitches: [usize; 3],
    key_slots: usize,
    step: Option<Step<B>>,
    queued: VecDeque<B::Pending>,
    /// A plan's rows: their states or queries, and their log diagonals.
    rows: B::Array<f32>,
    log_diagonal: B::Array<f32>,
    recorder: Option<Recorder<B>>,
    probes: LoadedProbes<B>,
    backend: B,
}

impl<B: Backend> Store<B> {
    pub fn new(backend: B, Shape { dimensions, head_width, blocks }: &Shape) -> Result<Self> {
        let layers = |blocks: &[usize]| blocks.iter().map(|&it| (it, Default::default())).collect();
        let key_pitch = head_width.map_or(0, |it| dimensions.kv_heads * B::head_pitch(it));
        Ok(Self {
            dimensions: *dimensions,
            tuning: Tuning { chunk_rows: usize::MAX, ..backend.tuning()? },
            states: layers(&blocks[0]),
            diagonals: layers(&blocks[1]),
            keys: layers(if head_width.is_some() { &blocks[1] } else { &[] }),
            pitches: [dimensions.width.next_multiple_of(ALIGN), dimensions.heads, key_pitch],
            key_slots: 0,
            step: None,
            queued: VecDeque::new(),
            rows: Default::default(),
            log_diagonal: Default::default(),
            recorder: None,
            probes: LoadedProbes::new(),
            backend,
        })
    }

    /// Hands the recorder each block's rows in turn, as a decoder would. `moves` gather them.
    fn record(&mut self, plan: Plan, moves: List<Move>) -> Result<B::Pending> {
        let Self { backend, rows, log_diagonal, pitches: [pitch, heads, _], .. } = self;
        let (queue, batch) = (&mut Queue::new(backend, false), backend.upload(Arc::new(plan))?);
        let gather = |queue: &mut Queue<B>, from, pitch, to: &mut B::Array<f32>| {
            queue.run(Stage::Take, |backend| {
                backend.reserve(to, batch.rows() * pitch)?;
                backend.take_rows(&batch, moves, &[B::as_foreign(from, pitch)], pitch, to)
            })
        };
        // After a failure the recorder is dropped, and the next call makes a new one.
        let mut recorder = self.recorder.take().unwrap_or_else(Recorder::new);
        recorder.begin(backend, &batch)?;
        for block in 0..batch.wanted.depth() {
            if let Some(diagonals) = self.diagonals.get(&block) {
                gather(queue, diagonals, *heads, log_diagonal)?;
                recorder.attention(queue, &batch, block, log_diagonal)?;
            }
            if let Some(states) = self.states.get(&block) {
                gather(queue, states, *pitch, rows)?;
                let states = States { values: &*rows, pitch: *pitch };
                recorder.states(queue, &batch, block, &states, &self.probes)?;
            }
        }
        let pending = recorder.finish(queue, batch)?;
        self.recorder = Some(recorder);
        Ok(pending)
    }
}

const IN_A_STEP: &str = "the observer has begun a step, and reads this block";

impl<B: Backend> AnyStore for Store<B> {
    fn tuning(&self) -> Tuning {
        self.tuning
    }

    fn slot_bytes(&self) -> [usize; 2] {
        let [states, diagonals, keys] = self.pitches.map(|pitch| pitch * size_of::<f32>());
        [self.states.len() * states + self.diagonals.len() * diagonals, self.keys.len() * keys]
    }

    fn begin(&mut self, intake: Intake, [slots, key_slots]: [usize; 2]) -> Result<()> {
        let backend = &self.backend;
        let [states, diagonals, keys] = self.pitches;
        let mut stores = [
            (&mut self.states, slots * states),
            (&mut self.diagonals, slots * diagonals),
            (&mut self.keys, key_slots * keys),
        ];
        // A store that shrinks is resized first, so that its memory is free for the other.
        if key_slots < std::mem::replace(&mut self.key_slots, key_slots) {
            stores.reverse();
        }
        for (layers, len) in stores {
            layers.values_mut().try_for_each(|array| backend.refit(array, len))?;
        }
        if self.queued.len() == STEPS_AHEAD {
            self.queued.pop_front().map(|pending| backend.wait(pending)).transpose()?;
        }

        let (readings, wanted) = (Readings::default(), Wanted::default());
        let mut plan = Plan::of(&intake.queries, readings, self.dimensions, &wanted, self.tuning);
        let (queries, diagonals): (Vec<_>, Vec<_>) = ((0..).zip(&intake.kept).take(plan.rows()))
            .map(|(row, it)| (Move { to: row, ..*it }, Move { from: row, ..*it }))
            .unzip();
        let [kept, keys, queries, diagonals] =
            [intake.kept, intake.keys, queries, diagonals].map(|moves| plan.arena.push(&moves));
        let batch = backend.upload(Arc::new(plan))?;
        self.step = Some(Step { batch, kept, keys, queries, diagonals });
        Ok(())
    }

    fn states(&mut self, block: usize, addends: &[Foreign]) -> Result<()> {
        let (step, to) = self.step.as_ref().zip(self.states.get_mut(&block)).expect(IN_A_STEP);
        Queue::new(&self.backend, false).run(Stage::Take, |backend| {
            addends.iter().try_for_each(|it| backend.check_owns(it))?;
            backend.take_rows(&step.batch, step.kept, addends, self.pitches[0], to)
        })
    }

    fn attention(
        &mut self,
        block: usize,
        logits: &Logits,
        sums: Option<(Foreign, f32)>,
    ) -> Result<()> {
        let (step, to) = self.step.as_ref().zip(self.diagonals.get_mut(&block)).expect(IN_A_STEP);
        let (batch, heads) = (&step.batch, self.dimensions.heads);
        let Self { keys, rows, log_diagonal, .. } = self;
        Queue::new(&self.backend, false).run(Stage::Take, |backend| {
            let tensors = [logits.queries, logits.keys].into_iter().chain(sums.map(|it| it.0));
            tensors.into_iter().try_for_each(|it| backend.check_owns(&it))?;
            if let Some(keys) = keys.get_mut(&block) {
                backend.take_keys(batch, step.keys, &logits.keys, keys)?;
            }
            if let Some((sums, unit)) = &sums {
                return backend.diagonal_from_sums(batch, step.kept, logits, sums, *unit, to);
            }
            if batch.rows() == 0 {
                return Ok(());
            }
            let keys = &keys[&block];
            backend.recompute_diagonal(batch, step.queries, logits, keys, rows, log_diagonal)?;
            let diagonal = B::as_foreign(log_diagonal, heads);
            backend.take_rows(batch, step.diagonals, &[diagonal], heads, to)
        })
    }

    fn end(&mut self) -> Result<()> {
        let mut pending = self.backend.pending(vec![self.step.take().expect(IN_A_STEP).batch]);
        self.backend.download(&mut pending, &self.rows, 0)?;
        self.queued.push_back(pending);
        Ok(())
    }

    fn score(
        &mut self,
        sequences: &Sequences,
        wanted: &Wanted,
    ) -> Result<(PassOutput, Vec<Vec<u32>>)> {
        let mut plan = Plan::scoring(sequences, self.dimensions, wanted, self.tuning);
        let moves = plan[plan.tokens].iter().zip(0..).map(|(&from, to)| Move { from, to });
        let moves: Vec<_> = moves.collect();
        let moves = plan.arena.push(&moves);
        let tapped = plan.tapped_vectors.clone();
        // A second handle on the device, since `record` borrows all of `self`.
        let pending = self.backend.exact().enter(|| self.record(plan, moves))?;
        Ok((PassOutput::wait(&self.backend, pending)?, tapped))
    }
}
