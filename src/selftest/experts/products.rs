//! The experts' MLPs and their weighted sum.

use std::f64::consts::FRAC_2_PI;

use fastrand::Rng;

use super::routing::{self, Router};
use crate::backend::{
    ALIGN, ExpertMlps, Experts, Gating, Matrix, Purpose, Routes, SharedOutput, Values,
};
use crate::checkpoint::{Activation, Clamp, Element};
use crate::error::Result;
use crate::selftest::case::{Case, Repeat, relative_error};
use crate::selftest::inputs::noise;
use crate::selftest::operands::{Dense, TwinNorm, padded_noise, read_product, tolerance, widen};
use crate::selftest::quantised::{FORMATS, noise_tensor};
use crate::spec::Precision;

#[derive(Clone, Copy, PartialEq)]
enum Shared {
    None,
    Plain,
    Normalised,
}

#[derive(Clone, Copy)]
struct Shape {
    routing: routing::Shape,
    width: usize,
    /// The number of units in an expert, which is a multiple of [`ALIGN`].
    units: usize,
    element: Element,
    /// Whether the bands of weights take turns at all formats, instead of having that element type.
    is_quantised: bool,
    /// The scale of the inputs.
    scale: f32,
    /// The weights of the up projection are so many times larger than usual.
    gain: f32,
    bias: bool,
    activation: Activation,
    clamp: Option<Clamp>,
    shared: Shared,
}

const ODD: Shape = Shape {
    routing: routing::ODD,
    width: 40,
    units: 16,
    element: Element::Bf16,
    is_quantised: false,
    scale: 1.0,
    gain: 1.0,
    bias: false,
    activation: Activation::Silu,
    clamp: None,
    shared: Shared::None,
};

const fn routed(rows: usize, experts: usize, active: usize) -> routing::Shape {
    routing::Shape { rows, experts, active, ..routing::ODD }
}

/// On a GPU, each expert has two tiles of rows and each product two pieces of outputs.
const MANY_ROWS: Shape = Shape { routing: routed(131, 3, 2), width: 136, units: 80, ..ODD };
const QUANTISED: Shape = Shape { element: Element::F32, is_quantised: true, ..ODD };
const CLAMP: Clamp = Clamp { slope: 1.702, limit: 0.5 };
const GATED: routing::Shape = routing::Shape { weighs_shared: true, ..routing::ODD };
const SPOILT: routing::Shape = routing::Shape { spoilt_row: Some(6), ..routing::ODD };
/// All logits are equal, so the first experts have all the rows and the others none.
const UNEVEN: routing::Shape = routing::Shape { distinct: 1, ..routed(37, 9, 2) };

const SHAPES: [(&str, Shape); 14] = [
    ("odd-bf16", ODD),
    ("odd-f16", Shape { element: Element::F16, ..ODD }),
    ("odd-f32", Shape { element: Element::F32, bias: true, ..ODD }),
    ("large-inputs", Shape { element: Element::F16, scale: 1e6, ..ODD }),
    ("large-weights", Shape { gain: 1e9, ..ODD }),
    ("clamped", Shape { bias: true, clamp: Some(CLAMP), ..ODD }),
    ("shared", Shape { routing: GATED, shared: Shared::Plain, ..ODD }),
    ("normalised", Shape { activation: Activation::GeluTanh, shared: Shared::Normalised, ..ODD }),
    ("nan", Shape { routing: SPOILT, clamp: Some(CLAMP), ..ODD }),
    ("uneven", Shape { routing: UNEVEN, ..ODD }),
    (
        "one-wide-row",
        Shape { routing: routed(1, 7, 2), width: 1100, shared: Shared::Normalised, ..ODD },
    ),
    ("many-rows", Shape { bias: true, ..MANY_ROWS }),
    ("quantised", Shape { routing: routed(3, 8, 8), width: 288, ..QUANTISED }),
    ("quantised-many-rows", Shape { routing: routed(17, 2, 2), width: 48, units: 64, ..QUANTISED }),
];

/// One projection of every expert, as the plain loop has it.
struct Projection {
    values: Vec<f32>,
    bias: Option<Vec<f32>>,
    outputs: usize,
}

impl Projection {
    /// `gain` gives the factor of each row that is not quantised.
    fn new<B: Experts>(
        backend: &B,
        rng: &mut Rng,
        shape: Shape,
        [outputs, inputs]: [usize; 2],
        gain: impl Fn(usize) -> f32,
    ) -> Result<(Self, B::ExpertWeights)> {
        let (experts, columns) = (shape.routing.experts, inputs.next_multiple_of(ALIGN));
        let rows = experts * outputs;
        let bias = shape.bias.then(|| noise(rng, rows));
        let load = |matrix: &Matrix| -> Result<_> {
            let weights = backend.expert_weights(matrix, bias.as_deref(), experts)?;
            let values = (0..rows).flat_map(|row| matrix.row_values(row)).collect();
            Ok((Self { values, bias: bias.clone(), outputs }, weights))
        };
        if shape.is_quantised {
            let formats = FORMATS.iter().cycle().take(rows / ALIGN);
            let tensors: Vec<_> =
                formats.map(|it| noise_tensor(rng, it.1, ALIGN, columns)).collect();
            let sources: Vec<_> = (0..rows).map(|row| Some((row / ALIGN, row % ALIGN))).collect();
            let values = Values::Tensors { tensors: &tensors, rows: &sources };
            return load(&Matrix { element: shape.element, rows, columns, values });
        }
        let (mut values, amplitude) =
            (padded_noise(rng, rows, inputs), (3.0 / inputs as f32).sqrt());
        for (row, values) in values.chunks_mut(columns).enumerate() {
            values.iter_mut().for_each(|value| *value *= amplitude * gain(row));
        }
        Dense::new(shape.element, values, columns).load(load)
    }

    fn times(&self, expert: usize, input: &[f64]) -> Vec<f64> {
        let output = |row: usize| {
            let terms = input.iter().zip(&self.values[row * input.len()..]);
            let bias = self.bias.as_ref().map_or(0.0, |bias| bias[row]);
            terms.map(|(x, &weight)| x * f64::from(weight)).sum::<f64>() + f64::from(bias)
        };
        (expert * self.outputs..(expert + 1) * self.outputs).map(output).collect()
    }
}

fn plain_unit(shape: Shape, gate: f64, up: f64) -> f64 {
    match (shape.clamp, shape.activation) {
        (Some(Clamp { slope, limit }), _) => {
            let (slope, limit) = (f64::from(slope), f64::from(limit));
            let gate = gate.clamp(f64::NEG_INFINITY, limit);
            gate / (1.0 + (-slope * gate).exp()) * (up.clamp(-limit, limit) + 1.0)
        }
        (None, Activation::Silu) => gate / (1.0 + (-gate).exp()) * up,
        (None, Activation::GeluTanh) => {
            let inner = FRAC_2_PI.sqrt() * (gate + 0.044715 * gate.powi(3));
            gate / 2.0 * (1.0 + inner.tanh()) * up
        }
    }
}

fn plain_expert(
    shape: Shape,
    [gate_up, down]: [&Projection; 2],
    expert: usize,
    input: &[f64],
) -> Vec<f64> {
    let product = gate_up.times(expert, input);
    let turns = product.chunks(2 * ALIGN);
    let units =
        turns.flat_map(|turn| (0..ALIGN).map(|at| plain_unit(shape, turn[at], turn[ALIGN + at])));
    down.times(expert, &units.collect::<Vec<_>>())
}

fn mixture<B: Experts>(backend: &B, shape: Shape, repeat: Repeat) -> Result<f64> {
    let Shape { width, units, element, .. } = shape;
    let routing::Shape { rows, active, spoilt_row, .. } = shape.routing;
    let (rng, pitch) = (&mut Rng::with_seed(1), width.next_multiple_of(ALIGN));
    let (exact, mut routes) = (backend.exact(), Routes::default());
    let router = Router::new(&exact, rng, shape.routing)?;
    exact.route(&router.logits, &router.routing, &mut routes)?;

    let mut inputs = padded_noise(rng, rows, width);
    if let Some(row) = spoilt_row {
        inputs[row * pitch] = f32::NAN;
    }
    let norm = TwinNorm::new(backend, rng, width, shape.scale)?;
    let input = norm.operand(backend, element, &inputs, 0..rows)?;
    let up_gain = |row: usize| if row % (2 * ALIGN) < ALIGN { 1.0 } else { shape.gain };
    let (plain_gate_up, gate_up) =
        Projection::new(backend, rng, shape, [2 * units, width], up_gain)?;
    let (plain_down, down) = Projection::new(backend, rng, shape, [pitch, units], |_| 1.0)?;
    let gating = shape.clamp.map_or(shape.activation.into(), Gating::from);
    let experts = ExpertMlps { gate_up, gating, down };

    // Any product can stand for the shared MLP's output.
    let mut shared_output = B::Product::default();
    let mut shared_values = vec![0.0; rows * pitch];
    if shape.shared != Shared::None {
        let column = TwinNorm::new(backend, rng, ALIGN, 1.0)?;
        let column = column.operand(backend, element, &noise(rng, rows * ALIGN), 0..rows)?;
        let weight = Dense::new(element, noise(rng, pitch * ALIGN), ALIGN)
            .load(|matrix| backend.weight(matrix, None, Purpose::General))?;
        backend.linear(&column, &weight, &mut shared_output)?;
        shared_values = read_product(backend, &shared_output, rows, pitch)?;
    }
    let gains = [padded_noise(rng, 1, width), padded_noise(rng, 1, width)];
    let twin = |side: usize| TwinNorm::with(backend, gains[side].clone(), width);
    let norms = [twin(0)?.norm, twin(1)?.norm];
    let norms = (shape.shared == Shared::Normalised).then_some(&norms);

    let (mut outputs, mut sum) = Default::default();
    repeat(&mut || {
        let shared = SharedOutput { product: &shared_output, norms };
        backend.run_experts(&input, &routes, &experts, &mut outputs)?;
        backend.mix(&routes, &outputs, (shape.shared != Shared::None).then_some(shared), &mut sum)
    })?;

    let mut expected = vec![0.0; rows * pitch];
    let inputs = norm.plain(&widen(&inputs));
    for (index, choice) in backend.read(&routes.choices, rows * active)?.into_iter().enumerate() {
        let row = index / active * pitch..(index / active + 1) * pitch;
        let projections = [&plain_gate_up, &plain_down];
        let output = plain_expert(shape, projections, choice.expert as usize, &inputs[row.clone()]);
        for (sum, value) in expected[row].iter_mut().zip(output) {
            *sum += f64::from(choice.weight) * value;
        }
    }
    if norms.is_some() {
        (shared_values, expected) = (twin(0)?.plain(&shared_values), twin(1)?.plain(&expected));
    }
    let shared_weights = backend.read(&routes.shared_weights, rows)?;
    for (at, sum) in expected.iter_mut().enumerate() {
        *sum += f64::from(shared_weights[at / pitch]) * shared_values[at];
    }
    Ok(relative_error(&read_product(backend, &sum, rows, pitch)?, &expected))
}

pub(super) fn cases<B: Experts>(precision: Precision) -> Vec<Case<B>> {
    let case = |(name, shape)| {
        let body = move |backend: &B, repeat: Repeat| mixture(backend, shape, repeat);
        Case::new(format!("experts/{name}"), tolerance(precision), body)
    };
    SHAPES.map(case).into()
}
