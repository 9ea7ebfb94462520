//! The operations of a gated DeltaNet.

use super::Cpu;
use crate::backend::Recurrence;

impl Recurrence for Cpu {}
