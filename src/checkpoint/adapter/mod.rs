//! LoRA adapters as PEFT saves them, which are merged into a model's weights as those are read.

mod changes;
mod merged;
mod settings;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub(super) use self::merged::merge;
use self::settings::Settings;
use super::files::{ADAPTER_CONFIG, CONFIG};
use super::tensors::has_weights;
use super::{Files, Progress};
use crate::error::{Error, Result};

const TOKENIZER: &str = "tokenizer_config.json";
const TENSORS: &str = "adapter_model.safetensors";
/// The cure for every adapter that is not read.
const MERGE_IT: &str = "merge it into its base model (PEFT's merge_and_unload) and save that";

impl Files {
    /// Opens a model's files together with those of its adapter. That is the one that is given, or
    /// one that lies beside the model's weights, or else `model` itself, if it is only an adapter.
    pub fn open_adapted(
        model: &str,
        revision: Option<&str>,
        adapter: Option<&str>,
        progress: Option<Progress>,
    ) -> Result<Self> {
        let open = |name: &str, revision| Self::open(name, revision, progress.clone());
        let files = open(model, revision)?;
        let (mut base, adapter) = match (Settings::read(&files)?, adapter) {
            (None, None) => return Ok(files),
            (None, Some(name)) => {
                let adapter = open(name, None)?;
                Settings::required(&adapter)?;
                (files, adapter)
            }
            (Some(_), Some(name)) => return Err(files.has_another_adapter(name)),
            (Some(_), None) if files.optional(CONFIG)?.is_some() && has_weights(&files)? => {
                (open(model, revision)?, files)
            }
            (Some(settings), None) => {
                let cure = "give its base as the model, and this as the adapter (--adapter)";
                let name = settings.base.as_deref();
                let name = name.ok_or_else(|| files.error(format!("it names no base; {cure}")))?;
                let base = open(name, settings.revision.as_deref()).map_err(|error| {
                    files.error(format!("its base cannot be opened ({error}); {cure}"))
                })?;
                if base.optional(ADAPTER_CONFIG)?.is_some() {
                    return Err(base.has_another_adapter(model));
                }
                (base, files)
            }
        };
        base.adapter = Some(Box::new(adapter));
        Ok(base)
    }

    fn has_another_adapter(&self, adapter: &str) -> Error {
        self.error(format!(
            "it has an adapter of its own, so {adapter} cannot be added; {MERGE_IT}"
        ))
    }

    /// Gives the base that an adapter in this directory names.
    #[cfg(feature = "cli")]
    pub fn base_of(directory: &std::path::Path) -> Option<String> {
        let name = directory.to_str().filter(|_| directory.join(ADAPTER_CONFIG).is_file())?;
        Settings::read(&Self::open(name, None, None).ok()?).ok()??.base
    }

    /// Gives the tokenizer's settings, or null. An adapter's replace those of a model's directory.
    /// Those of a GGUF file stay beneath them, since its tokenizer and template depend on them.
    pub fn tokenizer_config(&self) -> Result<Value> {
        let mut config = self.json(TOKENIZER)?.unwrap_or_default();
        if let (Some(gguf), Some(_)) = (self.gguf(), self.adapter_for(TOKENIZER)?) {
            let mut beneath = gguf.tokenizer_config()?;
            beneath["keeps_steps"] = self.adapter_for("tokenizer.json")?.is_none().into();
            if let (Value::Object(all), Value::Object(own)) = (&mut beneath, config) {
                all.extend(own);
            }
            config = beneath;
        }
        Ok(config)
    }

    /// The adapter's files, if they are to be asked for this one in place of the model's.
    pub(super) fn adapter_for(&self, name: &str) -> Result<Option<&Self>> {
        let Some(adapter) = self.adapter.as_deref() else { return Ok(None) };
        let has = |name| adapter.optional(name).map(|path| path.is_some());
        let is_asked = match name {
            "tokenizer.json" | "generation_config.json" => has(name)?,
            TOKENIZER | "special_tokens_map.json" => has(TOKENIZER)?,
            // A template has several possible files, and none of the model's may hide the adapter's.
            _ if name.contains("chat_template") => {
                let config = adapter.json(TOKENIZER)?.unwrap_or_default();
                has("chat_template.jinja")? || has(name)? || !config["chat_template"].is_null()
            }
            _ => false,
        };
        Ok(is_asked.then_some(adapter))
    }
}
