//! Memory that starts on a cache line, so that no vector load straddles two.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, Result};

/// The bytes of a cache line.
pub(super) const LINE: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; LINE]);

pub(crate) struct Array<T> {
    lines: Vec<Line>,
    len: usize,
    item: PhantomData<T>,
}

impl<T> Default for Array<T> {
    fn default() -> Self {
        Self { lines: Vec::new(), len: 0, item: PhantomData }
    }
}

impl<T: Pod> Array<T> {
    pub fn zeros(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let lines = bytemuck::try_zeroed_vec(bytes.div_ceil(LINE)).map_err(|()| {
            Error::OutOfMemory(format!("cannot allocate {} MiB", bytes.div_ceil(1 << 20)))
        })?;
        Ok(Self { lines, len, item: PhantomData })
    }

    /// Sets the length. If that takes growing, the contents are lost.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        if len.saturating_mul(size_of::<T>()) > self.lines.len() * LINE {
            // The old memory goes first, so that the process need not hold both.
            *self = Self::default();
            *self = Self::zeros(len)?;
        }
        self.len = len;
        Ok(())
    }

    /// Sets the length, and keeps the contents that fit.
    pub fn resize_keeping(&mut self, len: usize) -> Result<()> {
        if len.saturating_mul(size_of::<T>()) > self.lines.len() * LINE {
            let old = std::mem::replace(self, Self::zeros(len)?);
            self[..old.len].copy_from_slice(&old);
        }
        self.len = len;
        Ok(())
    }
}

impl<T: Pod> Deref for Array<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let bytes: &[u8] = bytemuck::cast_slice(&self.lines);
        bytemuck::cast_slice(&bytes[..self.len * size_of::<T>()])
    }
}

impl<T: Pod> DerefMut for Array<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.lines);
        bytemuck::cast_slice_mut(&mut bytes[..self.len * size_of::<T>()])
    }
}
