//! The tokens whose log-probabilities are read: the response's, and each answer's.

use super::answer::Split;
use super::{Encoder, refuse};
use crate::error::{Error, Result};
use crate::plan::common_prefix;
use crate::request::{Body, Request, text_of};
use crate::sequence::{Predicted, Sequence};

/// Cuts the tokens off after `span`. The span loses the sequence's first token, which has no
/// log-probability.
fn predicted(mut tokens: Vec<u32>, span: Option<std::ops::Range<usize>>) -> Option<Sequence> {
    let span = span.map(|span| span.start.max(1)..span.end).filter(|span| !span.is_empty())?;
    tokens.truncate(span.end);
    Some(Sequence { tokens, span })
}

/// Finds the answers of a `tokens` request. Each lies between the start and the end that all
/// variants share.
fn token_answers(tokens: &[u32], variants: &[Vec<u32>]) -> Vec<Option<Sequence>> {
    let Some(start) = variants.iter().map(|other| common_prefix(tokens, other)).min() else {
        return Vec::new();
    };
    let common_end = |other: &Vec<u32>| {
        let pairs = tokens[start..].iter().rev().zip(other[start..].iter().rev());
        pairs.take_while(|(a, b)| a == b).count()
    };
    let after = variants.iter().map(common_end).min().unwrap_or(0);
    let all = [tokens].into_iter().chain(variants.iter().map(Vec::as_slice));
    all.map(|tokens| predicted(tokens.into(), Some(start..tokens.len() - after))).collect()
}

impl Encoder {
    /// Finds the tokens whose log-probabilities are read, for a request that
    /// [`encode`](Self::encode) has accepted.
    pub fn predicted(&self, request: &Request) -> Result<Predicted> {
        let messages = match &request.body {
            Body::Tokens(tokens) => {
                let span = request.response_start.unwrap_or(0)..tokens.len();
                return Ok(Predicted {
                    response: predicted(tokens.clone(), Some(span)),
                    answers: token_answers(tokens, &request.variants),
                });
            }
            Body::Messages(messages) | Body::Question(messages) => messages,
        };
        let (renderer, tokenizer) = self.text.as_ref().map_err(Error::clone)?;
        let Some((last, history)) = messages.split_last() else {
            return refuse("the conversation has no messages");
        };
        let (conversation, response) = (renderer.prepare(request, history, last)?, text_of(last));
        let sequence = |response: &str, frame| {
            let (tokens, span) =
                self.tokenize(tokenizer, 0, &conversation.render(response)?, Some(frame))?;
            Ok(predicted(tokens, span))
        };
        let answers = Split::of(request, &response)?.map(|split| {
            let frame = conversation.frame_between(split.before, split.after)?;
            split
                .answers
                .iter()
                .map(|it| sequence(&split.response(it), frame))
                .collect::<Result<_>>()
        });
        Ok(Predicted {
            response: sequence(&response, conversation.frame()?)?,
            answers: answers.transpose()?.unwrap_or_default(),
        })
    }

    /// Each token's text, special ones too. Empty if there is no tokenizer.
    pub fn token_texts(&self, tokens: &[u32]) -> Vec<String> {
        match &self.text {
            Ok((_, tokenizer)) => tokenizer.token_texts(tokens),
            Err(_) => vec![String::new(); tokens.len()],
        }
    }
}
