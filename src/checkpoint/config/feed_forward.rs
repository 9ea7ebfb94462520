//! Reads the feed-forward part of each block from a config.

use super::Config;
use super::families::Experts;
use crate::checkpoint::{Clamp, FeedForwardKind, KeySource, MixerKind, MixtureKind, SharedMlp};

const MAX_MLP_WIDTH: usize = 1 << 18;
/// The most experts, and the most of them for one token, that the routing kernel takes.
const MAX_EXPERTS: usize = 1 << 10;
const MAX_ACTIVE: usize = 32;

impl Config {
    pub(super) fn feed_forward(
        &self,
        block: usize,
        mixer: &MixerKind,
    ) -> Result<FeedForwardKind, String> {
        let borrows_keys =
            matches!(mixer, MixerKind::Attention(it) if matches!(it.keys, KeySource::Block(_)));
        let factor = if borrows_keys && self.flag("use_double_wide_mlp")? { 2 } else { 1 };
        let width = factor * self.size("intermediate_size", MAX_MLP_WIDTH)?;
        match self.family.experts {
            Some(experts) if self.is_mixture(block)? => {
                self.mixture(experts, width).map(FeedForwardKind::Mixture)
            }
            _ => Ok(FeedForwardKind::Mlp { width, bias: self.flag("mlp_bias")? }),
        }
    }

    fn is_mixture(&self, block: usize) -> Result<bool, String> {
        let is_off = self.reads("enable_moe_block") && !self.flag("enable_moe_block")?;
        let step = self.optional_size("decoder_sparse_step", usize::MAX)?.unwrap_or(1);
        let dense: Vec<usize> = self.optional("mlp_only_layers")?.unwrap_or_default();
        Ok(!is_off && (block + 1).is_multiple_of(step) && !dense.contains(&block))
    }

    fn mixture(&self, form: Experts, dense_width: usize) -> Result<MixtureKind, String> {
        let experts = self.size("num_experts", MAX_EXPERTS)?;
        let clamp = self.factor("swiglu_alpha")?.zip(self.factor("swiglu_limit")?);
        let gated = self.optional_size("shared_expert_intermediate_size", MAX_MLP_WIDTH)?;
        let normalised = self.flag("enable_moe_block")?.then_some(dense_width);
        Ok(MixtureKind {
            experts,
            active: self.size(form.active_key, experts.min(MAX_ACTIVE))?,
            mlp_width: self.size(form.width_key, MAX_MLP_WIDTH)?,
            renormalizes: !self.reads("norm_topk_prob") || self.flag("norm_topk_prob")?,
            bias: form.bias,
            clamp: clamp.map(|(slope, limit)| Clamp { slope: slope as f32, limit: limit as f32 }),
            shared: gated.map(SharedMlp::Gated).or(normalised.map(SharedMlp::Normalised)),
        })
    }
}
