//! The router: risky questions go to a fallback, on other threads than the decoding.

use std::fmt::Display;
use std::iter;
use std::ops::ControlFlow;
use std::panic::resume_unwind;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Scope};

use gramlens_records::reasoning::{Parts, split};

use super::Engine;
use crate::error::Result;
use crate::generation::{Answer, AnsweredBy, Generation};
use crate::request::Request;

impl Engine {
    /// Answers questions, and hands those above [`Generation::max_risk`] to `fallback`.
    ///
    /// `fallback` gets a question's index and gives its answer. It runs on a thread of its own, one
    /// question at a time, so the others never wait for it. If it fails, the answer is
    /// [`AnsweredBy::Nobody`]'s and has a [`fallback_error`](Answer::fallback_error).
    ///
    /// `deliver` runs on the calling thread. It gets each index once, with its answer, as soon as
    /// that is ready.
    ///
    /// ```no_run
    /// use gramlens::{Engine, Generation, Probe, Request};
    /// # fn ask_a_larger_model(_: &str) -> std::io::Result<String> { Ok(String::new()) }
    ///
    /// let engine = Engine::builder("HuggingFaceTB/SmolLM2-360M-Instruct").load()?;
    /// let probe = Probe::load("probe.safetensors")?;
    /// let generation = Generation::default().probe(&probe).max_risk(0.3);
    /// let texts = ["What is the capital of Peru?", "Who founded Quito?"];
    /// engine.route(
    ///     &texts.map(Request::question),
    ///     &generation,
    ///     |index| ask_a_larger_model(texts[index]),
    ///     |index, answer| println!("{}: {answer:?}", texts[index]),
    /// )?;
    /// # Ok::<(), gramlens::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`generate`](Self::generate).
    pub fn route<E: Display>(
        &self,
        questions: &[Request],
        generation: &Generation,
        fallback: impl FnMut(usize) -> Result<String, E> + Send,
        mut deliver: impl FnMut(usize, Result<Answer>),
    ) -> Result<()> {
        let questions: Vec<_> = questions.iter().map(|question| (question, 0)).collect();
        let fallback = Mutex::new(fallback);
        let ask = |risky: &[(usize, Answer)]| {
            let mut fallback = fallback.lock().unwrap_or_else(PoisonError::into_inner);
            risky.iter().map(|(index, _)| fallback(*index).map_err(|it| it.to_string())).collect()
        };
        thread::scope(|scope| {
            let (sender, answers) = mpsc::channel();
            let ready = move |index, answer| pass_on(&sender, (index, answer));
            let mut router = router(scope, Pace::ONE_BY_ONE, ask, ready);
            let questions = &questions;
            let decoding = scope.spawn(move || self.decode(questions, generation, &mut router));
            answers.into_iter().for_each(|(index, answer)| deliver(index, answer));
            decoding.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}

/// How a queue of slow work is served.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub threads: usize,
    /// A thread takes what is waiting, up to so many.
    pub batch: usize,
}

impl Pace {
    pub const ONE_BY_ONE: Self = Self { threads: 1, batch: 1 };

    /// Starts the threads. They end when the queue is dropped and empty, or when `work` breaks.
    pub fn serve<'scope, T: Send + 'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        work: impl Fn(Vec<T>) -> ControlFlow<()> + Clone + Send + 'scope,
    ) -> Sender<T> {
        let (queue, waiting) = mpsc::channel();
        let waiting = Arc::new(Mutex::new(waiting));
        for (waiting, work) in iter::repeat_n((waiting, work), self.threads) {
            let next = move || {
                let waiting = waiting.lock().ok()?;
                let first = waiting.recv().ok()?;
                Some(iter::once(first).chain(waiting.try_iter()).take(self.batch).collect())
            };
            scope.spawn(move || iter::from_fn(next).try_for_each(work));
        }
        queue
    }
}

/// Breaks if nobody takes from the queue any more.
pub(crate) fn pass_on<T>(queue: &Sender<T>, item: T) -> ControlFlow<()> {
    if queue.send(item).is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

/// Takes the model's answers, each with a tag of the caller's, and never waits. `ready` gets a
/// withheld one after `fallback` has replied to it, and any other at once.
pub(crate) fn router<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    pace: Pace,
    fallback: impl Fn(&[(T, Answer)]) -> Vec<Result<String, String>> + Clone + Send + 'scope,
    ready: impl Fn(T, Result<Answer>) -> ControlFlow<()> + Clone + Send + 'scope,
) -> impl Fn(T, Result<Answer>) -> ControlFlow<()> + Send {
    let replied = ready.clone();
    let risky = pace.serve(scope, move |batch: Vec<(T, Answer)>| {
        let replies = fallback(&batch);
        iter::zip(batch, replies)
            .try_for_each(|((tag, answer), reply)| replied(tag, Ok(with_reply(answer, reply))))
    });
    move |tag, answer| match answer {
        Ok(answer) if answer.answered_by == AnsweredBy::Nobody => pass_on(&risky, (tag, answer)),
        other => ready(tag, other),
    }
}

pub(crate) fn with_reply(withheld: Answer, reply: Result<String, String>) -> Answer {
    let error = match reply.as_deref().map(split) {
        Ok(Parts { reasoning, answer: Some(text) }) if !text.trim().is_empty() => {
            let (text, reasoning) = (Some(text.trim().into()), reasoning.map(String::from));
            let reasoning = reasoning.filter(|it| !it.is_empty());
            return Answer { text, reasoning, answered_by: AnsweredBy::Fallback, ..withheld };
        }
        Ok(Parts { reasoning: None, .. }) => "the reply is empty",
        Ok(_) => "the reply is reasoning without an answer",
        Err(error) => error,
    };
    Answer { fallback_error: Some(error.into()), ..withheld }
}
