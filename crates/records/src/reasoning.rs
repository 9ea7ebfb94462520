//! Tells a reasoning model's thoughts from its answer. Generation, spans, probes, judges and
//! fallbacks all ask here.

use std::ops::Range;

/// Reasoning stands between one of these pairs of tags, or else in [`CHANNELS`].
const TAGS: [Tags; 5] = [
    Tags { open: "<think>", close: "</think>" },
    Tags { open: "<thinking>", close: "</thinking>" },
    Tags { open: "<seed:think>", close: "</seed:think>" },
    Tags { open: "[THINK]", close: "[/THINK]" },
    Tags { open: "<|channel>thought", close: "<channel|>" },
];

/// These are the markers of OpenAI's harmony format.
const CHANNELS: Channels = Channels {
    turn: "<|start|>assistant",
    channel: "<|channel|>",
    text: "<|message|>",
    end: "<|end|>",
    stops: ["<|return|>", "<|call|>"],
    reasoning: "<|channel|>analysis<|message|>",
    answer: "<|channel|>final",
    bare: Tags { open: "analysis", close: "assistantfinal" },
};

/// Servers log reasoning apart from the answer under these keys of a message.
pub const REASONING_KEYS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// A pair of tags opens and closes a model's reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tags {
    pub open: &'static str,
    /// Reasoning can end only with this text. In channels, it ends every header.
    pub close: &'static str,
}

/// A reply in channels is a row of messages, each with a header that names its channel. One channel
/// has the answer, and all before it counts as reasoning.
struct Channels {
    /// This starts a message. The first one's is usually in the prompt.
    turn: &'static str,
    /// The channel's name follows this.
    channel: &'static str,
    /// This ends the header.
    text: &'static str,
    /// This ends a message, and not the reply.
    end: &'static str,
    /// Each of these ends the reply.
    stops: [&'static str; 2],
    /// This is the usual header of reasoning.
    reasoning: &'static str,
    /// This starts the header of the answer.
    answer: &'static str,
    /// These are left of the two headers in a log that was decoded without special tokens.
    bare: Tags,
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
    split_channels(reply).unwrap_or_else(|| split_tags(reply))
}

fn split_tags(reply: &str) -> Parts<'_> {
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

/// Says whether a reply begins with a header, which may name a recipient before its channel.
fn begins_with_header(reply: &str) -> bool {
    let reply = reply.trim_start();
    let reply = reply.strip_prefix(CHANNELS.turn).unwrap_or(reply).trim_start();
    reply.starts_with(CHANNELS.channel)
        || reply.starts_with("to=") && reply.contains(CHANNELS.channel)
}

/// Splits a reply, if it is written in channels.
pub fn split_channels(reply: &str) -> Option<Parts<'_>> {
    let Channels { text, end, stops, bare, .. } = CHANNELS;
    let (before, last) = reply.split_at(reply.rfind(CHANNELS.answer).unwrap_or(reply.len()));
    let answer = last.split_once(text).map(|(_, answer)| {
        let ends = [end].into_iter().chain(stops).filter_map(|end| answer.find(end));
        answer[..ends.min().unwrap_or(answer.len())].trim_start()
    });
    let thoughts = if begins_with_header(reply) {
        before.split_once(text).map_or("", |(_, thoughts)| thoughts)
    } else if answer.is_some() {
        before
    } else {
        let (thoughts, answer) =
            reply.trim_start().strip_prefix(bare.open)?.rsplit_once(bare.close)?;
        return Some(Parts { reasoning: Some(thoughts.trim()), answer: Some(answer.trim_start()) });
    };
    // What follows the last message's end is only the start of the next header.
    let whole = thoughts.rsplit_once(end).filter(|(_, header)| !header.contains(text));
    Some(Parts { reasoning: Some(whole.map_or(thoughts, |it| it.0).trim()), answer })
}

/// Makes paragraphs of reasoning that came in several messages, since a template writes one.
pub fn as_one_message(reasoning: &str) -> String {
    reasoning.replace(&[CHANNELS.end, CHANNELS.turn, CHANNELS.reasoning].concat(), "\n\n")
}

/// Gives the bytes of a reply's answer. They are none, at its end, if the reasoning never ended.
pub fn answer_bytes(reply: &str) -> Range<usize> {
    let answer = split(reply).answer.unwrap_or(&reply[reply.len()..]);
    let start = answer.as_ptr().addr() - reply.as_ptr().addr();
    start..start + answer.len()
}

/// Gives the byte at which a reply's answer starts. That is its end if the reasoning never ended.
pub fn answer_start(reply: &str) -> usize {
    answer_bytes(reply).start
}

/// Lists the tags that reasoning usually stands between, those of channels included.
fn all_tags() -> impl Iterator<Item = Tags> {
    TAGS.into_iter().chain([Tags { open: CHANNELS.reasoning, close: CHANNELS.text }])
}

/// Gives the tags of the reasoning that a prompt leaves open at its end, so that the reply begins
/// inside it.
pub fn left_open(prompt: &str) -> Option<Tags> {
    all_tags().find(|tags| prompt.trim_end().ends_with(tags.open))
}

/// Gives the tags of the reasoning with which a reply begins. A reply in channels does until its
/// answer's header has ended.
pub fn opened_by(reply: &str) -> Option<Tags> {
    let is_opened = |tags: &Tags| match tags.open == CHANNELS.reasoning {
        true => begins_with_header(reply),
        false => reply.trim_start().starts_with(tags.open),
    };
    all_tags().find(is_opened)
}

/// Says whether a text is white space or the start of an opening tag, so that more is needed to tell
/// reasoning from an answer.
pub fn may_open(text: &str) -> bool {
    all_tags().any(|tags| tags.open.starts_with(text.trim_start()))
}

/// Lists the markers that can follow reasoning. A stream holds back what may be the start of one.
pub fn closings() -> impl Iterator<Item = &'static str> {
    TAGS.into_iter().map(|tags| tags.close).chain([CHANNELS.end])
}

/// Says whether a special token must stay in a reply's text for that to be split. `is_token` tells
/// the tokenizer's special tokens: a model without channels may end its turn as a message ends there.
pub fn is_marker(token: &str, is_token: impl Fn(&str) -> bool) -> bool {
    let Channels { turn, channel, text, end, .. } = CHANNELS;
    let begins = |marker: &str| marker.starts_with(token) && token.ends_with(['>', ']']);
    TAGS.iter().any(|tags| begins(tags.open) || begins(tags.close))
        || [turn, channel, text, end].into_iter().any(begins) && is_token(channel)
}

/// Lists the tokens that end a reply in channels, if a tokenizer with these special tokens has them.
pub fn stop_markers(is_token: impl Fn(&str) -> bool) -> impl Iterator<Item = &'static str> {
    CHANNELS.stops.into_iter().filter(move |stop| is_token(CHANNELS.channel) && is_token(stop))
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
            ("<|channel>thought\nQuito?\n<channel|>Lima", Some("Quito?"), Some("Lima")),
            ("<|channel>thought\nLima, or", Some("Lima, or"), None),
        ] {
            assert_eq!(split(reply), Parts { reasoning, answer }, "{reply:?}");
        }
    }

    /// Writes each of the letters S, C, M, E and R as the special token that begins with it.
    fn in_channels(short: &str) -> String {
        let names = ["start", "channel", "message", "end", "return"];
        let spell = |letter: char| match "SCMER".find(letter) {
            Some(at) => format!("<|{}|>", names[at]),
            None => letter.into(),
        };
        short.chars().map(spell).collect()
    }

    #[test]
    fn answer_is_the_text_of_the_final_channel() {
        for (reply, reasoning, answer) in [
            ("CanalysisM1?ESassistantCfinalM2R", Some("1?"), Some("2")),
            ("SassistantCanalysisM1?ESassistantCfinalM 2E", Some("1?"), Some("2")),
            ("1?ESassistantCfinal <|constrain|>jsonM{}", Some("1?"), Some("{}")),
            ("CfinalM2", Some(""), Some("2")),
            ("CanalysisM<think>1</think>", Some("<think>1</think>"), None),
            ("CanalysisM1?ESassistantCfinal", Some("1?"), None),
            (" to=functions.addCcommentary jsonM{}", Some("{}"), None),
            ("Canaly", Some(""), None),
            ("analysis1?assistantfinal2", Some("1?"), Some("2")),
            ("analysis of 2", None, Some("analysis of 2")),
            ("to=2", None, Some("to=2")),
        ] {
            let reply = in_channels(reply);
            assert_eq!(split(&reply), Parts { reasoning, answer }, "{reply:?}");
            assert_eq!(&reply[answer_bytes(&reply)], answer.unwrap_or_default());
        }
        let twice = in_channels("CanalysisM1ESassistantCanalysisM2ESassistantCfinalM3");
        assert_eq!(as_one_message(split(&twice).reasoning.unwrap()), "1\n\n2");
    }

    #[test]
    fn end_of_a_message_is_a_marker_only_beside_channels() {
        for (token, alone, beside_channels) in [
            ("[THINK]", true, true),
            ("<|channel>", true, true),
            ("<|end|>", false, true),
            ("<|start|>", false, true),
            ("<|return|>", false, false),
            ("<", false, false),
        ] {
            let found = [false, true].map(|has_channels| is_marker(token, |_| has_channels));
            assert_eq!(found, [alone, beside_channels], "{token}");
        }
        assert_eq!(stop_markers(|token| token != "<|channel|>").count(), 0);
    }

    #[test]
    fn only_a_tag_at_the_end_of_a_prompt_leaves_reasoning_open() {
        assert_eq!(left_open("assistant\n<think>\n"), Some(TAGS[0]));
        assert_eq!(left_open("assistant\n<think>\n\n</think>\n\n"), None);
        assert_eq!(left_open("model\n<|channel>thought\n<channel|>"), None);
        assert_eq!(left_open("What is <think>?\nassistant\n"), None);
    }
}
