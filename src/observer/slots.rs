//! Which slots of the observer's two stores are in use, and how large the stores may grow.

/// The slots of one store. A slot is free once no sequence holds it.
#[derive(Default)]
pub(super) struct Slots {
    holders: Vec<u32>,
    free: Vec<u32>,
    /// Of a slot, over all layers.
    bytes: usize,
    /// The slots that the device is to have room for.
    pub capacity: usize,
}

impl Slots {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// There must be [room](make_room).
    pub fn take(&mut self) -> u32 {
        let slot = self.free.pop().unwrap_or_else(|| {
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
        for slot in slots.drain(len.min(slots.len())..).rev() {
            self.holders[slot as usize] -= 1;
            if self.holders[slot as usize] == 0 {
                self.free.push(slot);
            }
        }
    }

    /// After the device has failed to grow to the capacity.
    pub fn shrink(&mut self, capacity: usize) {
        assert!(self.holders.iter().skip(capacity).all(|&count| count == 0));
        self.holders.truncate(capacity);
        self.free.retain(|&slot| (slot as usize) < capacity);
        self.capacity = capacity;
    }
}

/// Raises the capacities so that each store has so many more slots, if the budget allows that.
pub(super) fn make_room(stores: [&mut Slots; 2], more: [usize; 2], budget: usize) -> bool {
    let needed = [0, 1].map(|at| {
        let Slots { holders, free, capacity, .. } = &*stores[at];
        (holders.len() - free.len() + more[at]).max(*capacity)
    });
    let bytes = [0, 1].map(|at| needed[at].saturating_mul(stores[at].bytes));
    let Some(spare) = budget.checked_sub(bytes[0].saturating_add(bytes[1])) else { return false };
    for (store, needed) in stores.into_iter().zip(needed).filter(|(it, n)| *n > it.capacity) {
        // Growing copies the store, so it takes some more, but never much of what the other may need.
        store.capacity = needed + (needed / 2).min(spare / 4 / store.bytes);
    }
    true
}
