//! The Gram entries and matrices of short spans.

use super::{Arena, GramSpan};

pub(crate) struct Short;

impl Short {
    pub(super) fn new(_spans: &[GramSpan], _arena: &mut Arena) -> Self {
        Self
    }
}
