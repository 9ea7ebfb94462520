//! Quantised weights. Each is stored as several tensors: its codes, its scales, and perhaps more.
//!
//! All are checked when the files are opened, so that reading a row cannot fail.

mod check;
mod method;
mod read;
#[cfg(test)]
mod tests;

pub(in crate::checkpoint) use self::method::is_set;
pub(super) use self::method::{Quantisation, USE_ANOTHER};
use super::store::Entry;
use crate::checkpoint::Levels;

/// What AWQ, GPTQ and bitsandbytes put after a module's name.
const MODULE_ENDINGS: [&str; 5] = [".qweight", ".qzeros", ".scales", ".g_idx", ".weight.absmax"];
/// What the other formats put after a weight's name.
const WEIGHT_ENDINGS: [&str; 6] =
    ["_scale", "_scale_inv", "_scales", "_packed", "_blocks", "_zero_point"];

/// One matrix, or one for each expert of a block.
pub(super) struct Packed {
    /// The length of every part's first axis, if that counts experts.
    pub experts: Option<usize>,
    parts: Parts,
    form: Form,
}

#[derive(Clone)]
struct Parts {
    packing: Packing,
    codes: Entry,
    scales: Entry,
    zeros: Option<Entry>,
    /// The group of each column.
    groups: Option<Entry>,
    /// One number by which all scales are divided.
    divisor: Option<Entry>,
    /// The numbers of rows and columns, where the codes' shape does not show them.
    shape: Option<Entry>,
}

/// How the codes lie. Codes that are shorter than a byte follow each other from its lowest bit up.
#[derive(Clone, Copy, PartialEq)]
enum Packing {
    /// Row after row.
    Rows,
    /// The same, but the stored shape has an axis for a row's groups and one for a group's bytes.
    Blocks,
    /// Each row is a run of 32-bit words, and that matrix of words is transposed. So are the scales.
    Gptq { lowers_zeros: bool },
    /// A word holds one column of eight rows, and that matrix is transposed. So are the scales.
    Awq,
}

/// What one matrix's parts amount to.
#[derive(Clone, Copy)]
struct Form {
    rows: usize,
    columns: usize,
    levels: Levels,
    /// How many rows and how many columns share a scale, neither more than there are.
    block: [usize; 2],
    /// Whether a group's columns are not neighbours, as after GPTQ's "act-order".
    is_scattered: bool,
}

impl Packed {
    /// The rows and columns of one matrix.
    pub fn shape(&self) -> [usize; 2] {
        [self.form.rows, self.form.columns]
    }

    /// Whether it has a row for each output even where plain numbers would have a column.
    pub fn is_never_transposed(&self) -> bool {
        self.parts.packing == Packing::Blocks
    }
}

impl Parts {
    /// Gives `None` unless every part has a first axis of this length, and the expert is on it.
    fn of_expert(&self, expert: usize, experts: usize) -> Option<Self> {
        let slice = |it: &Entry| it.slice(expert).filter(|_| it.shape[0] == experts);
        let optional =
            |it: &Option<Entry>| it.as_ref().map_or(Some(None), |it| slice(it).map(Some));
        Some(Self {
            packing: self.packing,
            codes: slice(&self.codes)?,
            scales: slice(&self.scales)?,
            zeros: optional(&self.zeros)?,
            groups: optional(&self.groups)?,
            divisor: optional(&self.divisor)?,
            shape: optional(&self.shape)?,
        })
    }
}

impl Form {
    /// The numbers of rows and columns of scales.
    fn grid(&self) -> [usize; 2] {
        [self.rows.div_ceil(self.block[0]), self.columns.div_ceil(self.block[1])]
    }
}

/// Whether a name is that of a matrix, or of a stack of experts' matrices.
pub(super) fn is_weight(name: &str) -> bool {
    name.ends_with(".weight") || name.ends_with("_proj")
}

/// The name of the weight that a tensor is a part of, if its own name shows quantisation.
pub(super) fn weight_of(part: &str) -> Option<String> {
    let module = MODULE_ENDINGS.iter().find_map(|ending| part.strip_suffix(ending));
    let weight = WEIGHT_ENDINGS.iter().find_map(|ending| part.strip_suffix(ending));
    module.map(|it| format!("{it}.weight")).or(weight.filter(|it| is_weight(it)).map(Into::into))
}
