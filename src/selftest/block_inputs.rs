//! The operations on the blocks' inputs, beside plain loops.

use fastrand::Rng;

use super::case::{Case, Repeat, relative_error};
use super::inputs::noise;
use super::operands::{TwinNorm, read_operand, tolerance, widen};
use crate::backend::{InputOperations, InputRows, Purpose};
use crate::checkpoint::{Activation, Element};
use crate::error::Result;
use crate::spec::Precision;

const ROWS: usize = 3;
const WIDTH: usize = 144;
const PITCH: usize = 2 * WIDTH;

/// Makes a product of noise, and gives its values too.
fn product<B: InputOperations>(
    backend: &B,
    rng: &mut Rng,
    width: usize,
) -> Result<(B::Product, Vec<f64>)> {
    let norm = TwinNorm::new(backend, rng, width, 2.0)?;
    let operand = norm.operand(backend, Element::Bf16, &noise(rng, ROWS * width), 0..ROWS)?;
    read_operand(backend, &operand, Element::Bf16, ROWS, width, Purpose::General)
}

/// Takes all rows of the inputs but the first.
fn rows<B: InputOperations>(values: &mut B::Array<f32>) -> InputRows<'_, B> {
    InputRows { values, width: WIDTH, pitch: PITCH, rows: 1..1 + ROWS }
}

fn add_inputs<B: InputOperations>(backend: &B, repeat: Repeat) -> Result<f64> {
    let rng = &mut Rng::with_seed(1);
    let (before, norm) = (noise(rng, (1 + ROWS) * PITCH), TwinNorm::new(backend, rng, WIDTH, 1.0)?);
    let ((product, added), values) = (product(backend, rng, PITCH)?, &mut backend.array(&before)?);
    repeat(&mut || backend.add_inputs(&product, &norm.norm, rows(values)))?;
    let mut expected = widen(&before);
    expected[PITCH..].iter_mut().zip(norm.plain(&added)).for_each(|(sum, added)| *sum += added);
    Ok(relative_error(&widen(&backend.read(values, before.len())?), &expected))
}

fn gate_input<B: InputOperations>(backend: &B, repeat: Repeat) -> Result<f64> {
    let rng = &mut Rng::with_seed(2);
    let (inputs, (product, gates)) =
        (noise(rng, (1 + ROWS) * PITCH), product(backend, rng, WIDTH)?);
    let (values, mut output) = (&mut backend.array(&inputs)?, backend.operand(Element::Bf16));
    repeat(&mut || {
        backend.gate_input(&product, Activation::Silu.into(), rows(values), 1, &mut output)
    })?;
    let inputs = inputs.chunks(PITCH).skip(1).flat_map(|row| widen(&row[WIDTH..]));
    let expected: Vec<_> =
        gates.iter().zip(inputs).map(|(x, input)| x / (1.0 + (-x).exp()) * input).collect();
    let (_, actual) = read_operand(backend, &output, Element::Bf16, ROWS, WIDTH, Purpose::General)?;
    Ok(relative_error(&actual, &expected))
}

pub(super) fn cases<B: InputOperations>(precision: Precision) -> Vec<Case<B>> {
    vec![
        Case::new("add_inputs/small", tolerance(precision), add_inputs),
        Case::new("gate_input/small", tolerance(precision), gate_input),
    ]
}

#[cfg(test)]
mod tests {
    use super::cases;
    use crate::selftest::case::testing::{on_cpu, on_simulator};
    use crate::spec::Precision::{Exact, Fast};

    #[test]
    fn cpu_equals_plain_loops() {
        for precision in [Exact, Fast] {
            on_cpu(precision, &cases(precision));
        }
    }

    #[test]
    fn simulated_cuda_equals_plain_loops() {
        on_simulator(Fast, &cases(Fast));
    }
}
