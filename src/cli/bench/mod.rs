//! `gramlens bench`: how fast a model scores or generates, and where the time goes.

mod eigenvalues;
mod generation;
mod measure;
mod summary;

use std::fmt::Display;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde::Serialize;
use serde_json::json;

use self::summary::{Scoring, Summary};
use super::SUCCESS;
use super::arguments::{ModelArguments, SpecArguments, open_probe};
use super::input::InputArguments;
use crate::backend::cpu::Cpu;
use crate::checkpoint::Description;
use crate::engine::{Engine, EngineBuilder};
use crate::request::Request;
use crate::selftest::Outline;
use crate::spec::Device;

/// Measure the speed of scoring, or of generation and probes, warm and without loading
#[derive(clap::Args)]
#[command(mut_arg("model", |it| it.required(false).required_unless_present_any(NO_MODEL)))]
#[command(mut_arg("model", |it| it.conflicts_with_all(NO_MODEL)))]
pub(super) struct Arguments {
    /// Requests, as for score [default: random tokens, 63 with six variants]
    input: Option<PathBuf>,

    /// Random weights instead of a model, such as llama-3.1-8b, qwen3-30b-a3b, qwen3.5-9b,
    /// smollm2-135m or tiny. An unknown name lists them all
    #[arg(long, value_name = "NAME")]
    shape: Option<String>,

    /// How many random requests to make
    #[arg(long, value_name = "N", default_value = "128", conflicts_with = "input")]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    requests: u32,

    /// Write a shape's random requests to a file, for another program to score, and measure nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["input", "model"], requires = "shape")]
    write_requests: Option<PathBuf>,

    /// Time decoding from the requests' prompts, and each kind of probe against one token
    #[arg(long, conflicts_with_all = ["eigenvalues", "SpecArguments"])]
    generate: bool,

    /// As --generate, with this probe instead of random ones
    #[arg(long, value_name = "FILE|ID", conflicts_with_all = ["eigenvalues", "SpecArguments"])]
    probe: Vec<PathBuf>,

    /// The branch, tag or commit of a probe from Hugging Face
    #[arg(long, value_name = "REVISION", requires = "probe")]
    probe_revision: Option<String>,

    /// How many tokens to generate after each prompt
    #[arg(long, value_name = "N", default_value = "32", value_parser = value_parser!(u16).range(2..))]
    new_tokens: u16,

    /// Time only the eigenvalues, of many matrices with N rows
    #[arg(long, value_name = "N", conflicts_with_all = ["input", "shape", "requests", "write_requests", "SpecArguments"])]
    eigenvalues: Option<NonZeroUsize>,

    /// How many such matrices to solve at once; a batch of 32 requests at 32 layers has the default
    #[arg(long, value_name = "N", default_value = "7168", requires = "eigenvalues")]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    matrices: u32,

    /// How long to repeat each measurement
    #[arg(long, value_name = "N", default_value = "3")]
    seconds: u16,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reading: InputArguments,

    #[command(flatten)]
    model: ModelArguments,

    #[command(flatten)]
    spec: SpecArguments,
}

const NO_MODEL: [&str; 2] = ["shape", "eigenvalues"];

/// Reads each request with the line where it starts. A request to generate from needs no response.
fn read(path: &Path, reading: &InputArguments, is_open: bool) -> Result<Vec<(usize, Request)>> {
    let (mut input, mut requests) = (reading.open(Some(path))?, Vec::new());
    while let Some(entry) = input.next_entry()? {
        let request = Request::from_entry(&entry, is_open);
        requests.push((entry.line, request.with_context(|| format!("line {}", entry.line))?));
    }
    ensure!(!requests.is_empty(), "{} has no requests to time", path.display());
    Ok(requests)
}

/// Makes random requests of the paper's shape, as JSON. A batch of 32 has about 1,900 rows.
fn random_requests(count: u32, vocabulary: usize) -> Vec<String> {
    let rng = &mut fastrand::Rng::with_seed(0);
    let draw = |_| {
        let sequences = Outline::PAPER.draw(rng, vocabulary as u32);
        let tokens: Vec<_> = sequences.iter().map(|sequence| &sequence.tokens).collect();
        let response_start = Outline::PAPER.tokens - 20;
        json!({"tokens": tokens[0], "variants": tokens[1..], "response_start": response_start})
    };
    (0..count).map(draw).map(|request| request.to_string()).collect()
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let seconds = f64::from(arguments.seconds);
    if let Some(size) = arguments.eigenvalues {
        let (device, matrices) = (arguments.model.device, arguments.matrices as usize);
        return print(eigenvalues::measure(device, size.get(), matrices, seconds)?, arguments.json);
    }
    if let (Some(path), Some(shape)) = (&arguments.write_requests, &arguments.shape) {
        let requests = random_requests(arguments.requests, Description::shape(shape)?.vocabulary);
        std::fs::write(path, requests.join("\n") + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
        return Ok(SUCCESS);
    }
    let open = |name: &PathBuf| open_probe(name, arguments.probe_revision.as_deref());
    let probes = arguments.probe.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    let generates = arguments.generate || !probes.is_empty();
    let given = arguments.input.as_deref().map(|path| read(path, &arguments.reading, generates));
    let given = given.transpose()?;
    let engine = match &arguments.shape {
        Some(shape) => arguments.model.load_with(shape, EngineBuilder::load_random)?,
        None => arguments.model.load()?,
    };
    let spec = arguments.spec.spec(engine.layer_count())?;
    let numbered = match given {
        Some(requests) => requests,
        None => {
            let parse = |(line, json): (usize, String)| Ok((line, Request::from_json(&json)?));
            (1..)
                .zip(random_requests(arguments.requests, engine.description.vocabulary))
                .map(parse)
                .collect::<Result<_>>()?
        }
    };
    if generates {
        let requests: Vec<_> = numbered.into_iter().map(|(_, request)| request).collect();
        let probes = if probes.is_empty() { generation::random_probes(&engine)? } else { probes };
        let tokens = arguments.new_tokens.into();
        let figures = generation::measure(&engine, &requests, tokens, &probes, seconds)?;
        return report(arguments, &engine, figures);
    }
    let encoded = numbered.iter().map(|(line, request)| {
        engine.encode(request, &spec).with_context(|| format!("line {line}"))
    });
    let encoded = encoded.collect::<Result<Vec<_>>>()?;
    let requests: Vec<_> = numbered.into_iter().map(|(_, request)| request).collect();

    let figures = Scoring {
        figures: measure::measure(&engine, &requests, &encoded, &spec, seconds)?,
        peak_flops_per_second: (engine.device() == Device::Cpu)
            .then(|| Cpu::new(arguments.model.precision).peak_flops()),
    };
    report(arguments, &engine, figures)
}

fn report(arguments: &Arguments, engine: &Engine, figures: impl Display + Serialize) -> Result<u8> {
    let (model, device) = (engine.name.clone(), engine.describe_device());
    let precision = arguments.model.precision.to_string();
    print(Summary { model, device, precision, figures }, arguments.json)
}

fn print(report: impl Display + Serialize, json: bool) -> Result<u8> {
    let text = if json { json!(report).to_string() + "\n" } else { report.to_string() };
    io::stdout().write_all(text.as_bytes())?;
    Ok(SUCCESS)
}
