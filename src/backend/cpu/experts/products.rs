//! The experts' products. A task takes one expert's rows through its whole MLP, so what lies
//! between the two products stays in the cache. Those are the usual products, whose panels are
//! tasks in their turn, so that all threads have work even when there are few experts.

use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use crate::backend::cpu::gate::gate;
use crate::backend::cpu::linear::ROWS;
use crate::backend::cpu::operand::{Operand, Product};
use crate::backend::cpu::weight::Weight;
use crate::backend::cpu::{Array, Cpu};
use crate::backend::{ExpertMlps, Matrix, Routes, Transformer};
use crate::error::Result;

#[derive(Default)]
pub(crate) struct Outputs {
    pub(super) width: usize,
    /// A row for each choice.
    pub(super) values: Array<f32>,
    /// The workspaces that no task is using. There are as many as have ever run at once.
    idle: Mutex<Vec<Workspace>>,
}

#[derive(Default)]
struct Workspace {
    operand: Operand,
    product: Product,
}

/// One of an expert's choices: its row of the input, and the place for its output.
type Member<'a> = (usize, &'a mut [f32]);

pub(super) fn weights(
    cpu: &Cpu,
    matrix: &Matrix,
    bias: Option<&[f32]>,
    experts: usize,
) -> Result<Vec<Weight>> {
    let rows = matrix.rows / experts;
    let weight = |expert| cpu.pack_rows(matrix, bias, expert * rows..(expert + 1) * rows);
    (0..experts).into_par_iter().map(weight).collect()
}

/// Copies the members' rows, in whatever form the operand has them.
fn gather(from: &Operand, members: &[Member], to: &mut Operand) -> Result<()> {
    let pitch = from.pitch;
    (to.rows, to.width, to.pitch) = (members.len(), from.width, pitch);
    to.words.resize(members.len().next_multiple_of(ROWS) * pitch)?;
    for (words, (row, _)) in to.words.chunks_exact_mut(pitch).zip(members) {
        words.copy_from_slice(&from.words[row * pitch..][..pitch]);
    }
    Ok(())
}

pub(super) fn run_experts(
    cpu: &Cpu,
    input: &Operand,
    routes: &Routes<Cpu>,
    ExpertMlps { gate_up, gating, down }: &ExpertMlps<Cpu>,
    Outputs { width, values, idle }: &mut Outputs,
) -> Result<()> {
    assert_eq!([routes.rows, routes.experts], [input.rows, gate_up.len()]);
    *width = input.width;
    values.resize(routes.choices.len() * *width)?;
    let mut members: Vec<Vec<Member>> = gate_up.iter().map(|_| Vec::new()).collect();
    for (index, (choice, output)) in
        routes.choices.iter().zip(values.chunks_mut(*width)).enumerate()
    {
        members[choice.expert as usize].push((index / routes.active, output));
    }

    let workspaces: &Mutex<_> = idle;
    let idle = || workspaces.lock().unwrap_or_else(PoisonError::into_inner);
    let tasks: Vec<_> = members.into_iter().enumerate().filter(|it| !it.1.is_empty()).collect();
    tasks.into_par_iter().with_max_len(1).try_for_each(|(expert, members)| {
        let mut workspace = idle().pop().unwrap_or_default();
        let Workspace { operand, product } = &mut workspace;
        gather(input, &members, operand)?;
        cpu.linear(operand, &gate_up[expert], product)?;
        gate(cpu, product, *gating, operand)?;
        cpu.linear(operand, &down[expert], product)?;
        for (row, (_, output)) in members.into_iter().enumerate() {
            product.copy_row(row, output);
        }
        idle().push(workspace);
        Ok(())
    })
}
