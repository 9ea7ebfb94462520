//! The spans whose tokens or eigenvalues are wanted one by one. Their Gram entries are laid out
//! like those of short spans, however long they are.

use bytemuck::{Pod, Zeroable};

use super::short::Short;
use super::{Arena, GramSpan, List, Stretch};

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct DetailedSpan {
    /// Of [`Short::lines`].
    pub lines: Stretch,
    /// Where its values start among a layer's, which has one for each of [`Details::rows`].
    pub first: u64,
    /// The sum of the squared lengths of the spans before it.
    pub square: u64,
}

pub(crate) struct Details {
    pub short: Short,
    /// The spans' rows, end to end.
    pub rows: List<u32>,
    /// The longest are first.
    pub spans: List<DetailedSpan>,
    /// The sum of their squared lengths.
    pub squares: usize,
}

impl Details {
    pub(crate) fn new(spans: &[Vec<u32>], arena: &mut Arena) -> Self {
        let (mut rows, mut grams) = (Vec::new(), Vec::new());
        for (index, span) in spans.iter().enumerate() {
            let stretch = Stretch::from(rows.len()..rows.len() + span.len());
            grams.push(GramSpan { index, request: index, stretch, rows: span });
            rows.extend(span);
        }
        let (short, mut squares) = (Short::new(&grams, arena), 0);
        let detailed = arena[short.spans].iter().map(|span| {
            let square = squares;
            squares += u64::from(span.lines.len).pow(2);
            DetailedSpan {
                lines: span.lines,
                first: grams[span.index as usize].stretch.start.into(),
                square,
            }
        });
        let detailed: Vec<_> = detailed.collect();
        Self {
            short,
            rows: arena.push(&rows),
            spans: arena.push(&detailed),
            squares: squares as usize,
        }
    }
}
