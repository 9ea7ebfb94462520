//! The operations of a mixture of experts, beside plain loops.

use super::case::Case;
use crate::backend::Backend;
use crate::spec::Precision;

pub(super) fn cases<B: Backend>(_: Precision) -> Vec<Case<B>> {
    Vec::new()
}
