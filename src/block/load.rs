//! Takes a checkpoint's tensors to a backend, in the padded layouts that its operations expect.

use std::hash::Hasher;
use std::sync::Arc;

use half::{bf16, f16};
use rayon::prelude::*;

use super::Block;
use crate::backend::{ALIGN, Matrix, Norm, Purpose, Random, Transformer, Values};
use crate::checkpoint::{Description, Element, Rope, Tensor, Tensors};
use crate::error::Result;

/// One axis of a tensor. It is a number of equally long pieces, each padded to [`ALIGN`].
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pieces: usize,
    size: usize,
}

impl Axis {
    pub fn plain(size: usize) -> Self {
        Self { pieces: 1, size }
    }

    pub fn pieces(pieces: usize, size: usize) -> Self {
        Self { pieces, size }
    }

    pub fn heads(heads: usize, head_width: usize) -> Self {
        Self { pieces: 2 * heads, size: head_width / 2 }
    }

    fn len(self) -> usize {
        self.pieces * self.size
    }

    fn pitch(self) -> usize {
        self.size.next_multiple_of(ALIGN)
    }

    pub fn padded(self) -> usize {
        self.pieces * self.pitch()
    }

    pub fn pad(self, values: &[f32]) -> impl Iterator<Item = f32> {
        self.sources().map(|source| source.map_or(0.0, |at| values[at]))
    }

    /// The checkpoint's index for each padded one.
    fn sources(self) -> impl Iterator<Item = Option<usize>> {
        let piece = move |piece| {
            (0..self.pitch()).map(move |at| (at < self.size).then_some(piece * self.size + at))
        };
        (0..self.pieces).flat_map(piece)
    }
}

/// Several projections of one input, which become one weight.
pub(crate) struct Projections<'a> {
    /// Each tensor's name without `.weight`, and its outputs.
    pub parts: &'a [(String, Axis)],
    pub inputs: Axis,
    /// The parts take turns, [`ALIGN`] outputs at a time, instead of following each other.
    pub interleaved: bool,
    pub bias: bool,
}

impl Projections<'_> {
    /// For each output of the weight, its part and its row there.
    fn rows(&self) -> Vec<Option<(usize, usize)>> {
        let mut rows = Vec::new();
        for (part, (_, outputs)) in self.parts.iter().enumerate() {
            let sources = outputs.sources().enumerate();
            rows.extend(sources.map(|(at, row)| (at / ALIGN, row.map(|row| (part, row)))));
        }
        if self.interleaved {
            rows.sort_by_key(|(turn, _)| *turn);
        }
        rows.into_iter().map(|(_, row)| row).collect()
    }
}

fn value(tensor: &Tensor, index: usize) -> f32 {
    let size = tensor.element.bytes();
    let bytes = &tensor.bytes[index * size..][..size];
    match tensor.element {
        Element::Bf16 => bytemuck::pod_read_unaligned::<bf16>(bytes).to_f32(),
        Element::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).to_f32(),
        Element::F32 => bytemuck::pod_read_unaligned(bytes),
    }
}

/// Copies a row into zeroed, padded bytes. `element` is the tensor's own, or f32.
fn copy_row(tensor: &Tensor, row: usize, columns: Axis, element: Element, padded: &mut [u8]) {
    let size = element.bytes();
    for (piece, to) in padded.chunks_mut(columns.pitch() * size).enumerate() {
        let (start, to) =
            (row * columns.len() + piece * columns.size, &mut to[..columns.size * size]);
        if tensor.element == element {
            to.copy_from_slice(&tensor.bytes[start * size..][..to.len()]);
        } else {
            for (index, to) in (start..).zip(to.chunks_mut(size)) {
                to.copy_from_slice(&value(tensor, index).to_le_bytes());
            }
        }
    }
}

/// A place from which tensors can be taken by name.
pub(crate) trait Source: Sync {
    fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>>;
}

impl Source for Tensors {
    fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        Self::get(self, name, shape)
    }
}

pub(crate) struct Loader<'a, B> {
    pub backend: &'a B,
    pub description: &'a Description,
    /// The checkpoint's tensors. Without them, matrices are random, norms are plain and there are
    /// no biases.
    pub tensors: Option<&'a dyn Source>,
    /// The element type of every weight matrix.
    pub element: Element,
}

fn random(name: &str, rows: usize, columns: usize, amplitude: f32) -> Matrix<'static> {
    let mut seed = fnv::FnvHasher::default();
    seed.write(name.as_bytes());
    let values = Values::Random(Random { seed: seed.finish(), amplitude });
    Matrix { element: Element::Bf16, rows, columns, values }
}

impl<B: Transformer> Loader<'_, B> {
    pub fn embedding(&self) -> Result<B::Table> {
        const NAME: &str = "embed_tokens.weight";
        let (rows, width) = (self.description.vocabulary, Axis::plain(self.description.width));
        let Some(tensors) = self.tensors else {
            return self.backend.table(&random(NAME, rows, width.padded(), 1.0));
        };
        let tensor = tensors.get(NAME, &[rows, width.len()])?;
        let element = tensor.element;
        let fill = |row, padded: &mut [u8]| {
            padded.fill(0);
            copy_row(&tensor, row, width, element, padded);
        };
        let values = Values::Rows(&fill);
        self.backend.table(&Matrix { element, rows, columns: width.padded(), values })
    }

    pub fn blocks(&self) -> Result<Vec<Block<B>>> {
        let tables = self.description.ropes.iter().map(|rope| self.rope_table(rope).map(Arc::new));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        (0..self.description.blocks.len()).map(|at| Block::load(self, at, &tables)).collect()
    }

    pub fn weight(&self, projections: &Projections, purpose: Purpose<B>) -> Result<B::Weight> {
        let Projections { parts, inputs, .. } = *projections;
        let (sources, element) = (projections.rows(), self.element);
        let (rows, columns) = (sources.len(), inputs.padded());
        let Some(tensors) = self.tensors else {
            // With this amplitude, the outputs have the same variance as the inputs.
            let amplitude = (3.0 / columns as f32).sqrt();
            return self.backend.weight(
                &random(&parts[0].0, rows, columns, amplitude),
                None,
                purpose,
            );
        };
        let read = |kind: &str, inputs: &[usize]| -> Result<Vec<Tensor>> {
            let tensors = parts.iter().map(|(name, outputs)| {
                tensors.get(&format!("{name}.{kind}"), &[&[outputs.len()], inputs].concat())
            });
            tensors.collect()
        };
        let biases = projections.bias.then(|| read("bias", &[])).transpose()?;
        let bias: Option<Vec<f32>> = biases.map(|biases| {
            let entry = |(part, row)| value(&biases[part], row);
            sources.iter().map(|source| source.map_or(0.0, entry)).collect()
        });
        let matrices = read("weight", &[inputs.len()])?;
        let fill = |output: usize, padded: &mut [u8]| {
            padded.fill(0);
            if let Some((part, row)) = sources[output] {
                copy_row(&matrices[part], row, inputs, element, padded);
            }
        };
        let matrix = Matrix { element, rows, columns, values: Values::Rows(&fill) };
        self.backend.weight(&matrix, bias.as_deref(), purpose)
    }

    pub fn norm(&self, name: &str, axis: Axis) -> Result<Norm<B>> {
        let Description { norm_offset, norm_epsilon: epsilon, .. } = *self.description;
        let get = |tensors| Source::get(tensors, &format!("{name}.weight"), &[axis.len()]);
        let tensor = self.tensors.map(get).transpose()?;
        let weight = |at| tensor.as_ref().map_or(1.0, |tensor| norm_offset + value(tensor, at));
        let weights: Vec<f32> = axis.sources().map(|source| source.map_or(0.0, weight)).collect();
        Norm::new(self.backend, &weights, axis.len(), epsilon)
    }

    /// The angles are f32 products, as transformers rounds them.
    fn rope_table(&self, rope: &Rope) -> Result<B::Array<f32>> {
        let head_width = Axis::heads(1, self.description.head_width).padded();
        let mut table = vec![0.0; self.description.max_tokens * head_width];
        table.par_chunks_mut(head_width).enumerate().for_each(|(position, angles)| {
            for (pair, frequency) in rope.frequencies.iter().enumerate() {
                let (sine, cosine) = (position as f32 * frequency).sin_cos();
                angles[pair] = cosine * rope.amplitude;
                angles[head_width / 2 + pair] = sine * rope.amplitude;
            }
        });
        self.backend.array(&table)
    }
}
