//! The text model's tensors, memory-mapped from one safetensors file or several.

mod experts;
mod names;
mod rows;
mod store;
#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

use safetensors::Dtype;
use serde::Deserialize;

use self::names::{EMBEDDING, HEAD, Prefixes};
use self::rows::Rows;
use self::store::{Entry, Store};
use super::files::CONFIG;
use super::{Element, Files, Source, Tensor, USE_UNQUANTISED, Weights};
use crate::error::{Error, Result};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const MISMATCH: &str = "check that the config and the weights are of one model";
/// Name endings that only quantised checkpoints have.
const QUANTISED: [&str; 6] =
    [".qweight", ".scales", ".weight_scale", ".weight_scale_inv", ".weight_packed", ".absmax"];

pub(crate) struct Tensors {
    model: String,
    prefixes: Prefixes,
    /// Its names have no prefix.
    store: Store,
}

/// Where a tensor lies in the files.
struct Place {
    name: String,
    /// The index on the first axis, if the stored tensor holds all the experts of a block.
    expert: Option<usize>,
    /// Whether plain numbers are stored there column by column.
    is_transposed: bool,
}

impl Place {
    fn whole(name: String) -> Self {
        Self { name, expert: None, is_transposed: false }
    }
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
        Self::open_wanted(files, false)
    }

    pub(super) fn open_with_head(files: &Files) -> Result<Self> {
        Self::open_wanted(files, true)
    }

    fn open_wanted(files: &Files, with_head: bool) -> Result<Self> {
        let paths = match files.optional(SINGLE)? {
            Some(path) => vec![path],
            None => shards(files, with_head)?
                .iter()
                .map(|name| files.required(name))
                .collect::<Result<_>>()?,
        };
        let mut store = Store::open(&paths)?;
        let prefixes = prefixes(files, &store.entries, with_head)?;
        let own = |(name, entry): (String, Entry)| Some((prefixes.strip(&name)?.into(), entry));
        store.entries = store.entries.into_iter().filter_map(own).collect();
        Ok(Self { model: files.name().into(), prefixes, store })
    }

    fn has(&self, place: &Place) -> bool {
        self.store.entries.contains_key(&place.name)
    }

    fn fault(&self, name: &str, fault: impl std::fmt::Display) -> Error {
        Error::Model(format!("{}: tensor {} {fault}", self.model, self.prefixes.restore(name)))
    }

    fn read(&self, place: &Place, shape: &[usize]) -> Result<Tensor<'_>> {
        let refuse = |fault: String| Err(self.fault(&place.name, fault));
        let Some(whole) = self.store.entries.get(&place.name) else {
            return refuse(format!("of shape {shape:?} is missing; {MISMATCH}"));
        };
        let element = match (whole.element(), whole.dtype) {
            (Some(element), _) => element,
            (_, Dtype::F64) => return refuse("is F64; save the model in bf16, f16 or f32".into()),
            (_, other) => return refuse(format!("is quantised to {other:?}; {USE_UNQUANTISED}")),
        };
        let mut stored = shape.to_vec();
        if place.is_transposed {
            stored.reverse();
        }
        let entry = place.expert.map_or_else(|| Some(whole.clone()), |it| whole.slice(it));
        let Some(entry) = entry.filter(|entry| entry.shape == stored) else {
            let found = &whole.shape;
            let of = place.expert.map(|it| format!(" for expert {it}")).unwrap_or_default();
            return refuse(format!(
                "has shape {found:?} where the config implies {stored:?}{of}; {MISMATCH}"
            ));
        };
        let bytes = self.store.bytes(&entry);
        if !place.is_transposed {
            return Ok(Tensor::plain(element, bytes));
        }
        let rows = Rows::transposed(bytes, shape[0], element.bytes());
        let read = move |row, to: &mut [u8]| to.copy_from_slice(rows.row(row));
        Ok(Tensor::Plain { element, read: Box::new(read) })
    }
}

impl Source for Tensors {
    fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        self.of_mixture(name, shape).unwrap_or_else(|| self.read(&Place::whole(name.into()), shape))
    }
}

impl Weights for Tensors {
    fn has_head(&self) -> bool {
        self.has(&Place::whole(format!("{HEAD}.weight")))
    }

    fn weight_element(&self) -> Element {
        let is_weight = |(name, entry): &(&String, &Entry)| match entry.shape.len() {
            2 => !name.starts_with(EMBEDDING),
            3 => name.contains(".experts."),
            _ => false,
        };
        let weights = || self.store.entries.iter().filter(is_weight);
        let all = |dtype| weights().all(|(_, it)| it.dtype == dtype);
        match (all(Dtype::BF16), all(Dtype::F16)) {
            (true, _) => Element::Bf16,
            (_, true) => Element::F16,
            _ => Element::F32,
        }
    }

    fn fingerprint(&self) -> String {
        let mut hash = fnv::FnvHasher::default();
        self.store.sample(&mut hash);
        format!("{:016x}", hash.finish())
    }
}

/// The files that hold wanted tensors; not those with only a vision tower.
fn shards(files: &Files, with_head: bool) -> Result<BTreeSet<String>> {
    let index = files.json(INDEX)?.ok_or_else(|| files.missing(SINGLE))?;
    let places = BTreeMap::<String, String>::deserialize(&index["weight_map"])
        .map_err(|error| files.error(format!("{INDEX} has no usable weight_map ({error})")))?;
    let prefixes = prefixes(files, &places, with_head)?;
    let wanted = places.into_iter().filter(|(name, _)| prefixes.strip(name).is_some());
    Ok(wanted.map(|(_, file)| file).collect())
}

/// What stands before the text model's tensor names. Refuses names that show quantisation.
fn prefixes<T>(files: &Files, tensors: &BTreeMap<String, T>, with_head: bool) -> Result<Prefixes> {
    if let Some(name) = tensors.keys().find(|name| QUANTISED.iter().any(|q| name.ends_with(q))) {
        return Err(
            files.error(format!("the model is quantised (it has {name}); {USE_UNQUANTISED}"))
        );
    }
    Prefixes::find(tensors.keys().map(String::as_str), with_head).ok_or_else(|| {
        files.error(format!(
            "no tensor is named {EMBEDDING}.weight; save the model with transformers"
        ))
    })
}
