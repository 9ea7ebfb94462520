//! LoRA adapters.

use super::Files;
use crate::error::Result;

/// PEFT saves this file with an adapter, such as a LoRA.
const ADAPTER: &str = "adapter_config.json";
const MERGE_ADAPTER: &str = "merge it into its base model (PEFT's merge_and_unload) and save that";

impl Files {
    /// Refuses a model with an adapter. transformers would apply it, so the weights alone are
    /// another model than the one that is meant.
    pub(super) fn refuse_adapter(&self) -> Result<()> {
        if self.optional(ADAPTER)?.is_none() {
            return Ok(());
        }
        Err(self.error(format!(
            "an adapter ({ADAPTER}) lies beside the model, and gramlens cannot apply it: \
             {MERGE_ADAPTER}. To run the weights as they are, give a directory without that file"
        )))
    }
}

impl Files {
    /// The adapter's files, if they are to be asked for this one in place of the model's.
    pub(super) fn adapter_for(&self, _name: &str) -> Result<Option<&Self>> {
        Ok(None)
    }
}

/// Merges the files' adapter, if they have one, into a model's weights.
pub(super) fn merge(
    _: &Files,
    weights: Box<dyn super::Weights>,
    _with_head: bool,
) -> Result<Box<dyn super::Weights>> {
    Ok(weights)
}
