//! The feed-forward part that is a mixture of experts.

use std::marker::PhantomData;

use super::{Loader, Step};
use crate::backend::{BlockOperations, Norm};
use crate::checkpoint::{Element, MixtureKind};
use crate::error::{Error, Result};

/// What flows through a mixture.
pub(super) struct MixtureBuffers<B>(PhantomData<B>);

impl<B: BlockOperations> MixtureBuffers<B> {
    pub fn new(_: &B, _: Element) -> Self {
        Self(PhantomData)
    }
}

pub(super) struct Mixture<B>(PhantomData<B>);

impl<B: BlockOperations> Mixture<B> {
    /// Loads the mixture of the block whose tensors' names start with `prefix`. Its input comes
    /// from `norm`.
    pub fn load(_: &Loader<B>, _prefix: &str, _: &MixtureKind, _norm: &Norm<B>) -> Result<Self> {
        Err(Error::Model("mixtures of experts are not supported yet".into()))
    }

    /// Leaves the weighted sum of the experts' outputs in the flow's `product`.
    pub fn forward(&self, _: &mut Step<B>) -> Result<()> {
        Ok(())
    }
}
