//! Unpacks a quantised [`Sliver`] in registers, to f32 or to [block fixed point](super::fixed).
//!
//! The work goes by *units* of 16 inputs, which lie within one group. A unit is four *quads*, and a
//! quad is a word for each output, with the codes of four inputs as its bytes.

use std::ops::Range;
use std::slice::ChunksExact;

use bytemuck::{Zeroable, pod_read_unaligned};

use super::Isa;
use super::exp::ROUNDER;
use super::fixed::BLOCK;
use super::isa::vectorize;
use super::lanes::F32;
use super::sliver::{Coding, FLOATS, Sliver, SliverLayout, TABLE};
use super::words::{Integers, Words};
use crate::backend::ALIGN;
use crate::backend::packed::FactorPlaces;
use crate::checkpoint::{Offsets, SUPERBLOCK, Scaling};

pub(super) const UNIT: usize = ALIGN;

/// Evaluates `$body` with `$KIND` as a constant that equals a [`Coding::kind`].
macro_rules! by_kind {
    ($kind:expr, $KIND:ident => $body:expr) => {{
        use $crate::backend::cpu::sliver::{FLOATS, TABLE};
        by_kind!($kind, $KIND => $body, 2, 3, 4, 5, 6, 7, 8, TABLE, FLOATS)
    }};
    ($kind:expr, $KIND:ident => $body:expr, $($value:tt),*) => {
        match $kind {
            $($value => {
                const $KIND: usize = $value;
                $body
            })*
            _ => unreachable!("a code has from 2 to 8 bits"),
        }
    };
}

pub(super) use by_kind;

/// The most units, and so the most groups, that a block has a part of.
const BLOCK_UNITS: usize = BLOCK / UNIT;

/// Reads a quantised sliver, at most one [`BLOCK`] at a time. The factors of a block's groups are
/// worked out first, so that a unit takes the same steps in every scaling.
pub(super) struct Unpacker<'a, S: Integers> {
    simd: S,
    bytes: &'a [u8],
    layout: &'a SliverLayout,
    coding: &'a Coding,
    /// The first unit of the inputs that it has turned to, and that unit's group.
    first_unit: usize,
    first_group: usize,
    /// For each of their groups, what a byte is multiplied by, and what is then added.
    factors: &'a mut Factors<S>,
}

pub(super) type Factors<S> = [[<S as pulp::Simd>::u32s; 2]; BLOCK_UNITS];

impl<'a, S: Integers> Unpacker<'a, S> {
    /// Gives `None` for a plain sliver. `factors` is scratch memory.
    #[inline(always)]
    pub fn new(
        simd: S,
        Sliver { layout, bytes }: Sliver<'a>,
        factors: &'a mut Factors<S>,
    ) -> Option<Self> {
        let coding = layout.coding.as_ref()?;
        Some(Self { simd, bytes, layout, coding, first_unit: 0, first_group: 0, factors })
    }

    pub fn kind(&self) -> usize {
        self.coding.kind
    }

    /// So many items of `size` bytes of each row, from this place on.
    #[inline(always)]
    fn items(&self, place: usize, size: usize, items: Range<usize>) -> ChunksExact<'a, u8> {
        let (start, size) = (place * S::F32_LANES, size * S::F32_LANES);
        self.bytes[start + items.start * size..start + items.end * size].chunks_exact(size)
    }

    /// The item of `size` bytes that each row has at this place.
    #[inline(always)]
    fn item(&self, place: usize, size: usize) -> &'a [u8] {
        // The casts spare a check for overflow. A row is far shorter than 4 GiB.
        let start = place as u32 as usize * S::F32_LANES;
        &self.bytes[start..start + size * S::F32_LANES]
    }

    #[inline(always)]
    fn words(&self, raw: S::u32s) -> Words<S> {
        Words { simd: self.simd, raw }
    }

    /// Hands `visit` the scales or the minimums of these groups, each with its entry of `factors`.
    #[inline(always)]
    fn for_each_factor(
        &mut self,
        places: FactorPlaces,
        groups: Range<usize>,
        visit: impl Fn(F32<S>, &mut [S::u32s; 2]),
    ) {
        let simd = self.simd;
        match self.coding.scheme.scaling {
            Scaling::F16 => {
                for (bytes, to) in self.items(places.values, 2, groups).zip(&mut *self.factors) {
                    visit(F32 { simd, raw: simd.load_f16s(bytes) }, to);
                }
            }
            Scaling::F32 => {
                for (bytes, to) in self.items(places.values, 4, groups).zip(&mut *self.factors) {
                    visit(F32 { simd, raw: pod_read_unaligned(bytes) }, to);
                }
            }
            Scaling::Nested => {
                let at = places.values + 2 * (self.first_unit / (SUPERBLOCK / UNIT));
                let outer = F32 { simd, raw: simd.load_f16s(self.item(at, 2)) };
                for (bytes, to) in self.items(places.multiples, 1, groups).zip(&mut *self.factors) {
                    visit(outer * Words { simd, raw: simd.load_i8s(bytes) }.converted(), to);
                }
            }
        }
    }

    /// Turns to some inputs within one block, and gives the number of their groups. A weight is
    /// `scale * (level - centre) + offset`, and `finish` makes a group's factors of those two.
    #[inline(always)]
    fn start(
        &mut self,
        inputs: Range<usize>,
        finish: impl Fn(F32<S>, F32<S>) -> [S::u32s; 2],
    ) -> usize {
        let (simd, row) = (self.simd, &self.layout.row);
        self.first_unit = inputs.start / UNIT;
        let groups = row.group_of(self.first_unit)..row.group_of(inputs.end / UNIT - 1) + 1;
        self.first_group = groups.start;
        let centre = F32::splat(simd, self.coding.centre);
        // What a group has beside its scale waits in its factors.
        match self.coding.scheme.offsets {
            Offsets::None => {}
            Offsets::Zeros => {
                for (bytes, to) in self.items(row.zeros, 1, groups.clone()).zip(&mut *self.factors)
                {
                    let zero = (Words { simd, raw: simd.load_i8s(bytes) } & 0xff).converted();
                    to[1] = Words::bits_of(zero).raw;
                }
            }
            Offsets::Minimums => self.for_each_factor(
                row.minimums,
                groups.clone(),
                #[inline(always)]
                |minimum, to| to[1] = Words::bits_of(minimum).raw,
            ),
        }
        let offsets = self.coding.scheme.offsets;
        self.for_each_factor(
            row.scales,
            groups.clone(),
            #[inline(always)]
            |scale, to| {
                let other = Words { simd, raw: to[1] }.reinterpreted();
                let offset = match offsets {
                    Offsets::None => scale * centre,
                    Offsets::Zeros => scale * (centre - other),
                    Offsets::Minimums => scale * centre - other,
                };
                *to = finish(scale, offset);
            },
        );
        groups.len()
    }

    /// The largest multiplier or offset that these inputs of one block have at a gain of 1.
    #[inline(always)]
    pub fn largest_factor(&mut self, inputs: Range<usize>) -> S::f32s {
        let (simd, step) = (self.simd, F32::splat(self.simd, multiplier_step(self.coding)));
        let groups = self.start(
            inputs,
            #[inline(always)]
            |scale, offset| [Words::bits_of(scale * step).raw, Words::bits_of(offset).raw],
        );
        let mut largest = simd.splat_f32s(0.0);
        for &factor in bytemuck::cast_slice(&self.factors[..groups]) {
            largest = simd.max_f32s(largest, simd.abs_f32s(factor));
        }
        largest
    }

    /// Turns to some inputs within one block, for [`Self::floats`].
    #[inline(always)]
    pub fn start_floats(&mut self, inputs: Range<usize>) {
        // A byte is converted at the top of its word, where it is 2²⁴ times as large.
        let step = if self.kind() == FLOATS { 1.0 } else { self.coding.step / (1 << 24) as f32 };
        let step = F32::splat(self.simd, step);
        self.start(
            inputs,
            #[inline(always)]
            |scale, offset| [Words::bits_of(scale * step).raw, Words::bits_of(offset).raw],
        );
    }

    /// Turns to a block, for [`Self::pairs`], and gives its scales.
    #[inline(always)]
    pub fn start_pairs(&mut self, block: usize) -> F32<S> {
        let Self { simd, layout, .. } = *self;
        let gain = simd.load_u16s(self.item(layout.gains + 2 * block, 2));
        let (gain, rounder) = ((self.words(gain) << 16).reinterpreted(), F32::splat(simd, ROUNDER));
        let scale_gain = gain * F32::splat(simd, multiplier_step(self.coding));
        let is_floats = self.kind() == FLOATS;
        self.start(
            block * BLOCK..layout.row.columns.min((block + 1) * BLOCK),
            #[inline(always)]
            |scale, offset| {
                let addend = Words::bits_of(offset.mul_add(gain, rounder));
                if is_floats {
                    return [Words::bits_of(scale * gain).raw, addend.raw];
                }
                let multiplier = Words::bits_of(scale.mul_add(scale_gain, rounder));
                [paired(multiplier, multiplier).raw, paired(addend, addend).raw]
            },
        );
        F32::splat(simd, 1.0) / gain
    }

    /// The quads of a unit. Their bytes are those that [`Coding`] describes, or 8-bit floats.
    #[inline(always)]
    fn quads<const KIND: usize>(&self, unit: usize) -> [Words<S>; 4] {
        let (simd, columns) = (self.simd, self.layout.row.columns);
        let mut quads = [self.words(simd.splat_u32s(0)); 4];
        // A table's index stays at the bottom of its byte, and an integer goes to the top.
        let lowest = if KIND == TABLE { 0 } else { 8 - KIND % 16 };
        if KIND & 8 != 0 {
            let words: [S::u32s; 4] = pod_read_unaligned(self.item(16 * unit, 16));
            for (quad, word) in quads.iter_mut().zip(words) {
                *quad = self.words(word);
            }
        }
        if KIND & 4 != 0 {
            let words: [S::u32s; 2] = pod_read_unaligned(self.item(8 * unit, 8));
            for (at, quad) in quads.iter_mut().enumerate() {
                *quad = moved(self.words(words[at / 2]), 4, at % 2 * 4, lowest);
            }
        }
        if KIND & 2 != 0 {
            let word =
                self.words(pod_read_unaligned(self.item(columns * (KIND & 4) / 8 + 4 * unit, 4)));
            for (at, quad) in quads.iter_mut().enumerate() {
                *quad = *quad | moved(word, 2, 2 * at, lowest + (KIND & 4));
            }
        }
        if KIND & 1 != 0 {
            let half =
                self.words(simd.load_u16s(self.item(columns * (KIND & 6) / 8 + 2 * unit, 2)));
            let word = half | half << 12;
            for (at, quad) in quads.iter_mut().enumerate() {
                *quad = *quad | moved(word, 1, at, 7);
            }
        }
        if KIND == TABLE {
            for quad in &mut quads {
                quad.raw = simd.look_up(self.coding.table, quad.raw);
            }
        }
        quads
    }

    #[inline(always)]
    fn factors_of(&self, unit: usize) -> [S::u32s; 2] {
        self.factors[(self.layout.row.group_of(unit) - self.first_group) % BLOCK_UNITS]
    }

    /// The weights in f32 of a unit among the inputs that it has turned to.
    #[inline(always)]
    pub fn floats<const KIND: usize>(&self, unit: usize) -> [S::f32s; UNIT] {
        let [scale, offset] = self.factors_of(unit);
        let (scale, offset) =
            (self.words(scale).reinterpreted(), self.words(offset).reinterpreted());
        let mut weights = [scale.raw; UNIT];
        for (weights, quad) in
            weights.as_chunks_mut::<4>().0.iter_mut().zip(self.quads::<KIND>(unit))
        {
            // The shifts take the inputs' bytes, in their order, to the top of the word.
            for (weight, shift) in weights.iter_mut().zip([24, 8, 16, 0]) {
                let byte = (quad << shift) & 0xff00_0000;
                let level = if KIND == FLOATS { byte.small_floats(4) } else { byte.converted() };
                *weight = level.mul_add(scale, offset).raw;
            }
        }
        weights
    }

    /// The weights in fixed point, two inputs to a word, of a unit of the block that it has turned
    /// to.
    #[inline(always)]
    pub fn pairs<const KIND: usize>(&self, unit: usize) -> [S::u32s; UNIT / 2] {
        let (simd, [multiplier, addend]) = (self.simd, self.factors_of(unit));
        let mut pairs = [addend; UNIT / 2];
        if KIND == FLOATS {
            // Their offset has the rounder in it, which leaves each integer in its low bits.
            let rounded: [[S::u32s; 2]; UNIT / 2] = bytemuck::cast(self.floats::<KIND>(unit));
            for (pair, [first, second]) in pairs.iter_mut().zip(rounded) {
                *pair = paired(self.words(first), self.words(second)).raw;
            }
            return pairs;
        }
        for (pairs, quad) in pairs.as_chunks_mut().0.iter_mut().zip(self.quads::<KIND>(unit)) {
            let (low, high) = (simd.raise_low_bytes(quad.raw), (quad & 0xff00_ff00).raw);
            *pairs = [
                simd.scale_halves(low, multiplier, addend),
                simd.scale_halves(high, multiplier, addend),
            ];
        }
        pairs
    }
}

/// What a scale is multiplied by, beside the gain, for [`Integers::scale_halves`]. That divides by
/// 2¹⁵, and a byte at the top of its half is 2⁸ times as large.
#[inline(always)]
fn multiplier_step(coding: &Coding) -> f32 {
    if coding.kind == FLOATS { 0.0 } else { coding.step * 128.0 }
}

/// Takes `width` bits of each byte from bit `from` to bit `to`, and clears the others.
#[inline(always)]
fn moved<S: Integers>(word: Words<S>, width: usize, from: usize, to: usize) -> Words<S> {
    let shifted = if to >= from { word << (to - from) as u32 } else { word >> (from - to) as u32 };
    shifted & ((((1 << width) - 1) << to) * 0x0101_0101)
}

/// Joins the low halves of two words.
#[inline(always)]
fn paired<S: Integers>(low: Words<S>, high: Words<S>) -> Words<S> {
    (low & 0xffff) | high << 16
}

/// Writes some inputs of a quantised sliver in f32, as every `stride`-th vector of `to`.
pub(super) fn widen_sliver(
    isa: Isa,
    sliver: Sliver,
    inputs: Range<usize>,
    to: &mut [f32],
    stride: usize,
) {
    #[inline(always)]
    fn with<S: Integers>(
        simd: S,
        sliver: Sliver,
        inputs: Range<usize>,
        to: &mut [f32],
        stride: usize,
    ) {
        let factors = &mut Zeroable::zeroed();
        let mut from = Unpacker::new(simd, sliver, factors).expect("the sliver is quantised");
        let to: &mut [S::f32s] = bytemuck::cast_slice_mut(to);
        for block in inputs.start / BLOCK..inputs.end.div_ceil(BLOCK) {
            let (start, end) =
                (inputs.start.max(block * BLOCK), inputs.end.min((block + 1) * BLOCK));
            from.start_floats(start..end);
            by_kind!(from.kind(), KIND => for unit in start / UNIT..end / UNIT {
                let to = &mut to[(unit * UNIT - inputs.start) * stride..][..=(UNIT - 1) * stride];
                for (at, weights) in from.floats::<KIND>(unit).into_iter().enumerate() {
                    to[at * stride] = weights;
                }
            });
        }
    }
    vectorize!(isa, |simd| with(simd, sliver, inputs, to, stride));
}
