//! How far a request's original lies from its variants, in their standard deviations.

use crate::backend::{Measures, Outcome};
use crate::plan::Plan;

type Field = fn(&Measures) -> f64;

pub(super) fn run(plan: &Plan, measures: &[Measures], outcomes: &mut [Outcome]) {
    let wanted = &plan.wanted;
    let fields: [Option<Field>; 3] = [
        wanted.hidden.then_some(|it| it.hidden),
        wanted.entropy.then_some(|it| it.entropy),
        wanted.attention.then_some(|it| it.attention),
    ];
    for (request, outcomes) in plan[plan.requests].iter().zip(outcomes.chunks_mut(wanted.layers()))
    {
        let spans = &plan[plan.sequences][request.range()];
        for (outcome, layer) in outcomes.iter_mut().zip(measures.chunks(plan.spans.len())) {
            let sequences = spans.iter().map(|&span| &layer[span as usize]);
            *outcome = Outcome { values: [f64::NAN; 3], normalized: [f64::NAN; 3], pivot: 1.0 };
            for (statistic, field) in fields.into_iter().enumerate() {
                let Some(field) = field else { continue };
                let value = field(&layer[spans[0] as usize]);
                outcome.values[statistic] = value;
                outcome.normalized[statistic] =
                    standard_score(value, sequences.clone().skip(1).map(field));
            }
            if wanted.hidden {
                outcome.pivot = sequences.map(|it| it.pivot).fold(1.0, f64::min);
            }
        }
    }
}

/// Gives `value` in standard deviations from the variants' mean, with the special cases of
/// [`Outcome::normalized`].
pub(crate) fn standard_score(
    value: f64,
    variants: impl ExactSizeIterator<Item = f64> + Clone,
) -> f64 {
    let count = variants.len() as f64;
    // Values are measured from the first variant, so that equal ones have a mean of exactly zero,
    // and so no spread.
    let Some(origin) = variants.clone().next() else { return f64::NAN };
    let offsets = variants.map(|variant| variant - origin);
    let mean = offsets.clone().sum::<f64>() / count;
    let variance = offsets.map(|offset| (offset - mean) * (offset - mean)).sum::<f64>() / count;
    if variance == 0.0 && !value.is_nan() {
        return f64::INFINITY;
    }
    (value - origin - mean) / variance.sqrt()
}
