//! Which slots of the observer's two stores are in use, and how large the stores may grow.

use std::collections::BTreeSet;

/// The slots of one store. A slot is free once no sequence holds it.
#[derive(Default)]
pub(super) struct Slots {
    /// How many sequences hold each slot. The list ends at the last slot that is in use.
    holders: Vec<u32>,
    /// The free slots. The lowest is taken first, so that the end of a store empties and its memory
    /// can go to the other store.
    free: BTreeSet<u32>,
    /// The size of one slot in bytes, over all layers.
    bytes: usize,
    /// The slots that the device is to have room for.
    pub capacity: usize,
}

impl Slots {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// Takes a free slot. The caller must first have [made room](make_room).
    pub fn take(&mut self) -> u32 {
        let slot = self.free.pop_first().unwrap_or_else(|| {
            self.holders.push(0);
            self.holders.len() as u32 - 1
        });
        self.holders[slot as usize] = 1;
        slot
    }

    pub fn share(&mut self, slots: &[u32]) -> Vec<u32> {
        slots.iter().for_each(|&slot| self.holders[slot as usize] += 1);
        slots.into()
    }

    /// Lets go of all but the first `len` of a sequence's slots.
    pub fn truncate(&mut self, slots: &mut Vec<u32>, len: usize) {
        for slot in slots.drain(len.min(slots.len())..) {
            self.holders[slot as usize] -= 1;
            if self.holders[slot as usize] == 0 {
                self.free.insert(slot);
            }
        }
        while self.holders.pop_if(|count| *count == 0).is_some() {
            self.free.pop_last();
        }
    }
}

/// Sets the capacities so that each store has room for its number of further slots, if the budget
/// allows that.
pub(super) fn make_room(stores: [&mut Slots; 2], more: [usize; 2], budget: usize) -> bool {
    let least =
        [0, 1].map(|at| stores[at].holders.len() + more[at].saturating_sub(stores[at].free.len()));
    // A store shrinks only when the other needs its room.
    let unshrunk = [0, 1].map(|at| least[at].max(stores[at].capacity));
    let fits = [unshrunk, least].into_iter().find_map(|slots| {
        let bytes = [0, 1].map(|at| slots[at].saturating_mul(stores[at].bytes));
        Some((slots, budget.checked_sub(bytes[0].saturating_add(bytes[1]))?))
    });
    let Some((needed, spare)) = fits else { return false };
    for (store, needed) in stores.into_iter().zip(needed).filter(|(it, n)| *n != it.capacity) {
        // A change copies the store, so it takes some more, but never much of what the other may need.
        store.capacity = needed + (needed / 2).min(spare / 4 / store.bytes);
    }
    true
}
