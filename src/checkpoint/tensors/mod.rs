//! The text model's tensors, memory-mapped from one safetensors file or several.

mod experts;
#[cfg(test)]
pub(super) mod mutation;
mod names;
mod packed;
mod rows;
mod store;
#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

use safetensors::Dtype;
use serde::Deserialize;

pub(super) use self::experts::presented_name;
use self::names::{EMBEDDING, HEAD, Prefixes};
pub(super) use self::packed::is_set;
use self::packed::{Packed, Quantisation, USE_ANOTHER, is_weight, weight_of};
use self::rows::Rows;
pub(super) use self::store::{Entry, Store};
use super::{Element, Files, Source, Tensor, Weights};
use crate::error::{Error, Result};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const MISMATCH: &str = "check that the config and the weights are of one model";
const UNDESCRIBED: &str = "but config.json does not say how";

pub(crate) struct Tensors {
    model: String,
    prefixes: Prefixes,
    /// Its names have no prefix.
    store: Store,
    /// The quantised weights, each by the name that it would have otherwise.
    packed: BTreeMap<String, Packed>,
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
        Self::open_wanted(files, false)
    }

    pub(super) fn open_with_head(files: &Files) -> Result<Self> {
        Self::open_wanted(files, true)
    }

    fn open_wanted(files: &Files, with_head: bool) -> Result<Self> {
        // First, so that an unknown method is not found out after a long download.
        let mut quantisation = Quantisation::read(files)?;
        let paths = match files.optional(SINGLE)? {
            Some(path) => vec![path],
            None => shards(files, with_head, &mut quantisation)?
                .iter()
                .map(|name| files.required(name))
                .collect::<Result<_>>()?,
        };
        let mut store = Store::open(&paths)?;
        let prefixes = survey(files, &store.entries, with_head, &mut quantisation)?;
        let own = |(name, entry): (String, Entry)| Some((prefixes.strip(&name)?.into(), entry));
        store.entries = store.entries.into_iter().filter_map(own).collect();
        let plain = Self { model: files.name().into(), prefixes, store, packed: BTreeMap::new() };
        let packed = quantisation.map(|it| plain.find_packed(&it)).transpose()?;
        Ok(Self { packed: packed.unwrap_or_default(), ..plain })
    }

    fn find_packed(&self, quantisation: &Quantisation) -> Result<BTreeMap<String, Packed>> {
        let weight = |(name, entry): (&String, &Entry)| {
            let has_codes = is_weight(name) && entry.dtype.bitsize() <= 8;
            weight_of(name).or_else(|| has_codes.then(|| name.clone()))
        };
        let weights: BTreeSet<_> = self.store.entries.iter().filter_map(weight).collect();
        let find = |name: String| match Packed::find(&self.store, &name, quantisation) {
            Ok(packed) => Ok((name, packed)),
            Err(fault) => Err(self.fault(&name, format!("{fault}; {MISMATCH}"))),
        };
        weights.into_iter().map(find).collect()
    }

    fn has(&self, place: &Place) -> bool {
        self.packed.contains_key(&place.name) || self.store.entries.contains_key(&place.name)
    }

    fn fault(&self, name: &str, fault: impl std::fmt::Display) -> Error {
        Error::Model(format!("{}: tensor {} {fault}", self.model, self.prefixes.restore(name)))
    }

    fn misshapen(&self, place: &Place, found: &[usize], implied: &[usize]) -> Error {
        let of = place.expert.map(|it| format!(" for expert {it}")).unwrap_or_default();
        let fault = format!("has shape {found:?} where the config implies {implied:?}{of}");
        self.fault(&place.name, format!("{fault}; {MISMATCH}"))
    }

    fn read(&self, place: &Place, shape: &[usize]) -> Result<Tensor<'_>> {
        let Some(packed) = self.packed.get(&place.name) else {
            return self.read_plain(place, shape);
        };
        if place.is_transposed && !packed.is_never_transposed() {
            let fault =
                format!("is quantised and transposed, which is not supported; {USE_ANOTHER}");
            return Err(self.fault(&place.name, fault));
        }
        let tensor = (packed.shape() == shape).then(|| packed.tensor(&self.store, place.expert));
        tensor.flatten().ok_or_else(|| {
            self.misshapen(place, &[packed.experts.as_slice(), &packed.shape()].concat(), shape)
        })
    }

    fn read_plain(&self, place: &Place, shape: &[usize]) -> Result<Tensor<'_>> {
        let refuse = |fault: String| Err(self.fault(&place.name, fault));
        let Some(whole) = self.store.entries.get(&place.name) else {
            return refuse(format!("of shape {shape:?} is missing; {MISMATCH}"));
        };
        let element = match (whole.element(), whole.dtype) {
            (Some(element), _) => element,
            (_, Dtype::F64) => return refuse("is F64; save the model in bf16, f16 or f32".into()),
            (_, other) => {
                return refuse(format!("is quantised to {other:?}, {UNDESCRIBED}; {USE_ANOTHER}"));
            }
        };
        let mut stored = shape.to_vec();
        if place.is_transposed {
            stored.reverse();
        }
        let entry = place.expert.map_or_else(|| Some(whole.clone()), |it| whole.slice(it));
        let entry = entry.filter(|entry| entry.shape == stored);
        let entry = entry.ok_or_else(|| self.misshapen(place, &whole.shape, &stored))?;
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
        let is_matrix = |(name, entry): &(&String, &Entry)| match entry.shape.len() {
            2 => !name.starts_with(EMBEDDING),
            3 => name.contains(".experts."),
            _ => false,
        };
        let weights = || self.store.entries.iter().filter(is_matrix);
        let all = |dtype| self.packed.is_empty() && weights().all(|(_, it)| it.dtype == dtype);
        match (all(Dtype::BF16), all(Dtype::F16)) {
            (true, _) => Element::Bf16,
            (_, true) => Element::F16,
            _ => Element::F32,
        }
    }

    fn is_quantised(&self) -> bool {
        !self.packed.is_empty()
    }

    fn fingerprint(&self) -> String {
        let mut hash = fnv::FnvHasher::default();
        self.store.sample(&mut hash);
        format!("{:016x}", hash.finish())
    }
}

/// Whether the files have a model's weights in safetensors.
pub(super) fn has_weights(files: &Files) -> Result<bool> {
    Ok(files.optional(INDEX)?.is_some() || files.optional(SINGLE)?.is_some())
}

/// The files that hold wanted tensors; not those with only a vision tower.
fn shards(
    files: &Files,
    with_head: bool,
    quantisation: &mut Option<Quantisation>,
) -> Result<BTreeSet<String>> {
    let index = files.json(INDEX)?.ok_or_else(|| files.missing(SINGLE))?;
    let places = BTreeMap::<String, String>::deserialize(&index["weight_map"])
        .map_err(|error| files.error(format!("{INDEX} has no usable weight_map ({error})")))?;
    let prefixes = survey(files, &places, with_head, quantisation)?;
    let wanted = places.into_iter().filter(|(name, _)| prefixes.strip(name).is_some());
    Ok(wanted.map(|(_, file)| file).collect())
}

/// Finds what stands before the text model's tensor names. If the names show a quantisation that
/// the config does not, it is looked for elsewhere or refused.
fn survey<T>(
    files: &Files,
    tensors: &BTreeMap<String, T>,
    with_head: bool,
    quantisation: &mut Option<Quantisation>,
) -> Result<Prefixes> {
    let names = tensors.keys().map(String::as_str);
    if quantisation.is_none()
        && let Some(name) = names.clone().find(|name| weight_of(name).is_some())
    {
        let fault = format!("the model is quantised (it has {name}), {UNDESCRIBED}; {USE_ANOTHER}");
        *quantisation =
            Some(Quantisation::read_early_gptq(files)?.ok_or_else(|| files.error(fault))?);
    }
    Prefixes::find(names, with_head).ok_or_else(|| {
        files.error(format!(
            "no tensor is named {EMBEDDING}.weight; save the model with transformers"
        ))
    })
}
