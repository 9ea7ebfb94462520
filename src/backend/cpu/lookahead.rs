//! Fetches the next panel of weights while this one is multiplied.
//!
//! With few rows, reading a panel from memory takes about as long as its products, and the two
//! should overlap. The next panel is likely this thread's next task, so each tile of rows fetches
//! one stretch of it, at most a cache line in each turn of its inner loop. Many prefetches at once
//! would fill the processor's queue of misses, and the products would wait behind them.

use super::array::LINE;
use super::isa::prefetch;
use super::linear::{Panel, ROWS, Task};

#[derive(Clone, Copy)]
pub(super) struct Lookahead {
    next: *const u8,
    /// The bytes by which `next` moves in each turn.
    step: usize,
    /// The bytes that one tile fetches over the panel's whole depth.
    share: usize,
}

impl Lookahead {
    /// Starts the first tile's stretch, for the inputs from `start` on. A turn of the inner loop
    /// uses `turn_bytes` of the stored weights.
    #[inline(always)]
    pub fn new(task: &Task, start: usize, turn_bytes: usize) -> Self {
        // A single row keeps memory busy by itself, and is faster with the processor's own
        // prefetching alone.
        let most = if task.rows == 1 { 0 } else { LINE };
        let step = (turn_bytes / task.rows.div_ceil(ROWS)).min(most);
        let Panel { bytes, width } = task.panel;
        let share = bytes.len() / turn_bytes * step;
        let next = bytes.as_ptr_range().end.wrapping_add(share * start / width);
        Self { next, step, share }
    }

    /// Does the same for a panel of slivers, which a tile multiplies in so many turns once they are
    /// widened.
    #[inline(always)]
    pub fn of_slivers(task: &Task, start: usize, turns: usize) -> Self {
        let Panel { bytes, width } = task.panel;
        let step = bytes.len().div_ceil(turns * task.rows.div_ceil(ROWS)).min(LINE);
        let next = bytes.as_ptr_range().end.wrapping_add(turns * step * start / width);
        Self { next, step, share: turns * step }
    }

    /// Gives the stretch of the task's tile with this index.
    #[inline(always)]
    pub fn of_tile(self, index: usize) -> Self {
        Self { next: self.next.wrapping_add(index * self.share), ..self }
    }

    #[inline(always)]
    pub fn fetch(&mut self) {
        prefetch(self.next, 1);
        self.next = self.next.wrapping_add(self.step);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn tiles_together_fetch_each_line_of_the_next_panel() {
        let (width, turn_bytes) = (96, 2 * LINE);
        let weights = &vec![0; width * turn_bytes];
        let end = weights.as_ptr_range().end.addr();
        for tiles in [2, 4, 16] {
            let rows = tiles * ROWS - 1;
            let panel = Panel { bytes: weights, width };
            let task = Task { inputs: &[], rows, pitch: width, panel, sums: &mut [] };
            let mut lines = BTreeSet::new();
            for depth in [0..64, 64..width] {
                for tile in 0..tiles {
                    let mut ahead = Lookahead::new(&task, depth.start, turn_bytes).of_tile(tile);
                    for _ in depth.clone() {
                        lines.insert((ahead.next.addr() - end) / LINE);
                        ahead.fetch();
                    }
                }
            }
            assert!(lines.into_iter().eq(0..weights.len() / LINE), "{tiles} tiles");
        }
    }
}
