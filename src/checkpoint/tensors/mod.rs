//! The text model's tensors, memory-mapped from one safetensors file or several.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;
use safetensors::tensor::{Dtype, Metadata, SafeTensorError, SafeTensors};
use serde::Deserialize;

use super::files::{CONFIG, damaged};
use super::mapping::{Mapped, map, release};
use super::{Element, Files, Source, Tensor, USE_UNQUANTISED, Weights};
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
        let config = files.json(CONFIG)?.unwrap_or_default();
        // MLX writes the second key.
        let keys = [&config, &config["text_config"]]
            .map(|c| [&c["quantization_config"], &c["quantization"]]);
        if let Some(found) = keys.as_flattened().iter().find(|value| !value.is_null()) {
            let method = found["quant_method"].as_str().map(|name| format!(" with {name}"));
            let method = method.unwrap_or_default();
            return Err(files.error(format!("the model is quantised{method}; {USE_UNQUANTISED}")));
        }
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
}

impl Source for Tensors {
    fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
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
        Ok(Tensor::plain(
            element,
            Mapped { map: &self.maps[entry.map], range: entry.range.clone() },
        ))
    }
}

impl Weights for Tensors {
    fn has_head(&self) -> bool {
        self.entries.contains_key(HEAD)
    }

    fn weight_element(&self) -> Element {
        let is_weight =
            |(name, entry): &(&String, &Entry)| *name != EMBEDDING && entry.shape.len() == 2;
        let all = |dtype| self.entries.iter().filter(is_weight).all(|(_, it)| it.dtype == dtype);
        match (all(Dtype::BF16), all(Dtype::F16)) {
            (true, _) => Element::Bf16,
            (_, true) => Element::F16,
            _ => Element::F32,
        }
    }

    /// It reads the start, middle and end of each tensor: enough to tell fine-tunes apart.
    fn fingerprint(&self) -> String {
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
