//! The mixer that is a gated DeltaNet.

use std::marker::PhantomData;

use super::{Loader, Step};
use crate::backend::{BlockOperations, Norm};
use crate::checkpoint::DeltaKind;
use crate::error::{Error, Result};

/// What a pass keeps between chunks, and generation between passes.
pub(super) type DeltaStores<B> = PhantomData<B>;
/// What flows through the mixer.
pub(super) type DeltaBuffers<B> = PhantomData<B>;

pub(super) struct Delta<B: BlockOperations> {
    output: B::Weight,
}

impl<B: BlockOperations> Delta<B> {
    /// Loads the mixer of one block. Its input comes from `norm`.
    pub fn load(_: &Loader<B>, _block: usize, _: &DeltaKind, _norm: &Norm<B>) -> Result<Self> {
        Err(Error::Model("gated DeltaNet is not supported yet".into()))
    }

    /// Leaves its result in the flow's `inner`, and gives the weight that this goes through.
    pub fn forward(&self, _: &mut Step<B>) -> Result<&B::Weight> {
        Ok(&self.output)
    }
}
