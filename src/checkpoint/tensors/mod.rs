//! The text model's tensors, memory-mapped from one safetensors file or several.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::hash::Hasher;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;
use safetensors::tensor::{Dtype, Metadata, SafeTensorError, SafeTensors};
use serde::Deserialize;

use super::files::{damaged, unreadable};
use super::{Files, USE_UNQUANTISED};
use crate::error::{Error, Result};

#[cfg(test)]
pub(super) mod tests;

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// The text model is the one with this tensor. What stands before the name is its prefix.
const EMBEDDING: &str = "embed_tokens.weight";
/// The name of the language-model head's tensor, which may have any prefix.
const HEAD: &str = "lm_head.weight";
/// Name endings that only quantised checkpoints have.
const QUANTISED: [&str; 6] =
    [".qweight", ".scales", ".weight_scale", ".weight_scale_inv", ".weight_packed", ".absmax"];

/// How a tensor's numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Element {
    /// bfloat16.
    Bf16,
    /// IEEE half precision.
    F16,
    /// IEEE single precision.
    F32,
}

impl Element {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }
}

/// One tensor of a checkpoint. Dropping it gives its pages back, so that loading holds one copy of
/// the weights, not two.
pub(crate) struct Tensor<'a> {
    pub element: Element,
    /// The tensor's values, row-major and little-endian. They may have any alignment.
    pub bytes: &'a [u8],
    /// Where the bytes are mapped from, if they are.
    mapped: Option<(&'a Mmap, Range<usize>)>,
}

impl<'a> Tensor<'a> {
    pub fn of(values: &'a [f32]) -> Self {
        Self { element: Element::F32, bytes: bytemuck::cast_slice(values), mapped: None }
    }
}

impl Drop for Tensor<'_> {
    fn drop(&mut self) {
        if let Some((map, range)) = self.mapped.take() {
            release(map, range);
        }
    }
}

pub(crate) struct Tensors {
    model: String,
    prefix: String,
    maps: Vec<Mmap>,
    /// Each tensor's entry, by its name without the prefix.
    entries: BTreeMap<String, Entry>,
}

struct Entry {
    dtype: Dtype,
    shape: Vec<usize>,
    /// The file that holds the tensor, as an index into [`Tensors::maps`]. `range` is its bytes
    /// there.
    map: usize,
    range: Range<usize>,
}

impl Tensors {
    /// Opens all of the text model's tensors but the head, whose file then need not be downloaded.
    pub fn open(files: &Files) -> Result<Self> {
        files.refuse_adapter()?;
        Self::open_named(files, text_name)
    }

    pub(super) fn open_with_head(files: &Files) -> Result<Self> {
        Self::open_named(files, |name, prefix| {
            if name.ends_with(HEAD) { Some(HEAD) } else { text_name(name, prefix) }
        })
    }

    fn open_named(files: &Files, own_name: OwnName) -> Result<Self> {
        let paths = match files.optional(SINGLE)? {
            Some(path) => vec![path],
            None => shards(files, own_name)?
                .iter()
                .map(|name| files.required(name))
                .collect::<Result<_>>()?,
        };
        let (mut maps, mut entries) = (Vec::new(), BTreeMap::new());
        for path in paths {
            let (map, start, header) = map_file(&path)?;
            for (name, info) in header.tensors() {
                let range = start + info.data_offsets.0..start + info.data_offsets.1;
                let shape = info.shape.clone();
                entries.insert(name, Entry { dtype: info.dtype, shape, map: maps.len(), range });
            }
            maps.push(map);
        }
        let prefix = text_prefix(files, &entries)?;
        let entries = entries
            .into_iter()
            .filter_map(|(name, entry)| Some((own_name(&name, &prefix)?.to_owned(), entry)))
            .collect();
        Ok(Self { model: files.name().into(), prefix, maps, entries })
    }

    /// Gives a tensor, after checking its shape. `name` has no prefix:
    /// `layers.3.self_attn.q_proj.weight`.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        const MISMATCH: &str = "check that the config and the weights are of one model";
        let Self { model, prefix, .. } = self;
        let refuse = |fault| Err(Error::Model(format!("{model}: tensor {prefix}{name} {fault}")));
        let Some(entry) = self.entries.get(name) else {
            return refuse(format!("of shape {shape:?} is missing; {MISMATCH}"));
        };
        let element = match entry.dtype {
            Dtype::BF16 => Element::Bf16,
            Dtype::F16 => Element::F16,
            Dtype::F32 => Element::F32,
            Dtype::F64 => return refuse("is F64; save the model in bf16, f16 or f32".into()),
            other => return refuse(format!("is quantised to {other:?}; {USE_UNQUANTISED}")),
        };
        if entry.shape != shape {
            let found = &entry.shape;
            return refuse(format!(
                "has shape {found:?} where the config implies {shape:?}; {MISMATCH}"
            ));
        }
        let (map, range) = (&self.maps[entry.map], entry.range.clone());
        Ok(Tensor { element, bytes: &map[range.clone()], mapped: Some((map, range)) })
    }

    pub(super) fn has_head(&self) -> bool {
        self.entries.contains_key(HEAD)
    }

    /// An element type that holds all the blocks' matrices without rounding.
    pub fn weight_element(&self) -> Element {
        let is_weight =
            |(name, entry): &(&String, &Entry)| *name != EMBEDDING && entry.shape.len() == 2;
        let all = |dtype| self.entries.iter().filter(is_weight).all(|(_, it)| it.dtype == dtype);
        match (all(Dtype::BF16), all(Dtype::F16)) {
            (true, _) => Element::Bf16,
            (_, true) => Element::F16,
            _ => Element::F32,
        }
    }

    /// A quick identity of the weights, the same in every build and however they are sharded.
    /// It reads the start, middle and end of each tensor: enough to tell fine-tunes apart.
    pub fn fingerprint(&self) -> String {
        const SAMPLE: usize = 256;
        let mut hash = fnv::FnvHasher::default();
        for (name, entry) in &self.entries {
            hash.write(name.as_bytes());
            hash.write(serde_json::json!([entry.dtype, entry.shape]).to_string().as_bytes());
            let map = &self.maps[entry.map];
            let bytes = &map[entry.range.clone()];
            let length = SAMPLE.min(bytes.len());
            let last = bytes.len() - length;
            for start in [0, last / 2, last] {
                hash.write(&bytes[start..][..length]);
            }
            // This releases the whole map, because on a page fault the system maps the neighbouring
            // pages too.
            release(map, 0..map.len());
        }
        format!("{:016x}", hash.finish())
    }
}

/// A function that gets a tensor's full name and the prefix, and gives its name here if the tensor
/// is wanted.
type OwnName = for<'a> fn(&'a str, &str) -> Option<&'a str>;

/// The files that hold wanted tensors; not those with only a vision tower.
fn shards(files: &Files, own_name: OwnName) -> Result<BTreeSet<String>> {
    let index = files.json(INDEX)?.ok_or_else(|| files.missing(SINGLE))?;
    let places = BTreeMap::<String, String>::deserialize(&index["weight_map"])
        .map_err(|error| files.error(format!("{INDEX} has no usable weight_map ({error})")))?;
    let prefix = text_prefix(files, &places)?;
    let text = places.into_iter().filter(|(name, _)| own_name(name, &prefix).is_some());
    Ok(text.map(|(_, file)| file).collect())
}

/// What stands before the text model's tensor names. Refuses names that show quantisation.
fn text_prefix<T>(files: &Files, tensors: &BTreeMap<String, T>) -> Result<String> {
    if let Some(name) = tensors.keys().find(|name| QUANTISED.iter().any(|q| name.ends_with(q))) {
        return Err(
            files.error(format!("the model is quantised (it has {name}); {USE_UNQUANTISED}"))
        );
    }
    let prefixes = tensors.keys().filter_map(|name| name.strip_suffix(EMBEDDING));
    prefixes.min_by_key(|prefix| prefix.len()).map(str::to_owned).ok_or_else(|| {
        files.error(format!("no tensor is named {EMBEDDING}; save the model with transformers"))
    })
}

fn text_name<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    let is_text = |name: &&str| [EMBEDDING, "layers.", "norm."].iter().any(|s| name.starts_with(s));
    name.strip_prefix(prefix).filter(is_text)
}

/// The mapped file, the offset at which its data start, and its header, checked against its length.
fn map_file(path: &Path) -> Result<(Mmap, usize, Metadata)> {
    // SAFETY: the map is only read. As for every loader that maps weights, the file must not be
    // rewritten meanwhile; the hub's cache never rewrites one.
    let map = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
    let map = map.map_err(|error| unreadable(path, &error))?;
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
