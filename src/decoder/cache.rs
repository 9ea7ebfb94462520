//! What generation keeps on a device from one pass to the next.

use std::collections::BTreeMap;

use crate::backend::{Backend, Move, Prediction, States};
use crate::block::Stores;
use crate::error::Result;
use crate::plan::{List, Plan};

pub(super) struct Cache<B: Backend> {
    /// The KV cache, and whatever else the mixers keep.
    pub stores: Stores<B>,
    /// For each block that a probe reads, its states by slot.
    states: BTreeMap<usize, B::Array<f32>>,
    /// The predictions of the last pass that had queries, for the next one to take its tokens from.
    pub predictions: B::Array<Prediction>,
    /// The moves from the rows of the pass under way to their slots.
    moves: Option<List<Move>>,
}

impl<B: Backend> Cache<B> {
    pub fn new() -> Self {
        Self {
            stores: Stores::new(true),
            states: BTreeMap::new(),
            predictions: Default::default(),
            moves: None,
        }
    }

    /// Adds to a plan what [`keep_states`](Self::keep_states) needs.
    pub fn prepare(&mut self, plan: &mut Plan) {
        self.moves = (!plan.wanted.cached_states.is_empty()).then(|| {
            let moves = plan[plan.slots].iter().zip(0..).map(|(&to, from)| Move { from, to });
            let moves: Vec<_> = moves.collect();
            plan.arena.push(&moves)
        });
    }

    /// Copies a block's states from their rows to their slots, and returns those of all slots.
    pub fn keep_states(
        &mut self,
        backend: &B,
        batch: &B::Batch,
        block: usize,
        &States { values, pitch }: &States<B>,
    ) -> Result<States<'_, B>> {
        let moves = self.moves.expect("the plan was prepared");
        let kept = self.states.entry(block).or_default();
        backend.refit(kept, batch.slot_count * pitch)?;
        backend.take_rows(batch, moves, &[B::as_foreign(values, pitch)], pitch, kept)?;
        Ok(States { values: kept, pitch })
    }
}
