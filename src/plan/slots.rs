//! Which slot of the KV cache holds which prefix. Sequences share the slots of a common prefix, in
//! whichever step they arrive. A slot whose last user has left keeps its prefix until it is needed
//! for another. A recurrent model also needs the state at which a sequence goes on, which only some
//! slots have: see [`Checkpoints`].

use std::collections::BTreeMap;

use fnv::{FnvHashMap, FnvHashSet};

use super::checkpoints::Checkpoints;
use super::rows::LONG;
use super::{PREDICTED, Rows};

/// The slot of the token before, if there is one, and the token's [label](Needs::label).
type Prefix = (Option<u32>, u32);

#[derive(Clone, Copy, Default)]
struct Slot {
    prefix: Prefix,
    users: u32,
    /// The last step that fills it, and its row there.
    step: u64,
    row: u32,
    /// Its key in [`Slots::unused`], while it has no user.
    released: u64,
}

/// What a step must be able to read of a sequence, beyond its keys and values.
#[derive(Clone, Copy)]
pub(crate) struct Needs {
    /// From this position on the head reads the last block's states, which only rows have.
    pub rows_from: usize,
    /// From this position on a probe reads cached states.
    pub states_from: usize,
    /// The first step that cached the states of that probe's block.
    pub states_since: u64,
    /// Whether its keys are those of a [long sequence](super::Wanted::is_long).
    pub is_long: bool,
}

impl Needs {
    pub const KEYS: Self =
        Self { rows_from: usize::MAX, states_from: usize::MAX, states_since: 0, is_long: false };

    /// What tells the token at a position from the others that follow the same slot.
    fn label(self, position: usize, token: u32) -> u32 {
        if self.is_long && position == 0 { token | LONG } else { token }
    }
}

/// What the cache's budget has room for.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub slots: usize,
    /// The number of recurrent states, if the model has such.
    pub states: Option<usize>,
}

impl Room {
    /// The most answers that can be under way, since each holds a state.
    pub fn answers(self) -> usize {
        self.states.map_or(usize::MAX, |states| states - Checkpoints::spare(states))
    }
}

pub(crate) struct Slots {
    slots: Vec<Slot>,
    known: FnvHashMap<Prefix, u32>,
    /// The slots without a user, in the order of their release. A path lets go of its end first, so
    /// a slot is taken for another prefix only after all those that continue it.
    unused: BTreeMap<u64, u32>,
    releases: u64,
    /// The slots that the device has room for. It never shrinks.
    capacity: usize,
    /// The capacity beyond which no prefix is kept for later.
    limit: usize,
    step: u64,
    rows: Rows,
    /// Only a recurrent model has them.
    checkpoints: Option<Checkpoints>,
}

impl Slots {
    /// The share of the limit that the cache grows by, at most, for prefixes that nobody uses.
    pub(super) const SPARE_SHARE: usize = 8;

    pub fn new() -> Self {
        let (slots, known, unused) = Default::default();
        Self {
            slots,
            known,
            unused,
            releases: 0,
            capacity: 0,
            limit: 0,
            step: 1,
            rows: Rows::new(0),
            checkpoints: None,
        }
    }

    /// Starts to put a step together, and returns its number.
    pub fn begin_step(&mut self, room: Room) -> u64 {
        self.limit = room.slots;
        if let Some(states) = room.states {
            self.checkpoints.get_or_insert_default().limit = states;
        }
        self.step
    }

    /// What the device has made room for.
    pub fn capacity(&self) -> Room {
        Room { slots: self.capacity, states: self.checkpoints.as_ref().map(|it| it.capacity) }
    }

    pub fn in_use(&self) -> usize {
        self.slots.len() - self.unused.len()
    }

    /// The number of rows in the step that is being put together.
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// The row of a slot that this step fills.
    pub fn row_of(&self, slot: u32) -> u32 {
        let Slot { step, row, .. } = self.slots[slot as usize];
        assert_eq!(step, self.step);
        row
    }

    /// Whether a slot can stand in for a new one.
    fn serves(&self, slot: u32, position: usize, needs: Needs) -> bool {
        let filled = self.slots[slot as usize].step;
        (position < needs.rows_from || filled == self.step)
            && (position < needs.states_from || filled >= needs.states_since)
    }

    /// The position from which a path's rows must be computed for it to go on. That is its end,
    /// unless the model is recurrent and the state there is neither saved nor made in this step.
    fn resumption(&self, path: &[u32]) -> usize {
        let Some(checkpoints) = &self.checkpoints else { return path.len() };
        let has_state =
            |&slot: &u32| self.slots[slot as usize].step == self.step || checkpoints.has(slot);
        path.iter().rposition(has_state).map_or(0, |position| position + 1)
    }

    /// The slots by which `path` can go on along `tokens` without a new one.
    fn reusable(&self, tokens: &[u32], path: &[u32], needs: Needs) -> Vec<u32> {
        let mut last = path.last().copied();
        let next = |position: usize| {
            last = self.known.get(&(last, needs.label(position, tokens[position]))).copied();
            last.filter(|&slot| self.serves(slot, position, needs))
        };
        (path.len()..tokens.len()).map_while(next).collect()
    }

    /// How far a path follows these tokens, with slots that serve these needs.
    pub fn agreement(&self, tokens: &[u32], path: &[u32], needs: Needs) -> usize {
        let agrees = |&(position, (&slot, &token)): &(usize, (&u32, &u32))| {
            self.slots[slot as usize].prefix.1 == needs.label(position, token)
                && self.serves(slot, position, needs)
        };
        path.iter().zip(tokens).enumerate().take_while(agrees).count()
    }

    /// The number of slots that a new path over `tokens` would bring into use.
    pub fn cost(&self, tokens: &[u32], needs: Needs) -> usize {
        let reusable = self.reusable(tokens, &[], needs);
        tokens.len() - reusable.iter().filter(|&&it| self.slots[it as usize].users > 0).count()
    }

    /// A second path through the same slots.
    pub fn fork(&mut self, path: &[u32]) -> Vec<u32> {
        for &index in path {
            let slot = &mut self.slots[index as usize];
            if slot.users == 0 {
                self.unused.remove(&slot.released);
            }
            slot.users += 1;
        }
        path.into()
    }

    /// Extends `path` over all of `tokens`, with new rows where no slot serves. The last token may
    /// be [`PREDICTED`], and then waits for [`resolve`](Self::resolve).
    pub fn extend(&mut self, tokens: &[u32], path: &mut Vec<u32>, needs: Needs) {
        let (is_new, reusable) = (path.is_empty(), self.reusable(tokens, path, needs));
        path.extend(self.fork(&reusable));
        if path.len() == tokens.len() {
            return;
        }
        // The rows before the new ones are there for their state alone, and refill their own slots.
        let start = self.resumption(path);
        if let Some(checkpoints) = self.checkpoints.as_mut().filter(|_| is_new) {
            checkpoints.note_fork(path);
        }
        for (position, &token) in tokens.iter().enumerate().skip(path.len()) {
            let prefix = (path.last().copied(), needs.label(position, token));
            let slot = self.allocate();
            self.slots[slot as usize] = Slot { prefix, users: 1, ..Slot::default() };
            if token < PREDICTED {
                self.known.insert(prefix, slot);
            }
            path.push(slot);
        }
        for (row, &slot) in (self.rows.len() as u32..).zip(&path[start..]) {
            let slot = &mut self.slots[slot as usize];
            (slot.step, slot.row) = (self.step, row);
        }
        self.rows.push_run(&tokens[start..], path, needs.is_long);
    }

    /// Says which token a slot was given on the device.
    pub fn resolve(&mut self, slot: u32, token: u32) {
        let prefix = &mut self.slots[slot as usize].prefix;
        prefix.1 = token;
        self.known.insert(*prefix, slot);
    }

    fn spare(&self) -> usize {
        self.limit / Self::SPARE_SHARE
    }

    /// A slot that has never been used if there is room for it, and else the longest unused one.
    fn allocate(&mut self) -> u32 {
        let count = self.slots.len();
        let may_grow = count < self.limit && self.unused.len() <= self.spare();
        if !(count < self.capacity || may_grow)
            && let Some((_, slot)) = self.unused.pop_first()
        {
            let prefix = self.slots[slot as usize].prefix;
            if self.known.get(&prefix) == Some(&slot) {
                self.known.remove(&prefix);
            }
            self.checkpoints.iter_mut().for_each(|it| it.forget(slot));
            return slot;
        }
        self.slots.push(Slot::default());
        count as u32
    }

    /// Lets go of a path. That is only for between steps, since a row may still write its slot.
    pub fn release(&mut self, path: Vec<u32>) {
        assert_eq!(self.rows.len(), 0);
        for index in path.into_iter().rev() {
            let slot = &mut self.slots[index as usize];
            slot.users -= 1;
            if slot.users == 0 {
                self.releases += 1;
                slot.released = self.releases;
                self.unused.insert(slot.released, index);
            }
        }
    }

    /// Ends the step. The device makes room now for `promised` more slots, which later steps will
    /// take, because growing copies the whole cache. `ends` are the last slots of the paths that
    /// those steps will extend.
    pub fn end_step(&mut self, promised: usize, ends: impl IntoIterator<Item = u32>) -> Rows {
        if let Some(checkpoints) = &mut self.checkpoints {
            let ends = FnvHashSet::from_iter(ends);
            self.rows.lasting = checkpoints.end_step(&self.rows, &ends, self.step);
        }
        let needed = self.slots.len().max(self.in_use() + promised);
        if needed > self.capacity {
            self.capacity = needed.max(self.limit.min(self.capacity + self.capacity / 4));
        }
        self.step += 1;
        Rows { slot_count: self.capacity, ..std::mem::replace(&mut self.rows, Rows::new(0)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A slot stands for the key of a whole prefix, so the test stores the prefix itself.
    #[test]
    fn every_path_leads_to_its_own_prefixes() {
        const LIMIT: usize = 60;
        let rng = &mut fastrand::Rng::with_seed(0);
        let (mut slots, mut keys) = (Slots::new(), vec![Vec::new(); LIMIT]);
        let (mut live, mut shared): (Vec<(Vec<u32>, Vec<u32>)>, _) = (Vec::new(), 0);
        for _ in 0..2000 {
            live.extend((live.len() < 5).then(Default::default));
            slots.begin_step(Room { slots: LIMIT, states: None });
            let mut reads = Vec::new();
            for (tokens, path) in &mut live {
                tokens.extend((0..rng.usize(1..4)).map(|_| rng.u32(..2)));
                let needs = Needs { rows_from: rng.usize(path.len()..tokens.len()), ..Needs::KEYS };
                let (cost, in_use) = (slots.cost(tokens, needs), slots.in_use());
                let (known, rows) = (path.len(), slots.rows());
                slots.extend(tokens, path, needs);
                assert!(known > 0 || slots.in_use() - in_use == cost);
                shared += tokens.len() - known - (slots.rows() - rows);
                reads.extend(path[needs.rows_from..].iter().map(|&it| (it, slots.row_of(it))));
            }
            let rows = slots.end_step(0, []);
            assert!(rows.slot_count <= LIMIT);
            for run in &rows.runs {
                for row in run.rows.clone() {
                    let before = (rows.positions[row] as usize).checked_sub(1);
                    let before = before.map(|at| &keys[rows.paths[run.path + at] as usize][..]);
                    let key = [before.unwrap_or_default(), &[rows.tokens[row]]].concat();
                    keys[rows.slots[row] as usize] = key;
                }
            }
            assert!(reads.into_iter().all(|(slot, row)| rows.slots[row as usize] == slot));
            for (tokens, path) in &mut live {
                assert!((0..tokens.len()).all(|at| keys[path[at] as usize] == tokens[..=at]));
                tokens.truncate(rng.usize(..9));
                let shorter = slots.fork(&path[..tokens.len()]);
                slots.release(std::mem::replace(path, shorter));
            }
        }
        live.into_iter().for_each(|(_, path)| slots.release(path));
        assert!(shared > 100 && slots.in_use() == 0);
    }

    /// The rows that a sequence takes in a step of its own, after which it leaves.
    fn rows_for(slots: &mut Slots, tokens: &[u32]) -> usize {
        let mut path = Vec::new();
        slots.begin_step(Room { slots: 80, states: None });
        slots.extend(tokens, &mut path, Needs::KEYS);
        let rows = slots.end_step(0, []).len();
        slots.release(path);
        rows
    }

    #[test]
    fn recent_prefixes_are_kept_and_old_ones_make_room() {
        let mut slots = Slots::new();
        assert_eq!(rows_for(&mut slots, &[1, 2, 3, 4]), 4);
        assert_eq!(rows_for(&mut slots, &[5, 6]), 2);
        assert_eq!(rows_for(&mut slots, &[1, 2, 3, 7]), 1);
        for token in 10..200 {
            assert_eq!(rows_for(&mut slots, &[1, 2, token]), 1);
        }
        assert_eq!(rows_for(&mut slots, &[5, 6]), 2);
        // The sequence in use, the ten spare slots, and a quarter for growth.
        assert!(slots.capacity <= (4 + 10) * 5 / 4, "{}", slots.capacity);
    }
}
