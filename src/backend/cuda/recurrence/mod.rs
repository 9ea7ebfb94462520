//! The operations of a gated DeltaNet.

use super::Cuda;
use crate::backend::Recurrence;

impl Recurrence for Cuda {}
