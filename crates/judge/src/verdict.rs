//! Reads a yes or a no.

use std::sync::LazyLock;

use regex::Regex;

use crate::compiled;

/// Reads a leading yes or no, but not that of "No idea" or "yes/no".
pub(crate) fn yes_or_no(text: &str) -> Option<bool> {
    static VERDICT: LazyLock<Regex> = LazyLock::new(|| {
        compiled(concat!(
            r"(?i)^\W*(?:(?:answer|verdict)\W+)?(yes|no)",
            r"(?:[ \t]*(?:$|[^\w /])| (?:it|the|because)\b)"
        ))
    });
    Some(VERDICT.captures(text)?[1].eq_ignore_ascii_case("yes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_or_no_is_a_verdict() {
        for reply in
            ["yes", "Yes.", " **YES**", "Yes, there is no error", "Answer: yes", "Yes it does"]
        {
            assert_eq!(yes_or_no(reply), Some(true), "{reply:?}");
        }
        for reply in ["no", "No\nYes would be wrong", "\"No\"", "No - 1972"] {
            assert_eq!(yes_or_no(reply), Some(false), "{reply:?}");
        }
        for reply in ["", "Maybe", "Not sure", "No idea", "yes/no", "Yes and no", "Yesterday"] {
            assert_eq!(yes_or_no(reply), None, "{reply:?}");
        }
    }
}
