//! Rust source as a tree of tokens, without its comments and literals.

#[derive(Debug, PartialEq)]
pub enum Token<'a> {
    /// A name, a keyword, a number, `::`, or one other character.
    Word(&'a str),
    /// An opening bracket of any kind, and all that stands before the closing one.
    Group(char, Vec<Token<'a>>),
}

/// Takes tokens from the start of `source`, up to its end or the bracket that closes them.
pub fn tokens<'a>(source: &mut &'a str) -> Vec<Token<'a>> {
    let mut all = Vec::new();
    loop {
        *source = source.trim_start();
        let Some(first) = source.chars().next() else { return all };
        if let Some(length) = comment_or_literal(source) {
            *source = &source[length..];
            continue;
        }
        let length = match source.find(|it: char| !it.is_alphanumeric() && it != '_') {
            Some(0) if source.starts_with("::") => 2,
            Some(0) => first.len_utf8(),
            end => end.unwrap_or(source.len()),
        };
        let word = &source[..length];
        *source = &source[length..];
        match first {
            '(' | '[' | '{' => all.push(Token::Group(first, tokens(source))),
            ')' | ']' | '}' => return all,
            _ => all.push(Token::Word(word)),
        }
    }
}

/// The length of the comment, string or character that `source` starts with, if there is one.
fn comment_or_literal(source: &str) -> Option<usize> {
    let through = |from: usize, end: &str| Some(from + source[from..].find(end)? + end.len());
    if source.starts_with("//") {
        return through(2, "\n").or(Some(source.len()));
    }
    if source.starts_with("/*") {
        return through(2, "*/");
    }
    if let Some(raw) = ["r", "br", "cr"].iter().find_map(|it| source.strip_prefix(it)) {
        let text = raw.trim_start_matches('#');
        let end = format!("\"{}", &raw[..raw.len() - text.len()]);
        return through(source.len() - text.strip_prefix('"')?.len(), &end);
    }
    let mut characters = source.char_indices();
    let quote = characters.next()?.1;
    // An apostrophe can also start a lifetime.
    let is_character = || source.starts_with("'\\") || source.chars().nth(2) == Some('\'');
    if quote != '"' && !(quote == '\'' && is_character()) {
        return None;
    }
    loop {
        match characters.next()? {
            (_, '\\') => _ = characters.next(),
            (at, character) if character == quote => return Some(at + 1),
            _ => {}
        }
    }
}
