//! What only generation and log-probabilities need of a checkpoint.

use serde_json::Value;

use super::files::CONFIG;
use super::{Description, Files, Weights, open_weights};
use crate::error::Result;

/// Opens the tensors with the language-model head, and gives the head's name without `.weight`.
pub(crate) fn head_tensors(
    files: &Files,
    model: &Description,
) -> Result<(Box<dyn Weights>, &'static str)> {
    let tensors = open_weights(files, true)?;
    // As in transformers, a head that was saved counts even where the config says that it is tied.
    match (tensors.has_head(), model.is_tied) {
        (true, _) => Ok((tensors, "lm_head")),
        (false, true) => Ok((tensors, "embed_tokens")),
        (false, false) => Err(files.error(
            "there is no lm_head.weight, so it has no logits; save it with AutoModelForCausalLM",
        )),
    }
}

/// The tokens that end a response, by the model's two configs.
pub(crate) fn stop_tokens(files: &Files) -> Result<Vec<u32>> {
    let config = files.json(CONFIG)?.unwrap_or_default();
    let generation = files.json("generation_config.json")?.unwrap_or_default();
    let ids = [&generation, &config, &config["text_config"]].into_iter().flat_map(|settings| {
        match &settings["eos_token_id"] {
            Value::Array(ids) => &ids[..],
            id => std::slice::from_ref(id),
        }
    });
    Ok(ids.filter_map(|id| id.as_u64()?.try_into().ok()).collect())
}
