//! A whole pass on one backend beside the same pass on the CPU's portable instructions.

use super::case::relative_error;
use super::inputs::{Outline, everything, plan};
use crate::backend::cpu::{Cpu, Isa};
use crate::backend::{Backend, Outcome};
use crate::checkpoint::Description;
use crate::decoder::{Decoder, Pass};
use crate::error::Result;
use crate::plan::{Dimensions, Tuning};
use crate::spec::Precision;

/// Short spans, long ones, and ones that are longer than the model is wide.
const OUTLINES: [Outline; 3] = [
    Outline::PAPER,
    Outline { tokens: 100, variants: 2, ..Outline::PAPER },
    Outline { tokens: 150, variants: 2, ..Outline::PAPER },
];

pub(super) fn tolerance(precision: Precision) -> f64 {
    match precision {
        Precision::Exact => 1e-5,
        Precision::Fast => 2e-3,
    }
}

fn outcomes<B: Backend>(backend: B) -> Result<Vec<Outcome>> {
    let model = Description::shape("tiny")?;
    let decoder = Decoder::load(backend, &model, None)?;
    let tuning = Tuning { short_span: 64, ..decoder.tuning() };
    let wanted = everything(model.blocks.len(), 1e-3);
    let wait = decoder.start(plan(&OUTLINES, Dimensions::of(&model), &wanted, tuning))?;
    Ok(wait()?.outcomes)
}

/// The worst of the three statistics. A missing value is an infinite error.
pub(super) fn error<B: Backend>(backend: B) -> Result<f64> {
    let actual = outcomes(backend)?;
    let expected = outcomes(Cpu::with(Isa::Portable, Precision::Exact))?;
    let errors = (0..3).map(|at| {
        let values = |it: &[Outcome]| it.iter().map(|it| it.values[at]).collect::<Vec<_>>();
        match actual.iter().all(|it| (it.values[at] + it.normalized[at]).is_finite()) {
            true => relative_error(&values(&actual), &values(&expected)),
            false => f64::INFINITY,
        }
    });
    Ok(errors.fold(0.0, f64::max))
}
