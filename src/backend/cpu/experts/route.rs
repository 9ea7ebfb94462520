//! Chooses each row's experts.

use std::cmp::Ordering;

use rayon::prelude::*;

use crate::backend::cpu::Cpu;
use crate::backend::cpu::operand::{GRAIN, Product};
use crate::backend::{Choice, Routes, Routing};
use crate::error::Result;

/// Orders logits from the largest to the smallest, after those that are NaN.
fn descending(a: f32, b: f32) -> Ordering {
    b.partial_cmp(&a).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan()))
}

fn choose(logits: &[f32], routing: &Routing<Cpu>, choices: &mut [Choice]) {
    let mut ranked: Vec<usize> = (0..logits.len()).collect();
    let order = |a: &usize, b: &usize| descending(logits[*a], logits[*b]).then(a.cmp(b));
    ranked.select_nth_unstable_by(routing.active - 1, order);
    let chosen = &mut ranked[..routing.active];
    chosen.sort_unstable_by(order);

    let share = |expert: usize| (logits[expert] - logits[chosen[0]]).exp();
    let total: f32 = match routing.renormalizes {
        true => chosen.iter().copied().map(share).sum(),
        false => (0..logits.len()).map(share).sum(),
    };
    for (choice, &expert) in choices.iter_mut().zip(&*chosen) {
        let weight = share(expert) / total * routing.scales[expert];
        *choice = Choice { expert: expert as u32, weight };
    }
}

pub(super) fn route(
    cpu: &Cpu,
    logits: &Product,
    routing: &Routing<Cpu>,
    routes: &mut Routes<Cpu>,
) -> Result<()> {
    assert_eq!(logits.width, routing.pitch());
    routes.resize(cpu, logits.rows, routing)?;
    let rows = routes.choices.par_chunks_mut(routing.active).zip(&mut *routes.shared_weights);
    rows.enumerate().with_min_len(GRAIN).for_each(|(row, (choices, shared_weight))| {
        let mut values = vec![0.0; logits.width];
        logits.copy_row(row, &mut values);
        choose(&values[..routing.experts], routing, choices);
        let sigmoid = |column: usize| 1.0 / (1.0 + (-values[column]).exp());
        *shared_weight = routing.shared_column().map_or(1.0, sigmoid);
    });
    Ok(())
}
