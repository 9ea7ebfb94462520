//! Follows the text of a reply as its tokens come: whether the model is still reasoning, and when
//! its answer has ended.

use gramlens_records::reasoning::{Tags, may_open, opened_by, split};

use crate::error::Result;
use crate::text::{Encoder, Speller};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// The reply so far is white space or the start of a tag.
    Undecided,
    Reasoning(Tags),
    Answering,
}

/// Gives what comes before the first of these texts, without the white space at its start.
pub(crate) fn before_stop<'a>(answer: &'a str, stop: &[String]) -> &'a str {
    let answer = answer.trim_start();
    &answer[..stop.iter().filter_map(|stop| answer.find(stop)).min().unwrap_or(answer.len())]
}

pub(super) struct Reply<'e> {
    pub stage: Stage,
    /// The prompt ends with this opening tag, or else this is empty.
    pub opened: &'static str,
    speller: Speller<'e>,
    /// That tag, and the whole characters so far.
    text: String,
    /// The answer ends with its first line.
    is_short: bool,
    /// The prompt is a conversation. The reply to bare tokens is taken as it comes.
    may_reason: bool,
}

impl<'e> Reply<'e> {
    pub fn new(
        encoder: &'e Encoder,
        prompt: &[u32],
        is_short: bool,
        may_reason: bool,
    ) -> Result<Self> {
        let open = if may_reason { encoder.reasoning_left_open(prompt)? } else { None };
        let otherwise = if may_reason { Stage::Undecided } else { Stage::Answering };
        let stage = open.map_or(otherwise, Stage::Reasoning);
        let (opened, speller) = (open.map_or("", |tags| tags.open), encoder.speller());
        Ok(Self { stage, opened, speller, text: opened.into(), is_short, may_reason })
    }

    /// Gives the characters that the next token completes.
    pub fn spell(&mut self, token: u32) -> String {
        let piece = self.speller.spell(token);
        self.text += &piece;
        piece
    }

    /// Says whether the last `new` bytes have completed one of these texts within the answer.
    pub fn has_stopped(&self, stop: &[String], new: usize) -> bool {
        let is_near_end = |stop: &String| {
            let from = self.text.len().saturating_sub(new + stop.len());
            self.text[self.text.floor_char_boundary(from)..].contains(stop)
        };
        stop.iter().any(is_near_end)
            && (split(&self.text).answer)
                .is_some_and(|it| before_stop(it, stop).len() < it.trim_start().len())
    }

    pub fn is_reasoning(&self) -> bool {
        matches!(self.stage, Stage::Reasoning(_))
    }

    /// Moves on to the stage that these tokens have reached. They are one more than the last time.
    pub fn follow(&mut self, encoder: &Encoder, said: &[u32]) -> Result<()> {
        match self.stage {
            Stage::Undecided => {
                let text = encoder.decode(said)?;
                if let Some(tags) = opened_by(&text) {
                    self.stage = Stage::Reasoning(tags);
                } else if !may_open(&text) {
                    self.stage = Stage::Answering;
                }
            }
            Stage::Reasoning(Tags { close, .. }) => {
                // A tag has no more tokens than bytes.
                let end = encoder.decode(&said[said.len().saturating_sub(close.len())..])?;
                if end.contains(close) && split(&self.text).answer.is_some() {
                    self.stage = Stage::Answering;
                }
            }
            Stage::Answering => {}
        }
        Ok(())
    }

    /// Says whether the last of these tokens has ended the line of a short answer.
    pub fn has_ended_line(&self, encoder: &Encoder, said: &[u32]) -> Result<bool> {
        let last = &said[said.len().saturating_sub(1)..];
        Ok(self.is_short
            && !self.is_reasoning()
            && encoder.decode(last)?.contains('\n')
            && self.parts(encoder, said)?[1]
                .as_ref()
                .is_some_and(|it| it.trim_start().contains('\n')))
    }

    /// Gives the reasoning and the answer of a whole reply. There is no answer if the reasoning
    /// never ended.
    pub fn finish(
        &self,
        encoder: &Encoder,
        said: &[u32],
        stop: &[String],
    ) -> Result<[Option<String>; 2]> {
        let [reasoning, answer] = self.parts(encoder, said)?;
        let answer =
            answer.as_deref().map(|text| before_stop(text, stop)).map(|text| match self.is_short {
                true => text.trim().lines().next().unwrap_or_default().trim().into(),
                false => text.trim().into(),
            });
        Ok([reasoning.filter(|it| !it.is_empty()), answer])
    }

    fn parts(&self, encoder: &Encoder, said: &[u32]) -> Result<[Option<String>; 2]> {
        let text = [self.opened, &encoder.decode(said)?].concat();
        if !self.may_reason {
            return Ok([None, Some(text)]);
        }
        let parts = split(&text);
        Ok([parts.reasoning, parts.answer].map(|part| part.map(String::from)))
    }
}
