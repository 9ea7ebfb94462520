//! The language-model head, which only generation and log-probabilities load.

use crate::backend::{Norm, Pool, Prediction, Probing, Purpose, Residual, States};
use crate::block::{Axis, Loader, Part, Projections};
use crate::checkpoint::{Description, Element, Weights};
use crate::error::Result;
use crate::probe::Pooling;

pub(super) struct Head<B: Probing> {
    norm: Norm<B>,
    weight: B::Weight,
    element: Element,
    vocabulary: usize,
    cap: Option<f32>,
}

/// What flows through it.
pub(super) struct HeadBuffers<B: Probing> {
    states: B::Array<f32>,
    normed: B::Operand,
    logits: B::Product,
}

impl<B: Probing> Head<B> {
    /// With tensors comes the name of the head's, less `.weight`. Without, the weights are random.
    pub fn load(
        backend: &B,
        description: &Description,
        tensors: Option<(&dyn Weights, &str)>,
    ) -> Result<Self> {
        let Description { width, vocabulary, .. } = *description;
        let name = tensors.map_or("lm_head", |(_, name)| name);
        let element = match tensors {
            Some((it, _)) => it.get(&format!("{name}.weight"), &[vocabulary, width])?.element(),
            None => Element::Bf16,
        };
        let loader = Loader { backend, description, tensors: tensors.map(|it| it.0 as _), element };
        let (parts, inputs) = (&[Part::new(name, Axis::plain(vocabulary))], Axis::plain(width));
        // The logits are linear in the norm's weights, so their factor costs nothing there.
        let mut weights = loader.norm_weights(&Part::new("norm", inputs))?;
        weights.iter_mut().for_each(|weight| *weight *= description.logit_scale);
        Ok(Self {
            norm: Norm::new(backend, &weights, width, description.norm_epsilon)?,
            weight: loader.weight(&Projections::stacked(parts, inputs, false), Purpose::General)?,
            element,
            vocabulary,
            cap: description.logit_cap,
        })
    }

    /// Answers the batch's queries from the last block's states. Logits exist for a tile at a time.
    pub fn predict(
        &self,
        backend: &B,
        batch: &B::Batch,
        last: &States<B>,
        buffers: &mut Option<HeadBuffers<B>>,
        predictions: &mut B::Array<Prediction>,
    ) -> Result<()> {
        let HeadBuffers { states, normed, logits } = buffers.get_or_insert_with(|| HeadBuffers {
            states: Default::default(),
            normed: backend.operand(self.element),
            logits: Default::default(),
        });
        let (rows, pitch) = (batch.head.rows, last.pitch);
        backend.reserve(states, rows.spans.len() * pitch)?;
        backend.pool(batch, rows, last, Pool::By(Pooling::Last), states, 0)?;
        for tile in &batch.head.tiles {
            let residual = Residual { values: &mut *states, pitch, rows: tile.rows.clone() };
            backend.rms_norm(residual, None, Some((&self.norm, normed)))?;
            backend.linear(normed, &self.weight, logits)?;
            backend.predict(batch, tile, logits, self.vocabulary, self.cap, predictions)?;
        }
        Ok(())
    }
}
