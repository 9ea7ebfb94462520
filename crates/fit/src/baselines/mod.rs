//! The trained detectors that probes are compared with. Each gives a score that is higher for "wrong".

mod haloscope;
mod words;

pub use self::haloscope::HaloScope;
pub use self::words::BagOfWords;
