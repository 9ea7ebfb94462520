//! `gramlens generate`: questions in, a labelled record for each sample out, in the same order.

mod complete;
mod pipeline;
pub(crate) mod question;

use std::hash::Hasher;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;

pub(super) use self::complete::{Answering, questions};
use self::pipeline::Pipeline;
use self::question::Question;
use super::arguments::ModelArguments;
use super::input::Input;
use super::judging::{JudgeArguments, Report, Role};
use super::ordered::GROUP;
use super::results::{self, Results, Settings};
use super::terminal;
use crate::generation::Generation;
use crate::probe::Probe;
use crate::spec::{Device, Precision};
use crate::study::responder::Responder;

pub(super) const FALLBACK: Role =
    Role { option: "--fallback", key_variable: "GRAMLENS_FALLBACK_API_KEY" };

/// Answer questions, label the answers, and hand risky ones to a fallback
#[derive(clap::Args)]
#[command(after_help = r#"A question is one JSON object on a line. References are optional:
  {"question": "What is the capital of Peru?", "answer": ["Lima"]}
  {"question": "Which is a prime?", "options": ["4", "5", "6"], "answer": "B"}
  {"prompt": "Name a river of Peru.", "references": ["Amazon", "Ucayali"]}
  {"messages": [{"role": "user", "content": "Hi"}]}

Exit status: 0 done; 1 a question, the judge, the fallback or the run failed; 2 wrong usage."#)]
pub(super) struct Arguments {
    /// Questions as JSON Lines or one JSON array [default: standard input]
    input: Option<PathBuf>,

    /// Where to write JSON Lines [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Keep the answers that the output file has, and go on after them
    #[arg(long, requires = "output")]
    resume: bool,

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

    /// A system message, in place of the instruction and examples that ask for a short answer
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Router")]
struct Routing {
    /// A probe from `gramlens train`, which gives each answer a risk
    #[arg(long, value_name = "FILE")]
    probe: Option<PathBuf>,

    /// Above this risk, from 0 to 1, ask the fallback; without one, decline
    #[arg(long, value_name = "RISK", requires = "probe", allow_negative_numbers = true)]
    max_risk: Option<f64>,

    /// Who answers risky questions: an OpenAI-compatible URL, a Hugging Face id or a directory
    #[arg(long, value_name = "URL|MODEL", requires = "max_risk")]
    fallback: Option<String>,

    /// The model behind the fallback's URL. The key is GRAMLENS_FALLBACK_API_KEY, or OPENAI_API_KEY
    #[arg(long, value_name = "NAME", requires = "fallback")]
    fallback_model: Option<String>,
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { model, routing, resume, .. } = arguments;
    let (mut input, output) =
        (Input::open(arguments.input.as_deref())?, arguments.output.as_deref());
    let read = [&model.template, &routing.probe].into_iter().filter_map(Option::as_deref);
    results::check(output, *resume, &input, read)?;
    let pipeline = arguments.pipeline()?;

    let settings = settings(&pipeline, model.precision);
    let mut report = Report::new(Results::open(output, *resume, settings)?);
    let mut begun = None;
    if *resume {
        begun = report.resume(&mut input, pipeline.samples, |entry, sample, record| {
            Question::new(entry).has_record(sample, record)
        })?;
    }
    pipeline.run(begun, input, &mut report)?;

    let tally = report.finish()?;
    if routing.max_risk.is_some() {
        let [model, fallback, nobody] = tally.answered;
        terminal::say(format_args!(
            "{model} answered by the model, {fallback} by the fallback, {nobody} by neither"
        ));
    }
    Ok(tally.say())
}

impl Arguments {
    /// Checks the options, and then loads the models.
    fn pipeline(&self) -> Result<Pipeline> {
        let Decoding { temperature, top_p, seed, samples, max_tokens, ref system } = self.decoding;
        let Routing { probe, max_risk, fallback, fallback_model } = &self.routing;
        let generation = Generation {
            max_tokens,
            temperature: temperature.unwrap_or(if samples > 1 { 1.0 } else { 0.0 }),
            top_p,
            seed,
            system: system.clone(),
            probe: probe.as_ref().map(Probe::load).transpose()?,
            max_risk: *max_risk,
            ..Generation::default()
        };
        generation.check()?;

        let ModelArguments { device, precision, .. } = self.model;
        let judge = self.judge.open(device, precision)?;
        let (behind, timeout) = (fallback_model.as_deref(), self.judge.timeout);
        let fallback =
            fallback.as_ref().map(|it| FALLBACK.open(it, behind, timeout, device, precision));
        let fallback = fallback.transpose()?;
        let engine = self.model.load()?;
        if let Some(refusal) = engine.encoder.text_refusal() {
            bail!("{refusal}");
        }
        engine.generate(&[], &generation)?;
        Ok(Pipeline { engine: engine.into(), generation, samples, fallback, judge: judge.into() })
    }
}

fn settings(pipeline: &Pipeline, precision: Precision) -> Settings {
    let Pipeline { engine, generation, samples, fallback, judge } = pipeline;
    let probe = generation.probe.as_ref().map(|probe| {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(&probe.to_bytes());
        format!("{:016x}", hasher.finish())
    });
    let options = json!({
        "version": 1,
        "command": "generate",
        "model": engine.fingerprint(),
        "device": if engine.device() == Device::Cpu { "cpu" } else { "cuda" },
        "precision": precision.to_string(),
        "samples": samples,
        "temperature": generation.temperature.to_string(),
        "top-p": generation.top_p.to_string(),
        "seed": generation.seed,
        "max-tokens": generation.max_tokens,
        "system": generation.system,
        "probe": probe,
        "max-risk": generation.max_risk,
        "fallback": fallback.as_ref().map(Responder::fingerprint),
        "judge": judge.fingerprint(),
    });
    Settings::new("generated", options)
}
