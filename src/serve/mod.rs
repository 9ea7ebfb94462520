//! The engine as the model of `gramlens_server`. Requests are tokenized on the server's threads, and
//! one thread of its own steps the scheduler.

mod choice;
mod driver;
mod transcript;

use std::sync::Arc;

use gramlens_records::input::Entry;
use gramlens_server::{Chat, Failure, Model, Object, Outlet, Piece, Scored};
use serde_json::{Value, json};

use self::choice::Choice;
use self::driver::{Client, Driver};
use crate::engine::{Engine, Event};
use crate::error::{Error, Result};
use crate::generation::Generation;
use crate::pipeline::score::{Outcome, Scorer};
use crate::request::Request;
use crate::scores::Scores;
use crate::spec::Spec;
use crate::statistic::Perturb;

/// A request's own options stand under this key.
const OPTIONS_KEY: &str = "gramlens";

pub(crate) struct Served {
    engine: &'static Arc<Engine>,
    /// It has the probe and the highest risk, and each request sets the rest.
    generation: Generation,
    driver: Driver,
}

fn is_of_request(error: &Error) -> bool {
    matches!(error, Error::Request(_) | Error::Spec(_) | Error::OutOfMemory(_))
}

fn failure(error: Error) -> Failure {
    match error {
        Error::Spec(_) => Failure::invalid(error).about(OPTIONS_KEY),
        _ if is_of_request(&error) => Failure::invalid(error),
        _ => Failure::internal(error),
    }
}

fn with_options(spec: Spec, options: &Value) -> Result<Spec> {
    let spec = spec.with_json(options)?;
    if spec.perturb == Some(Perturb::Model) {
        let message = r#"the server does not perturb by the model, which would hold up other requests: give "alternatives""#;
        return Err(Error::Spec(message.into()));
    }
    Ok(spec)
}

/// Waits for the scores of one request, and sends on what `read` makes of them.
struct Scoring<T, F> {
    outlet: Outlet<T>,
    read: Option<F>,
}

impl<T: Send, F: FnOnce(Result<Scores>) -> Result<T> + Send> Scoring<T, F> {
    fn end(&mut self, scores: Result<Scores>) {
        if let Some(read) = self.read.take() {
            self.outlet.send(read(scores).map_err(failure));
        }
    }
}

impl<T: Send, F: FnOnce(Result<Scores>) -> Result<T> + Send> Client for Scoring<T, F> {
    fn has_left(&self) -> bool {
        self.outlet.is_closed()
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::Scored { scores, .. } => self.end(Ok(*scores)),
            Event::Failed { error, .. } => self.end(Err(error)),
            _ => {}
        }
    }
}

impl Served {
    /// Keeps the engine until the process ends, since requests on any thread borrow it.
    pub fn start(engine: Engine, generation: Generation) -> anyhow::Result<Self> {
        let engine: &'static _ = Box::leak(Box::new(Arc::new(engine)));
        Ok(Self { engine, generation, driver: Driver::start(engine)? })
    }

    /// Reads the `gramlens` object of a chat, which asks for no statistics unless it names some.
    fn spec(&self, options: &Value, with_risk: bool) -> Result<Spec> {
        let probe = self.generation.probe.clone().filter(|_| with_risk);
        with_options(Spec { probe, ..Spec::default() }.statistics([]), options)
    }

    fn submit_scoring<T: Send + 'static>(
        &self,
        asked: Result<(Request, Spec)>,
        outlet: Outlet<T>,
        read: impl FnOnce(Result<Scores>) -> Result<T> + Send + 'static,
    ) {
        if outlet.is_closed() {
            return;
        }
        let mut client = Scoring { outlet, read: Some(read) };
        match asked.and_then(|(request, spec)| self.engine.prepare_scoring(request, &spec)) {
            Ok(prepared) => self.driver.submit(prepared, client),
            Err(error) => client.end(Err(error)),
        }
    }

    /// Reads a record as `score` does, with the options under its own `gramlens` key.
    fn read_entry(&self, entry: &mut Entry) -> Result<(Request, Spec)> {
        let options = entry.record.value(OPTIONS_KEY, "an object").map_err(Error::Spec)?;
        let spec = Spec { probe: self.generation.probe.clone(), ..Spec::default() };
        let spec = with_options(spec, &options.unwrap_or_default())?;
        let scorer = Scorer { engine: self.engine.clone(), spec, locator: None };
        scorer.prepare(entry);
        Ok((scorer.request(entry)?, scorer.spec))
    }
}

impl Model for Served {
    fn check(&self, statistics: &Value, with_risk: bool) -> Result<bool, Failure> {
        if statistics.is_null() {
            return Ok(false);
        }
        let spec = self.spec(statistics, with_risk).map_err(failure)?;
        self.engine.readout(&spec).map_err(failure)?;
        Ok(!spec.statistics.is_empty())
    }

    fn answer(&self, chat: &Chat, choices: Vec<(usize, Outlet<Piece>)>) -> Result<(), Failure> {
        let generation = Generation {
            max_tokens: Some(usize::MAX),
            max_reasoning_tokens: Some(usize::MAX),
            max_total_tokens: chat.max_tokens,
            is_live: true,
            stop: chat.stop.clone(),
            likeliest: chat.log_probs.unwrap_or(0).min(self.engine.description.vocabulary),
            temperature: chat.temperature,
            top_p: chat.top_p,
            seed: chat.seed,
            ..self.generation.clone()
        };
        let samples = choices.iter().map(|(index, _)| *index as u64);
        let prepared = Request::read_json(&chat.conversation, true)
            .and_then(|question| self.engine.prepare_question(&question, &generation, samples))
            .map_err(|error| failure(error).about("messages"))?;
        for ((prepared, prompt), (_, outlet)) in prepared.into_iter().zip(choices) {
            let choice = Choice::new(self.engine, &generation, chat, prompt, outlet);
            self.driver.submit(prepared, choice);
        }
        Ok(())
    }

    fn assess(&self, log: &str, statistics: &Value, with_risk: bool, outlet: Outlet<Object>) {
        let asked =
            Request::from_json(log).and_then(|it| Ok((it, self.spec(statistics, with_risk)?)));
        let has_statistics = asked.as_ref().is_ok_and(|(_, spec)| !spec.statistics.is_empty());
        self.submit_scoring(asked, outlet, move |scores| {
            let mut all = object(json!(scores?));
            all.retain(|key, _| has_statistics || key != "token_count");
            Ok(all)
        });
    }

    fn score(&self, number: usize, record: &str, outlet: Outlet<Scored>) {
        let mut entry = Entry::new(number, number, record.as_bytes());
        let asked = self.read_entry(&mut entry);
        self.submit_scoring(asked, outlet, |scores| match scores {
            Err(error) if !is_of_request(&error) => Err(error),
            scores => Ok(Scored {
                risk: scores.as_ref().ok().and_then(Scores::risk),
                error: scores.as_ref().err().map(Error::to_string),
                json: Outcome { entry, scores }.line(),
            }),
        });
    }
}

fn object(value: Value) -> Object {
    if let Value::Object(object) = value { object } else { unreachable!("it is written as one") }
}
