//! What a scheduler tells of its requests.

use crate::error::Error;
use crate::generation::Answer;
use crate::scores::Scores;

/// Names one request of one [`Scheduler`](crate::Scheduler). Later requests have greater tickets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(super) u64);

/// Something that has happened to a request, in a [step](crate::Scheduler::step).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// The model has generated a token. There are no such events while a
    /// [`max_risk`](crate::Generation::max_risk) may still withhold the answer.
    #[non_exhaustive]
    Token {
        /// The request.
        ticket: Ticket,
        /// The token's id.
        token: u32,
        /// Its log-probability, at temperature 1.
        log_prob: f32,
        /// The characters that it completes. Those of all tokens make up the reply as the model
        /// wrote it, with any reasoning.
        text: String,
        /// No part of the API.
        #[doc(hidden)]
        likeliest: Vec<(u32, f32)>,
    },
    /// A [token probe](crate::Probe::is_per_token) has read a token of the answer, which it does in
    /// the step that gives the next one. Reasoning has no such events, and neither has the start of
    /// an answer while it may still turn out to be a tag of reasoning.
    ///
    /// The finished answer has [the risks of its text](Answer::token_risks). They are the same,
    /// unless tokenizing that text gives other tokens than were generated, or the chat template
    /// leaves the reasoning out of a finished answer.
    #[non_exhaustive]
    TokenRisk {
        /// The request.
        ticket: Ticket,
        /// Which of the request's [`Token`](Self::Token) events it is about, counted from 0.
        index: usize,
        /// The probability that the token is a part of something wrong.
        risk: f64,
    },
    /// The probe has given its risk: a question probe before the first token, and an answer probe
    /// after the last.
    #[non_exhaustive]
    Risk {
        /// The request.
        ticket: Ticket,
        /// The probability that the answer is wrong.
        risk: f64,
    },
    /// A question has ended with this answer.
    #[non_exhaustive]
    Answered {
        /// The request.
        ticket: Ticket,
        /// The whole answer.
        answer: Box<Answer>,
    },
    /// A request has been scored.
    #[non_exhaustive]
    Scored {
        /// The request.
        ticket: Ticket,
        /// Its scores.
        scores: Box<Scores>,
    },
    /// A request has ended without a result.
    #[non_exhaustive]
    Failed {
        /// The request.
        ticket: Ticket,
        /// The cause.
        error: Error,
    },
}

impl Event {
    /// The request that it is about.
    pub fn ticket(&self) -> Ticket {
        match *self {
            Self::Token { ticket, .. }
            | Self::TokenRisk { ticket, .. }
            | Self::Risk { ticket, .. }
            | Self::Answered { ticket, .. }
            | Self::Scored { ticket, .. }
            | Self::Failed { ticket, .. } => ticket,
        }
    }
}
