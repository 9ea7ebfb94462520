//! The feed-forward part that is a mixture of experts:
//! `Σ weight(e) * expert(e, x) + shared_weight * shared(x)`, over the experts e that a router
//! chooses.

use super::{Activations, Axis, Loader, Mlp, Part, Projections, Step};
use crate::backend::{
    BlockOperations, ExpertMlps, Gating, Norm, Purpose, Residual, Routes, Routing, SharedOutput,
    Stage,
};
use crate::checkpoint::{Element, MixtureKind, SharedMlp};
use crate::error::Result;

/// What flows through a mixture.
pub(super) struct MixtureBuffers<B: BlockOperations> {
    router_input: B::Operand,
    routes: Routes<B>,
    outputs: B::ExpertOutputs,
    shared_output: B::Product,
}

impl<B: BlockOperations> MixtureBuffers<B> {
    pub fn new(backend: &B, element: Element) -> Self {
        Self {
            router_input: backend.exact().operand(element),
            routes: Default::default(),
            outputs: Default::default(),
            shared_output: Default::default(),
        }
    }
}

/// Chooses each row's experts. A rounded logit can choose another expert, so the router is `exact`
/// in either precision, and normalises the residual for itself.
struct Router<B: BlockOperations> {
    exact: B,
    norm: Norm<B>,
    weight: B::Weight,
    routing: Routing<B>,
}

/// The norms of a mixture whose experts and shared MLP each have their own.
struct OwnNorms<B: BlockOperations> {
    experts_input: Norm<B>,
    /// The norms of the shared MLP's output and of the experts' sum.
    outputs: [Norm<B>; 2],
}

pub(super) struct Mixture<B: BlockOperations> {
    router: Router<B>,
    experts: ExpertMlps<B>,
    shared: Option<Mlp<B>>,
    norms: Option<OwnNorms<B>>,
}

impl<B: BlockOperations> Mixture<B> {
    /// Leaves the weighted sum in [`Activations::product`].
    pub fn forward(&self, step: &mut Step<B>) -> Result<()> {
        self.router.route(step)?;
        if let Some(shared) = &self.shared {
            let down = shared.forward(step)?;
            let Activations { inner, mixture, .. } = step.flow;
            step.queue.run(Stage::Linear, |b| b.linear(inner, down, &mut mixture.shared_output))?;
        }
        if let Some(norms) = &self.norms {
            step.normalize(&norms.experts_input)?;
        }

        let Activations { normed, product, mixture, .. } = step.flow;
        let MixtureBuffers { routes, outputs, shared_output, .. } = mixture;
        step.queue.run(Stage::Linear, |b| b.run_experts(normed, routes, &self.experts, outputs))?;
        let norms = self.norms.as_ref().map(|norms| &norms.outputs);
        let shared =
            self.shared.is_some().then_some(SharedOutput { product: shared_output, norms });
        step.queue.run(Stage::Route, |b| b.mix(routes, outputs, shared, product))
    }

    /// Loads the mixture of the block whose tensors' names start with `prefix`. Its input comes
    /// from `norm`.
    pub fn load(
        loader: &Loader<B>,
        prefix: &str,
        kind: &MixtureKind,
        norm: &Norm<B>,
    ) -> Result<Self> {
        let mlp = |name, units| Mlp::load(loader, &format!("{prefix}.{name}"), units, false, norm);
        let width = Axis::plain(loader.description.width);
        let own_norm = |name| loader.norm(&Part::new(format!("{prefix}.{name}"), width));
        let (shared, norms) = match kind.shared {
            None => (None, None),
            Some(SharedMlp::Gated(units)) => (Some(mlp("mlp.shared_expert", units)?), None),
            Some(SharedMlp::Normalised(units)) => {
                let experts_input = own_norm("pre_feedforward_layernorm_2")?;
                let outputs = [
                    own_norm("post_feedforward_layernorm_1")?,
                    own_norm("post_feedforward_layernorm_2")?,
                ];
                (Some(mlp("mlp", units)?), Some(OwnNorms { experts_input, outputs }))
            }
        };
        let router = Router::load(loader, prefix, kind, norm)?;
        Ok(Self { router, experts: load_experts(loader, prefix, kind)?, shared, norms })
    }
}

impl<B: BlockOperations> Router<B> {
    fn route(&self, step: &mut Step<B>) -> Result<()> {
        let Activations { residual: values, pitch, product: logits, mixture, .. } = step.flow;
        let MixtureBuffers { router_input: input, routes, .. } = mixture;
        let residual = Residual { values, pitch: *pitch, rows: step.chunk.rows.clone() };
        step.queue.run(Stage::Route, |_| {
            self.exact.rms_norm(residual, None, Some((&self.norm, input)))?;
            self.exact.linear(input, &self.weight, logits)?;
            self.exact.route(logits, &self.routing, routes)
        })
    }

    fn load(loader: &Loader<B>, prefix: &str, kind: &MixtureKind, norm: &Norm<B>) -> Result<Self> {
        let MixtureKind { experts, active, renormalizes, bias, shared, .. } = *kind;
        let (exact, width) = (loader.backend.exact(), Axis::plain(loader.description.width));
        let learnt = |name, len| loader.values(&format!("{prefix}.router.{name}"), &[len], 1.0);
        let (gains, scales) = if let Some(SharedMlp::Normalised(_)) = shared {
            let (gains, root) = (learnt("scale", width.len())?, norm.width.sqrt());
            let gains = width.pad(&gains).map(|gain| gain / root).collect();
            (gains, learnt("per_expert_scale", experts)?)
        } else {
            (loader.backend.read(&norm.weights, width.padded())?, vec![1.0; experts])
        };

        let weighs_shared = matches!(shared, Some(SharedMlp::Gated(_)));
        let part = |name, logits| Part::new(format!("{prefix}.mlp.{name}"), Axis::plain(logits));
        let mut parts = vec![part("gate", experts)];
        parts.extend(weighs_shared.then(|| part("shared_expert_gate", 1)));
        let weight = loader
            .with_matrix(&Projections::stacked(&parts, width, bias), |matrix, bias| {
                exact.weight(matrix, bias, Purpose::General)
            })?;

        let scales = exact.array(&scales)?;
        let routing = Routing { experts, active, renormalizes, scales, weighs_shared };
        let norm = Norm::new(&exact, &gains, width.len(), norm.epsilon)?;
        Ok(Self { exact, norm, weight, routing })
    }
}

fn load_experts<B: BlockOperations>(
    loader: &Loader<B>,
    prefix: &str,
    &MixtureKind { experts, mlp_width, bias, clamp, .. }: &MixtureKind,
) -> Result<ExpertMlps<B>> {
    let model = loader.description;
    let weights = |names: &[&str], inputs, outputs| {
        let part =
            |expert, name| Part::new(format!("{prefix}.mlp.experts.{expert}.{name}"), outputs);
        let parts: Vec<_> = (0..experts)
            .flat_map(|expert| names.iter().map(move |name| part(expert, name)))
            .collect();
        let of_expert = |parts| Projections { parts, inputs, interleaved: true, bias };
        let stack: Vec<_> = parts.chunks(names.len()).map(of_expert).collect();
        loader
            .with_stack(&stack, |matrix, bias| loader.backend.expert_weights(matrix, bias, experts))
    };
    let (width, units) = (Axis::plain(model.width), Axis::plain(mlp_width));
    Ok(ExpertMlps {
        gate_up: weights(&["gate_proj", "up_proj"], width, units)?,
        gating: clamp.map_or(model.activation.into(), Gating::from),
        down: weights(&["down_proj"], units, width)?,
    })
}
