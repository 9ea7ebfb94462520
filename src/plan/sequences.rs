//! A batch's sequences, by what their spans are read for.

use std::borrow::Cow;

use super::rows::LONG;
use super::trie::Trie;
use super::{Query, Readings, Wanted};
use crate::sequence::{Encoded, Sequence};

#[derive(Default)]
pub(crate) struct Sequences<'a> {
    /// For the statistics: each group's original, and then its variants.
    pub requests: Vec<&'a [Sequence]>,
    pub probed: Vec<&'a Sequence>,
    pub tapped: Vec<&'a Sequence>,
    pub detailed: Vec<&'a Sequence>,
    /// The span's log-probabilities are read at the row before each of its tokens. Each comes with
    /// the length that it had before it was cut off after that span.
    pub predicted: Vec<(&'a Sequence, usize)>,
}

impl Encoded {
    /// Gives its part of [`Sequences::predicted`].
    pub(crate) fn predicted_sequences(&self) -> impl Iterator<Item = (&Sequence, usize)> {
        let all = self.predicted.iter().flat_map(|predicted| {
            [(0, &predicted.response)].into_iter().chain(predicted.answers.iter().enumerate())
        });
        all.filter_map(|(index, cut)| {
            let cut = cut.as_ref()?;
            Some((cut, self.sequences.get(index).unwrap_or(cut).tokens.len()))
        })
    }
}

impl<'a> Sequences<'a> {
    pub fn new(requests: &'a [Encoded], wanted: &Wanted) -> Self {
        let only = |is_wanted| if is_wanted { requests } else { &[] }.iter();
        Self {
            requests: only(wanted.measures()).flat_map(Encoded::groups).collect(),
            probed: requests.iter().flat_map(|it| &it.probed).map(|it| &it.sequence).collect(),
            tapped: requests.iter().flat_map(|it| &it.tapping).map(|it| &it.sequence).collect(),
            detailed: only(wanted.details()).map(|request| &request.sequences[0]).collect(),
            predicted: only(wanted.head.is_some()).flat_map(Encoded::predicted_sequences).collect(),
        }
    }

    /// The tokens that a pass computes of each, in the order of the fields. Those of a long
    /// sequence start with the bit [`LONG`].
    pub fn keys(&self, wanted: &Wanted) -> impl Iterator<Item = Cow<'a, [u32]>> {
        let others = [&self.probed, &self.tapped, &self.detailed].into_iter().flatten().copied();
        let whole = self.requests.iter().copied().flatten().chain(others).map(|it| &it.tokens[..]);
        let cut = self.predicted.iter().map(|&(it, len)| (&it.tokens[..it.span.end - 1], len));
        whole.map(|tokens| (tokens, tokens.len())).chain(cut).map(|(tokens, len)| {
            let mut key = Cow::Borrowed(tokens);
            if wanted.is_long(len) {
                key.to_mut()[0] |= LONG;
            }
            key
        })
    }

    /// `trie` is that of the [`keys`](Self::keys).
    pub(super) fn readings(&self, trie: &Trie) -> Readings {
        let measured: usize = self.requests.iter().map(|request| request.len()).sum();
        let mut paths = trie.starts[measured..].iter().map(|&start| &trie.paths[start..]);
        let [probed, tapped, detailed] =
            [&self.probed, &self.tapped, &self.detailed].map(|sequences| {
                sequences
                    .iter()
                    .zip(&mut paths)
                    .map(|(it, path)| path[it.span.clone()].to_vec())
                    .collect()
            });
        let queries =
            self.predicted.iter().zip(paths).flat_map(|((Sequence { tokens, span }, _), path)| {
                span.clone().map(|at| Query::given(path[at - 1], tokens[at]))
            });
        Readings { probed, tapped, detailed, queries: queries.collect() }
    }
}
