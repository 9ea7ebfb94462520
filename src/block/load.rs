//! The loader, and the small tensors that it takes to a backend. [`super::matrices`] has the rest.

use rayon::prelude::*;

use super::{Axis, Part};
use crate::backend::{Norm, Transformer};
use crate::checkpoint::{Description, Element, Rope, Source};
use crate::error::Result;

pub(crate) struct Loader<'a, B> {
    pub backend: &'a B,
    pub description: &'a Description,
    /// The checkpoint's tensors. Without them, matrices are random, norms are plain and there are
    /// no biases.
    pub tensors: Option<&'a dyn Source>,
    /// An element type that holds every weight matrix without rounding.
    pub element: Element,
}

impl<B: Transformer> Loader<'_, B> {
    /// Reads all of a small tensor, row by row. Without a checkpoint, every entry is `usual`.
    pub fn values(&self, name: &str, shape: &[usize], usual: f32) -> Result<Vec<f32>> {
        let Some(tensors) = self.tensors else { return Ok(vec![usual; shape.iter().product()]) };
        let tensor = tensors.get(name, shape)?;
        let (&columns, rows) = shape.split_last().expect("a tensor has an axis");
        Ok((0..rows.iter().product()).flat_map(|row| tensor.values(row, columns)).collect())
    }

    /// Reads a norm's weights, with their padding.
    pub fn norm_weights(&self, part: &Part) -> Result<Vec<f32>> {
        let offset = self.description.norm_offset;
        let name = format!("{}.weight", part.name);
        let stored = self.values(&name, &[part.tensor_rows], 1.0 - offset)?;
        Ok(part.rows.iter().map(|row| row.map_or(0.0, |at| offset + stored[at])).collect())
    }

    pub fn norm(&self, part: &Part) -> Result<Norm<B>> {
        let weights = self.norm_weights(part)?;
        Norm::new(self.backend, &weights, part.tensor_rows, self.description.norm_epsilon)
    }

    /// Makes the table that [`Attention`](crate::backend::Attention) describes. With long
    /// frequencies, the positions of long sequences follow those of short ones. The angles are f32
    /// products, as transformers rounds them.
    pub fn rope_table(&self, rope: &Rope) -> Result<B::Array<f32>> {
        let Description { max_tokens, long_after, .. } = *self.description;
        let head_width = Axis::heads(1, rope.head_width).padded();
        let mut table = vec![0.0; (long_after.unwrap_or(0) + max_tokens) * head_width];
        table.par_chunks_mut(head_width).enumerate().for_each(|(row, angles)| {
            let (position, frequencies) = match long_after.and_then(|first| row.checked_sub(first))
            {
                Some(position) => {
                    (position, rope.long_frequencies.as_ref().unwrap_or(&rope.frequencies))
                }
                None => (row, &rope.frequencies),
            };
            let (cosines, sines) = angles.split_at_mut(head_width / 2);
            cosines.fill(1.0);
            for (pair, frequency) in frequencies.iter().enumerate() {
                let (sine, cosine) = (position as f32 * frequency).sin_cos();
                (cosines[pair], sines[pair]) = (cosine * rope.amplitude, sine * rope.amplitude);
            }
        });
        self.backend.array(&table)
    }
}
