//! A file's tensors, with the names and the values that they have in transformers.

use std::collections::BTreeSet;
use std::hash::Hasher;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::Gguf;
use super::encodings::Encoding;
use super::names::{self, HEAD, JOINED, Name};
use super::order::{Order, ValueHeads};
use crate::checkpoint::mapping::{Mapped, hash_samples};
use crate::checkpoint::{
    BlockKind, Description, Element, FeedForwardKind, KeySource, MixerKind, QuantisedRow, Source,
    Tensor, Weights,
};
use crate::error::Result;

pub(in crate::checkpoint) struct GgufWeights {
    gguf: Arc<Gguf>,
    model: Description,
    /// The file's tensors that have been asked for.
    used: Mutex<BTreeSet<String>>,
}

/// Where one of transformers' tensors lies in one of the file's.
struct Place {
    stored: String,
    /// The length of the stored tensor's first axis, after that of the experts.
    length: usize,
    /// The index along that axis at which the wanted tensor starts.
    start: usize,
}

/// Little-endian bytes that a tensor owns.
fn vector(values: impl Iterator<Item = f32>) -> Tensor<'static> {
    Tensor::plain(Element::F32, Vec::from_iter(values.flat_map(f32::to_le_bytes)))
}

impl Gguf {
    /// Takes some rows of a stored tensor, after checking its shape. Row i of the result is row
    /// `source(i)` of those.
    pub(super) fn rows(
        &self,
        name: &str,
        shape: &[usize],
        rows: Range<usize>,
        source: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) -> Result<Tensor<'_>, String> {
        let Some((part, stored)) = self.stored(name) else {
            return Err(format!("tensor {name} of shape {shape:?} is missing"));
        };
        // The converter and llama-quantize drop some axes of length 1.
        let is_long = |length: &&usize| **length != 1;
        let fits = stored.shape.iter().filter(is_long).eq(shape.iter().filter(is_long));
        let columns = shape.last().copied().unwrap_or(1);
        let Some(size) = stored.encoding.row_bytes(columns).filter(|_| fits) else {
            let found = &stored.shape;
            return Err(format!(
                "tensor {name} has shape {found:?} where its keys imply {shape:?}"
            ));
        };
        let start = stored.range.start;
        let bytes =
            Mapped { map: &part.map, range: start + rows.start * size..start + rows.end * size };
        Ok(match stored.encoding {
            Encoding::Plain(element) => {
                let read = move |row, to: &mut [u8]| {
                    to.copy_from_slice(&bytes.as_ref()[source(row) * size..][..size]);
                };
                Tensor::Plain { element, read: Box::new(read) }
            }
            Encoding::Blocks(blocks) => {
                let read = move |row, to: &mut QuantisedRow| {
                    blocks.read_row(&bytes.as_ref()[source(row) * size..][..size], to);
                };
                Tensor::Quantised { scheme: blocks.scheme, read: Box::new(read) }
            }
        })
    }
}

impl GgufWeights {
    pub fn new(gguf: Arc<Gguf>, model: Description) -> Self {
        Self { gguf, model, used: Mutex::default() }
    }

    /// Whether a sound file may hold this tensor although the blocks were loaded without it.
    fn may_be_unused(&self, name: &str, used: &BTreeSet<String>) -> bool {
        let Some((block, rest)) = names::in_block(name) else { return names::is_read_apart(name) };
        // Blocks past the model's own were checked when the file was opened.
        let Some(kind) = self.model.blocks.get(block) else { return true };
        let Some((module, ending)) = names::split_ending(rest) else { return false };
        let shares_keys = matches!(kind.mixer, MixerKind::Attention(it) if matches!(it.keys, KeySource::Block(_)));
        let is_used = |piece: &&str| used.contains(&format!("blk.{block}.{piece}{ending}"));
        // A file may have a joined tensor beside its pieces.
        let is_copy = JOINED.iter().any(|it| it.0 == module && it.1.iter().all(is_used));
        is_copy || shares_keys && ["attn_k", "attn_v", "attn_k_norm"].contains(&module)
    }

    fn find(&self, wanted: &str, shape: &[usize]) -> Result<Tensor<'_>, String> {
        let names = names::translate(wanted);
        let present = names.iter().find(|name| self.gguf.has(&name.to_string()));
        let name = *present.or(names.last()).ok_or(format!("GGUF has no tensor for {wanted}"))?;
        let block = name.block.and_then(|block| self.model.blocks.get(block));
        let (&count, inner) = shape.split_first().unwrap_or((&1, &[]));
        let Place { stored, length, start } = self.place(name, block, count);
        self.used.lock().unwrap_or_else(PoisonError::into_inner).insert(stored.clone());
        let (expert, experts) = match (name.expert, block.map(|it| it.feed_forward)) {
            (Some(expert), Some(FeedForwardKind::Mixture(kind))) => (expert, Some(kind.experts)),
            _ => (0, None),
        };
        let stored_shape = [experts.as_slice(), &[length], inner].concat();
        let interleaves = self.gguf.architecture.interleaves_pairs;
        let order =
            block.map_or(Order::Same, |it| Order::of_rows(name.module, &it.mixer, interleaves));

        if inner.is_empty() {
            let row = self.gguf.rows(&stored, &stored_shape, expert..expert + 1, |row| row)?;
            let values = row.values(0, length);
            let values = (0..count).map(|index| values[start + order.source(index)]);
            return Ok(vector(values.map(|value| self.original(name, value))));
        }
        let first = expert * length + start;
        let rows = first..first + count;
        let tensor = self.gguf.rows(&stored, &stored_shape, rows, move |row| order.source(row))?;
        Ok(match block.and_then(|it| ValueHeads::of_columns(name.module, &it.mixer)) {
            Some(heads) => heads.restore_columns(tensor),
            None => tensor,
        })
    }

    /// Finds a tensor whose first axis has `count` entries, alone or joined to others.
    fn place(&self, name: Name, block: Option<&BlockKind>, count: usize) -> Place {
        let alone = Place { stored: name.to_string(), length: count, start: 0 };
        let Some(block) = block.filter(|_| !self.gguf.has(&alone.stored)) else { return alone };
        let rows_of = |module: &&str| match (block.mixer, *module) {
            _ if *module == name.module => count,
            (MixerKind::Attention(it), "attn_q") => self.model.heads * it.head_width,
            (MixerKind::Attention(it), "attn_k" | "attn_v") => it.kv_heads * it.head_width,
            (MixerKind::Delta(it), "attn_gate") => it.value_heads * it.value_width,
            (MixerKind::Delta(it), "attn_qkv") => {
                2 * it.key_heads * it.key_width + it.value_heads * it.value_width
            }
            _ => count,
        };
        let joined = JOINED.iter().find_map(|&(module, pieces)| {
            let before = &pieces[..pieces.iter().position(|&it| it == name.module)?];
            Some(Place {
                stored: Name { module, ..name }.to_string(),
                length: pieces.iter().map(rows_of).sum(),
                start: before.iter().map(rows_of).sum(),
            })
        });
        joined.filter(|it| self.gguf.has(&it.stored)).unwrap_or(alone)
    }

    /// Undoes what the converter has done to an entry of a vector.
    fn original(&self, name: Name, value: f32) -> f32 {
        match name.module {
            // The file has -exp(A_log).
            "ssm_a" => (-value).ln(),
            // This is the one norm whose weights no family stores minus one.
            "ssm_norm" => value,
            module if module.contains("norm") => value - self.model.norm_offset,
            _ => value,
        }
    }
}

impl Source for GgufWeights {
    fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        self.find(name, shape).map_err(|fault| self.gguf.refusal(&fault))
    }
}

impl Weights for GgufWeights {
    fn has_head(&self) -> bool {
        self.gguf.has(HEAD)
    }

    fn weight_element(&self) -> Element {
        let matrices = self.gguf.tensors().filter(|(name, _, stored)| {
            let is_of_blocks = name.starts_with("blk.") || *name == names::BLOCK_INPUTS_PROJECTION;
            is_of_blocks && stored.shape.len() > 1 && !name.contains("conv1d")
        });
        let elements = matrices.map(|(_, _, stored)| match stored.encoding {
            Encoding::Plain(element) => element,
            Encoding::Blocks(_) => Element::F32,
        });
        elements.reduce(|a, b| if a == b { a } else { Element::F32 }).unwrap_or(Element::F32)
    }

    fn refuse_unused(&self) -> Result<()> {
        let used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let mut unused = self.gguf.places.keys().filter(|name| !used.contains(*name));
        match unused.find(|name| !self.may_be_unused(name, &used)) {
            Some(name) => {
                Err(self.gguf.refusal(&format!("its tensor {name} has no place in the model")))
            }
            None => Ok(()),
        }
    }

    fn is_quantised(&self) -> bool {
        true
    }

    fn fingerprint(&self) -> String {
        let mut hash = fnv::FnvHasher::default();
        for (name, part, stored) in self.gguf.tensors() {
            hash.write(serde_json::json!([name, stored.kind, stored.shape]).to_string().as_bytes());
            hash_samples(&part.map, stored.range.clone(), &mut hash);
        }
        format!("{:016x}", hash.finish())
    }
}
