//! The operations on long spans.

use super::Memory;

pub(crate) trait LongSpans: Memory {}
