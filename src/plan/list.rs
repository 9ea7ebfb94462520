//! The plan's lists share one allocation, so that one copy takes them all to a device.

use std::marker::PhantomData;
use std::ops::{Index, Range};

use bytemuck::{Pod, Zeroable};

/// Where a list lies in its [`Arena`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct List<T> {
    offset: usize,
    len: usize,
    item: PhantomData<T>,
}

impl<T> List<T> {
    /// In bytes, and a multiple of 16.
    pub fn offset(&self) -> usize {
        self.offset
    }

    pub fn len(&self) -> usize {
        self.len
    }
}

#[derive(Default)]
pub(crate) struct Arena(Vec<u128>);

impl Arena {
    pub fn push<T: Pod>(&mut self, items: &[T]) -> List<T> {
        let (start, bytes) = (self.0.len(), bytemuck::cast_slice::<T, u8>(items));
        self.0.resize(start + bytes.len().div_ceil(size_of::<u128>()), 0);
        bytemuck::cast_slice_mut(&mut self.0[start..])[..bytes.len()].copy_from_slice(bytes);
        List { offset: start * size_of::<u128>(), len: items.len(), item: PhantomData }
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl<T: Pod> Index<List<T>> for Arena {
    type Output = [T];

    fn index(&self, list: List<T>) -> &[T] {
        bytemuck::cast_slice(&self.bytes()[list.offset..][..list.len * size_of::<T>()])
    }
}

/// Consecutive entries of a list: a range that a kernel can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Stretch {
    pub start: u32,
    pub len: u32,
}

impl Stretch {
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

impl From<Range<usize>> for Stretch {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start as u32, len: range.len() as u32 }
    }
}
