//! States as safetensors: what `score --save-states` and `observe` write, and `train --states` reads.
//! docs/probe-file.md defines the format.

mod read;
mod write;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(crate) use self::read::StatesFile;
pub(crate) use self::write::StatesWriter;
use crate::probe::Identity;
use crate::request::Request;

/// This is the only key of the metadata.
const KEY: &str = "gramlens_states";
/// Raise the version when an older reader would misread a file, and go on reading the old ones.
const VERSION: u64 = 1;

/// These tensors have a value for each of a response's tokens, and NaN for the other tokens.
const LOG_PROBS: [&str; 2] = ["log_prob", "entropy"];

/// This tensor has the start and the end of each of a response's tokens in its text, or -1 twice.
const CHARACTERS: &str = "characters";

/// The origin says where a file's states come from.
#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    version: u64,
    pub model: Identity,
    pub template: Option<String>,
}

impl Origin {
    pub fn new(model: Identity, template: Option<String>) -> Self {
        Self { version: VERSION, model, template }
    }
}

/// Hashes a record's question and its response, to tell whether it is the one that was saved. 0
/// stands for one that it lacks.
pub(crate) fn hashes(request: Option<&Request>, response: Option<String>) -> [i64; 2] {
    let hash = |text: String| bytemuck::pod_read_unaligned(&Sha256::digest(text)[..8]);
    [request.map(Request::message_hash), response].map(|text| text.map_or(0, hash))
}
