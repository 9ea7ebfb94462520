//! A model's weights with an adapter's changes, which are made in f32 as each row is read.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::sync::{Mutex, PoisonError};

use super::changes::{Change, Update, changes};
use super::settings::Settings;
use super::{MERGE_IT, TENSORS};
use crate::checkpoint::tensors::{Entry, Store};
use crate::checkpoint::{Description, Element, Files, Source, Tensor, Weights};
use crate::error::{Error, Result};

const EMBEDDING: &str = "embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

struct Merged {
    base: Box<dyn Weights>,
    /// The adapter's directory or id.
    name: String,
    store: Store,
    changes: BTreeMap<String, Change>,
    /// Whether the base's head is its embedding, and the adapter makes the two differ.
    unties_head: bool,
    /// The changed tensors that have been asked for.
    used: Mutex<BTreeSet<String>>,
}

/// Merges the files' adapter, if they have one, into a model's weights.
pub(in crate::checkpoint) fn merge(
    files: &Files,
    base: Box<dyn Weights>,
    with_head: bool,
) -> Result<Box<dyn Weights>> {
    let Some(adapter) = files.adapter.as_deref() else { return Ok(base) };
    let settings = Settings::required(adapter)?;
    let path = adapter.optional(TENSORS)?.ok_or_else(|| {
        adapter.error(format!(
            "there is no {TENSORS} (.bin files are not read); save it again with PEFT"
        ))
    })?;
    let store = Store::open(&[path])?;
    let mut changes = changes(&store, &settings)
        .map_err(|fault| adapter.error(format!("{fault}; save it again, or {MERGE_IT}")))?;
    if changes.is_empty() {
        return Err(adapter.error("it changes nothing in the text model; use its base alone"));
    }
    // A module that the model never runs gets no gradient, and later files may leave it out.
    changes.retain(|_, change| !is_untrained(&store, change));
    let unties_head = with_head
        && !base.has_head()
        && [EMBEDDING, HEAD].iter().any(|&name| changes.contains_key(name))
        && Description::read(files)?.is_tied;
    let (name, used) = (adapter.name().into(), Mutex::default());
    let merged = Merged { base, name, store, changes, unties_head, used };
    merged.check_fit(with_head)?;
    Ok(Box::new(merged))
}

fn is_untrained(store: &Store, change: &Change) -> bool {
    let Some(Update::Product { b, lengths: None, .. }) = &change.update else { return false };
    change.replacement.is_none() && store.bytes(b).as_ref().iter().all(|&byte| byte == 0)
}

fn is_of_head(name: &str) -> bool {
    name.starts_with("lm_head.")
}

impl Merged {
    /// Checks, without reading them, that the model has the tensors that the adapter changes.
    fn check_fit(&self, with_head: bool) -> Result<()> {
        for (name, change) in self.changes.iter().filter(|(name, _)| with_head || !is_of_head(name))
        {
            self.in_base(name, &change.shape).map_err(|error| {
                self.error(format!(
                    "it does not fit the model. If it was made for this one, as with added tokens, \
                     {MERGE_IT}. The model's side: {error}"
                ))
            })?;
        }
        Ok(())
    }

    fn error(&self, message: String) -> Error {
        Error::Model(format!("the adapter {}: {message}", self.name))
    }

    /// As in PEFT, a tied head takes no part in the embedding's update, nor in its trained copy.
    fn in_base(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        if name != HEAD || !self.unties_head {
            return self.base.get(name, shape);
        }
        let shared = self.changes.get(EMBEDDING).filter(|it| it.is_shared && it.shape == shape);
        match shared.and_then(|it| it.replacement.as_ref()) {
            Some(entry) => Ok(self.tensor(entry)),
            None => self.base.get(EMBEDDING, shape),
        }
    }

    fn tensor(&self, entry: &Entry) -> Tensor<'_> {
        let element = entry.element().expect("other types are refused when the changes are sorted");
        Tensor::plain(element, self.store.bytes(entry))
    }

    fn values(&self, entry: &Entry) -> Vec<f32> {
        self.tensor(entry).values(0, entry.shape.iter().product())
    }

    fn transposed(&self, entry: &Entry) -> Vec<f32> {
        let (values, rows, columns) = (self.values(entry), entry.shape[0], entry.shape[1]);
        (0..values.len()).map(|at| values[at % rows * columns + at / rows]).collect()
    }

    fn updated<'a>(&self, base: Tensor<'a>, update: &Update, scale: f32) -> Tensor<'a> {
        // What is added is `left`, a row for each of the tensor's, times `right`.
        let (left, right, rank, lengths) = match update {
            Update::Product { a, b, lengths } => {
                let lengths = lengths.as_ref().map(|it| self.values(it));
                (self.values(b), self.values(a), a.shape[0], lengths)
            }
            Update::TransposedProduct { a, b } => {
                (self.transposed(a), self.transposed(b), a.shape[0], None)
            }
            Update::Vector(bias) => (vec![1.0], self.values(bias), 1, None),
        };
        let columns = right.len() / rank;
        let read = move |row: usize, to: &mut [u8]| {
            let mut values = vec![0.0; columns];
            for (factor, line) in left[row * rank..][..rank].iter().zip(right.chunks(columns)) {
                values.iter_mut().zip(line).for_each(|(sum, entry)| *sum += factor * entry);
            }
            for (value, own) in values.iter_mut().zip(base.values(row, columns)) {
                *value = own + scale * *value;
            }
            if let Some(lengths) = &lengths {
                let length = values.iter().map(|&it| f64::from(it).powi(2)).sum::<f64>().sqrt();
                let factor = lengths[row] / length as f32;
                values.iter_mut().for_each(|value| *value *= factor);
            }
            to.copy_from_slice(bytemuck::cast_slice(&values));
        };
        Tensor::Plain { element: Element::F32, read: Box::new(read) }
    }
}

impl Source for Merged {
    fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        let base = self.in_base(name, shape)?;
        let Some(change) = self.changes.get(name) else { return Ok(base) };
        if change.shape != shape {
            let own = &change.shape;
            return Err(self.error(format!("its {name} is {own:?}, not {shape:?}; {MERGE_IT}")));
        }
        self.used.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into());
        let base = change.replacement.as_ref().map_or(base, |entry| self.tensor(entry));
        Ok(match &change.update {
            Some(update) => self.updated(base, update, change.scale),
            None => base,
        })
    }
}

impl Weights for Merged {
    fn has_head(&self) -> bool {
        self.unties_head || self.base.has_head()
    }

    fn weight_element(&self) -> Element {
        Element::F32
    }

    fn is_quantised(&self) -> bool {
        self.base.is_quantised()
    }

    fn fingerprint(&self) -> String {
        let mut hash = fnv::FnvHasher::default();
        hash.write(self.base.fingerprint().as_bytes());
        hash.write(self.adapter_fingerprint().unwrap_or_default().as_bytes());
        format!("{:016x}", hash.finish())
    }

    fn adapter_fingerprint(&self) -> Option<String> {
        let mut hash = fnv::FnvHasher::default();
        self.store.sample(&mut hash);
        self.changes.values().for_each(|change| hash.write(&change.scale.to_le_bytes()));
        Some(format!("{:016x}", hash.finish()))
    }

    fn refuse_unused(&self) -> Result<()> {
        let used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        // The head and the last norm are loaded later, if at all.
        let is_due = |name: &&String| *name != HEAD && *name != "norm.weight";
        match self.changes.keys().filter(is_due).find(|name| !used.contains(*name)) {
            Some(name) => {
                Err(self.error(format!("its {name} has no place in the model; {MERGE_IT}")))
            }
            None => self.base.refuse_unused(),
        }
    }
}
