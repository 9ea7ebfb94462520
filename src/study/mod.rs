//! What is done with a model's answers: labels, training and metrics.

pub(crate) mod auroc;
pub(crate) mod labels;
