//! Matrices in the order in which the products read them. None is kept wider than it came.

use std::ops::Range;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rayon::prelude::*;

use super::isa::{lanes_of, vectorize};
use super::linear::{PANEL, strip_width};
use super::sliver::{Sliver, SliverLayout};
use super::{Array, Cpu, fixed};
use crate::backend::{ALIGN, Matrix};
use crate::checkpoint::{Element, Format};
use crate::error::Result;

/// A weight matrix, stored panel by panel, with zeros after the last output.
pub(crate) struct Weight {
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) storage: Storage,
    bytes: Array<u8>,
    /// Where each panel's bytes start, and then where the last one's end.
    starts: Vec<usize>,
    /// The bias, padded to whole panels. It is all zeros if the weight has none.
    pub(super) bias: Vec<f32>,
}

pub(super) enum Storage {
    /// All rows are plain, and a panel is `[strip][input][output in the strip]` of this element
    /// type. In fixed point, each word of a row stands for an input.
    Strips(Element),
    Slivers(Slivers),
}

/// The formats of a weight whose panels are runs of [slivers](super::sliver).
pub(super) struct Slivers {
    /// The number of outputs in a sliver.
    lanes: usize,
    layouts: Vec<SliverLayout>,
    /// The index of each band's layout, up to the end of the last panel.
    bands: Vec<u16>,
}

impl Slivers {
    /// The layout of each sliver of a panel.
    fn layouts(&self, panel: usize) -> impl Iterator<Item = &SliverLayout> {
        let bands = self.bands[panel * PANEL / ALIGN..][..PANEL / ALIGN].iter();
        bands
            .flat_map(|&at| std::iter::repeat_n(&self.layouts[usize::from(at)], ALIGN / self.lanes))
    }

    /// Lends the slivers of a panel that has these bytes.
    pub fn with_panel<T>(
        &self,
        panel: usize,
        mut bytes: &[u8],
        work: impl FnOnce(&[Sliver]) -> T,
    ) -> T {
        // The narrowest vectors have four lanes.
        let mut slivers = [Sliver { layout: &self.layouts[0], bytes }; PANEL / 4];
        for (sliver, layout) in slivers.iter_mut().zip(self.layouts(panel)) {
            sliver.layout = layout;
            (sliver.bytes, bytes) = bytes.split_at(layout.bytes * self.lanes);
        }
        work(&slivers[..PANEL / self.lanes])
    }
}

impl Weight {
    pub(super) fn panel(&self, index: usize) -> &[u8] {
        &self.bytes[self.starts[index]..self.starts[index + 1]]
    }
}

#[inline(always)]
pub(super) fn widen(element: Element, bytes: &[u8], values: &mut [f32]) {
    match element {
        Element::Bf16 => {
            // This avoids `half`'s conversion, which checks for NaN.
            for (value, entry) in values.iter_mut().zip(bytemuck::cast_slice::<u8, bf16>(bytes)) {
                *value = f32::from_bits(u32::from(entry.to_bits()) << 16);
            }
        }
        Element::F16 => bytemuck::cast_slice::<u8, f16>(bytes).convert_to_f32_slice(values),
        Element::F32 => values.copy_from_slice(bytemuck::cast_slice(bytes)),
    }
}

impl Cpu {
    pub(super) fn pack(&self, matrix: &Matrix, bias: Option<&[f32]>) -> Result<Weight> {
        self.pack_rows(matrix, bias, 0..matrix.rows)
    }

    /// Makes a weight of some whole bands of a matrix. `bias` is that of the whole matrix.
    pub(super) fn pack_rows(
        &self,
        matrix: &Matrix,
        bias: Option<&[f32]>,
        rows: Range<usize>,
    ) -> Result<Weight> {
        assert!(rows.start.is_multiple_of(ALIGN) && rows.end.is_multiple_of(ALIGN));
        let (outputs, inputs, storage) = (rows.len(), matrix.columns, self.storage(matrix, &rows));
        let panel_bytes = |panel| match &storage {
            Storage::Strips(_) if self.is_fixed() => {
                PANEL * size_of::<u32>() * fixed::words(inputs)
            }
            Storage::Strips(element) => PANEL * inputs * element.bytes(),
            Storage::Slivers(it) => it.layouts(panel).map(|layout| layout.bytes * it.lanes).sum(),
        };
        let (panels, mut starts) = (outputs.div_ceil(PANEL), vec![0]);
        (0..panels).for_each(|panel| starts.push(starts[panel] + panel_bytes(panel)));
        let mut bytes = Array::zeros(starts[panels])?;
        let mut bias = bias.map_or(&[][..], |bias| &bias[rows.clone()]).to_vec();
        bias.resize(panels * PANEL, 0.0);

        let mut rest = &mut bytes[..];
        let cut = (0..panels).map_while(|panel| rest.split_off_mut(..panel_bytes(panel)));
        let cut = cut.collect::<Vec<_>>().into_par_iter().zip(bias.par_chunks_mut(PANEL));
        cut.enumerate().try_for_each(|(panel, (mut bytes, bias))| {
            let rows = rows.start + panel * PANEL..rows.end.min(rows.start + (panel + 1) * PANEL);
            match &storage {
                Storage::Strips(element) => {
                    let strip = strip_width(self.isa);
                    let strips = bytes.chunks_exact_mut(bytes.len() / PANEL * strip);
                    strips.zip(rows.clone().step_by(strip)).try_for_each(|(bytes, first)| {
                        let count = strip.min(rows.end - first);
                        self.pack_plain(matrix, *element, [first, count, strip], bytes)
                    })
                }
                Storage::Slivers(slivers) => {
                    let firsts = rows.step_by(slivers.lanes).zip(bias.chunks_mut(slivers.lanes));
                    slivers.layouts(panel).zip(firsts).try_for_each(|(layout, (first, bias))| {
                        let sliver;
                        (sliver, bytes) =
                            std::mem::take(&mut bytes).split_at_mut(layout.bytes * bias.len());
                        self.pack_sliver(matrix, first, layout, sliver, bias)
                    })
                }
            }
        })?;
        Ok(Weight { outputs, inputs, storage, bytes, starts, bias })
    }

    fn storage(&self, matrix: &Matrix, rows: &Range<usize>) -> Storage {
        let (mut formats, mut bands) = (Vec::new(), Vec::new());
        for format in (rows.start / ALIGN..rows.end / ALIGN).map(|band| matrix.format(band)) {
            let known = formats.iter().position(|&it| it == format);
            bands.push(known.unwrap_or(formats.len()) as u16);
            formats.extend(known.is_none().then_some(format));
        }
        if let [Format::Plain(element)] = formats[..] {
            return Storage::Strips(element);
        }
        bands.resize(bands.len().next_multiple_of(PANEL / ALIGN), 0);
        let layout = |format| SliverLayout::new(format, matrix.columns, self.is_fixed());
        let (lanes, layouts) = (
            vectorize!(self.isa, |simd| lanes_of(simd)),
            formats.into_iter().map(layout).collect(),
        );
        Storage::Slivers(Slivers { lanes, layouts, bands })
    }
}
