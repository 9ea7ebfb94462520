//! A whole pass on one backend beside the same pass on the CPU.

use super::case::{Case, relative_error};
use super::inputs::{Outline, VOCABULARY, everything, plan};
use super::operands::LONG_SUM_ERROR;
use crate::backend::cpu::{Cpu, Isa};
use crate::backend::{Backend, Outcome};
use crate::checkpoint::Description;
use crate::decoder::{Decoder, Pass};
use crate::error::Result;
use crate::plan::{Dimensions, Tuning};
use crate::spec::Precision;

/// Short spans, long ones, and ones that are longer than the tiny model is wide.
const OUTLINES: [Outline; 3] = [
    Outline::PAPER,
    Outline { tokens: 100, variants: 2, ..Outline::PAPER },
    Outline { tokens: 150, variants: 2, ..Outline::PAPER },
];

/// A normalized value divides by the spread of the variants' values, so its error may be this many
/// times that of a raw one.
const MAGNIFICATION: f64 = 300.0;

fn tolerance(precision: Precision) -> f64 {
    match precision {
        Precision::Exact => 1e-5,
        Precision::Fast => 3e-4,
    }
}

fn outcomes<B: Backend>(
    backend: B,
    model: &Description,
    outlines: &[Outline],
) -> Result<Vec<Outcome>> {
    let decoder = Decoder::load(backend, model, None)?;
    let tuning = Tuning { short_span: 64, ..decoder.tuning() };
    let wanted = everything(model.blocks.len(), 1e-3);
    let wait = decoder.start(plan(outlines, Dimensions::of(model), &wanted, tuning))?;
    Ok(wait()?.outcomes)
}

/// The worst of the three statistics, raw and normalized. A missing value is an infinite error.
fn error(actual: &[Outcome], expected: &[Outcome]) -> f64 {
    let errors = (0..3).map(|at| {
        let values = |it: &[Outcome]| it.iter().map(|it| it.values[at]).collect::<Vec<_>>();
        // The error of a normalized value grows with its square, as both come from a small spread.
        let normalized = actual.iter().zip(expected).map(|(actual, expected)| {
            let [actual, expected] = [actual, expected].map(|it| it.normalized[at]);
            (actual - expected).abs() / expected.powi(2).max(1.0) / MAGNIFICATION
        });
        match actual
            .iter()
            .chain(expected)
            .all(|it| (it.values[at] + it.normalized[at]).is_finite())
        {
            true => normalized.fold(relative_error(&values(actual), &values(expected)), f64::max),
            false => f64::INFINITY,
        }
    });
    errors.fold(0.0, f64::max)
}

/// Compares a pass of the tiny model with one on the portable instructions. `open` gives the
/// backend under test.
pub(super) fn case<B: Backend>(
    precision: Precision,
    open: impl Fn(Precision) -> Result<B> + Send + Sync + 'static,
) -> Case<B> {
    Case::new("pass/tiny", tolerance(precision), move |_, _| {
        let (model, cpu) =
            (Description::shape("tiny")?, Cpu::with(Isa::Portable, Precision::Exact));
        Ok(error(
            &outcomes(open(precision)?, &model, &OUTLINES)?,
            &outcomes(cpu, &model, &OUTLINES)?,
        ))
    })
}

/// Compares one block of Llama-3.1-8B on 2,000 rows with the same on the CPU's fastest
/// instructions.
pub(super) fn large_case<B: Backend>(
    precision: Precision,
    open: impl Fn(Precision) -> Result<B> + Send + Sync + 'static,
) -> Case<B> {
    Case::new("pass/llama-8b", tolerance(precision) + LONG_SUM_ERROR, move |_, _| {
        let mut model = Description::shape("llama-3.1-8b")?;
        model.blocks.truncate(1);
        model.vocabulary = VOCABULARY as usize;
        let mut outlines = vec![Outline::PAPER; 24];
        outlines.push(Outline { tokens: 600, ..Outline::PAPER });
        let cpu = Cpu::with(Isa::available()[0], Precision::Exact);
        Ok(error(
            &outcomes(open(precision)?, &model, &outlines)?,
            &outcomes(cpu, &model, &outlines)?,
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_normalized_value_is_an_error_in_both_precisions() {
        let right = Outcome { values: [1.0; 3], normalized: [0.5; 3], pivot: 1.0 };
        assert_eq!(error(&[right], &[right]), 0.0);
        for at in 0..3 {
            // The faults are the wrong sign, and a spread of six variants that was divided by 5 in
            // place of 6.
            for (factor, precision) in [(-1.0, Precision::Fast), (0.913, Precision::Exact)] {
                let mut wrong = right;
                wrong.normalized[at] *= factor;
                assert!(error(&[wrong], &[right]) > tolerance(precision));
            }
        }
    }
}
