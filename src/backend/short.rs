//! The operations on short spans.

use super::Memory;

pub(crate) trait ShortSpans: Memory {}
