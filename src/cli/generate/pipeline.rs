//! The model decodes on this thread. The fallback, the judge and the writer each have their own.

use std::mem;
use std::sync::Arc;
use std::thread;

use anyhow::Result;

use super::question::Question;
use crate::cli::input::{Entry, Input};
use crate::cli::judging::{self, Report, Unjudged};
use crate::cli::ordered::{self, GROUP, Place, Places};
use crate::engine::{Engine, pass_on, router};
use crate::error::Error;
use crate::generation::{Answer, Generation};
use crate::study::judge::Judge;
use crate::study::responder::Responder;

pub(super) struct Pipeline {
    pub engine: Arc<Engine>,
    pub generation: Generation,
    pub samples: u64,
    pub fallback: Option<Responder>,
    pub judge: Arc<Judge>,
}

/// A record in the making.
struct Sample {
    question: Arc<Question>,
    number: u64,
    place: Place,
}

impl Pipeline {
    /// `begun` is the entry before `input`, with the number of its samples that are done.
    pub fn run(
        &self,
        begun: Option<(Entry, u64)>,
        input: Input,
        report: &mut Report,
    ) -> Result<()> {
        let Self { engine, generation, samples, fallback, judge } = self;
        let (first, mut done) = begun.map_or((None, 0), |(entry, done)| (Some(entry), done));
        thread::scope(|scope| {
            let judging = judging::serve(scope, judge);
            let ready = move |sample: Sample, answer: Result<Answer, Error>| {
                let Sample { question, number, place } = sample;
                match answer.map(|answer| question.answered(number, &answer, generation)) {
                    Ok((line, Some(case))) => pass_on(&judging, Unjudged { case, line, place }),
                    Ok((line, None)) => place.fill(line.end()),
                    Err(error) => place.fill(question.failed(number, &error).end()),
                }
            };
            let deliver: Box<dyn Fn(_, _) -> _> = match fallback {
                None => Box::new(ready),
                Some(fallback) => {
                    let ask = |risky: &[(Sample, Answer)]| {
                        let asked: Vec<_> = risky.iter().map(|(_, answer)| &answer.asked).collect();
                        fallback.reply(&asked, generation.max_tokens)
                    };
                    Box::new(router(scope, fallback.pace(), ask, ready))
                }
            };

            let start = |entries: Vec<Entry>, places: &Places| {
                let questions: Vec<_> = entries.iter().map(Question::new).map(Arc::new).collect();
                let (mut asked, mut waiting) = (Vec::new(), Vec::new());
                for question in &questions {
                    for number in mem::take(&mut done)..*samples {
                        let sample =
                            Sample { question: question.clone(), number, place: places.next()? };
                        match &question.task {
                            Ok(task) => {
                                asked.push((&task.request, number));
                                waiting.push(Some(sample));
                            }
                            // If the output has ended, the next place says so.
                            Err(error) => _ = deliver(sample, Err(error.clone())),
                        }
                    }
                }
                Ok(engine.decode(&asked, generation, &mut |index, answer| {
                    deliver(waiting[index].take().expect("each is delivered once"), answer)
                })?)
            };
            ordered::run(first, input, GROUP / *samples as usize, start, |line| report.write(line))
        })
    }
}
