//! Where each token of a response stands in the response as the user gave it.

use gramlens_records::reasoning::answer_start;

/// Gives the code point of `response` at which each token starts, and then the one at which the last
/// ends. A character that takes several tokens goes to the last of them.
///
/// `shown` is the response as the chat template rendered it, without any reasoning, and `offsets`
/// are the tokenizer's into that. A template may trim the response or drop characters. If it adds
/// any, there is no result.
pub(super) fn bounds(
    response: &str,
    shown: &[char],
    offsets: &[(usize, usize)],
) -> Option<Vec<usize>> {
    let (reasoning, answer) = response.split_at(answer_start(response));
    let mut given = answer.chars().zip(reasoning.chars().count()..);
    let place = |shown: &char| Some(given.find(|(own, _)| own == shown)?.1);
    let places: Vec<usize> = shown.iter().map(place).collect::<Option<_>>()?;

    let ends = offsets.windows(2).map(|pair| {
        let (end, next) = (pair[0].1, pair[1].0);
        // A tokenizer's offsets can skip the space before a word, and a combining mark that its
        // normalizer has merged with the letter before.
        let skipped = shown.get(end..next).unwrap_or_default();
        end.min(next) + skipped.iter().take_while(|it| !it.is_whitespace()).count()
    });
    let mut bounds = vec![*places.first()?];
    for end in ends.chain([shown.len()]) {
        let after = end.checked_sub(1).map_or(0, |last| places[last] + 1);
        bounds.push(after.max(bounds[bounds.len() - 1]));
    }
    Some(bounds)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(response: &str, shown: &str, offsets: &[(usize, usize)]) -> Option<Vec<usize>> {
        bounds(response, &Vec::from_iter(shown.chars()), offsets)
    }

    #[test]
    fn character_of_several_tokens_goes_to_the_last() {
        let offsets = [(0, 1), (1, 3), (2, 3), (2, 3), (3, 4)];
        assert_eq!(of("a 😀!", "a 😀!", &offsets), Some(vec![0, 1, 2, 2, 3, 4]));
    }

    #[test]
    fn skipped_mark_goes_to_its_letter_and_skipped_space_to_the_next_word() {
        let text = "e\u{301} ab";
        assert_eq!(of(text, text, &[(0, 1), (3, 5)]), Some(vec![0, 2, 5]));
    }

    #[test]
    fn offsets_count_what_the_template_has_dropped() {
        assert_eq!(of(" \n a\r\nb ", "a\nb", &[(0, 1), (1, 2), (2, 3)]), Some(vec![3, 4, 6, 7]));
        assert_eq!(of("<think>é a</think> a", "a", &[(0, 1)]), Some(vec![19, 20]));
        assert_eq!(of("a<b", "a&lt;b", &[(0, 6)]), None);
    }
}
