//! A conversation as generation and probes see it: a prompt, and perhaps a response after it.

use std::ops::Range;

use gramlens_records::reasoning::{Tags, left_open, stop_markers};

use super::bounds::bounds;
use super::{Encoder, framed, oddities, omissions, overlapping, refuse};
use crate::error::{Error, Result};
use crate::plan::common_prefix;
use crate::request::{Body, Message, Opening, Request, message, text_of};
use crate::sequence::Sequence;
use crate::tap::Marks;
use crate::warning::Warning;

/// Tokens, and where the question and the response lie among them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Marked {
    pub tokens: Vec<u32>,
    pub marks: Marks,
    /// Token i of the response has its code points from `bounds[i]` up to `bounds[i + 1]`. They are
    /// unknown without a response's text, or if the template has rewritten it.
    pub bounds: Option<Vec<usize>>,
}

impl Marked {
    /// The sequence that ends with this span.
    pub fn up_to(&self, span: Range<usize>) -> Sequence {
        Sequence { tokens: self.tokens[..span.end].into(), span }
    }
}

fn marked(tokens: Vec<u32>, start: usize, end: usize, response: Range<usize>) -> Marked {
    Marked { tokens, marks: Marks::new(start..end, response), bounds: None }
}

impl Request {
    /// Whether the request has a response. A `tokens` request counts as having one, since it may
    /// hold a response without saying where.
    pub(crate) fn is_answered(&self) -> bool {
        self.conversation().is_none() || self.response_text().is_some()
    }
}

impl Encoder {
    /// If the template refuses a system message, this moves its text to the start of the next
    /// message.
    pub fn fold_system(&self, request: Request) -> Request {
        let Body::Messages(messages) = &request.body else { return request };
        let [system, first, rest @ ..] = &messages[..] else { return request };
        if system["role"] != "system" || first["role"] != "user" || self.renders(&request) {
            return request;
        }
        let text = format!("{}\n\n{}", text_of(system), text_of(first));
        let messages = [&[message("user".into(), text)], rest].concat();
        let folded = Request { body: Body::Messages(messages), ..request.clone() };
        if self.renders(&folded) { folded } else { request }
    }

    fn renders(&self, request: &Request) -> bool {
        let (Ok((renderer, _)), Some([history @ .., last])) = (&self.text, request.conversation())
        else {
            return false;
        };
        renderer.prepare(request, history, last).and_then(|it| it.prompting().render("?")).is_ok()
    }

    /// The opening for short answers to such a question, as this template takes it.
    pub fn short_opening(&self, question: &Request) -> Opening {
        let opening = Opening::short(!question.passages.is_empty());
        let request = self.fold_system(Request::question("?").opened(&opening));
        request.opening().unwrap_or_default()
    }

    /// Tokenizes all that comes before the response, with what the template writes to call for one.
    pub fn prompt(&self, request: &Request) -> Result<Marked> {
        let messages = match &request.body {
            Body::Tokens(tokens) => {
                let end = self.prompt_length(request, tokens)?;
                return Ok(marked(tokens[..end].into(), 0, end, end..end));
            }
            Body::Messages(messages) | Body::Question(messages) => messages,
        };
        let (renderer, tokenizer) = self.text.as_ref().map_err(Error::clone)?;
        let Some(question) = request.question_index() else {
            return refuse("the conversation has no message of the user's, so it has no question");
        };
        let up_to = |at: usize| renderer.prepare(request, &messages[..at], &messages[at]);
        let last = messages.len() - 1 - usize::from(request.is_answered());
        let mut text = up_to(last)?.prompting().render(&text_of(&messages[last]))?;
        if tokenizer.is_plain() {
            text.push('\n');
        }
        let (before, _) = up_to(question)?.prompting().frame()?;
        let (tokens, span) = self.tokenize(tokenizer, 0, &text, Some((before, 0)))?;
        let end = tokens.len();
        Ok(marked(tokens, span.map_or(0, |span| span.start), end, end..end))
    }

    /// Tokenizes the whole conversation, or its prompt if it has no response.
    pub fn whole(&self, request: &Request) -> Result<Marked> {
        if let Body::Tokens(tokens) = &request.body {
            let end = self.prompt_length(request, tokens)?;
            return Ok(marked(tokens.clone(), 0, end, end..tokens.len()));
        }
        let prompt = self.prompt(request)?;
        let messages: &[Message] = request.conversation().unwrap_or_default();
        let Some((last, history)) = messages.split_last().filter(|_| request.is_answered()) else {
            return Ok(prompt);
        };
        let (renderer, tokenizer) = self.text.as_ref().map_err(Error::clone)?;
        let conversation = renderer.prepare(request, history, last)?;
        let given = text_of(last);
        let text = conversation.render(&given)?;
        let characters = framed(&text, conversation.frame()?);
        let encoding = self.encoding(tokenizer, 0, &text, true)?;
        let (tokens, response) =
            (encoding.get_ids().to_vec(), overlapping(&encoding, characters.clone()));
        let bounds = response.clone().and_then(|response| {
            let Range { start, end } = characters;
            let shown: Vec<_> = text.chars().take(end).skip(start).collect();
            let inside = |at: usize| at.clamp(start, end) - start;
            let offsets = encoding.get_offsets()[response].iter();
            bounds(&given, &shown, &Vec::from_iter(offsets.map(|it| (inside(it.0), inside(it.1)))))
        });
        // The prompt's last token may have merged with the response's first.
        let end = common_prefix(&prompt.tokens, &tokens).max(1);
        let end = response.as_ref().map_or(end, |response| end.min(response.start.max(1)));
        let response = response.unwrap_or(end..end);
        Ok(Marked { bounds, ..marked(tokens, prompt.marks.question.start, end, response) })
    }

    /// Gives the warnings about a request whose response is still to come.
    pub fn prompt_warnings(&self, request: &Request) -> Vec<Warning> {
        let mut warnings = request.warnings.clone();
        if let (Ok((renderer, tokenizer)), Some(messages)) = (&self.text, request.conversation()) {
            warnings.extend(oddities::of(request, messages, tokenizer));
            warnings.extend(omissions::of(request, messages, renderer));
        }
        warnings.retain(|warning| warning.code() != "no_response");
        warnings
    }

    fn prompt_length(&self, request: &Request, tokens: &[u32]) -> Result<usize> {
        self.check(0, tokens)?;
        match request.response_start.unwrap_or(tokens.len()) {
            start if (1..=tokens.len()).contains(&start) => Ok(start),
            start => refuse(format!(
                "response_start is {start}, but a prompt has 1 to {} of these tokens",
                tokens.len()
            )),
        }
    }

    /// Gives the tags of the reasoning that a prompt leaves open.
    pub fn reasoning_left_open(&self, prompt: &[u32]) -> Result<Option<Tags>> {
        /// This many tokens hold any tag and the white space after it, even at one for each byte.
        const END: usize = 40;
        Ok(left_open(&self.decode(&prompt[prompt.len().saturating_sub(END)..])?))
    }

    /// The text of generated tokens, without special ones but for the tags of reasoning. Empty if
    /// there is no tokenizer.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.text.as_ref().map_or(Ok(String::new()), |(_, tokenizer)| tokenizer.decode(tokens))
    }

    /// Lists the tokens that end a reply by the tokenizer, whatever the model's configs say.
    pub fn stop_tokens(&self) -> Vec<u32> {
        let Ok((_, tokenizer)) = &self.text else { return Vec::new() };
        let markers = stop_markers(|text| tokenizer.added_token(text).is_some());
        let end_of_text = tokenizer.end_of_text().map(|(token, _)| token);
        markers.filter_map(|text| tokenizer.added_token(text)).chain(end_of_text).collect()
    }

    /// The tokenizer's end-of-text token, as its id and its text.
    #[cfg(feature = "cli")]
    pub fn end_of_text(&self) -> Option<(u32, &str)> {
        self.text.as_ref().ok()?.1.end_of_text()
    }
}
