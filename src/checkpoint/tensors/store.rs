//! Safetensors files, mapped, with their tensors as they are stored.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use safetensors::tensor::{Dtype, Metadata, SafeTensorError, SafeTensors};

use crate::checkpoint::Element;
use crate::checkpoint::files::damaged;
use crate::checkpoint::mapping::{Mapped, hash_samples, map};
use crate::error::Result;

pub(in crate::checkpoint) struct Store {
    pub maps: Vec<Mmap>,
    pub entries: BTreeMap<String, Entry>,
}

#[derive(Clone)]
pub(in crate::checkpoint) struct Entry {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// The file that holds the tensor, as an index into [`Store::maps`]. `range` is its bytes
    /// there.
    map: usize,
    range: Range<usize>,
}

impl Entry {
    /// `None` if the tensor holds no plain numbers.
    pub fn element(&self) -> Option<Element> {
        match self.dtype {
            Dtype::BF16 => Some(Element::Bf16),
            Dtype::F16 => Some(Element::F16),
            Dtype::F32 => Some(Element::F32),
            _ => None,
        }
    }

    /// The part of the tensor that has this index on the first axis, if there is one.
    pub fn slice(&self, index: usize) -> Option<Self> {
        let (&count, shape) = self.shape.split_first().filter(|(count, _)| index < **count)?;
        let length = self.range.len() / count;
        let start = self.range.start + index * length;
        Some(Self { shape: shape.into(), range: start..start + length, ..*self })
    }
}

impl Store {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let (mut maps, mut entries) = (Vec::new(), BTreeMap::new());
        for path in paths {
            let (map, start, header) = map_file(path)?;
            for (name, info) in header.tensors() {
                let range = start + info.data_offsets.0..start + info.data_offsets.1;
                let shape = info.shape.clone();
                entries.insert(name, Entry { dtype: info.dtype, shape, map: maps.len(), range });
            }
            maps.push(map);
        }
        Ok(Self { maps, entries })
    }

    pub fn bytes(&self, entry: &Entry) -> Mapped<'_> {
        Mapped { map: &self.maps[entry.map], range: entry.range.clone() }
    }

    /// Reads all of a small tensor. `None` if it holds no integers of 32 or 64 bits.
    pub fn integers(&self, entry: &Entry) -> Option<Vec<i64>> {
        let bytes = self.bytes(entry);
        let bytes = bytes.as_ref();
        let narrow = || bytes.as_chunks().0.iter().map(|it| i32::from_le_bytes(*it).into());
        match entry.dtype {
            Dtype::I32 => Some(narrow().collect()),
            Dtype::I64 => {
                Some(bytes.as_chunks().0.iter().map(|it| i64::from_le_bytes(*it)).collect())
            }
            _ => None,
        }
    }

    /// Hashes each tensor's name, type and shape, and samples of its bytes.
    pub fn sample(&self, hash: &mut impl Hasher) {
        for (name, entry) in &self.entries {
            hash.write(name.as_bytes());
            hash.write(serde_json::json!([entry.dtype, entry.shape]).to_string().as_bytes());
            hash_samples(&self.maps[entry.map], entry.range.clone(), hash);
        }
    }
}

/// The mapped file, the offset at which its data start, and its header, checked against its length.
fn map_file(path: &Path) -> Result<(Mmap, usize, Metadata)> {
    let map = map(path)?;
    match SafeTensors::read_metadata(&map) {
        Ok((length, header)) => Ok((map, size_of::<u64>() + length, header)),
        Err(
            SafeTensorError::HeaderTooSmall
            | SafeTensorError::InvalidHeaderLength
            | SafeTensorError::MetadataIncompleteBuffer,
        ) => {
            let fault =
                format!("is truncated or damaged: {} bytes do not fit its header", map.len());
            Err(damaged(path, &map, &fault))
        }
        Err(error) => Err(damaged(path, &map, &format!("is not a safetensors file ({error})"))),
    }
}
