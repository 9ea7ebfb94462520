//! Rewrites a text so that each letter, digit and formula has one spelling.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

use crate::compiled;

/// Each pattern is replaced in turn. The braces that remain count as spaces.
const MARKUP: [(&str, &str); 17] = [
    (r"</?(?:[biup]|br|em|strong|span|code|answer) ?/?>", " "),
    // The brace still shows that the sign is in a formula, and so is no dash.
    (r"\\[(\[] *-", " {-"),
    (r"\B-(?:us|au?|ca?|nz|hk|r|s)\$", "-$$"),
    (r"\{([,.])\}|\\!", "$1"),
    (r"\\(?:[,;: ()\[\]]|q?quad\b)", " "),
    (r"\\(?:text[a-z]*|math[a-z]*|boxed|[fm]box|operatorname|left|right|displaystyle)\b", ""),
    (r"\^\{?\\circ\}?|\\degree\b", "°"),
    (r"\\(?:times|cdot)\b", "×"),
    (r"\\leq?\b|<=", "≤"),
    (r"\\geq?\b|>=", "≥"),
    (r"\\infty\b", "∞"),
    (r"\\pi\b", "π"),
    (r"\\sqrt ?(?:\{(\w+)\})?", "√$1"),
    (r"([0-9]) ([π√])", "$1$2"),
    (r"\^\{([-+]?\w+)\}", "^$1"),
    // The space keeps the whole part of a mixed number apart from its fraction.
    (r"([0-9])\\[cdt]?frac", r"$1 \frac"),
    (r"\\[cdt]?frac ?(?:\{ ?([^{}]*?) ?\}|([0-9])) ?(?:\{ ?([^{}]*?) ?\}|([0-9]))", "$1$2/$3$4"),
];

/// Gives a text in lower case, without accents, HTML and LaTeX, and with ASCII digits.
pub(crate) fn plain(text: &str) -> String {
    static RULES: LazyLock<[(Regex, &str); MARKUP.len()]> =
        LazyLock::new(|| MARKUP.map(|(pattern, replacement)| (compiled(pattern), replacement)));
    let text = if text.is_ascii() { text.to_ascii_lowercase() } else { folded(text) };
    if !text.contains(['\\', '{', '<', '>', '$', 'π', '√']) {
        return text;
    }
    RULES.iter().fold(text, |text, (pattern, new)| pattern.replace_all(&text, *new).into_owned())
}

/// Takes the case, the accents and the invisible characters out of a text.
fn folded(text: &str) -> String {
    // Decomposing would make 102 of 10², 61/2 of 6½, and a decimal comma of a Chinese one.
    static POWER: LazyLock<Regex> = LazyLock::new(|| compiled("([0-9])([⁻⁰¹²³⁴-⁹])"));
    static APART: LazyLock<Regex> = LazyLock::new(|| compiled("([0-9]，?)([¼-¾⅐-⅞])|([0-9]，)"));
    // A true minus sign may stand apart from its number. A long dash after a space stands for one.
    static MINUS: LazyLock<Regex> = LazyLock::new(|| compiled(r"(?:− |(^|\s)—)([0-9])"));
    static DROPPED: LazyLock<Regex> = LazyLock::new(|| compiled(r"[\p{Cf}\u{300}-\u{36f}]"));
    static DIGIT: LazyLock<Regex> = LazyLock::new(|| compiled(r"[\d&&[^0-9]]"));

    let text = POWER.replace_all(text, "$1^$2").replace('™', " ");
    let text = MINUS.replace_all(&text, "$1-$2");
    let decomposed: String = APART.replace_all(&text, "$1$3 $2").nfkd().collect();
    // It goes by way of capitals, so that ß is ss.
    let lower = decomposed.to_uppercase().to_lowercase();
    let composed: String = DROPPED.replace_all(&lower, "").nfc().map(usual_sign).collect();
    DIGIT.replace_all(&composed, |found: &Captures<'_>| ascii_digit(&found[0])).into_owned()
}

fn usual_sign(sign: char) -> char {
    match sign {
        '’' | 'ʼ' => '\'',
        '‐' | '‒' | '–' | '−' => '-',
        '⁄' => '/',
        '٫' => '.',
        '٬' => ',',
        '٪' => '%',
        'ς' => 'σ',
        _ => sign,
    }
}

/// Unicode has each script's digits in a row from zero to nine, so the place gives the value.
fn ascii_digit(digit: &str) -> String {
    let code = digit.chars().next().map_or(0, u32::from);
    let before = (0..code).rev().map_while(char::from_u32).take_while(|it| it.is_numeric());
    (before.count() % 10).to_string()
}
