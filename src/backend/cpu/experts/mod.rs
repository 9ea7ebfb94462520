//! The operations of a mixture of experts.

use super::Cpu;
use crate::backend::Experts;

impl Experts for Cpu {}
