//! The options of `generate` and `serve` that give each answer a risk, and route by it.

use std::path::PathBuf;

use anyhow::Result;

use super::arguments::open_probe;
use super::judging::Role;
use crate::generation::Generation;

pub(super) const FALLBACK: Role =
    Role { option: "--fallback", key_variable: "GRAMLENS_FALLBACK_API_KEY" };

#[derive(clap::Args)]
#[command(next_help_heading = "Router")]
pub(super) struct Routing {
    /// A probe, which gives each answer a risk: a file that train wrote, a Hugging Face id, or starter
    #[arg(long, value_name = "FILE|ID")]
    pub probe: Option<PathBuf>,

    /// The branch, tag or commit of a probe from Hugging Face
    #[arg(long, value_name = "REVISION", requires = "probe")]
    probe_revision: Option<String>,

    /// Above this risk, from 0 to 1, ask the fallback; without one, decline
    #[arg(long, value_name = "RISK", requires = "probe", allow_negative_numbers = true)]
    pub max_risk: Option<f64>,

    /// Who answers risky questions: an OpenAI-compatible URL, a Hugging Face id or a directory
    #[arg(long, value_name = "URL|MODEL", requires = "max_risk")]
    pub fallback: Option<String>,

    /// The model behind the fallback's URL. The key is GRAMLENS_FALLBACK_API_KEY, or OPENAI_API_KEY
    #[arg(long, value_name = "NAME", requires = "fallback")]
    pub fallback_model: Option<String>,
}

impl Routing {
    /// Opens the probe, and gives the default options with it and the highest risk.
    pub fn generation(&self) -> Result<Generation> {
        let open = |name: &PathBuf| open_probe(name, self.probe_revision.as_deref());
        let probe = self.probe.as_ref().map(open).transpose()?;
        Ok(Generation { probe, max_risk: self.max_risk, ..Generation::default() })
    }
}
