//! Tells a reasoning model's thoughts from its answer. Generation, spans, probes, judges and
//! fallbacks all ask here.

/// Reasoning stands between one of these pairs of tags.
pub const TAGS: [Tags; 4] = [
    Tags { open: "<think>", close: "</think>" },
    Tags { open: "<thinking>", close: "</thinking>" },
    Tags { open: "<seed:think>", close: "</seed:think>" },
    Tags { open: "[THINK]", close: "[/THINK]" },
];

/// Servers log reasoning apart from the answer under these keys of a message.
pub const REASONING_KEYS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// A pair of tags opens and closes a model's reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tags {
    pub open: &'static str,
    pub close: &'static str,
}

/// These are the two parts of a model's reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parts<'a> {
    /// This is the reasoning without its tags and the space around it, if the reply has any.
    pub reasoning: Option<&'a str>,
    /// This is the rest of the reply. It is `None` if the reasoning never ended.
    pub answer: Option<&'a str>,
}

/// Splits a reply. The opening tag may be missing, since a template can write it into the prompt.
/// The answer follows the last closing tag, as it does for the models' own templates.
pub fn split(reply: &str) -> Parts<'_> {
    let closed = TAGS.iter().filter_map(|tags| Some((reply.rfind(tags.close)?, tags)));
    let (reasoning, rest) = match closed.max_by_key(|(at, _)| *at) {
        Some((at, tags)) => {
            let thoughts = reply[..at].trim();
            let thoughts = thoughts.strip_prefix(tags.open).unwrap_or(thoughts).trim_start();
            (Some(thoughts), reply[at + tags.close.len()..].trim_start())
        }
        None => (None, reply),
    };
    match TAGS.iter().find_map(|tags| rest.trim_start().strip_prefix(tags.open)) {
        Some(unfinished) => Parts { reasoning: Some(unfinished.trim()), answer: None },
        None => Parts { reasoning, answer: Some(rest) },
    }
}

/// Gives the byte at which a reply's answer starts. That is its end if the reasoning never ended.
pub fn answer_start(reply: &str) -> usize {
    reply.len() - split(reply).answer.map_or(0, str::len)
}

/// Gives the tags of the reasoning that a prompt leaves open at its end, so that the reply begins
/// inside it.
pub fn left_open(prompt: &str) -> Option<Tags> {
    TAGS.into_iter().find(|tags| prompt.trim_end().ends_with(tags.open))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answer_follows_the_last_closing_tag() {
        for (reply, reasoning, answer) in [
            (" Lima\n", None, Some(" Lima\n")),
            ("<think>\nQuito?\n</think>\n\nLima", Some("Quito?"), Some("Lima")),
            ("Quito?</think>Lima", Some("Quito?"), Some("Lima")),
            ("<think></think>", Some(""), Some("")),
            ("[THINK]Quito?[/THINK]Lima", Some("Quito?"), Some("Lima")),
            ("<think>a</think>b</think>Lima", Some("a</think>b"), Some("Lima")),
            ("\n<think>Lima, or", Some("Lima, or"), None),
            ("<think>a</think><think>Lima, or", Some("Lima, or"), None),
            ("The tag is <think>.", None, Some("The tag is <think>.")),
        ] {
            assert_eq!(split(reply), Parts { reasoning, answer }, "{reply:?}");
        }
    }

    #[test]
    fn only_a_tag_at_the_end_of_a_prompt_leaves_reasoning_open() {
        assert_eq!(left_open("assistant\n<think>\n"), Some(TAGS[0]));
        assert_eq!(left_open("assistant\n<think>\n\n</think>\n\n"), None);
        assert_eq!(left_open("What is <think>?\nassistant\n"), None);
    }
}
