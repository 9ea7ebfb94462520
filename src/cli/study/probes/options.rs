//! The study's options, and the models that they name.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgAction, ArgMatches, Command};
use gramlens_fit::probes::cost::ModelSize;

use crate::checkpoint::{Description, Files};
use crate::cli::arguments::ModelArguments;
use crate::cli::input::InputArguments;
use crate::cli::judging::{JudgeArguments, Role};
use crate::cli::routing::FALLBACK;
use crate::pipeline::responder::Responder;
use crate::study::inputs::model_size;

/// Compare probes and the combined risk with the baselines, on a model's own answers
#[derive(clap::Args)]
#[command(mut_arg("precision", |precision| precision.default_value("fast")))]
#[command(mut_arg("model", |model| model.action(ArgAction::Append).help(MODEL_HELP)))]
#[command(after_help = r#"A set has questions as generate reads them, with their right answers:
  {"question": "What is the capital of Peru?", "answer": ["Lima"]}

After an interruption, the same command continues the run."#)]
pub(in crate::cli::study) struct Arguments {
    /// Files of questions. The ablations are on the first
    #[arg(value_name = "SET", required = true)]
    pub(super) sets: Vec<PathBuf>,

    /// The directory for the answers, the work so far, results.csv and report.html
    #[arg(short, long, value_name = "DIR")]
    pub(super) output: PathBuf,

    /// Take only the first N questions of each set
    #[arg(long, value_name = "N")]
    pub(super) limit: Option<NonZeroUsize>,

    /// Samples, the fallback and further models answer only the first N questions of a set
    /// [default: 300, and at most a fifth of it]
    #[arg(long, value_name = "N")]
    pub(super) held_out: Option<usize>,

    /// Decides the samples, the folds and the first weights
    #[arg(long, value_name = "N", default_value = "0")]
    pub(super) seed: u64,

    /// A larger model to route to: an OpenAI-compatible URL, a Hugging Face id or a directory
    #[arg(long, value_name = "URL|MODEL")]
    pub(super) fallback: Option<String>,

    /// The model behind the fallback's URL. The key is GRAMLENS_FALLBACK_API_KEY, or OPENAI_API_KEY
    #[arg(long, value_name = "NAME", requires = "fallback")]
    fallback_model: Option<String>,

    #[command(flatten)]
    pub(super) reading: InputArguments,

    // Before `model`, which takes the values out of the matches.
    #[command(flatten)]
    pub(super) models: Models,

    #[command(flatten)]
    pub(super) model: ModelArguments,

    #[command(flatten)]
    pub(super) judge: JudgeArguments,
}

const MODEL_HELP: &str = "A Hugging Face id or a directory. Each further one is compared with the \
                          first, on the first set's held-out questions";

/// This has every value of `--model`, of which [`ModelArguments`] has the first.
pub(super) struct Models(pub Vec<String>);

impl clap::FromArgMatches for Models {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.get_many("model").into_iter().flatten().cloned().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|it| *self = it)
    }
}

impl clap::Args for Models {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

fn describe(model: &str, revision: Option<&str>) -> Result<ModelSize> {
    Ok(model_size(&Description::read(&Files::open_adapted(model, revision, None, None)?)?))
}

impl Arguments {
    pub(super) fn open_fallback(&self, name: &str) -> Result<Responder> {
        let ModelArguments { device, precision, .. } = self.model;
        FALLBACK.open(name, self.fallback_model.as_deref(), self.judge.timeout, device, precision)
    }

    /// Returns the sizes of the further models. They and the fallback are loaded late, one at a
    /// time, so this is where a wrong name is found.
    pub(super) fn later_models(&self) -> Result<Vec<ModelSize>> {
        if let Some(name) = &self.fallback {
            if Role::is_url(name) || self.fallback_model.is_some() {
                self.open_fallback(name)?;
            } else {
                describe(name, None).context("--fallback")?;
            }
        }
        self.models.0[1..].iter().map(|it| describe(it, self.model.revision.as_deref())).collect()
    }
}
