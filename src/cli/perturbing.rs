//! The options that find a request's answer and its variants, where its record gives none.

use std::time::Duration;

use anyhow::Result;

use super::arguments::{ModelArguments, one_of};
use super::judging::{Role, seconds};
use crate::choices::PERTURBS;
use crate::pipeline::responder::Responder;
use crate::statistic::Perturb;

const LOCATOR: Role = Role { option: "--locate", key_variable: "GRAMLENS_LOCATE_API_KEY" };

#[derive(clap::Args)]
#[command(next_help_heading = "Variants")]
pub(super) struct PerturbArguments {
    /// numbers: score each number of the response as an answer; model: take the answer's
    /// alternatives from the model's next most likely continuations
    #[arg(long, ignore_case = true, value_parser = one_of(PERTURBS))]
    pub perturb: Option<Perturb>,

    /// A language model to find the answer in the response: an OpenAI-compatible URL, a Hugging
    /// Face id or a directory
    #[arg(long, value_name = "URL|MODEL")]
    locate: Option<String>,

    /// The model behind that URL. The key is GRAMLENS_LOCATE_API_KEY, or OPENAI_API_KEY
    #[arg(long, value_name = "NAME", requires = "locate")]
    locate_model: Option<String>,

    /// How long one call to that URL may take, and how long to wait for a server that fails
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    #[arg(requires = "locate", allow_negative_numbers = true)]
    timeout: Duration,
}

impl PerturbArguments {
    pub fn is_given(&self) -> bool {
        self.perturb.is_some() || self.locate.is_some()
    }

    /// Loads a local model. A URL is not called yet.
    pub fn locator(&self, model: &ModelArguments) -> Result<Option<Responder>> {
        let (behind, ModelArguments { device, precision, .. }) =
            (self.locate_model.as_deref(), model);
        let open = |name: &String| LOCATOR.open(name, behind, self.timeout, *device, *precision);
        self.locate.as_ref().map(open).transpose()
    }
}
