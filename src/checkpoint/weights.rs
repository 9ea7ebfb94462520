//! A checkpoint's tensors by name, whatever the format of its files.

use super::gguf::GgufWeights;
use super::tensors::Tensors;
use super::{Description, Element, Files, Tensor};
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

    /// Whether these weights are a converted copy, whose bytes are not the original's. Every GGUF
    /// file is one, even with 16 bits.
    fn is_quantised(&self) -> bool {
        false
    }

    /// The identity of the adapter that is merged into these weights, if there is one.
    fn adapter_fingerprint(&self) -> Option<String> {
        None
    }

    /// Refuses the weights if the blocks were loaded without a tensor that must count.
    fn refuse_unused(&self) -> Result<()> {
        Ok(())
    }
}

/// Opens the text model's tensors. Without the head, its file need not be downloaded.
pub(crate) fn open_weights(files: &Files, with_head: bool) -> Result<Box<dyn Weights>> {
    let weights: Box<dyn Weights> = match files.gguf() {
        Some(gguf) => Box::new(GgufWeights::new(gguf.clone(), Description::read(files)?)),
        None if with_head => Box::new(Tensors::open_with_head(files)?),
        None => Box::new(Tensors::open(files)?),
    };
    super::adapter::merge(files, weights, with_head)
}
