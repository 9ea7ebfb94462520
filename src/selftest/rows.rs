//! The operations that take each row by itself: embedding, norm and the weight products.

use std::sync::Arc;

use fastrand::Rng;
use rayon::prelude::*;

use super::case::{Case, Repeat, relative_error};
use super::inputs::{VOCABULARY, noise};
use super::operands::{
    Dense, LONG_SUM_ERROR, TwinNorm, padded_noise, read_operand, read_product, tolerance, widen,
};
use crate::backend::{
    ALIGN, Matrix, Prediction, Purpose, Random, Residual, Transformer, Update, Values,
};
use crate::checkpoint::{Activation, Element};
use crate::error::Result;
use crate::plan::{Dimensions, PREDICTED, Plan, Readings, Rows, Wanted};
use crate::spec::Precision;

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    element: Element,
    rows: usize,
    width: usize,
    outputs: usize,
    /// The scale of the inputs.
    scale: f32,
    bias: bool,
    /// Whether the backend makes the weights itself, from a seed.
    random: bool,
    outlier: Option<Outlier>,
}

/// A huge weight for the first input, which is always zero. It changes no result, but a bound on the
/// results becomes so loose that a scale taken from it would flush them.
#[derive(Clone, Copy)]
enum Outlier {
    Norm(f32),
    /// It is the only entry of the first row of the gate, and of the up projection.
    Matrix(f32),
}

/// Inputs repeat after so many rows, which keeps the plain loops short. It is a prime, so a row that
/// a kernel takes for another one a tile away is not the same.
const DISTINCT_ROWS: usize = 31;

const ODD: Shape = Shape {
    name: "odd-bf16",
    element: Element::Bf16,
    rows: 13,
    width: 40,
    outputs: 96,
    scale: 1.0,
    bias: true,
    random: false,
    outlier: None,
};

const SHAPES: [Shape; 12] = [
    ODD,
    Shape { name: "odd-f16", element: Element::F16, ..ODD },
    Shape { name: "odd-f32", element: Element::F32, ..ODD },
    Shape { name: "beyond-f16", element: Element::F16, scale: 1e6, ..ODD },
    Shape { name: "random", width: 48, bias: false, random: true, ..ODD },
    Shape { name: "one-row", rows: 1, width: 16, outputs: 32, ..ODD },
    Shape { name: "wide-row", rows: 1, width: 1100, outputs: 96, ..ODD },
    Shape { name: "wide", rows: 5, width: 1100, outputs: 160, bias: false, ..ODD },
    Shape { name: "smollm2", rows: 96, width: 576, outputs: 960, bias: false, ..ODD },
    Shape { name: "loose-norm", bias: false, outlier: Some(Outlier::Norm(1e12)), ..ODD },
    Shape { name: "loose-units", bias: false, outlier: Some(Outlier::Matrix(2e4)), ..ODD },
    Shape { name: "loose-weight", bias: false, outlier: Some(Outlier::Matrix(1e12)), ..ODD },
];

/// A shape with more units than one thread block of a GPU takes.
const MANY_UNITS: Shape = Shape { name: "many-units", rows: 2, width: 16, outputs: 2112, ..ODD };

/// The MLP of Llama-3.1-8B, for a batch.
const LARGE_UP: Shape =
    Shape { name: "llama-8b", rows: 2000, width: 4096, outputs: 2 * 14_336, bias: false, ..ODD };
const LARGE_DOWN: Shape = Shape { width: 14_336, outputs: 4096, ..LARGE_UP };

impl Shape {
    fn pitch(self) -> usize {
        self.width.next_multiple_of(ALIGN)
    }

    /// Loads a matrix of `rows` rows, and returns its values too.
    fn matrix<T>(
        self,
        rng: &mut Rng,
        rows: usize,
        load: impl FnOnce(&Matrix) -> Result<T>,
    ) -> Result<(T, Vec<f32>)> {
        let (element, columns) = (self.element, self.pitch());
        let amplitude = (3.0 / self.width as f32).sqrt();
        if self.random {
            let random = Random { seed: rng.u64(..), amplitude };
            let values = (0..rows * columns).map(|index| random.at(index).to_f32()).collect();
            let matrix = Matrix { element, rows, columns, values: Values::Random(random) };
            return Ok((load(&matrix)?, values));
        }
        let mut values = padded_noise(rng, rows, self.width);
        values.iter_mut().for_each(|it| *it *= amplitude);
        if let Some(Outlier::Matrix(outlier)) = self.outlier {
            for row in values.chunks_mut(columns).step_by(ALIGN).take(2) {
                row.fill(0.0);
                row[0] = outlier;
            }
        }
        let dense = Dense::new(element, values, columns);
        Ok((dense.load(load)?, dense.values))
    }
}

/// An operand and a weight, with their product by a plain loop.
struct Factors<B: Transformer> {
    operand: B::Operand,
    weight: B::Weight,
    expected: Vec<f64>,
}

impl<B: Transformer> Factors<B> {
    fn new(backend: &B, shape: Shape, is_gate: bool) -> Result<Self> {
        let (rng, pitch) = (&mut Rng::with_seed(1), shape.pitch());
        let mut gains = padded_noise(rng, 1, shape.width);
        gains.iter_mut().for_each(|it| *it *= shape.scale);
        let mut inputs = padded_noise(rng, shape.rows.min(DISTINCT_ROWS), shape.width);
        if let Some(outlier) = shape.outlier {
            inputs.chunks_mut(pitch).for_each(|row| row[0] = 0.0);
            gains[0] = if let Outlier::Norm(gain) = outlier { gain } else { 1.0 };
        }
        let norm = TwinNorm::with(backend, gains, shape.width)?;
        let all_inputs = repeated(&inputs, shape.rows * pitch);
        let operand = norm.operand(backend, shape.element, &all_inputs, 0..shape.rows)?;

        let bias = shape.bias.then(|| noise(rng, shape.outputs));
        let purpose = if is_gate {
            Purpose::Gate { norm: &norm.norm, is_normalized_later: false }
        } else {
            Purpose::General
        };
        let (weight, weights) = shape.matrix(rng, shape.outputs, |matrix| {
            backend.weight(matrix, bias.as_deref(), purpose)
        })?;
        let multiply = |input: &[f64]| -> Vec<f64> {
            let outputs = weights.chunks(pitch).enumerate().map(|(output, weights)| {
                let sum: f64 = input.iter().zip(weights).map(|(x, &w)| x * f64::from(w)).sum();
                sum + bias.as_ref().map_or(0.0, |bias| bias[output].into())
            });
            outputs.collect()
        };
        let normed = norm.plain(&widen(&inputs));
        let expected: Vec<f64> = normed.par_chunks(pitch).flat_map_iter(multiply).collect();
        Ok(Self { operand, weight, expected: repeated(&expected, shape.rows * shape.outputs) })
    }
}

fn repeated<T: Copy>(values: &[T], len: usize) -> Vec<T> {
    values.iter().copied().cycle().take(len).collect()
}

fn embed<B: Transformer>(backend: &B, shape: Shape, repeat: Repeat) -> Result<f64> {
    const SCALE: f32 = 1.5;
    let rng = &mut Rng::with_seed(2);
    let (table, values) = shape.matrix(rng, VOCABULARY as usize, |matrix| backend.table(matrix))?;
    // Every third token is one that the last pass predicted, in the reverse order.
    let tokens: Vec<u32> = (0..shape.rows).map(|_| rng.u32(..VOCABULARY)).collect();
    let predict = |&token| Prediction { token, log_prob: 0.0, entropy: 0.0 };
    let last = backend.array(&Vec::from_iter(tokens.iter().rev().map(predict)))?;
    let slots = Vec::from_iter(0..shape.rows as u32);
    let planned = (slots.iter().rev().zip(&tokens))
        .map(|(&index, &token)| if index % 3 == 1 { PREDICTED | index } else { token });
    let mut rows = Rows::new(shape.rows);
    rows.push(&Vec::from_iter(planned), &slots);
    let dimensions = Dimensions { width: shape.width, heads: 1, kv_heads: 1 };
    let plan =
        Plan::of(&rows, Readings::default(), dimensions, &Wanted::default(), backend.tuning()?);
    let (batch, mut residual) = (backend.upload(Arc::new(plan))?, B::Array::default());
    repeat(&mut || backend.embed(&batch, &last, &table, SCALE, &mut residual))?;
    let rows = tokens.iter().map(|&it| &values[it as usize * shape.pitch()..]);
    let expected: Vec<f32> =
        rows.flat_map(|row| &row[..shape.pitch()]).map(|x| x * SCALE).collect();
    Ok(relative_error(&widen(&backend.read(&residual, expected.len())?), &widen(&expected)))
}

/// Works on all rows but the first two and the last, which must stay as they are.
fn rms_norm<B: Transformer>(backend: &B, shape: Shape, post: bool, repeat: Repeat) -> Result<f64> {
    let Factors { operand, weight, expected: mut added } = Factors::new(backend, shape, false)?;
    let mut product = B::Product::default();
    backend.linear(&operand, &weight, &mut product)?;
    let (rng, pitch, rows) = (&mut Rng::with_seed(3), shape.outputs, 2..2 + shape.rows);
    let post_norm = TwinNorm::new(backend, rng, pitch, 1.0)?;
    let norm = TwinNorm::new(backend, rng, pitch, shape.scale)?;
    let before = noise(rng, (rows.end + 1) * pitch);
    let (values, mut output) = (&mut backend.array(&before)?, backend.operand(shape.element));
    let [scale, sum_scale] = if post { [0.75, 1.25] } else { [1.5, 0.5] };
    repeat(&mut || {
        let update =
            Update { product: &product, norm: post.then_some(&post_norm.norm), scale, sum_scale };
        let residual = Residual { values, pitch, rows: rows.clone() };
        backend.rms_norm(residual, Some(update), Some((&norm.norm, &mut output)))
    })?;

    if post {
        added = post_norm.plain(&added);
    }
    let mut expected = widen(&before);
    let touched = &mut expected[rows.start * pitch..rows.end * pitch];
    for (sum, added) in touched.iter_mut().zip(added) {
        *sum = (*sum + added * f64::from(scale)) * f64::from(sum_scale);
    }
    let (_, normed) =
        read_operand(backend, &output, shape.element, shape.rows, pitch, Purpose::General)?;
    let error = relative_error(&normed, &norm.plain(touched));
    Ok(error.max(relative_error(&widen(&backend.read(values, before.len())?), &expected)))
}

fn linear<B: Transformer>(backend: &B, shape: Shape, repeat: Repeat) -> Result<f64> {
    let Factors { operand, weight, expected } = Factors::new(backend, shape, false)?;
    let mut product = B::Product::default();
    repeat(&mut || backend.linear(&operand, &weight, &mut product))?;
    Ok(relative_error(&read_product(backend, &product, shape.rows, shape.outputs)?, &expected))
}

/// Adds to all rows but the first and the last. Where the backend declines, nothing may change.
fn accumulate<B: Transformer>(backend: &B, shape: Shape, repeat: Repeat) -> Result<f64> {
    let Factors { operand, weight, expected: added } = Factors::new(backend, shape, false)?;
    let (pitch, rows) = (shape.outputs, 1..1 + shape.rows);
    let before = noise(&mut Rng::with_seed(4), (rows.end + 1) * pitch);
    let (values, mut times) = (&mut backend.array(&before)?, 0.0);
    repeat(&mut || {
        let residual = Residual { values, pitch, rows: rows.clone() };
        times += f64::from(backend.accumulate(&operand, &weight, residual)?);
        Ok(())
    })?;
    let mut expected = widen(&before);
    expected[pitch..].iter_mut().zip(added).for_each(|(sum, added)| *sum += times * added);
    Ok(relative_error(&widen(&backend.read(values, before.len())?), &expected))
}

fn gate<B: Transformer>(backend: &B, shape: Shape, by: Activation, repeat: Repeat) -> Result<f64> {
    let Factors { operand, weight, expected } = Factors::new(backend, shape, true)?;
    let (mut scratch, mut output) = (B::Product::default(), backend.operand(shape.element));
    repeat(&mut || backend.gate(&operand, &weight, by, &mut scratch, &mut output))?;
    let activate = |x: f64| match by {
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::GeluTanh => {
            let inner = std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3));
            0.5 * x * (1.0 + inner.tanh())
        }
    };
    let pairs = expected.chunks(2 * ALIGN).flat_map(|turn| turn.iter().zip(&turn[ALIGN..]));
    let expected: Vec<f64> = pairs.map(|(&gate, up)| activate(gate) * up).collect();
    let (_, units) = read_operand(
        backend,
        &output,
        shape.element,
        shape.rows,
        shape.outputs / 2,
        Purpose::General,
    )?;
    Ok(relative_error(&units, &expected))
}

type Check<B> = fn(&B, Shape, Repeat) -> Result<f64>;

/// Each operation's name and check, and its shape in a real model.
fn operations<B: Transformer>() -> [(&'static str, Check<B>, Shape); 7] {
    [
        ("embed", embed, LARGE_UP),
        ("rms_norm", |it, shape, repeat| rms_norm(it, shape, false, repeat), LARGE_DOWN),
        ("rms_norm_twice", |it, shape, repeat| rms_norm(it, shape, true, repeat), LARGE_DOWN),
        ("linear", linear, LARGE_DOWN),
        ("accumulate", accumulate, LARGE_DOWN),
        ("gate_silu", |it, shape, repeat| gate(it, shape, Activation::Silu, repeat), LARGE_UP),
        ("gate_gelu", |it, shape, repeat| gate(it, shape, Activation::GeluTanh, repeat), LARGE_UP),
    ]
}

fn case<B: Transformer>(name: &str, check: Check<B>, shape: Shape, tolerance: f64) -> Case<B> {
    let tolerance = if name == "embed" { 0.0 } else { tolerance };
    let name = format!("{name}/{}", shape.name);
    Case::new(name, tolerance, move |backend, repeat| check(backend, shape, repeat))
}

pub(crate) fn cases<B: Transformer>(precision: Precision) -> Vec<Case<B>> {
    let cases = operations().into_iter().flat_map(|(name, check, _)| {
        let shapes = SHAPES.into_iter().chain(name.starts_with("gate").then_some(MANY_UNITS));
        shapes.map(move |shape| case(name, check, shape, tolerance(precision)))
    });
    cases.collect()
}

pub(super) fn large_cases<B: Transformer>(precision: Precision) -> Vec<Case<B>> {
    let tolerance = tolerance(precision) + LONG_SUM_ERROR;
    operations().map(|(name, check, shape)| case(name, check, shape, tolerance)).into()
}
