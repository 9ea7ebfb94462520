//! The kinds of characters that terms are told apart by.

use unicode_normalization::char::is_combining_mark;

/// These characters of Markdown and LaTeX neither join nor part terms.
pub(super) const MARKUP: [char; 8] = ['*', '_', '`', '$', '\\', '{', '}', '~'];
pub(super) const CURRENCIES: [char; 8] = ['$', '€', '£', '¥', '₹', '₩', '₽', '¢'];
/// A Korean word that goes on with one of these syllables goes on with a particle or a copula.
pub(super) const PARTICLES: &str =
    "은는이가을를의에와과로으도만입였예요라야다부까께한보처들님인일임나랑";

/// Says whether a letter belongs to a script in which no space need follow a word.
pub(super) fn is_unspaced(letter: char) -> bool {
    is_katakana(letter)
        || is_hangul(letter)
        || matches!(letter,
            '\u{e00}'..='\u{109f}' // Thai, Lao, Tibetan and Burmese
            | '\u{1780}'..='\u{17ff}' // Khmer
            | '\u{3005}'..='\u{309f}' // Hiragana
            | '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{3ffff}' // Chinese characters
        )
}

pub(super) fn is_katakana(letter: char) -> bool {
    matches!(letter, '\u{30a1}'..='\u{30ff}')
}

pub(super) fn is_hangul(letter: char) -> bool {
    matches!(letter, '\u{ac00}'..='\u{d7a3}')
}

pub(super) fn is_in_word(letter: char) -> bool {
    (letter.is_alphanumeric() || is_combining_mark(letter) || letter == '√') && !is_unspaced(letter)
}
