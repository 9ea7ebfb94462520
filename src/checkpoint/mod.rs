//! A model's files: where they are, what they describe and the tensors in them.

mod adapter;
mod block_kinds;
mod config;
mod description;
mod files;
#[cfg(any(test, feature = "cli"))]
mod flops;
mod gguf;
mod head;
#[cfg(feature = "hub")]
mod hub;
mod mapping;
mod quantised;
mod rope;
#[cfg(any(test, feature = "cli"))]
mod shapes;
mod tensor;
mod tensors;
mod weights;

pub(crate) use block_kinds::*;
pub(crate) use description::*;
pub(crate) use files::{Files, Progress, is_hub_id, shared_probe};
#[cfg(feature = "cli")]
pub(crate) use gguf::naming::{is_gguf, with_other_parts};
pub(crate) use head::{head_tensors, stop_tokens};
#[cfg(feature = "cli")]
pub(crate) use mapping::release;
pub(crate) use quantised::*;
pub use tensor::Element;
pub(crate) use tensor::{Format, Tensor};
pub(crate) use weights::{Source, Weights, open_weights};
