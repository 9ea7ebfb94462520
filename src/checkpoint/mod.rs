//! A model's files: where they are, what they describe and the tensors in them.

mod config;
mod description;
mod files;
mod head;
#[cfg(feature = "hub")]
mod hub;
mod rope;
#[cfg(any(test, feature = "cli"))]
mod shapes;
mod tensors;

pub(crate) use description::{Activation, BlockKind, Description, Rope};
pub(crate) use files::{Files, Progress, is_hub_id, shared_probe};
pub(crate) use head::{head_tensors, stop_tokens};
pub use tensors::Element;
#[cfg(feature = "cli")]
pub(crate) use tensors::release;
pub(crate) use tensors::{Tensor, Tensors};

/// The cure for every kind of quantised checkpoint.
const USE_UNQUANTISED: &str =
    "use the model that it was made from, with bf16, f16 or f32 weights in safetensors files";
