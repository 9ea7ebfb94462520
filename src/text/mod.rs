//! From a request to token sequences: templates, tokenizing, spans and perturbation.

mod answer;
mod bounds;
mod budget;
mod dialect;
mod jinja;
mod meter;
mod oddities;
mod omissions;
mod pipeline;
mod predicted;
mod prompt;
mod python;
mod spelling;
mod template;
mod tokenizer;

use std::hash::Hasher;
use std::ops::Range;

use rayon::prelude::*;
use serde_json::json;
use tokenizers::Encoding;

pub(crate) use answer::{NEARBY, locate as locate_answer, numbers_in};
pub(crate) use gramlens_records::choice::short_answer;
pub(crate) use prompt::Marked;
pub(crate) use spelling::Speller;
pub(crate) use template::Template;

use self::template::Renderer;
use self::tokenizer::{Settings, Tokenizer};
use crate::checkpoint::Files;
use crate::error::{Error, Result};
use crate::limits;
use crate::request::{Body, Message, Request, text_of};
use crate::sequence::{Encoded, Sequence};
use crate::spec::Span;
use crate::warning::Warning;

/// Checks requests and turns them into the token sequences of one model.
pub(crate) struct Encoder {
    /// The template and the tokenizer, or the reason why this model can score only `tokens`
    /// requests.
    text: Result<(Renderer, Tokenizer)>,
    vocabulary: usize,
    max_tokens: usize,
    fingerprint: String,
    has_own_template: bool,
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Request(message.into()))
}

impl Encoder {
    /// Loads a model's tokenizer and template. `vocabulary` is the number of embedding rows, and
    /// `max_tokens` the model's own limit.
    pub fn load(
        files: &Files,
        template: &Template,
        vocabulary: usize,
        max_tokens: usize,
    ) -> Result<Self> {
        let max_tokens = max_tokens.min(limits::TOKENS);
        let model = files.name();
        let mut hasher = fnv::FnvHasher::default();
        let file = files.parse("tokenizer.json", "a tokenizer", |json| {
            hasher.write(json);
            tokenizer::parse(str::from_utf8(json)?)
        });
        let Some(file) = file? else {
            let reason = files.explain_missing_tokenizer();
            return Ok(Self::without_text(reason, vocabulary, max_tokens));
        };
        let config = files.json("config.json")?.unwrap_or_default();
        let settings = Settings {
            config: json!({
                "model_type": config["model_type"],
                "tokenizer_class": config["tokenizer_class"],
            }),
            tokenizer_config: files.tokenizer_config()?,
            special_tokens_map: files.json("special_tokens_map.json")?.unwrap_or_default(),
        };
        let sources = template.sources(files, &settings.tokenizer_config)?;
        let plain = *template == Template::None;
        let tokenizer = Tokenizer::new(file, &settings, plain).map_err(|error| {
            Error::Model(format!(
                "{model}: tokenizer_config.json does not fit the tokenizer: {error}"
            ))
        })?;

        // This key is gramlens's own. It marks a tokenizer whose template may leave BOS to it.
        let start = settings.tokenizer_config["conversation_start"].as_str().filter(|_| !plain);
        let text = match Renderer::new(&sources, &tokenizer.named_tokens, start) {
            _ if sources.is_empty() => refuse(format!(
                "{model} has no chat template, as is usual for a base model: pass --template FILE, \
                 or --template none to join the messages with newlines"
            )),
            Ok(renderer) => Ok((renderer, tokenizer)),
            Err(error) if *template == Template::Model => refuse(format!(
                "the chat template of {model} cannot be read ({error}): pass --template FILE"
            )),
            Err(error) => {
                return Err(Error::Model(format!(
                    "the given template is not valid Jinja: {error}"
                )));
            }
        };
        hasher.write(json!([settings, sources, plain]).to_string().as_bytes());
        let fingerprint = format!("{:016x}", hasher.finish());
        let has_own_template = *template == Template::Model;
        Ok(Self { text, vocabulary, max_tokens, fingerprint, has_own_template })
    }

    /// Makes an encoder that takes only `tokens` requests, and refuses text with `reason`.
    pub fn without_text(reason: String, vocabulary: usize, max_tokens: usize) -> Self {
        let (text, fingerprint) = (refuse(reason), String::new());
        Self { text, vocabulary, max_tokens, fingerprint, has_own_template: true }
    }

    /// The error of every text request, if the model lacks a tokenizer or a template.
    #[cfg(feature = "cli")]
    pub fn text_refusal(&self) -> Option<&Error> {
        self.text.as_ref().err()
    }

    /// A hash that differs when the tokenizer or the template does.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// Says whether the template is the model's, and not one that the user gave.
    pub fn has_own_template(&self) -> bool {
        self.has_own_template
    }

    /// Checks a request, and turns it and its variants into token sequences. Every error is an
    /// [`Error::Request`].
    pub fn encode(&self, request: &Request, span: Span) -> Result<Encoded> {
        let mut warnings = request.warnings.clone();
        let sequences = match &request.body {
            Body::Tokens(tokens) => self.token_sequences(request, tokens, span)?,
            Body::Messages(messages) | Body::Question(messages) => {
                self.text_sequences(request, messages, span, &mut warnings)?
            }
        };
        warnings.extend(Sequence::warn_of_lengths(&sequences));
        Ok(Encoded { sequences, warnings, ..Encoded::default() })
    }

    fn token_sequences(
        &self,
        request: &Request,
        tokens: &[u32],
        span: Span,
    ) -> Result<Vec<Sequence>> {
        check_variant_count(request.variants.len())?;
        let start = match (span, request.response_start) {
            (Span::All, _) => 0,
            (Span::Response, Some(start)) => start,
            (Span::Response, None) => {
                return refuse(
                    "the response's span needs \"response_start\" beside \"tokens\": the index \
                     at which the response begins",
                );
            }
        };
        let sequence = |(index, tokens): (usize, &[u32])| {
            self.check(index, tokens)?;
            if start >= tokens.len() {
                return refuse(format!(
                    "response_start is {start}, but {} ends at index {}",
                    sequence_name(index),
                    tokens.len() - 1
                ));
            }
            Ok(Sequence { tokens: tokens.to_vec(), span: start..tokens.len() })
        };
        let variants = request.variants.iter().map(Vec::as_slice);
        [tokens].into_iter().chain(variants).enumerate().map(sequence).collect()
    }

    fn text_sequences(
        &self,
        request: &Request,
        messages: &[Message],
        span: Span,
        warnings: &mut Vec<Warning>,
    ) -> Result<Vec<Sequence>> {
        let (renderer, tokenizer) = self.text.as_ref().map_err(Error::clone)?;
        let Some((last, history)) = messages.split_last() else {
            return refuse("the conversation has no messages");
        };
        check_variant_count(request.alternatives.len())?;
        let conversation = renderer.prepare(request, history, last)?;
        let frame = (span == Span::Response).then(|| conversation.frame()).transpose()?;
        let sequence = |index, response: &str| match self.tokenize(
            tokenizer,
            index,
            &conversation.render(response)?,
            frame,
        )? {
            (tokens, Some(span)) => Ok(Sequence { tokens, span }),
            _ => refuse(format!(
                "the response is empty in {}, or is only reasoning, so its span has no tokens: use --span all",
                sequence_name(index)
            )),
        };

        let response = text_of(last);
        let mut sequences = vec![sequence(0, &response)?];
        if let Some(split) = answer::Split::of(request, &response)? {
            let alternatives = &split.answers[1..];
            let variants: Vec<_> = (alternatives.par_iter().enumerate())
                .map(|(index, other)| sequence(index + 1, &split.response(other)))
                .collect();
            // Errors are checked here, in order. Collecting into one result in parallel would give
            // any of several.
            for variant in variants {
                sequences.push(variant?);
            }
            if alternatives.is_empty() {
                let message = "the answer is not a number: give \"alternatives\" to get \
                               normalized scores, or use --perturb model";
                warnings.push(Warning::new("no_alternatives", message));
            }
        }
        warnings.extend(oddities::of(request, messages, tokenizer));
        warnings.extend(omissions::of(request, messages, renderer));
        Ok(sequences)
    }

    /// Gives a text's tokens and, unless it is empty, their span. With a `frame`, the span leaves
    /// out that many characters at each end of the text.
    fn tokenize(
        &self,
        tokenizer: &Tokenizer,
        index: usize,
        text: &str,
        frame: Option<(usize, usize)>,
    ) -> Result<(Vec<u32>, Option<Range<usize>>)> {
        let encoding = self.encoding(tokenizer, index, text, frame.is_some())?;
        let span = match frame {
            Some(frame) => overlapping(&encoding, framed(text, frame)),
            None => Some(0..encoding.len()),
        };
        Ok((encoding.get_ids().into(), span))
    }

    /// Tokenizes a text, and checks the result against the model's limits.
    fn encoding(
        &self,
        tokenizer: &Tokenizer,
        index: usize,
        text: &str,
        with_offsets: bool,
    ) -> Result<Encoding> {
        if tokenizer.plainly_exceeds(text, self.max_tokens)? {
            return self.too_long(index, &format!("{} bytes of text", text.len()));
        }
        let encoding = tokenizer.encode(text, with_offsets)?;
        self.check(index, encoding.get_ids())?;
        Ok(encoding)
    }

    fn check(&self, index: usize, tokens: &[u32]) -> Result<()> {
        if tokens.is_empty() {
            return refuse(format!("{} is empty: give at least one token", sequence_name(index)));
        }
        if tokens.len() > self.max_tokens {
            return self.too_long(index, &format!("{} tokens", tokens.len()));
        }
        match tokens.iter().find(|&&token| token as usize >= self.vocabulary) {
            Some(token) => refuse(format!(
                "token {token} in {} is outside this model's vocabulary of {}: use the tokenizer \
                 that belongs to the model",
                sequence_name(index),
                self.vocabulary
            )),
            None => Ok(()),
        }
    }

    fn too_long<T>(&self, index: usize, size: &str) -> Result<T> {
        let (name, limit) = (sequence_name(index), self.max_tokens);
        refuse(format!("{name} has {size}, past the limit of {limit} tokens: shorten it"))
    }
}

/// Gives the characters of a text that are left without so many at each end.
fn framed(text: &str, (before, after): (usize, usize)) -> Range<usize> {
    before..text.chars().count().saturating_sub(after)
}

/// Gives the tokens that overlap these characters, if any do.
fn overlapping(encoding: &Encoding, characters: Range<usize>) -> Option<Range<usize>> {
    let Range { start: from, end: to } = characters;
    let overlaps = |&(start, end): &(usize, usize)| from < to && end > from && start < to;
    let offsets = encoding.get_offsets();
    Some(offsets.iter().position(overlaps)?..offsets.iter().rposition(overlaps)? + 1)
}

fn sequence_name(index: usize) -> String {
    if index == 0 { "the sequence".into() } else { format!("variant {index}") }
}

pub(crate) fn check_variant_count(count: usize) -> Result<()> {
    if count > limits::VARIANTS {
        let limit = limits::VARIANTS;
        return refuse(format!("{count} variants are past the limit of {limit}: give fewer"));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
