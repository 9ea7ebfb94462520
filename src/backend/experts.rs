//! The operations of a mixture of experts.

use super::Transformer;

pub(crate) trait Experts: Transformer {}
