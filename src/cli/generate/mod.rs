//! `gramlens generate`: questions in, a labelled record for each sample out, in the same order.

mod complete;

use std::path::PathBuf;

use anyhow::Result;
use gramlens_records::ordered::GROUP;

pub(super) use self::complete::Answering;
use super::arguments::ModelArguments;
use super::input::InputArguments;
use super::judging::{JudgeArguments, LabelledOutput, sum_up};
use super::output::OutputArguments;
use super::routing::{FALLBACK, Routing};
use crate::generation::Generation;
use crate::pipeline::generate::{Generator, Sampler, default_temperature};
use crate::terminal;

/// Answer questions, label the answers, and hand risky ones to a fallback
#[derive(clap::Args)]
#[command(after_help = r#"A question is one JSON object on a line. References are optional:
  {"question": "What is the capital of Peru?", "answer": ["Lima"]}
  {"question": "Which is a prime?", "options": ["4", "5", "6"], "answer": "B"}
  {"prompt": "Name a river of Peru.", "references": ["Amazon", "Ucayali"]}
  {"messages": [{"role": "user", "content": "Hi"}]}

Exit status: 0 done; 1 a question, the judge, the fallback or the run failed; 2 wrong usage."#)]
pub(super) struct Arguments {
    /// Questions as JSON Lines, a JSON array, CSV, TSV or Parquet [default: standard input]
    input: Option<PathBuf>,

    #[command(flatten)]
    reading: InputArguments,

    #[command(flatten)]
    writing: OutputArguments,

    #[command(flatten)]
    model: ModelArguments,

    #[command(flatten)]
    decoding: Decoding,

    #[command(flatten)]
    routing: Routing,

    #[command(flatten)]
    judge: JudgeArguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Decoding")]
struct Decoding {
    /// 0 takes the most likely token [default: 0, or 1 with several samples]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,

    /// Sample only from the most likely tokens that together have this probability
    #[arg(long, value_name = "P", default_value = "1", allow_negative_numbers = true)]
    top_p: f32,

    /// The same seed gives the same samples
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,

    /// Answers to each question
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=GROUP as u64))]
    samples: u64,

    /// The longest answer [default: 32 for a short answer, else 256]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,

    /// The longest reasoning before an answer, for a model that thinks first [default: 4096]
    #[arg(long, value_name = "N")]
    max_reasoning_tokens: Option<usize>,

    /// A system message, in place of the instruction and examples that ask for a short answer
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { model, routing, writing, .. } = arguments;
    let mut input = arguments.reading.open(arguments.input.as_deref())?;
    let read: Vec<_> = model.template.iter().chain(&routing.probe).cloned().collect();
    writing.check(&input, &read)?;
    let generator = arguments.generator()?;

    let mut output =
        LabelledOutput::new(writing.open(generator.settings(model.precision), &input)?);
    let begun = if writing.resume { output.resume(&generator, &mut input)? } else { None };
    generator.run(begun, input, &mut |line| output.write(line))?;

    let counts = output.finish()?;
    counts.warnings.lines().for_each(terminal::say);
    if routing.max_risk.is_some() {
        let [model, fallback, nobody] = counts.answered;
        terminal::say(format_args!(
            "{model} answered by the model, {fallback} by the fallback, {nobody} by neither"
        ));
    }
    Ok(sum_up(&counts))
}

impl Arguments {
    /// Checks the options, and then loads the models.
    fn generator(&self) -> Result<Generator> {
        let Decoding { temperature, top_p, seed, samples, max_tokens, ref system, .. } =
            self.decoding;
        let Routing { fallback, fallback_model, .. } = &self.routing;
        let generation = Generation {
            max_tokens,
            max_reasoning_tokens: self.decoding.max_reasoning_tokens,
            temperature: temperature.unwrap_or(default_temperature(samples)),
            top_p,
            seed,
            system: system.clone(),
            ..self.routing.generation()?
        };
        generation.check()?;

        let ModelArguments { device, precision, .. } = self.model;
        let judge = self.judge.open(device, precision)?;
        let (behind, timeout) = (fallback_model.as_deref(), self.judge.timeout);
        let fallback =
            fallback.as_ref().map(|it| FALLBACK.open(it, behind, timeout, device, precision));
        let fallback = fallback.transpose()?;
        let sampler = Sampler { engine: self.model.load()?.into(), generation, samples };
        sampler.check()?;
        Ok(Generator { sampler, fallback, judge: judge.into() })
    }
}
