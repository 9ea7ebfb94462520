//! What is known at loading about the size of a tensor's values. A backend that rounds them to a
//! narrow range chooses its scales by this.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Magnitude {
    /// A bound that no value exceeds, whatever the input.
    pub bound: f32,
    /// An estimate of the usual value, which outlying weights do not raise. It takes the entries
    /// of a normalised row to be about 1.
    pub typical: f32,
}

impl Magnitude {
    /// The magnitude of a whole whose parts, such as columns, have these. Nine parts in ten are at
    /// least as large as its typical value, leaving out those that are zero.
    pub fn of_all(parts: impl IntoIterator<Item = Self>) -> Self {
        let (mut bound, mut typical) = (0f32, Vec::new());
        for part in parts.into_iter().filter(|part| part.bound != 0.0) {
            bound = if part.bound.is_nan() { f32::INFINITY } else { bound.max(part.bound) };
            typical.push(part.typical);
        }
        if typical.is_empty() {
            return Self::default();
        }
        let tenth = typical.len() / 10;
        Self { bound, typical: *typical.select_nth_unstable_by(tenth, f32::total_cmp).1 }
    }

    /// The magnitude of the product of two values.
    pub fn times(self, other: Self) -> Self {
        Self { bound: self.bound * other.bound, typical: self.typical * other.typical }
    }

    /// The magnitude after a constant is added.
    pub fn plus(self, constant: f32) -> Self {
        Self { bound: self.bound + constant.abs(), typical: self.typical + constant.abs() }
    }
}
