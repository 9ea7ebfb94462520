//! The detectors that probes are compared with. Each gives a score that is higher for "wrong".

mod eigen_score;
mod haloscope;
mod semantic_entropy;
mod words;

pub(crate) use self::eigen_score::eigen_score;
pub(crate) use self::haloscope::HaloScope;
pub(crate) use self::semantic_entropy::semantic_entropy;
pub(crate) use self::words::BagOfWords;
