//! Takes a checkpoint's matrices to a backend.

use std::hash::Hasher;

use super::{Axis, Loader, Part, Projections};
use crate::backend::{Matrix, Purpose, Random, Transformer, Values};
use crate::checkpoint::{Element, Tensor};
use crate::error::Result;

/// Copies a row into zeroed, padded bytes. `element` is the tensor's own, or f32.
fn copy_row(tensor: &Tensor, row: usize, columns: Axis, element: Element, padded: &mut [u8]) {
    let size = element.bytes();
    let mut bytes = vec![0; columns.len() * size];
    match tensor {
        Tensor::Plain { element: own, read } if *own == element => read(row, &mut bytes),
        _ => bytes.copy_from_slice(bytemuck::cast_slice(&tensor.values(row, columns.len()))),
    }
    let pieces = bytes.chunks(columns.size * size);
    for (to, piece) in padded.chunks_mut(columns.pitch() * size).zip(pieces) {
        to[..piece.len()].copy_from_slice(piece);
    }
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
        let name = &format!("{name}.weight");
        let Some(tensors) = self.tensors else {
            return self.backend.table(&random(name, rows, width.padded(), 1.0));
        };
        let tensor = tensors.get(name, &[rows, width.len()])?;
        let element = tensor.element();
        let fill = |row, padded: &mut [u8]| {
            padded.fill(0);
            copy_row(&tensor, row, width, element, padded);
        };
        let values = Values::Rows(&fill);
        self.backend.table(&Matrix { element, rows, columns: width.padded(), values })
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
        let Projections { parts, inputs, .. } = *projections;
        let (sources, element) = (projections.rows(), self.element);
        let (rows, columns) = (sources.len(), inputs.padded());
        let Some(tensors) = self.tensors else {
            // With this amplitude, the outputs have the same variance as the inputs.
            let amplitude = (3.0 / columns as f32).sqrt();
            return load(&random(&parts[0].name, rows, columns, amplitude), None);
        };
        let bias_of = |Part { name, tensor_rows, .. }: &Part| -> Result<Vec<f32>> {
            Ok(tensors.get(&format!("{name}.bias"), &[*tensor_rows])?.values(0, *tensor_rows))
        };
        let biases =
            projections.bias.then(|| parts.iter().map(bias_of).collect::<Result<Vec<_>>>());
        let bias: Option<Vec<f32>> = biases.transpose()?.map(|biases| {
            let entry = |(part, row): (usize, usize)| biases[part][row];
            sources.iter().map(|source| source.map_or(0.0, entry)).collect()
        });
        let matrix_of = |Part { name, tensor_rows, .. }: &Part| {
            tensors.get(&format!("{name}.weight"), &[*tensor_rows, inputs.len()])
        };
        let matrices = parts.iter().map(matrix_of).collect::<Result<Vec<_>>>()?;
        let fill = |output: usize, padded: &mut [u8]| {
            padded.fill(0);
            if let Some((part, row)) = sources[output] {
                copy_row(&matrices[part], row, inputs, element, padded);
            }
        };
        load(&Matrix { element, rows, columns, values: Values::Rows(&fill) }, bias.as_deref())
    }
}
