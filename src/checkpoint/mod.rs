//! A model's files: where they are, what they describe and the tensors in them.

mod description;

pub(crate) use description::{Activation, BlockKind, Description, Rope};
