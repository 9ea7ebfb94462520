//! The states that probes are trained on: in memory, or in a temporary file when they are many.

use std::fs::File;
use std::io::{self, Write};

use memmap2::Mmap;

/// States of more bytes than this go to a temporary file.
pub const MEMORY_BUDGET: usize = 2 << 30;

/// Gathers [`States`], a record at a time.
pub struct Collector {
    blocks: Vec<usize>,
    width: usize,
    budget: usize,
    offsets: Vec<usize>,
    /// These are the values that are not in the file.
    values: Vec<f32>,
    file: Option<File>,
}

impl Collector {
    pub fn new(blocks: Vec<usize>, width: usize, budget: usize) -> Self {
        Self { blocks, width, budget, offsets: vec![0], values: Vec::new(), file: None }
    }

    /// Adds a record's `[layer][vector][width]`: pooled vectors, or one for each token.
    pub fn push(&mut self, values: &[f32]) -> io::Result<()> {
        assert!(!values.is_empty() && values.len().is_multiple_of(self.blocks.len() * self.width));
        self.offsets.push(self.offsets[self.offsets.len() - 1] + values.len());
        if self.file.is_none() && size_of_val(&*self.values) + size_of_val(values) > self.budget {
            let earlier = std::mem::take(&mut self.values);
            self.file.insert(tempfile::tempfile()?).write_all(bytemuck::cast_slice(&earlier))?;
        }
        match &mut self.file {
            Some(file) => file.write_all(bytemuck::cast_slice(values))?,
            None => self.values.extend(values),
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<States> {
        let Self { blocks, width, offsets, values, file, .. } = self;
        // SAFETY: the file has no name and its one handle is closed here, so it cannot change.
        let map = file.map(|file| unsafe { Mmap::map(&file) }).transpose()?;
        Ok(States { blocks, width, offsets, values, map })
    }
}

/// This holds the states of some layers for each record. All values are finite.
pub struct States {
    /// This names the model's block for each layer, in ascending order.
    pub blocks: Vec<usize>,
    pub width: usize,
    offsets: Vec<usize>,
    values: Vec<f32>,
    /// States that went to a file are here, and `values` is empty.
    map: Option<Mmap>,
}

impl States {
    pub fn records(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Returns a record's vectors at one layer, end to end.
    pub fn get(&self, record: usize, layer: usize) -> &[f32] {
        let all = self.map.as_deref().map_or(&self.values[..], bytemuck::cast_slice);
        let layers = &all[self.offsets[record]..self.offsets[record + 1]];
        let length = layers.len() / self.blocks.len();
        &layers[layer * length..][..length]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn states_past_the_budget_read_back_from_a_file() {
        for (budget, is_mapped) in [(96, false), (95, true), (0, true)] {
            let mut collector = Collector::new(vec![3, 5], 2, budget);
            let values: Vec<f32> = (0..24u8).map(f32::from).collect();
            for record in [0..4, 4..16, 16..24] {
                collector.push(&values[record]).unwrap();
            }
            let states = collector.finish().unwrap();
            assert_eq!((states.map.is_some(), states.values.is_empty()), (is_mapped, is_mapped));
            assert_eq!(states.records(), 3);
            assert_eq!(states.get(0, 1), [2.0, 3.0]);
            assert_eq!(states.get(1, 0), &values[4..10]);
            assert_eq!(states.get(2, 1), &values[20..]);
        }
    }
}
