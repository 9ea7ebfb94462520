//! The orders in which the converter leaves rows and columns, and how they are undone.

use crate::checkpoint::{DeltaKind, Factors, MixerKind, QuantisedRow, Scaling, Scheme, Tensor};

#[derive(Clone, Copy)]
pub(super) enum Order {
    Same,
    /// In each head of this width, the two entries that RoPE turns together are neighbours.
    Pairs(usize),
    Values(ValueHeads),
}

/// transformers keeps the value heads of each key head together. The file has the first value head
/// of every key head, then the second of every one, and so on.
#[derive(Clone, Copy)]
pub(super) struct ValueHeads {
    kind: DeltaKind,
    /// The number of entries before the first head.
    start: usize,
    /// The number of entries that each head has.
    width: usize,
}

impl Order {
    /// The order along the first axis of a module's tensors.
    pub fn of_rows(module: &str, mixer: &MixerKind, interleaves_pairs: bool) -> Self {
        match (mixer, module) {
            (MixerKind::Attention(kind), "attn_q" | "attn_k") if interleaves_pairs => {
                Self::Pairs(kind.head_width)
            }
            (&MixerKind::Delta(kind), _) => {
                let (start, width) = match module {
                    "attn_qkv" | "ssm_conv1d" => {
                        (2 * kind.key_heads * kind.key_width, kind.value_width)
                    }
                    "attn_gate" => (0, kind.value_width),
                    "ssm_beta" | "ssm_alpha" | "ssm_a" | "ssm_dt.bias" => (0, 1),
                    _ => return Self::Same,
                };
                Self::Values(ValueHeads { kind, start, width })
            }
            _ => Self::Same,
        }
    }

    /// Gives the file's index for one of transformers'.
    pub fn source(self, index: usize) -> usize {
        match self {
            Self::Same => index,
            Self::Pairs(width) => {
                let (entry, half) = (index % width, width / 2);
                index - entry + 2 * (entry % half) + entry / half
            }
            Self::Values(heads) => heads.source(index),
        }
    }
}

impl ValueHeads {
    /// The order of a module's columns, unless it is transformers'.
    pub fn of_columns(module: &str, mixer: &MixerKind) -> Option<Self> {
        match (mixer, module) {
            (&MixerKind::Delta(kind), "ssm_out") if kind.value_heads != kind.key_heads => {
                Some(Self { kind, start: 0, width: kind.value_width })
            }
            _ => None,
        }
    }

    fn source(self, index: usize) -> usize {
        let Some(offset) = index.checked_sub(self.start) else { return index };
        let DeltaKind { key_heads, value_heads, .. } = self.kind;
        let (head, sharing) = (offset / self.width, value_heads / key_heads);
        let stored = head % sharing * key_heads + head / sharing;
        self.start + stored * self.width + offset % self.width
    }

    /// Copies a row's entries, or anything that each head has equally much of, into transformers'
    /// order.
    fn restore<T: Copy>(self, stored: &[T], to: &mut [T]) {
        let width = stored.len() / self.kind.value_heads;
        for (head, to) in to.chunks_exact_mut(width).enumerate() {
            to.copy_from_slice(&stored[Self { width, ..self }.source(head * width)..][..width]);
        }
    }

    /// Puts a matrix's columns into transformers' order. It stays quantised if a head is a whole
    /// number of groups.
    pub fn restore_columns(self, tensor: Tensor<'_>) -> Tensor<'_> {
        let columns = self.kind.value_heads * self.width;
        match tensor {
            Tensor::Quantised { scheme: stored, read }
                if self.width.is_multiple_of(stored.group) =>
            {
                // Heads leave their superblocks, so each group gets its whole scale, which f32 holds.
                let is_nested = stored.scaling == Scaling::Nested;
                let scheme =
                    if is_nested { Scheme { scaling: Scaling::F32, ..stored } } else { stored };
                let restore_factors = move |from: &Factors, to: &mut Factors| {
                    for (group, value) in to.values.iter_mut().enumerate() {
                        let source = self.source(group * stored.group) / stored.group;
                        *value = from.of_group(stored, source);
                    }
                };
                let read = move |row, to: &mut QuantisedRow| {
                    let mut from = QuantisedRow::new(stored, columns);
                    read(row, &mut from);
                    self.restore(&from.codes, &mut to.codes);
                    restore_factors(&from.scales, &mut to.scales);
                    restore_factors(&from.minimums, &mut to.minimums);
                };
                Tensor::Quantised { scheme, read: Box::new(read) }
            }
            Tensor::Plain { element, read } => {
                let read = move |row, to: &mut [u8]| {
                    let mut from = vec![0; to.len()];
                    read(row, &mut from);
                    self.restore(&from, to);
                };
                Tensor::Plain { element, read: Box::new(read) }
            }
            Tensor::Quantised { .. } => {
                let element = tensor.element();
                let read = move |row, to: &mut [u8]| {
                    self.restore(bytemuck::cast_slice(&tensor.values(row, columns)), to);
                };
                Tensor::Plain { element, read: Box::new(read) }
            }
        }
    }
}
