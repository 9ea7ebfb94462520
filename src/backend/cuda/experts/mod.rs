//! The operations of a mixture of experts.

use super::Cuda;
use crate::backend::Experts;

impl Experts for Cuda {}
