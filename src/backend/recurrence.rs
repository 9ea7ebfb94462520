//! The operations of a gated DeltaNet.

use super::Transformer;

pub(crate) trait Recurrence: Transformer {}
