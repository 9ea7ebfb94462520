//! The options that subcommands share: which model runs where, and which numbers it gives.

use std::fs::{self, File};
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gramlens_records::input;

use super::Usage;
use crate::checkpoint::{Files, is_gguf, with_other_parts};
use crate::choices::{PRECISIONS, SPANS};
use crate::engine::{Engine, EngineBuilder};
use crate::error::Error;
use crate::probe::Probe;
use crate::spec::{Device, Precision, Span, Spec};
use crate::statistic::Statistic;
use crate::terminal;

/// The names of a checkpoint's files begin with one of these.
const CHECKPOINT_FILES: [&str; 8] = [
    "config.",
    "generation_config.",
    "quantize_config.",
    "model.",
    "model-0",
    "adapter_",
    "tokenizer",
    "chat_template.",
];

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub(super) struct ModelArguments {
    /// A Hugging Face id, a directory with config.json and safetensors files, or a GGUF file
    #[arg(short, long, value_name = "ID|DIR", required = true)]
    pub model: Option<String>,

    /// The branch, tag or commit of a Hugging Face model
    #[arg(long)]
    pub revision: Option<String>,

    /// A LoRA adapter to merge into the model, as a Hugging Face id or a directory
    #[arg(long, value_name = "ID|DIR", requires = "model")]
    pub adapter: Option<String>,

    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    pub device: Device,

    /// exact is as accurate as float32; fast rounds the inputs of weight products to 16 bits
    #[arg(long, default_value = "exact", ignore_case = true, value_parser = one_of(PRECISIONS))]
    pub precision: Precision,

    /// A Jinja chat template to use, or none to join the messages with newlines
    #[arg(long, value_name = "FILE|none")]
    pub template: Option<PathBuf>,
}

/// Opens the value of a `--probe`, and tells of a download.
pub(super) fn open_probe(name: &Path, revision: Option<&str>) -> Result<Probe, Error> {
    Probe::resolve(name, revision, Some(Arc::new(terminal::download_progress())))
}

impl ModelArguments {
    pub fn load(&self) -> Result<Engine> {
        self.load_with(self.model.as_deref().unwrap_or_default(), EngineBuilder::load)
    }

    /// Lists the user's files that loading may read, and that no output may therefore replace.
    pub fn files(&self) -> Vec<PathBuf> {
        let base = self.model.as_ref().and_then(|model| Files::base_of(Path::new(model)));
        let given = || self.model.iter().chain(&self.adapter).chain(&base).map(PathBuf::from);
        let entries = given().flat_map(fs::read_dir).flatten().flatten();
        let is_read = |entry: &fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            CHECKPOINT_FILES.iter().any(|start| name.starts_with(start))
                && [".json", ".safetensors", ".jinja"].iter().any(|end| name.ends_with(end))
                || is_gguf(&name)
        };
        let inside = entries.filter(is_read).map(|entry| entry.path());
        let alone = given().filter(|it| it.is_file()).flat_map(with_other_parts);
        inside.chain(alone).chain(self.template.clone()).collect()
    }

    /// Loads a model, and tells of downloads and of the device that `auto` chose.
    pub fn load_with(
        &self,
        model: &str,
        load: fn(EngineBuilder) -> Result<Engine, Error>,
    ) -> Result<Engine> {
        let mut builder = Engine::builder(model)
            .device(self.device)
            .precision(self.precision)
            .on_download(terminal::download_progress());
        if let Some(revision) = &self.revision {
            builder = builder.revision(revision);
        }
        // An adapter is made for one model, so the further models of a study run without it.
        let is_own = self.model.as_deref().is_none_or(|own| own == model);
        if let Some(adapter) = self.adapter.as_ref().filter(|_| is_own) {
            builder = builder.adapter(adapter);
        }
        builder = match &self.template {
            None => builder,
            Some(word) if word.as_os_str().eq_ignore_ascii_case("none") => builder.no_template(),
            Some(path) => builder.template(
                (File::open(path).and_then(|file| io::read_to_string(input::decoded(file))))
                    .with_context(|| format!("cannot read the template {}", path.display()))?,
            ),
        };
        let engine = load(builder)?;
        if self.device == Device::Auto {
            terminal::say(format_args!("running on {}", engine.describe_device()));
            if let Some(reason) = &engine.passed_over {
                terminal::say(format_args!("not on the GPU, because {reason}"));
            }
        }
        Ok(engine)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Statistics")]
pub(super) struct SpecArguments {
    /// The statistics to compute, separated by commas, or none
    /// [default: hidden_score,matrix_entropy,attention_score]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = one_of(statistic_names()))]
    statistics: Vec<Option<Statistic>>,

    /// The blocks to read, from 0, as in 14,30-31; the pass ends at the deepest [default: all]
    #[arg(long, value_delimiter = ',', allow_negative_numbers = true, value_parser = layer_range)]
    layers: Vec<RangeInclusive<usize>>,

    /// The tokens that the statistics are taken over
    #[arg(long, default_value = "all", ignore_case = true, value_parser = one_of(SPANS))]
    span: Span,

    /// Added to the diagonal of the Gram matrix in hidden_score
    #[arg(long, value_name = "X", default_value = "0", allow_negative_numbers = true)]
    #[arg(value_parser = ridge)]
    ridge: f64,
}

impl SpecArguments {
    /// Gives the spec, checked against a model with so many layers.
    pub fn spec(&self, layer_count: usize) -> Result<Spec> {
        let mut spec = Spec::default().span(self.span).ridge(self.ridge);
        if !self.statistics.is_empty() {
            spec = spec.statistics(self.statistics.iter().flatten().copied());
            ensure!(
                spec.statistics.is_empty() || !self.statistics.contains(&None),
                Usage("--statistics takes some names or none, but not both".into())
            );
        }
        if !self.layers.is_empty() {
            // From the top down: of an absurd range, that keeps the end, for the error to name.
            let ranges = self.layers.iter().cloned();
            spec = spec.layers(ranges.flat_map(|range| range.rev().take(layer_count)));
        }
        spec.resolve_layers(layer_count)?;
        Ok(spec)
    }
}

/// Parses a choice by its name, for types that know nothing of clap.
pub(super) fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.map(|(name, _)| name)).try_map(move |word| {
        let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word));
        choice.map(|(_, value)| *value).ok_or("not one of the possible values")
    })
}

fn statistic_names() -> [(&'static str, Option<Statistic>); 7] {
    let mut all = Statistic::GEOMETRIC.into_iter().chain(Statistic::OTHERS);
    std::array::from_fn(|_| all.next().map_or(("none", None), |each| (each.name(), Some(each))))
}

fn layer_range(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("give layers from 0 up and ranges from low to high, as in 14,30-31"),
    }
}

fn ridge(text: &str) -> Result<f64, &'static str> {
    let valid = |ridge: &f64| ridge.is_finite() && *ridge >= 0.0;
    text.parse().ok().filter(valid).ok_or("give a finite number that is 0 or more, as in 0.001")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_a_split_model_is_guarded_even_as_an_adapters_base() {
        let [directory, adapter] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let names = ["a-00001-of-00002.gguf", "a-00002-of-00002.gguf", "b-00002-of-00002.gguf"];
        let paths = names.map(|name| directory.path().join(name));
        paths.iter().for_each(|path| fs::write(path, "").unwrap());
        let config = serde_json::json!({"peft_type": "LORA", "base_model_name_or_path": paths[0]});
        fs::write(adapter.path().join("adapter_config.json"), config.to_string()).unwrap();
        for model in [&paths[0], adapter.path()] {
            let arguments = ModelArguments {
                model: model.to_str().map(String::from),
                revision: None,
                adapter: None,
                device: Device::Cpu,
                precision: Precision::Exact,
                template: None,
            };
            let files = arguments.files();
            assert_eq!(paths.each_ref().map(|path| files.contains(path)), [true, true, false]);
        }
    }
}
