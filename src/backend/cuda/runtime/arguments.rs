//! A launch's arguments, laid out as a C struct of the kernel's parameters would be.

use std::fmt;

use bytemuck::Pod;

const MAX_BYTES: usize = 512;
const MAX_COUNT: usize = 32;

/// Where an argument or a parameter lies in the buffer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) offset: usize,
    pub(super) size: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes at offset {}", self.size, self.offset)
    }
}

#[repr(C, align(16))]
pub(super) struct Arguments {
    buffer: [u8; MAX_BYTES],
    places: [Place; MAX_COUNT],
    count: usize,
}

impl Arguments {
    pub(super) fn new() -> Self {
        Self { buffer: [0; MAX_BYTES], places: [Place::default(); MAX_COUNT], count: 0 }
    }

    pub(super) fn push<T: Pod>(&mut self, value: T) {
        let (offset, size) = (self.end().next_multiple_of(align_of::<T>()), size_of::<T>());
        self.buffer[offset..][..size].copy_from_slice(bytemuck::bytes_of(&value));
        self.places[self.count] = Place { offset, size };
        self.count += 1;
    }

    pub(super) fn places(&self) -> &[Place] {
        &self.places[..self.count]
    }

    /// Gives the buffer up to the end of the last argument. The driver counts no padding after it.
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        let end = self.end();
        &mut self.buffer[..end]
    }

    fn end(&self) -> usize {
        self.places().last().map_or(0, |last| last.offset + last.size)
    }
}
