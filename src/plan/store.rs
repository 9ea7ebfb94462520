//! Which slot of generation's KV cache holds which prefix. Sequences share the slots of a common
//! prefix, in whichever step they arrive, and a slot is free again when its last user leaves.

use fnv::FnvHashMap;

use super::Rows;

/// The slot of the token before, if there is one, and the token.
type Prefix = (Option<u32>, u32);

#[derive(Clone, Copy, Default)]
struct Slot {
    prefix: Prefix,
    users: u32,
    /// The step that fills it, and its row there.
    filled: (u64, u32),
}

pub(crate) struct Store {
    slots: Vec<Slot>,
    free: Vec<u32>,
    known: FnvHashMap<Prefix, u32>,
    step: u64,
    rows: Rows,
}

impl Store {
    pub fn new(capacity: usize) -> Self {
        Self {
            slots: vec![Slot::default(); capacity],
            free: (0..capacity as u32).rev().collect(),
            known: FnvHashMap::default(),
            step: 1,
            rows: Rows::new(capacity),
        }
    }

    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub fn free(&self) -> usize {
        self.free.len()
    }

    /// Of the step that is being put together.
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// The slots by which `path` can go on along `tokens` without a new row. From position `read`
    /// on the states are wanted too, and only this step's rows still have theirs.
    fn reusable(&self, tokens: &[u32], path: &[u32], read: usize) -> Vec<u32> {
        let mut last = path.last().copied();
        let next = |position: usize| {
            last = self.known.get(&(last, tokens[position])).copied();
            last.filter(|&slot| position < read || self.slots[slot as usize].filled.0 == self.step)
        };
        (path.len()..tokens.len()).map_while(next).collect()
    }

    /// How far a path follows these tokens.
    pub fn agreement(&self, tokens: &[u32], path: &[u32]) -> usize {
        let held = path.iter().map(|&slot| self.slots[slot as usize].prefix.1);
        held.zip(tokens).take_while(|(held, token)| held == *token).count()
    }

    /// The slots that [`extend`](Self::extend) would take.
    pub fn cost(&self, tokens: &[u32], path: &[u32], read: usize) -> usize {
        tokens.len() - path.len() - self.reusable(tokens, path, read).len()
    }

    /// Extends `path` over all of `tokens`, and returns this step's rows for the positions from
    /// `read` on. The path does not yet reach that far, and there are enough free slots.
    pub fn extend(&mut self, tokens: &[u32], path: &mut Vec<u32>, read: usize) -> Vec<u32> {
        for slot in self.reusable(tokens, path, read) {
            self.slots[slot as usize].users += 1;
            path.push(slot);
        }
        let new = &tokens[path.len()..];
        for (row, &token) in (self.rows.len() as u32..).zip(new) {
            let slot = self.free.pop().expect("the caller has counted the free slots");
            let prefix = (path.last().copied(), token);
            self.slots[slot as usize] = Slot { prefix, users: 1, filled: (self.step, row) };
            self.known.insert(prefix, slot);
            path.push(slot);
        }
        if !new.is_empty() {
            self.rows.push(new, path);
        }
        path[read..].iter().map(|&slot| self.slots[slot as usize].filled.1).collect()
    }

    /// Cuts a path to so many positions. Only between steps, as a row may still write its slot.
    pub fn truncate(&mut self, path: &mut Vec<u32>, len: usize) {
        assert_eq!(self.rows.len(), 0);
        for index in path.drain(len.min(path.len())..).rev() {
            let slot = &mut self.slots[index as usize];
            slot.users -= 1;
            if slot.users == 0 {
                self.free.push(index);
                if self.known.get(&slot.prefix) == Some(&index) {
                    self.known.remove(&slot.prefix);
                }
            }
        }
    }

    /// Ends the step.
    pub fn take_rows(&mut self) -> Rows {
        self.step += 1;
        std::mem::replace(&mut self.rows, Rows::new(self.slots.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A slot stands for the key of a whole prefix, so the test stores the prefix itself.
    #[test]
    fn every_path_leads_to_its_own_prefixes() {
        const CAPACITY: usize = 60;
        let rng = &mut fastrand::Rng::with_seed(0);
        let (mut store, mut keys) = (Store::new(CAPACITY), vec![Vec::new(); CAPACITY]);
        let (mut live, mut shared): (Vec<(Vec<u32>, Vec<u32>)>, _) = (Vec::new(), 0);
        for _ in 0..2000 {
            live.extend((live.len() < 5).then(Default::default));
            let mut reads = Vec::new();
            for (tokens, path) in &mut live {
                tokens.extend((0..rng.usize(1..4)).map(|_| rng.u32(..2)));
                let (read, free) = (rng.usize(path.len()..tokens.len()), store.free());
                let cost = store.cost(tokens, path, read);
                shared += tokens.len() - path.len() - cost;
                reads.push((read, store.extend(tokens, path, read)));
                assert_eq!(free - store.free(), cost);
            }
            let rows = store.take_rows();
            for run in &rows.runs {
                for row in run.rows.clone() {
                    let before = (rows.positions[row] as usize).checked_sub(1);
                    let before = before.map(|at| &keys[rows.paths[run.path + at] as usize][..]);
                    let key = [before.unwrap_or_default(), &[rows.tokens[row]]].concat();
                    keys[rows.slots[row] as usize] = key;
                }
            }
            for ((tokens, path), (read, read_rows)) in live.iter_mut().zip(reads) {
                assert!((0..tokens.len()).all(|at| keys[path[at] as usize] == tokens[..=at]));
                assert!(read_rows.iter().map(|&row| &rows.slots[row as usize]).eq(&path[read..]));
                tokens.truncate(rng.usize(..9));
                store.truncate(path, tokens.len());
            }
        }
        live.iter_mut().for_each(|(_, path)| store.truncate(path, 0));
        assert!(shared > 100 && store.free() == CAPACITY && store.known.is_empty());
    }
}
