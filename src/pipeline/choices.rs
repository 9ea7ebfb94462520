//! The words by which the command and Python both name an option's values.

use crate::spec::{Precision, Span};
use crate::statistic::Perturb;

pub(crate) const PRECISIONS: [(&str, Precision); 2] =
    [("exact", Precision::Exact), ("fast", Precision::Fast)];
pub(crate) const SPANS: [(&str, Span); 2] = [("all", Span::All), ("response", Span::Response)];
pub(crate) const PERTURBS: [(&str, Perturb); 2] =
    [("numbers", Perturb::Numbers), ("model", Perturb::Model)];
