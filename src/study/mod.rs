//! What is done with a model's answers: labels, training and metrics.

pub(crate) mod auroc;
pub(crate) mod baselines;
pub(crate) mod curve;
pub(crate) mod detectors;
pub(crate) mod endpoint;
pub(crate) mod geometry;
pub(crate) mod guarantee;
pub(crate) mod judge;
pub(crate) mod labels;
pub(crate) mod layer_choice;
pub(crate) mod locate;
pub(crate) mod matching;
pub(crate) mod metrics;
pub(crate) mod probes;
pub(crate) mod responder;
pub(crate) mod routing;
pub(crate) mod train;
