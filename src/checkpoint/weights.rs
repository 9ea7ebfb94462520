//! A checkpoint's tensors by name, whatever the format of its files.

use super::tensors::Tensors;
use super::{Element, Files, Tensor};
use crate::error::Result;

/// A place from which tensors can be taken by name.
///
/// A name is transformers' without its prefix, such as `layers.3.self_attn.q_proj.weight`, and the
/// values are those that transformers has under that name. Mixtures are stored in many ways, and
/// are all presented in one: the router is `layers.3.mlp.gate`, and expert 7 has the projections
/// `layers.3.mlp.experts.7.gate_proj`, `up_proj` and `down_proj`, each with a row for each output.
pub(crate) trait Source: Sync {
    /// Gives a tensor, after checking its shape.
    fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>>;
}

pub(crate) trait Weights: Source {
    /// Whether there is an `lm_head.weight`.
    fn has_head(&self) -> bool;

    /// An element type that holds all the blocks' matrices without rounding.
    fn weight_element(&self) -> Element;

    /// A quick identity of the weights, the same in every build and however they are sharded.
    fn fingerprint(&self) -> String;
}

/// Opens the text model's tensors. Without the head, its file need not be downloaded.
pub(crate) fn open_weights(files: &Files, with_head: bool) -> Result<Box<dyn Weights>> {
    Ok(Box::new(if with_head { Tensors::open_with_head(files) } else { Tensors::open(files) }?))
}
