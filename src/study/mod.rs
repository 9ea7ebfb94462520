//! What is done with a model's answers: labels, training and metrics.

pub(crate) mod columns;
pub(crate) mod eigen_score;
pub(crate) mod geometry;
#[cfg(test)]
mod in_pass;
pub(crate) mod inputs;
pub(crate) mod labels;
pub(crate) mod semantic_entropy;
