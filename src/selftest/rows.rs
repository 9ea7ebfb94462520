//! The operations that take each row by itself: embedding, norm and the weight products.

use fastrand::Rng;

use super::case::{Case, Repeat, relative_error};
use super::inputs::{Outline, VOCABULARY, everything, noise, plan};
use super::operands::{
    Dense, TwinNorm, padded_noise, read_operand, read_product, tolerance, widen,
};
use crate::backend::{ALIGN, Matrix, Random, Residual, Transformer, Update, Values};
use crate::checkpoint::{Activation, Element};
use crate::error::Result;
use crate::plan::Dimensions;
use crate::spec::Precision;

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    element: Element,
    rows: usize,
    width: usize,
    outputs: usize,
    /// Of the inputs.
    scale: f32,
    bias: bool,
    /// The backend makes the weights.
    random: bool,
}

const ODD: Shape = Shape {
    name: "odd-bf16",
    element: Element::Bf16,
    rows: 13,
    width: 40,
    outputs: 96,
    scale: 1.0,
    bias: true,
    random: false,
};

const SHAPES: [Shape; 8] = [
    ODD,
    Shape { name: "odd-f16", element: Element::F16, ..ODD },
    Shape { name: "odd-f32", element: Element::F32, ..ODD },
    Shape { name: "beyond-f16", element: Element::F16, scale: 1e6, ..ODD },
    Shape { name: "random", width: 48, bias: false, random: true, ..ODD },
    Shape { name: "one-row", rows: 1, width: 16, outputs: 32, ..ODD },
    Shape { name: "wide", rows: 5, width: 1100, outputs: 160, bias: false, ..ODD },
    Shape { name: "smollm2", rows: 96, width: 576, outputs: 960, bias: false, ..ODD },
];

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
        let values = padded_noise(rng, rows, self.width).into_iter().map(|it| it * amplitude);
        let dense = Dense::new(element, values.collect(), columns);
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
    fn new(backend: &B, shape: Shape) -> Result<Self> {
        let rng = &mut Rng::with_seed(1);
        let norm = TwinNorm::new(backend, rng, shape.width, shape.scale)?;
        let inputs = padded_noise(rng, shape.rows, shape.width);
        let operand = norm.operand(backend, shape.element, &inputs, 0..shape.rows)?;
        let bias = shape.bias.then(|| noise(rng, shape.outputs));
        let (weight, weights) =
            shape.matrix(rng, shape.outputs, |matrix| backend.weight(matrix, bias.as_deref()))?;
        let mut expected = Vec::new();
        for input in norm.plain(&widen(&inputs)).chunks(shape.pitch()) {
            for (output, weights) in weights.chunks(shape.pitch()).enumerate() {
                let sum: f64 = input.iter().zip(weights).map(|(x, &w)| x * f64::from(w)).sum();
                expected.push(sum + bias.as_ref().map_or(0.0, |bias| bias[output].into()));
            }
        }
        Ok(Self { operand, weight, expected })
    }
}

fn embed<B: Transformer>(backend: &B, shape: Shape, repeat: Repeat) -> Result<f64> {
    const SCALE: f32 = 1.5;
    let rng = &mut Rng::with_seed(2);
    let (table, values) = shape.matrix(rng, VOCABULARY as usize, |matrix| backend.table(matrix))?;
    let outline = Outline { tokens: shape.rows, common: 0, variants: 1, own: 1, span_start: 0 };
    let dimensions = Dimensions { width: shape.width, heads: 1, kv_heads: 1 };
    let batch =
        backend.upload(plan(&[outline], dimensions, &everything(1, 0.0), backend.tuning()?))?;
    let mut residual = B::Array::default();
    repeat(&mut || backend.embed(&batch, &table, SCALE, &mut residual))?;
    let rows = batch[batch.tokens].iter().map(|&it| &values[it as usize * shape.pitch()..]);
    let expected: Vec<f32> =
        rows.flat_map(|row| &row[..shape.pitch()]).map(|x| x * SCALE).collect();
    Ok(relative_error(&widen(&backend.read(&residual, expected.len())?), &widen(&expected)))
}

/// Works on all rows but the first two and the last, which must stay as they are.
fn rms_norm<B: Transformer>(backend: &B, shape: Shape, post: bool, repeat: Repeat) -> Result<f64> {
    let Factors { operand, weight, expected: mut added } = Factors::new(backend, shape)?;
    let mut product = B::Product::default();
    backend.linear(&operand, &weight, &mut product)?;
    let (rng, pitch, rows) = (&mut Rng::with_seed(3), shape.outputs, 2..2 + shape.rows);
    let post_norm = TwinNorm::new(backend, rng, pitch, 1.0)?;
    let norm = TwinNorm::new(backend, rng, pitch, shape.scale)?;
    let before = noise(rng, (rows.end + 1) * pitch);
    let (values, mut output) = (&mut backend.array(&before)?, backend.operand(shape.element));
    repeat(&mut || {
        let update = Update { product: &product, norm: post.then_some(&post_norm.norm) };
        let residual = Residual { values, pitch, rows: rows.clone() };
        backend.rms_norm(residual, Some(update), Some((&norm.norm, &mut output)))
    })?;

    if post {
        added = post_norm.plain(&added);
    }
    let mut expected = widen(&before);
    let touched = &mut expected[rows.start * pitch..rows.end * pitch];
    touched.iter_mut().zip(added).for_each(|(sum, added)| *sum += added);
    let (_, normed) = read_operand(backend, &output, shape.element, shape.rows, pitch)?;
    let error = relative_error(&normed, &norm.plain(touched));
    Ok(error.max(relative_error(&widen(&backend.read(values, before.len())?), &expected)))
}

fn linear<B: Transformer>(backend: &B, shape: Shape, repeat: Repeat) -> Result<f64> {
    let Factors { operand, weight, expected } = Factors::new(backend, shape)?;
    let mut product = B::Product::default();
    repeat(&mut || backend.linear(&operand, &weight, &mut product))?;
    Ok(relative_error(&read_product(backend, &product, shape.rows, shape.outputs)?, &expected))
}

fn gate<B: Transformer>(backend: &B, shape: Shape, by: Activation, repeat: Repeat) -> Result<f64> {
    let Factors { operand, weight, expected } = Factors::new(backend, shape)?;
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
    let (_, units) = read_operand(backend, &output, shape.element, shape.rows, shape.outputs / 2)?;
    Ok(relative_error(&units, &expected))
}

pub(crate) fn cases<B: Transformer>(precision: Precision) -> Vec<Case<B>> {
    type Check<B> = fn(&B, Shape, Repeat) -> Result<f64>;
    let rounded = tolerance(precision);
    let operations: [(&str, f64, Check<B>); 6] = [
        ("embed", 0.0, embed),
        ("rms_norm", rounded, |backend, shape, repeat| rms_norm(backend, shape, false, repeat)),
        ("rms_norm_twice", rounded, |backend, shape, repeat| {
            rms_norm(backend, shape, true, repeat)
        }),
        ("linear", rounded, linear),
        ("gate_silu", rounded, |it, shape, repeat| gate(it, shape, Activation::Silu, repeat)),
        ("gate_gelu", rounded, |it, shape, repeat| gate(it, shape, Activation::GeluTanh, repeat)),
    ];
    let cases = operations.into_iter().flat_map(|(operation, tolerance, check)| {
        SHAPES.map(|shape| {
            let name = format!("{operation}/{}", shape.name);
            Case::new(name, tolerance, move |backend, repeat| check(backend, shape, repeat))
        })
    });
    cases.collect()
}
