//! Memory-mapped files, whose pages are given back once they have been read.

use std::fs::File;
use std::hash::Hasher;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;

use super::files::unreadable;
use crate::error::Result;

pub(super) fn map(path: &Path) -> Result<Mmap> {
    // SAFETY: the map is only read. As for every loader that maps weights, the file must not be
    // rewritten meanwhile; the hub's cache never rewrites one.
    let map = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
    map.map_err(|error| unreadable(path, &error))
}

/// A stretch of a mapped file. Dropping it gives its pages back.
pub(super) struct Mapped<'a> {
    pub map: &'a Mmap,
    pub range: Range<usize>,
}

impl AsRef<[u8]> for Mapped<'_> {
    fn as_ref(&self) -> &[u8] {
        &self.map[self.range.clone()]
    }
}

impl Drop for Mapped<'_> {
    fn drop(&mut self) {
        release_around(self.map, self.range.clone());
    }
}

/// Hashes the start, the middle and the end of a stretch, which is enough to tell fine-tunes apart.
pub(super) fn hash_samples(map: &Mmap, range: Range<usize>, hash: &mut dyn Hasher) {
    const SAMPLE: usize = 256;
    let bytes = &map[range.clone()];
    let length = SAMPLE.min(bytes.len());
    let last = bytes.len() - length;
    for start in [0, last / 2, last] {
        hash.write(&bytes[start..][..length]);
    }
    release_around(map, range);
}

/// Releases a stretch with the neighbouring pages that a page fault may have mapped too.
pub(super) fn release_around(map: &Mmap, range: Range<usize>) {
    const REACH: usize = 2 << 20;
    release(map, range.start.saturating_sub(REACH)..map.len().min(range.end + REACH));
}

/// Takes pages out of the process's resident memory. It is advice: a failure costs only memory.
#[cfg(unix)]
pub(crate) fn release(map: &Mmap, range: Range<usize>) {
    let advice = memmap2::UncheckedAdvice::DontNeed;
    // SAFETY: the map is a read-only view of a file, so a dropped page comes back unchanged when
    // it is next read; live borrows see the same bytes. The range lies within the map.
    unsafe { map.unchecked_advise_range(advice, range.start, range.len()) }.ok();
}

#[cfg(not(unix))]
pub(crate) fn release(_: &Mmap, _: Range<usize>) {}
