//! What `generate` and `label` share: the options that name a second model, and the output.

mod output;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gramlens_judge::{Endpoint, Judge};

pub(super) use self::output::{LabelledOutput, sum_up};
use super::Usage;
use crate::engine::Engine;
use crate::generation::Generation;
use crate::pipeline::responder::Responder;
use crate::spec::{Device, Precision};
use crate::terminal;

#[derive(clap::Args)]
#[command(next_help_heading = "Judge")]
pub(super) struct JudgeArguments {
    /// A language model to judge by: an OpenAI-compatible URL, a Hugging Face id or a directory
    /// [default: look for a reference's words]
    #[arg(long, value_name = "URL|MODEL")]
    judge: Option<String>,

    /// The model behind the judge's URL. The key is GRAMLENS_JUDGE_API_KEY, or OPENAI_API_KEY
    #[arg(long, value_name = "NAME", requires = "judge")]
    judge_model: Option<String>,

    /// How long one call to a URL may take, and how long to wait for a server that fails
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    #[arg(allow_negative_numbers = true)]
    pub timeout: Duration,
}

pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give seconds from 0.001 to 86400")
}

impl JudgeArguments {
    pub fn is_model(&self) -> bool {
        self.judge.is_some()
    }

    pub fn open(&self, device: Device, precision: Precision) -> Result<Judge> {
        let Some(name) = &self.judge else { return Ok(Judge::Match) };
        let role = Role { option: "--judge", key_variable: "GRAMLENS_JUDGE_API_KEY" };
        role.open(name, self.judge_model.as_deref(), self.timeout, device, precision)
            .map(|model| Judge::Model(Box::new(model)))
    }
}

/// A role is an option that takes `URL|MODEL`, and has a twin ending in `-model`.
pub(super) struct Role {
    pub option: &'static str,
    pub key_variable: &'static str,
}

impl Role {
    /// No id on the hub has a colon, so `localhost:8000` is a URL that lacks its scheme.
    pub fn is_url(name: &str) -> bool {
        name.contains(':') && !Path::new(name).exists()
    }

    /// Loads a local model. A URL is not called yet.
    pub fn open(
        &self,
        name: &str,
        model: Option<&str>,
        timeout: Duration,
        device: Device,
        precision: Precision,
    ) -> Result<Responder> {
        let option = self.option;
        if Self::is_url(name) {
            let (model, warn) = (model.map(String::from), |warning: &str| terminal::say(warning));
            let endpoint = Endpoint::new(name, model, self.key_variable, timeout, warn);
            let endpoint = endpoint.map_err(|cause| Usage(format!("{option}: {cause}")))?;
            return Ok(Responder::Remote(endpoint.into()));
        }
        Ok(Responder::Local(self.load(name, model, device, precision)?.into()))
    }

    /// Loads a model that runs here, and so has no other `model` behind it.
    pub fn load(
        &self,
        name: &str,
        model: Option<&str>,
        device: Device,
        precision: Precision,
    ) -> Result<Engine> {
        let option = self.option;
        if model.is_some() {
            bail!(Usage(format!(
                "{option}-model names a model behind a URL: give {option} a URL that starts with \
                 http:// or https://"
            )));
        }
        let builder = Engine::builder(name).device(device).precision(precision);
        let engine = builder.on_download(terminal::download_progress()).load().context(option)?;
        if engine.encoder.text_refusal().is_some() {
            bail!("{option}: {name} lacks a tokenizer or a chat template: name a chat model");
        }
        engine.generate(&[], &Generation::default()).context(option)?;
        Ok(engine)
    }
}
