//! A response for a terminal, with its doubtful words shaded.

use console::Style;
use unicode_segmentation::UnicodeSegmentation;

use crate::scores::SpanRisk;
use crate::terminal::printable;

/// From each of these risks on, a word has black letters on this one of the terminal's 256 colours.
const SHADES: [(f64, u8); 3] = [(0.25, 229), (0.5, 215), (0.75, 203)];
/// Without colours, the words from this shade on stand between brackets.
const BRACKETED: usize = 1;

/// Gives the index of the shade for a risk, if it has any.
fn shade(token: &SpanRisk) -> Option<usize> {
    let shade = SHADES.iter().rposition(|&(least, _)| token.risk >= Some(least))?;
    if console::colors_enabled() { Some(shade) } else { (shade >= BRACKETED).then_some(BRACKETED) }
}

fn painted(text: &str, shade: Option<usize>) -> String {
    match shade {
        None => text.into(),
        Some(_) if !console::colors_enabled() => format!("⟦{text}⟧"),
        Some(at) => Style::new().black().on_color256(SHADES[at].1).apply_to(text).to_string(),
    }
}

/// Gives the lines of the answer's text. Blank ones are left out.
pub(super) fn lines(response: &str, tokens: &[SpanRisk]) -> Vec<String> {
    // A letter with its accents, or a joined emoji, has the darkest shade of its tokens.
    let mut shades = tokens.iter().flat_map(|token| token.span().map(|_| shade(token)));
    let answer = String::from_iter(response.chars().skip(tokens.first().map_or(0, |it| it.start)));
    let darkest = |cluster: &str| shades.by_ref().take(cluster.chars().count()).max().flatten();
    let clusters = Vec::from_iter(answer.graphemes(true).zip(answer.graphemes(true).map(darkest)));
    let mut text = String::new();
    for run in clusters.chunk_by(|a, b| a.1 == b.1) {
        let words = String::from_iter(run.iter().map(|(cluster, _)| *cluster)).replace('\r', "");
        for (at, line) in words.split('\n').enumerate() {
            // The space before a word is no part of it.
            let (space, word) = line.split_at(line.len() - line.trim_start().len());
            text += if at > 0 { "\n" } else { "" };
            text += &printable(space);
            text += &painted(&printable(word), run[0].1.filter(|_| !word.is_empty()));
        }
    }
    text.lines().filter(|line| !line.trim().is_empty()).map(Into::into).collect()
}

/// Says what the shades mean.
pub(super) fn legend() -> String {
    let shown = if console::colors_enabled() { 0..SHADES.len() } else { BRACKETED..BRACKETED + 1 };
    let shades = shown.map(|at| painted(&format!("from {}", SHADES[at].0), Some(at)));
    format!("A word's risk of being wrong: {}.", Vec::from_iter(shades).join(" "))
}
