//! The jobs that join records to the engine: scoring, generating and labelling. Both the command and
//! Python call them, and nothing here prints.
//!
//! Reading, ordering and resuming are in `gramlens_records`, and the judges in `gramlens_judge`.

pub(crate) mod generate;
pub(crate) mod judging;
pub(crate) mod label;
pub(crate) mod labelled;
pub(crate) mod perturb;
pub(crate) mod responder;
pub(crate) mod score;
pub(crate) mod warnings;

use crate::engine::Engine;
use crate::spec::Device;

/// Names the device for a file's settings. A run may be resumed on another GPU.
fn device_kind(engine: &Engine) -> &'static str {
    if engine.device() == Device::Cpu { "cpu" } else { "cuda" }
}
