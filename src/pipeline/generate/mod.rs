//! Answers questions and labels the answers. The model decodes on the caller's thread, and the
//! fallback, the judge and the writer each have their own.

mod question;
mod sampler;

use std::hash::Hasher;
use std::sync::Arc;
use std::{mem, thread};

use anyhow::{Result, anyhow, ensure};
use gramlens_judge::{ChatModel, Judge};
use gramlens_records::Record;
use gramlens_records::input::{Entry, Input};
use gramlens_records::ordered::{self, GROUP, Place, Places};
use gramlens_records::results::Settings;
use gramlens_records::resume::Begun;
use serde_json::json;

pub(crate) use self::question::Question;
pub(crate) use self::sampler::{Sample, Sampler, default_temperature};
use super::device_kind;
use super::judging::{self, Unjudged};
use super::labelled::LabelJob;
use super::responder::Responder;
use crate::engine::{Pace, pass_on, router};
use crate::error::Error;
use crate::generation::Answer;
use crate::request::Request;
use crate::spec::Precision;

/// A generator holds all that shapes the records of a run.
pub(crate) struct Generator {
    pub sampler: Sampler,
    pub fallback: Option<Responder>,
    pub judge: Arc<Judge>,
}

impl Generator {
    /// Gives `write` a record for each sample, in order. `begun` is the entry before `input`.
    pub fn run(
        &self,
        begun: Option<Begun>,
        input: Input,
        write: &mut (dyn FnMut(String) -> Result<()> + Send),
    ) -> Result<()> {
        let Self { sampler, fallback, judge } = self;
        let generation = &sampler.generation;
        let (first, mut done) = begun.map_or((None, 0), |it| (Some(it.entry), it.done));
        let ended = thread::scope(|scope| {
            let judging = judging::serve(scope, judge, Judge::label);
            let ready =
                move |(sample, place): (Sample, Place), answer: Result<Answer, Error>| match sample
                    .question
                    .record(sample.number, &answer, generation)
                {
                    (line, Some(case)) => pass_on(&judging, Unjudged { case, line, place }),
                    (line, None) => place.fill(line.end()),
                };
            let deliver: Box<dyn Fn(_, _) -> _> = match fallback {
                None => Box::new(ready),
                Some(fallback) => {
                    let ask = |risky: &[(_, Answer)]| {
                        let asked: Vec<_> = risky.iter().map(|(_, answer)| &answer.asked).collect();
                        let replies = fallback.reply(&asked, generation.max_tokens).into_iter();
                        // The output ends before the first answer that is left without a reply.
                        replies.take_while(|it| it.is_ok() || fallback.check().is_ok()).collect()
                    };
                    let pace = Pace { threads: fallback.threads(), batch: fallback.batch() };
                    Box::new(router(scope, pace, ask, ready))
                }
            };

            let mut scheduler = sampler.engine.scheduler();
            let mut start = |entries: Vec<Entry>, places: &Places| {
                let questions = entries.iter().map(|entry| sampler.question(entry)).collect();
                let samples = sampler.expand(questions, mem::take(&mut done));
                let taken = samples.iter().map(|_| places.take().map(Some));
                let mut taken = taken.collect::<Result<Vec<_>>>()?;
                // If the output has ended, the next group's first place says so.
                let _ = sampler.answer(&mut scheduler, &samples, &mut |index, answer| {
                    let place = taken[index].take().expect("each sample is delivered once");
                    deliver((samples[index].clone(), place), answer)
                })?;
                Ok(())
            };
            let most = GROUP / sampler.samples as usize;
            ordered::run_in_groups(first, input, most, &mut start, write)
        });
        judge.check()?;
        fallback.iter().try_for_each(ChatModel::check)?;
        ended
    }

    pub fn settings(&self, precision: Precision) -> Settings {
        let Self { sampler: Sampler { engine, generation, samples }, fallback, judge } = self;
        let probe = generation.probe.as_ref().map(|probe| {
            let mut hasher = fnv::FnvHasher::default();
            hasher.write(&probe.to_bytes());
            format!("{:016x}", hasher.finish())
        });
        let options = json!({
            "version": 1,
            "command": "generate",
            "model": engine.fingerprint(),
            "device": device_kind(engine),
            "precision": precision.to_string(),
            "samples": samples,
            "temperature": generation.temperature.to_string(),
            "top-p": generation.top_p.to_string(),
            "seed": generation.seed,
            "max-tokens": generation.max_tokens,
            "max-reasoning-tokens": generation.max_reasoning_tokens,
            "system": generation.system,
            "probe": probe,
            "max-risk": generation.max_risk,
            "fallback": fallback.as_ref().map(Responder::fingerprint),
            "judge": judge.fingerprint(),
        });
        Settings::new("generated", options)
    }
}

impl LabelJob for Generator {
    fn records_per_entry(&self) -> u64 {
        self.sampler.samples
    }

    fn is_record_of(&self, entry: &Entry, sample: u64, record: &Record) -> bool {
        self.sampler.question(entry).has_record(sample, record)
    }
}

/// Reads all questions of a set. It refuses a set with a question that could not be answered, or
/// without any reference to judge by.
pub(crate) fn questions(mut input: Input) -> Result<Vec<Request>> {
    let (mut requests, mut has_references) = (Vec::new(), false);
    while let Some(entry) = input.next_entry()? {
        let task = Question::new(&entry, None).task.map_err(|it| anyhow!(entry.located(it)))?;
        has_references |= task.references().is_some();
        requests.push(task.request);
    }
    ensure!(!requests.is_empty(), "it has no questions");
    ensure!(has_references, r#"no question has a right answer to judge by: add "answer""#);
    Ok(requests)
}
