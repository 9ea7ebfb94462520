//! The labelled tokens and their states. They stay in a file, so that their number costs no memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use faer::Mat;
use half::bf16;

/// This is a token of an answer, with its label.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Token {
    pub(super) id: u32,
    pub(super) log_prob: f32,
    wrong: u32,
}

impl Token {
    /// `log_prob` is NaN if it is not known.
    pub fn new(id: u32, log_prob: f32, is_wrong: bool) -> Self {
        Self { id, log_prob, wrong: is_wrong.into() }
    }

    pub fn is_wrong(&self) -> bool {
        self.wrong != 0
    }
}

/// The levels at which a token probe gives risks, in the order in which arrays have them.
pub const LEVELS: [&str; 3] = ["token", "sentence", "answer"];

/// An answer has at least one token.
pub struct Answer {
    pub tokens: Vec<Token>,
    /// Each sentence has the index of its first token, and the one after its last.
    pub sentences: Vec<[usize; 2]>,
}

impl Answer {
    /// Lists the parts that have a risk at each of the [`LEVELS`], as ranges of tokens.
    pub(super) fn parts(&self) -> [Vec<Range<usize>>; 3] {
        let all = 0..self.tokens.len();
        let tokens = all.clone().map(|at| at..at + 1).collect();
        [tokens, self.sentences.iter().map(|&[start, end]| start..end).collect(), vec![all]]
    }

    /// A part is wrong if any of its tokens is.
    pub(super) fn has_wrong(&self, part: Range<usize>) -> bool {
        self.tokens[part].iter().any(Token::is_wrong)
    }
}

/// This says where an answer is in the file. Its states come first, then its tokens and sentences.
struct Place {
    start: u64,
    tokens: usize,
    sentences: usize,
}

/// This holds the answers that a token probe is trained on.
pub struct Answers {
    /// This names the model's block for each layer, in ascending order.
    pub blocks: Vec<usize>,
    pub width: usize,
    /// This counts the right and the wrong examples at each of the [`LEVELS`].
    pub counts: [[usize; 2]; 3],
    /// This says of each answer whether it has a wrong token.
    pub(super) wrong: Vec<bool>,
    /// This is the first answer's mean state at each layer. It is subtracted from all states, so that
    /// a large common part costs their sums of squares no digits.
    pub(super) centre: Vec<f32>,
    places: Vec<Place>,
    file: File,
}

impl Answers {
    /// `file` is empty, and can be written and read.
    pub fn new(blocks: Vec<usize>, width: usize, file: File) -> Self {
        let (counts, wrong, centre, places) = Default::default();
        Self { blocks, width, counts, wrong, centre, places, file }
    }

    /// Adds an answer with its finite states, which are laid out as `[layer][token][width]`.
    ///
    /// They are kept as bf16. That has the range of f32, and its rounding is far below what the
    /// regression's penalty ignores anyway.
    pub fn push(&mut self, answer: &Answer, states: &[f32]) -> io::Result<()> {
        let (width, Answer { tokens, sentences }) = (self.width, answer);
        assert!(!tokens.is_empty() && states.len() == self.blocks.len() * tokens.len() * width);
        let layers = || states.chunks(tokens.len() * width);
        if self.places.is_empty() {
            let mean = |layer: &[f32], feature| -> f32 {
                layer.iter().skip(feature).step_by(width).map(|it| it / tokens.len() as f32).sum()
            };
            self.centre = layers().flat_map(|it| (0..width).map(move |at| mean(it, at))).collect();
        }
        let mut rounded = Vec::with_capacity(states.len());
        for (layer, centre) in layers().zip(self.centre.chunks(width)) {
            let centred = layer.iter().zip(centre.iter().cycle()).map(|(it, centre)| it - centre);
            rounded.extend(centred.map(bf16::from_f32));
        }
        let start = self.file.seek(SeekFrom::End(0))?;
        let bytes: [&[u8]; 3] = [cast_slice(&rounded), cast_slice(tokens), cast_slice(sentences)];
        self.file.write_all(&bytes.concat())?;
        self.places.push(Place { start, tokens: tokens.len(), sentences: sentences.len() });
        self.wrong.push(answer.has_wrong(0..tokens.len()));
        for (counts, parts) in self.counts.iter_mut().zip(answer.parts()) {
            parts.into_iter().for_each(|part| counts[usize::from(answer.has_wrong(part))] += 1);
        }
        Ok(())
    }

    /// Goes to the start of one of an answer's layers. After the last layer come its tokens.
    fn seek(&self, record: usize, layer: usize) -> io::Result<&Place> {
        let place = &self.places[record];
        let skipped = layer * place.tokens * self.width * size_of::<bf16>();
        (&self.file).seek(SeekFrom::Start(place.start + skipped as u64))?;
        Ok(place)
    }

    fn read<T: Pod>(&self, count: usize) -> io::Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        (&self.file).read_exact(cast_slice_mut(&mut values))?;
        Ok(values)
    }

    pub(super) fn answer(&self, record: usize) -> io::Result<Answer> {
        let place = self.seek(record, self.blocks.len())?;
        Ok(Answer { tokens: self.read(place.tokens)?, sentences: self.read(place.sentences)? })
    }

    /// Gives a column for each of an answer's tokens: its state less the centre, and then a 1.
    pub(super) fn inputs(&self, record: usize, layer: usize) -> io::Result<Mat<f64>> {
        let (tokens, width) = (self.seek(record, layer)?.tokens, self.width);
        let states: Vec<bf16> = self.read(tokens * width)?;
        Ok(Mat::from_fn(width + 1, tokens, |feature, token| {
            if feature < width { states[token * width + feature].to_f32().into() } else { 1.0 }
        }))
    }
}
