//! Cuts a text into sentences.

use std::sync::LazyLock;

use regex::Regex;

use crate::compiled;

/// Gives a text's sentences and lines, each with the space after it, so that nothing is lost.
pub(super) fn sentences(text: &str) -> Vec<&str> {
    static END: LazyLock<Regex> =
        LazyLock::new(|| compiled(r#"(?:[.!?]+["'”’)\]*]*(?:\[[0-9]+\])*|[。！？؟।\n])\s*"#));
    let (mut sentences, mut start) = (Vec::new(), 0);
    for end in END.find_iter(text) {
        if is_end(&text[start..end.start()], end.as_str(), &text[end.end()..]) {
            sentences.push(&text[start..end.end()]);
            start = end.end();
        }
    }
    sentences.extend(Some(&text[start..]).filter(|rest| !rest.is_empty()));
    sentences
}

/// Says whether a stop ends a sentence, and not an abbreviation or the whole part of a number.
fn is_end(before: &str, stop: &str, after: &str) -> bool {
    const TITLES: [&str; 13] =
        ["Mr", "Mrs", "Ms", "Dr", "Prof", "Rev", "Gen", "Capt", "St", "Mt", "Ft", "vs", "approx"];
    const QUESTION_WORDS: [&str; 7] =
        ["What ", "Who ", "Which ", "When ", "Where ", "Why ", "How "];
    if stop.contains('\n') || !stop.starts_with(['.', '!', '?']) {
        return true;
    }
    if !stop.ends_with(char::is_whitespace) {
        // Texts are sometimes put together without a space.
        return after.starts_with(char::is_uppercase) && !before.ends_with(char::is_uppercase);
    }
    let word = before.rsplit(|it: char| !it.is_alphanumeric() && it != '\'').next().unwrap_or("");
    let is_initial = word.len() == 1 && word.starts_with(char::is_alphabetic);
    let is_abbreviation = stop.trim_end() == "." && (is_initial || TITLES.contains(&word));
    !is_abbreviation || QUESTION_WORDS.iter().any(|word| after.starts_with(word))
}
