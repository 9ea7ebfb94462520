//! What is done with a model's answers: labels, training and metrics.

pub(crate) mod columns;
pub(crate) mod eigen_score;
pub(crate) mod endpoint;
pub(crate) mod geometry;
#[cfg(test)]
mod in_pass;
pub(crate) mod inputs;
pub(crate) mod judge;
pub(crate) mod labels;
pub(crate) mod locate;
pub(crate) mod matching;
pub(crate) mod responder;
pub(crate) mod semantic_entropy;
