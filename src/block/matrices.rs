//! Takes a checkpoint's matrices to a backend, each tensor in the format that it came in.

use std::hash::Hasher;

use super::{Axis, Loader, Part, Projections};
use crate::backend::{Matrix, Purpose, Random, Transformer, Values};
use crate::checkpoint::{Element, Source, Tensor};
use crate::error::Result;

/// Gives a matrix whose columns are padded. Padding would cut the groups of a quantised one, which
/// is therefore widened to f32.
fn padded<'a>(source: &'a dyn Source, name: &str, rows: usize, axis: Axis) -> Result<Tensor<'a>> {
    let tensor = source.get(&format!("{name}.weight"), &[rows, axis.len()])?;
    if axis.padded() == axis.len() {
        return Ok(tensor);
    }
    let element = tensor.element();
    let size = element.bytes();
    let read = move |row: usize, padded: &mut [u8]| {
        let mut bytes = vec![0; axis.len() * size];
        match &tensor {
            Tensor::Plain { read, .. } => read(row, &mut bytes),
            Tensor::Quantised { .. } => {
                bytes.copy_from_slice(bytemuck::cast_slice(&tensor.values(row, axis.len())));
            }
        }
        padded.fill(0);
        let pieces = bytes.chunks(axis.size * size);
        for (to, piece) in padded.chunks_mut(axis.pitch() * size).zip(pieces) {
            to[..piece.len()].copy_from_slice(piece);
        }
    };
    Ok(Tensor::Plain { element, read: Box::new(read) })
}

fn random(name: &str, rows: usize, columns: usize, amplitude: f32) -> Matrix<'static> {
    let mut seed = fnv::FnvHasher::default();
    seed.write(name.as_bytes());
    let values = Values::Random(Random { seed: seed.finish(), amplitude });
    Matrix { element: Element::Bf16, rows, columns, values }
}

impl<B: Transformer> Loader<'_, B> {
    /// Loads a table with a row for each token. `name` is the tensor's without `.weight`.
    pub fn table(&self, name: &str, rows: usize, width: Axis) -> Result<B::Table> {
        let columns = width.padded();
        let Some(source) = self.tensors else {
            return self.backend.table(&random(&format!("{name}.weight"), rows, columns, 1.0));
        };
        let tensors = &[padded(source, name, rows, width)?];
        let sources: Vec<_> = (0..rows).map(|row| Some((0, row))).collect();
        let values = Values::Tensors { tensors, rows: &sources };
        self.backend.table(&Matrix { element: tensors[0].element(), rows, columns, values })
    }

    pub fn weight(&self, projections: &Projections, purpose: Purpose<B>) -> Result<B::Weight> {
        self.with_matrix(projections, |matrix, bias| self.backend.weight(matrix, bias, purpose))
    }

    /// Hands the projections to `load` as one matrix, with its bias if it has one.
    pub fn with_matrix<T>(
        &self,
        projections: &Projections,
        load: impl FnOnce(&Matrix, Option<&[f32]>) -> Result<T>,
    ) -> Result<T> {
        self.with_stack(std::slice::from_ref(projections), load)
    }

    /// Does what [`Self::with_matrix`] does for several weights, whose rows follow each other. They
    /// have the same inputs, and all or none have a bias.
    pub fn with_stack<T>(
        &self,
        stack: &[Projections],
        load: impl FnOnce(&Matrix, Option<&[f32]>) -> Result<T>,
    ) -> Result<T> {
        let Projections { inputs, bias: has_bias, .. } = stack[0];
        let (mut parts, mut sources) = (Vec::<&Part>::new(), Vec::new());
        for projections in stack {
            let in_stack = |(part, row)| (parts.len() + part, row);
            sources.extend(projections.rows().into_iter().map(|source| source.map(in_stack)));
            parts.extend(projections.parts);
        }
        let (rows, columns) = (sources.len(), inputs.padded());
        let Some(source) = self.tensors else {
            // With this amplitude, the outputs have the same variance as the inputs.
            let amplitude = (3.0 / columns as f32).sqrt();
            return load(&random(&parts[0].name, rows, columns, amplitude), None);
        };
        let bias_of =
            |part: &&Part| self.values(&format!("{}.bias", part.name), &[part.tensor_rows], 0.0);
        let biases = has_bias.then(|| parts.iter().map(bias_of).collect::<Result<Vec<_>>>());
        let bias: Option<Vec<f32>> = biases.transpose()?.map(|biases| {
            let entry = |(part, row): (usize, usize)| biases[part][row];
            sources.iter().map(|source| source.map_or(0.0, entry)).collect()
        });
        let tensors = parts.iter().map(|part| padded(source, &part.name, part.tensor_rows, inputs));
        let tensors = &tensors.collect::<Result<Vec<_>>>()?;
        let values = Values::Tensors { tensors, rows: &sources };
        load(&Matrix { element: self.element, rows, columns, values }, bias.as_deref())
    }
}
