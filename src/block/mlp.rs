//! The dense feed-forward part: `down(activation(gate(x)) * up(x))`.

use super::{Activations, Axis, Loader, Part, Projections, Step};
use crate::backend::{BlockOperations, Norm, Purpose, Stage};
use crate::checkpoint::{Activation, Norms};
use crate::error::Result;

pub(super) struct Mlp<B: BlockOperations> {
    gate_up: B::Weight,
    activation: Activation,
    down: B::Weight,
}

impl<B: BlockOperations> Mlp<B> {
    /// Loads the MLP of so many units whose tensors' names start with `prefix`. Its input comes
    /// from `norm`.
    pub fn load(
        loader: &Loader<B>,
        prefix: &str,
        units: usize,
        bias: bool,
        norm: &Norm<B>,
    ) -> Result<Self> {
        let model = loader.description;
        let (width, axis) = (Axis::plain(model.width), Axis::plain(units));
        let part = |name, outputs| Part::new(format!("{prefix}.{name}"), outputs);
        let parts = &match model.is_fused {
            true => [0, units]
                .map(|first| part("gate_up_proj", axis).picked(2 * units, |row| first + row)),
            false => [part("gate_proj", axis), part("up_proj", axis)],
        };
        let gate_up = Projections { parts, inputs: width, interleaved: true, bias };
        let purpose = Purpose::Gate { norm, is_normalized_later: model.norms != Norms::Before };
        let down = &[part("down_proj", width)];
        Ok(Self {
            gate_up: loader.weight(&gate_up, purpose)?,
            activation: model.activation,
            down: loader.weight(&Projections::stacked(down, axis, bias), Purpose::General)?,
        })
    }

    /// Leaves the gated units in [`Activations::inner`], and gives the weight that they go through.
    pub fn forward(&self, step: &mut Step<B>) -> Result<&B::Weight> {
        let Activations { normed, inner, product, .. } = step.flow;
        step.queue.run(Stage::Linear, |b| {
            b.gate(normed, &self.gate_up, self.activation, product, inner)
        })?;
        Ok(&self.down)
    }
}
