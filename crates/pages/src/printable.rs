//! Text from a user's files, made safe to show.

/// Escapes what could move the cursor, recolour the terminal or reverse its line.
pub fn printable(text: &str) -> String {
    let escape = |c: char| {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    text.chars().map(escape).collect()
}
