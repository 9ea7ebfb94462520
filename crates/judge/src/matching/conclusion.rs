//! Finds the part of a response that it marks as its answer.

use std::sync::LazyLock;

use regex::Regex;

use super::sentences::sentences;
use crate::compiled;

/// A conclusion is the last answer that a response boxes or announces.
pub(crate) struct Conclusion<'a> {
    /// This is the box, or the rest of the sentence that announces the answer.
    pub text: &'a str,
    /// This is the response from there on.
    pub onward: &'a str,
    /// A box, a tag or `####` marks it, so it is the answer and nothing else.
    pub is_marked: bool,
}

/// Cuts a response off where it goes on to a question of its own, as a base model does.
pub(super) fn before_next_question<'a>(response: &'a str, prompt: &str) -> &'a str {
    static NEXT: LazyLock<Regex> = LazyLock::new(|| compiled(r"\S(\s*\n(?:Q|Question): (.+))"));
    let next = NEXT.captures(response).filter(|found| !prompt.contains(found[2].trim()));
    next.and_then(|found| found.get(1)).map_or(response, |next| &response[..next.start()])
}

impl<'a> Conclusion<'a> {
    /// Says whether it begins as a name or a number does, and not as a remark on the answer may.
    pub(super) fn is_like_name(&self) -> bool {
        let mut words = self.text.split(|it: char| !it.is_alphanumeric());
        let first = words.find(|word| !["", "a", "an", "the"].contains(word));
        first.is_some_and(|word| {
            !word.starts_with(char::is_lowercase) && word != "Yes" && word != "No"
        })
    }

    pub fn of(response: &'a str) -> Option<Self> {
        match (marked(response), announced(response)) {
            // The announcement may be that of the box, or a correction after it.
            (Some(marked), Some(later))
                if later.onward.len() + marked.text.len() < marked.onward.len() =>
            {
                Some(later)
            }
            (marked, announced) => marked.or(announced),
        }
    }
}

fn marked(response: &str) -> Option<Conclusion<'_>> {
    static TAGGED: LazyLock<Regex> = LazyLock::new(|| {
        compiled(r"(?m)<answer>([^<]+)</answer>|(?:^| )#### *([-$]*[0-9][0-9,./]*)\s*$")
    });
    let tagged = || {
        let found = TAGGED.captures_iter(response).last()?;
        Some(found.get(1).or(found.get(2))?.range())
    };
    let place = last_boxes(response).or_else(tagged)?;
    Some(Conclusion { onward: &response[place.start..], text: &response[place], is_marked: true })
}

/// Finds the contents of the last `\boxed{}`, from the first of the boxes that are listed with it.
fn last_boxes(response: &str) -> Option<std::ops::Range<usize>> {
    static OPENING: LazyLock<Regex> = LazyLock::new(|| compiled(r"\\(?:boxed|fbox) ?\{"));
    static LINK: LazyLock<Regex> = LazyLock::new(|| compiled(r"^(?:[ ,$\\()]|and|or)*$"));
    let (mut boxes, mut at) = (None, 0);
    while let Some(opening) = OPENING.find_at(response, at) {
        let mut depth = 1;
        let closes = |sign| {
            depth += i32::from(sign == '{') - i32::from(sign == '}');
            depth == 0
        };
        let Some(length) = response[opening.end()..].find(closes) else { break };
        let end = opening.end() + length;
        // An empty box is quoted from the instruction.
        if !response[opening.end()..end].trim().is_empty() {
            let listed = boxes.take().filter(|_| LINK.is_match(&response[at..opening.start()]));
            // Without its brace, the minus sign of "- 7" would be read as a bullet.
            let is_signed = response[opening.end()..end].trim_start().starts_with('-');
            let start = opening.end() - usize::from(is_signed && end > opening.end() + 1);
            boxes = Some(listed.map_or(start, |it: std::ops::Range<_>| it.start)..end);
        }
        at = end + 1;
    }
    boxes
}

fn announced(response: &str) -> Option<Conclusion<'_>> {
    static ANNOUNCEMENT: LazyLock<Regex> = LazyLock::new(|| {
        compiled(
            r#"(?xi) (?: (?-u:\b) answer [*"]* (?: \x20+ is (?-u:\b) | \x20* : ) | 答案[是为:：] | 答えは )
            [\s:：]* (?: \*+ :? \s+ )?"#,
        )
    });
    static REMARK: LazyLock<Regex> = LazyLock::new(|| {
        compiled(
            r"(?xi) ^ (?: not|based|found|given|stated|supported|taken|derived|from|in\sthe|as|also
                |correct|right|wrong|incorrect|simple|clear|easy|obvious|straightforward
                |well|quite|only|because|helpful|useful|mentioned|explicitly|directly|clearly
                |sure|certainly|in\s(?:paragraph|passage|sentence|line|document)
            ) (?-u:\b) | ^ \#+\s | ^ 1[.)]\x20 [^\n]{1,200} \n\s* 2[.)]",
        )
    });
    let starts = ANNOUNCEMENT.find_iter(response).map(|found| &response[found.end()..]);
    let onward = starts.filter(|rest| !REMARK.is_match(rest)).last()?;
    let text = sentences(onward).into_iter().find(|it| it.contains(char::is_alphanumeric))?;
    // In JSON the answer ends with its string.
    let text = text.split_once("\", \"").map_or(text, |(string, _)| string);
    Some(Conclusion { text, onward, is_marked: false })
}
