//! Unpacks a quantised [`Sliver`] in registers, to f32 or to [block fixed point](super::fixed).
//!
//! The work goes by *units* of 16 inputs, which lie within one group. A unit is four *quads*, and a
//! quad is a word for each output, with the codes of four inputs as its bytes.

use std::ops::Range;

use super::Isa;
use super::exp::ROUNDER;
use super::fixed::{BLOCK, LARGEST_NORM};
use super::isa::vectorize;
use super::lanes::F32;
use super::sliver::{Coding, FLOATS, Sliver, TABLE};
use super::words::{Integers, Words};
use crate::backend::ALIGN;
use crate::backend::packed::FactorPlaces;
use crate::checkpoint::{SUPERBLOCK, Scaling};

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

/// A quantised sliver, ready to be read.
#[derive(Clone, Copy)]
pub(super) struct Unpacker<'a, S> {
    simd: S,
    sliver: Sliver<'a>,
    coding: &'a Coding,
}

impl<'a, S: Integers> Unpacker<'a, S> {
    /// Gives `None` for a plain sliver.
    #[inline(always)]
    pub fn new(simd: S, sliver: Sliver<'a>) -> Option<Self> {
        Some(Self { simd, sliver, coding: sliver.layout.coding.as_ref()? })
    }

    pub fn kind(&self) -> usize {
        self.coding.kind
    }

    /// The bytes from the item that each row has at this place.
    #[inline(always)]
    fn at(&self, place: usize) -> &'a [u8] {
        &self.sliver.bytes[place * S::F32_LANES..]
    }

    #[inline(always)]
    fn words(&self, raw: S::u32s) -> Words<S> {
        Words { simd: self.simd, raw }
    }

    /// Reads `N` words of each row.
    #[inline(always)]
    fn load<const N: usize>(&self, place: usize) -> [S::u32s; N] {
        bytemuck::pod_read_unaligned(&self.at(place)[..size_of::<[S::u32s; N]>()])
    }

    /// The scales or the minimums of a group that has this unit.
    #[inline(always)]
    fn factor(&self, places: FactorPlaces, group: usize, unit: usize) -> F32<S> {
        let simd = self.simd;
        match self.coding.scheme.scaling {
            Scaling::F16 => F32 { simd, raw: simd.load_f16s(self.at(places.values + 2 * group)) },
            Scaling::F32 => {
                self.words(self.load::<1>(places.values + 4 * group)[0]).reinterpreted()
            }
            Scaling::Nested => {
                let outer = self.at(places.values + 2 * (unit / (SUPERBLOCK / UNIT)));
                let multiples = self.words(simd.load_i8s(self.at(places.multiples + group)));
                F32 { simd, raw: simd.load_f16s(outer) } * multiples.converted()
            }
        }
    }

    /// Cuts the inputs at the ends of groups. `visit` gets each piece's units, a scale and an offset,
    /// such that a weight is `scale * (level - centre) + offset`.
    #[inline(always)]
    fn for_each_group(
        &self,
        inputs: Range<usize>,
        mut visit: impl FnMut(Range<usize>, F32<S>, F32<S>),
    ) {
        let (simd, row) = (self.simd, &self.sliver.layout.row);
        let group_units = self.coding.scheme.group.min(row.columns) / UNIT;
        let (mut unit, end) = (inputs.start / UNIT, inputs.end / UNIT);
        let mut group = (unit as u32 / group_units as u32) as usize;
        while unit < end {
            let scale = self.factor(row.scales, group, unit);
            let mut centre = F32::splat(simd, self.coding.centre);
            if row.zeros != 0 {
                centre = centre
                    - (self.words(simd.load_i8s(self.at(row.zeros + group))) & 0xff).converted();
            }
            let mut offset = scale * centre;
            if row.minimums.values != 0 {
                offset = offset - self.factor(row.minimums, group, unit);
            }
            group += 1;
            let units = unit..end.min(group * group_units);
            unit = units.end;
            visit(units, scale, offset);
        }
    }

    /// The quads of a unit. Their bytes are those that [`Coding`] describes, or 8-bit floats.
    #[inline(always)]
    fn quads<const KIND: usize>(&self, unit: usize) -> [Words<S>; 4] {
        let (simd, columns) = (self.simd, self.sliver.layout.row.columns);
        let mut quads = [self.words(simd.splat_u32s(0)); 4];
        // A table's index stays at the bottom of its byte, and an integer goes to the top.
        let lowest = if KIND == TABLE { 0 } else { 8 - KIND % 16 };
        if KIND & 8 != 0 {
            for (quad, word) in quads.iter_mut().zip(self.load::<4>(16 * unit)) {
                *quad = self.words(word);
            }
        }
        if KIND & 4 != 0 {
            let words = self.load::<2>(8 * unit);
            for (at, quad) in quads.iter_mut().enumerate() {
                *quad = moved(self.words(words[at / 2]), 4, at % 2 * 4, lowest);
            }
        }
        if KIND & 2 != 0 {
            let word = self.words(self.load::<1>(columns * (KIND & 4) / 8 + 4 * unit)[0]);
            for (at, quad) in quads.iter_mut().enumerate() {
                *quad = *quad | moved(word, 2, 2 * at, lowest + (KIND & 4));
            }
        }
        if KIND & 1 != 0 {
            let half = self.words(simd.load_u16s(self.at(columns * (KIND & 6) / 8 + 2 * unit)));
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

    /// Hands `visit` each unit of these inputs, with its weights in f32.
    #[inline(always)]
    pub fn for_each_floats<const KIND: usize>(
        &self,
        inputs: Range<usize>,
        mut visit: impl FnMut(usize, [S::f32s; UNIT]),
    ) {
        // A byte is converted at the top of its word, where it is 2²⁴ times as large.
        let step = if KIND == FLOATS { 1.0 } else { self.coding.step / (1 << 24) as f32 };
        self.for_each_group(
            inputs,
            #[inline(always)]
            |units, scale, offset| {
                let scale = scale * F32::splat(self.simd, step);
                for unit in units {
                    let mut weights = [scale.raw; UNIT];
                    let quads = weights.as_chunks_mut().0.iter_mut().zip(self.quads::<KIND>(unit));
                    for (weights, quad) in quads {
                        *weights = floats::<S, KIND>(quad, scale, offset);
                    }
                    visit(unit, weights);
                }
            },
        );
    }

    /// Hands `visit` each unit of one block, with its weights in fixed point, two inputs to a word.
    /// It returns the block's scales.
    #[inline(always)]
    pub fn for_each_pairs<const KIND: usize>(
        &self,
        block: usize,
        mut visit: impl FnMut(usize, [S::u32s; UNIT / 2]),
    ) -> F32<S> {
        let (simd, layout) = (self.simd, self.sliver.layout);
        let gain = self.words(simd.load_u16s(self.at(layout.gains + 2 * block))) << 16;
        let (gain, rounder) = (gain.reinterpreted(), F32::splat(simd, ROUNDER));
        let scale_gain = gain * F32::splat(simd, multiplier_step(self.coding));
        self.for_each_group(
            block * BLOCK..layout.row.columns.min((block + 1) * BLOCK),
            #[inline(always)]
            |units, scale, offset| {
                let multiplier = Words::bits_of(scale.mul_add(scale_gain, rounder));
                let multiplier = paired(multiplier, multiplier).raw;
                let offset = offset.mul_add(gain, rounder);
                let addend = paired(Words::bits_of(offset), Words::bits_of(offset)).raw;
                for unit in units {
                    let mut weights = [addend; UNIT / 2];
                    let quads = weights.as_chunks_mut().0.iter_mut().zip(self.quads::<KIND>(unit));
                    for (weights, quad) in quads {
                        *weights = if KIND == FLOATS {
                            let rounded = floats::<S, KIND>(quad, scale * gain, offset);
                            let [a, b, c, d] = bytemuck::cast::<_, [S::u32s; 4]>(rounded);
                            let (first, second) = (self.words(a), self.words(c));
                            [paired(first, self.words(b)).raw, paired(second, self.words(d)).raw]
                        } else {
                            let (low, high) = (simd.raise_low_bytes(quad.raw), quad & 0xff00_ff00);
                            [
                                simd.scale_halves(low, multiplier, addend),
                                simd.scale_halves(high.raw, multiplier, addend),
                            ]
                        };
                    }
                    visit(unit, weights);
                }
            },
        );
        F32::splat(simd, 1.0) / gain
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

/// `scale * byte + offset` for a quad's inputs in their order, each byte at the top of its word.
#[inline(always)]
fn floats<S: Integers, const KIND: usize>(
    quad: Words<S>,
    scale: F32<S>,
    offset: F32<S>,
) -> [S::f32s; 4] {
    let mut weights = [offset.raw; 4];
    for (weight, shift) in weights.iter_mut().zip([24, 8, 16, 0]) {
        let byte = (quad << shift) & 0xff00_0000;
        let level = if KIND == FLOATS { byte.small_floats(4) } else { byte.converted() };
        *weight = level.mul_add(scale, offset).raw;
    }
    weights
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
    fn with<S: Integers>(from: Unpacker<S>, inputs: Range<usize>, to: &mut [f32], stride: usize) {
        let (to, first): (&mut [S::f32s], _) = (bytemuck::cast_slice_mut(to), inputs.start / UNIT);
        by_kind!(from.kind(), KIND => from.for_each_floats::<KIND>(
            inputs,
            #[inline(always)]
            |unit, weights| store_strided(weights, &mut to[(unit - first) * UNIT * stride..], stride),
        ));
    }
    vectorize!(isa, |simd| {
        with(Unpacker::new(simd, sliver).expect("the sliver is quantised"), inputs, to, stride);
    });
}

#[inline(always)]
pub(super) fn store_strided<T, const N: usize>(items: [T; N], to: &mut [T], stride: usize) {
    let to = &mut to[..=(N - 1) * stride];
    for (at, item) in items.into_iter().enumerate() {
        to[at * stride] = item;
    }
}

/// Gives each block of a quantised sliver the largest gain at which its norm is under
/// [`LARGEST_NORM`], and at which its weights, multipliers and addends are all 16-bit integers.
pub(super) fn choose_gains(isa: Isa, sliver: Sliver, gains: &mut [u16]) {
    /// This leaves room for the three roundings of a weight.
    const LARGEST_HALF: f32 = 32_760.0;

    #[inline(always)]
    fn with<S: Integers>(isa: Isa, from: Unpacker<S>, gains: &mut [u16]) {
        let (simd, columns) = (from.simd, from.sliver.layout.row.columns);
        let splat = |value| simd.splat_f32s(value);
        let mut weights = [splat(0.0); BLOCK];
        for (start, gains) in (0..columns).step_by(BLOCK).zip(gains.chunks_exact_mut(S::F32_LANES))
        {
            let inputs = start..columns.min(start + BLOCK);
            let weights = &mut weights[..inputs.len()];
            widen_sliver(isa, from.sliver, inputs.clone(), bytemuck::cast_slice_mut(weights), 1);
            let mut largest = splat(1e-30);
            from.for_each_group(
                inputs,
                #[inline(always)]
                |_, scale, offset| {
                    let multiplier = scale * F32::splat(simd, multiplier_step(from.coding));
                    largest = simd.max_f32s(largest, simd.abs_f32s(multiplier.raw));
                    largest = simd.max_f32s(largest, simd.abs_f32s(offset.raw));
                },
            );
            for &weight in &*weights {
                largest = simd.max_f32s(largest, simd.abs_f32s(weight));
            }
            let (inverse, mut squares) = (simd.div_f32s(splat(1.0), largest), splat(0.0));
            for &weight in &*weights {
                let share = simd.mul_f32s(weight, inverse);
                squares = simd.mul_add_e_f32s(share, share, squares);
            }
            let most = simd.div_f32s(splat(LARGEST_NORM), simd.sqrt_f32s(squares));
            let exact = [simd.mul_f32s(inverse, simd.min_f32s(most, splat(LARGEST_HALF)))];
            for (gain, bits) in gains.iter_mut().zip(bytemuck::cast_slice::<_, u32>(&exact)) {
                // Cutting it to a bf16 makes it smaller.
                *gain = (bits >> 16) as u16;
            }
        }
    }
    vectorize!(isa, |simd| {
        with(isa, Unpacker::new(simd, sliver).expect("the sliver is quantised"), gains);
    });
}
