//! The matrices of long spans.

use super::{Arena, GramSpan, Tuning, Wanted};

pub(crate) struct Long;

impl Long {
    pub(super) fn new(
        _spans: &[GramSpan],
        _width: usize,
        _wanted: &Wanted,
        _tuning: Tuning,
        _arena: &mut Arena,
    ) -> Self {
        Self
    }
}
