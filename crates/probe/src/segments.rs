//! The tokens and the sentences of a response, as a token probe reports them.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

/// A segment is a part of a response that has a risk of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// This is where it stands in the response, counted in Unicode code points.
    pub characters: Range<usize>,
    /// Its risk comes from these tokens, as indices into [`Segments::tokens`].
    pub members: Range<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Segments {
    /// Each token that completes a character has its index in the response, and its characters.
    pub tokens: Vec<(usize, Range<usize>)>,
    pub sentences: Vec<Segment>,
}

impl Segments {
    /// Token i of the response has the code points from `bounds[i]` up to `bounds[i + 1]` of `text`.
    /// The bounds do not fall. Text outside them, such as reasoning, is part of no sentence. A
    /// blank answer has no segments at all.
    pub fn new(text: &str, bounds: &[usize]) -> Self {
        let all = bounds.windows(2).map(|pair| pair[0]..pair[1]).enumerate();
        let (mut at, end) = (*bounds.first().unwrap_or(&0), *bounds.last().unwrap_or(&0));
        let answer: String = text.chars().take(end).skip(at).collect();
        if answer.trim().is_empty() {
            return Self::default();
        }
        let tokens: Vec<_> = all.filter(|(_, characters)| !characters.is_empty()).collect();
        let sentence = |text: &str| {
            let length = |text: &str| text.chars().count();
            let (start, end) =
                (at + length(text) - length(text.trim_start()), at + length(text.trim_end()));
            at += length(text);
            let members = tokens.partition_point(|(_, token)| token.end <= start)
                ..tokens.partition_point(|(_, token)| token.start < end);
            (start < end).then_some(Segment { characters: start..end, members })
        };
        let sentences = answer.split_sentence_bounds().filter_map(sentence).collect();
        Self { tokens, sentences }
    }

    /// Without a text there are no sentences, and offsets count tokens.
    pub fn without_text(tokens: usize) -> Self {
        Self { tokens: (0..tokens).map(|at| (at, at..at + 1)).collect(), sentences: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentences_follow_unicodes_rules_and_leave_out_the_space_around_them() {
        let tokens =
            ["<think>Hm.</think>", "Pi", " is", " 3.", "14", ".\n\n", "", "好", "。😀", " "];
        let lengths = tokens.iter().map(|token| token.chars().count());
        let bounds: Vec<_> = lengths
            .scan(0, |end, length| {
                *end += length;
                Some(*end)
            })
            .collect();
        let Segments { tokens, sentences } = Segments::new(&tokens.concat(), &bounds);
        assert_eq!(Vec::from_iter(tokens.iter().map(|it| it.0)), [0, 1, 2, 3, 4, 6, 7, 8]);
        let found = sentences.into_iter().map(|it| (it.characters, it.members));
        assert_eq!(Vec::from_iter(found), [(18..29, 0..5), (31..33, 5..7), (33..34, 6..7)]);
    }
}
