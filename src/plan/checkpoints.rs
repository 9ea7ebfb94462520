//! Which slots of the cache have the recurrent state that follows them. Only from those can a
//! sequence go on without computing earlier rows again.

use std::cmp::Reverse;

use fnv::{FnvHashMap, FnvHashSet};

use super::Rows;
use super::recurrence::Lasting;

/// A fork gets a checkpoint only if that saves a later sequence at least so many rows.
const LEAST_GAIN: usize = 8;

#[derive(Clone, Copy)]
struct Checkpoint {
    state: u32,
    /// The last step that read or wrote it.
    used: u64,
    /// Whether sequences have parted here. Then it stays when one of them goes on from it.
    is_fork: bool,
}

#[derive(Default)]
pub(super) struct Checkpoints {
    by_slot: FnvHashMap<u32, Checkpoint>,
    /// The states that belong to no slot.
    free: Vec<u32>,
    /// The number of states that the device has room for. It never shrinks.
    pub capacity: usize,
    /// The capacity beyond which it grows only for the answers under way.
    pub limit: usize,
    /// The slots of this step after which sequences part.
    forks: Vec<u32>,
}

impl Checkpoints {
    /// The number of states within this limit that are left for prefixes which nobody uses.
    pub fn spare(limit: usize) -> usize {
        limit / super::Slots::SPARE_SHARE
    }

    pub fn has(&self, slot: u32) -> bool {
        self.by_slot.contains_key(&slot)
    }

    /// Drops the checkpoint of a slot that is taken for another prefix.
    pub fn forget(&mut self, slot: u32) {
        self.free.extend(self.by_slot.remove(&slot).map(|it| it.state));
    }

    /// Notes that a new sequence leaves the known ones after this path. Its last slot is filled in
    /// this step, or has a checkpoint.
    pub fn note_fork(&mut self, path: &[u32]) {
        let Some(start) = path.len().checked_sub(LEAST_GAIN) else { return };
        if !path[start..].iter().any(|slot| self.has(*slot) || self.forks.contains(slot)) {
            self.forks.push(path[path.len() - 1]);
        }
    }

    /// Takes a free state. If there is none, it makes room for more, or takes that of the longest
    /// unused checkpoint, which is the last of `idle`.
    fn allocate(&mut self, idle: &mut Vec<u32>, is_needed: bool) -> Option<u32> {
        if self.free.is_empty() {
            let has_room = self.capacity < self.limit;
            let may_grow = has_room && idle.len() <= Self::spare(self.limit);
            if let Some(slot) = idle.pop_if(|_| !may_grow) {
                self.forget(slot);
            } else if has_room || is_needed {
                // Growing copies all the states, so it goes a quarter at a time.
                let capacity = self.limit.min(self.capacity * 5 / 4).max(self.capacity + 1);
                self.free.extend((self.capacity as u32..capacity as u32).rev());
                self.capacity = capacity;
            }
        }
        self.free.pop()
    }

    /// Decides which states a step reads and writes. `ends` are the slots that answers go on from
    /// in later steps: each has a checkpoint afterwards.
    pub fn end_step(&mut self, rows: &Rows, ends: &FnvHashSet<u32>, step: u64) -> Lasting {
        let mut lasting = Lasting::default();
        let mut readers = FnvHashMap::<u32, usize>::default();
        for slot in rows.runs.iter().filter_map(|run| rows.slot_before(run)) {
            if let Some(checkpoint) = self.by_slot.get_mut(&slot) {
                checkpoint.used = step;
                lasting.read.insert(slot, checkpoint.state);
                *readers.entry(slot).or_default() += 1;
            }
        }
        // These have served their purpose once the step has read them.
        readers.retain(|slot, _| !ends.contains(slot) && !self.by_slot[slot].is_fork);
        let is_idle = |slot: &u32| self.by_slot[slot].used < step && !ends.contains(slot);
        let mut idle: Vec<u32> = self.by_slot.keys().copied().filter(is_idle).collect();
        idle.sort_by_key(|slot| Reverse((self.by_slot[slot].used, *slot)));

        for run in &rows.runs {
            // An answer usually is its state's only reader, and then moves it along in place.
            let mut own = rows.slot_before(run).filter(|slot| readers.get(slot) == Some(&1));
            for &slot in rows.slots[run.rows.clone()].iter().filter(|slot| ends.contains(slot)) {
                let state = match own.take().and_then(|own| self.by_slot.remove(&own)) {
                    Some(checkpoint) => Some(checkpoint.state),
                    None => self.allocate(&mut idle, true),
                };
                lasting.written.extend(state.map(|state| (slot, state)));
            }
        }
        let forks = std::mem::take(&mut self.forks);
        for &slot in forks.iter().filter(|slot| !ends.contains(slot)) {
            lasting.written.extend(self.allocate(&mut idle, false).map(|state| (slot, state)));
        }
        readers.into_keys().for_each(|slot| self.forget(slot));
        for (&slot, &state) in &lasting.written {
            let is_fork = forks.contains(&slot);
            self.by_slot.insert(slot, Checkpoint { state, used: step, is_fork });
        }
        Lasting { count: self.capacity, ..lasting }
    }
}
