//! Warnings about what a chat template leaves out of a conversation.

use std::collections::HashSet;

use gramlens_records::reasoning::{REASONING_KEYS, answer_bytes};

use super::template::Renderer;
use crate::request::{Message, Request, excerpt, text_of};
use crate::warning::Warning;

/// A marker is a number between two of these. It is plain ASCII, which no filter escapes.
const MARK: &str = "~gramlens~";

/// A piece of the conversation has a marker at its end, which must come out of the template.
enum Piece {
    Text(usize),
    Call(usize),
    Reasoning,
}

#[derive(Default)]
struct Pieces(Vec<Piece>);

impl Pieces {
    fn marked(&mut self, piece: Piece) -> String {
        self.0.push(piece);
        format!("{MARK}{}{MARK}", self.0.len() - 1)
    }

    /// Marks a message's text and its calls. Templates drop the reasoning of earlier turns by
    /// design, so only the response's is marked.
    fn mark(&mut self, message: &mut Message, index: usize, is_last: bool) {
        let mut text = text_of(message);
        if is_last && message["role"] == "assistant" {
            let key = REASONING_KEYS.iter().find(|key| message.contains_key(**key));
            let has_words = |text: &&str| !text.trim().is_empty();
            if let Some(key) = key.filter(|key| message[**key].as_str().filter(has_words).is_some())
            {
                message[*key] = self.marked(Piece::Reasoning).into();
            }
        }
        if !text.trim().is_empty() {
            // A reply in channels may go on with a marker, which a template writes for itself.
            text.insert_str(answer_bytes(&text).end, &self.marked(Piece::Text(index)));
            message.insert("content".into(), text.into());
        }
        for call in
            message.get_mut("tool_calls").and_then(|it| it.as_array_mut()).into_iter().flatten()
        {
            if let Some(name) = call.pointer_mut("/function/name") {
                *name = self.marked(Piece::Call(index)).into();
            }
        }
    }
}

/// Renders the conversation with a marker on each piece, and warns of those that do not come out.
/// Looking for the texts themselves would miss one that also stands elsewhere.
pub(super) fn of(request: &Request, messages: &[Message], renderer: &Renderer) -> Vec<Warning> {
    let (mut marked, mut pieces) = (messages.to_vec(), Pieces::default());
    for (index, message) in marked.iter_mut().enumerate() {
        pieces.mark(message, index, index + 1 == messages.len());
    }
    let Some((last, history)) = marked.split_last() else { return Vec::new() };
    let conversation = renderer.prepare(request, history, last);
    let Ok(text) = conversation.and_then(|it| it.render(&text_of(last))) else { return Vec::new() };
    let found: HashSet<usize> = text.split(MARK).filter_map(|it| it.parse().ok()).collect();

    let mut warnings = Vec::new();
    let place = |index: usize| {
        format!("message {} ({})", index + 1, excerpt(&messages[index]["role"].to_string()))
    };
    for (_, piece) in pieces.0.iter().enumerate().filter(|(number, _)| !found.contains(number)) {
        let (code, what) = match *piece {
            Piece::Text(index) => ("text_left_out", format!("the text of {}", place(index))),
            Piece::Call(index) => ("text_left_out", format!("a tool call of {}", place(index))),
            Piece::Reasoning => ("reasoning_left_out", "the response's reasoning".into()),
        };
        let message = format!("the chat template leaves out {what}, so the model does not see it");
        Warning::new(code, message).add_once(&mut warnings);
    }
    warnings
}
