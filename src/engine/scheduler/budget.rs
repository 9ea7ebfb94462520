//! What the slots and the recurrent states of the cache take in bytes.

use crate::backend::DeltaShape;
use crate::checkpoint::{BlockKind, Description, KeySource, MixerKind};
use crate::plan::Room;

/// The most bytes of each. On no backend does an entry take more than four.
pub(super) struct Sizes {
    slot: usize,
    /// The states of all recurrent blocks after one token. It is 0 if there is no such block.
    state: usize,
}

impl Sizes {
    /// About what the host keeps for a slot, which is all that one takes if no block has attention.
    const LEAST_SLOT: usize = 64;

    /// `cached_blocks` is the number of blocks whose states are cached for a probe.
    pub fn of(model: &Description, cached_blocks: usize) -> Self {
        let (mut slot, mut state) = (cached_blocks * model.width, 0);
        for BlockKind { mixer, .. } in &model.blocks {
            match mixer {
                MixerKind::Attention(it) if matches!(it.keys, KeySource::Block(_)) => {}
                MixerKind::Attention(it) => {
                    slot += 2 * it.kv_heads * it.head_width.next_power_of_two().max(32);
                }
                MixerKind::Delta(kind) => state += DeltaShape::of(kind).state_len(),
            }
        }
        let [slot, state] = [slot, state].map(|entries| entries * size_of::<f32>());
        Self { slot: slot.max(Self::LEAST_SLOT), state }
    }

    /// Divides a budget. Neither store ever shrinks, so a recurrent model gives half to each.
    pub fn room(&self, bytes: usize) -> Room {
        let states = (bytes / 2).checked_div(self.state);
        Room { slots: if states.is_some() { bytes / 2 } else { bytes } / self.slot, states }
    }

    pub fn bytes(&self, Room { slots, states }: Room) -> usize {
        slots * self.slot + states.unwrap_or(0) * self.state
    }
}
