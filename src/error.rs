//! The library's one error type.

/// Why something could not be done. The message names the cause and, where there is one, the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This request cannot be scored. Others can.
    #[error("{0}")]
    Request(String),
    /// The [`Spec`](crate::Spec) makes no sense, or none for this model.
    #[error("{0}")]
    Spec(String),
    /// The model cannot be found or read, or is of a kind that gramlens does not run.
    #[error("{0}")]
    Model(String),
    /// The probe cannot be read, or belongs to another model.
    #[error("{0}")]
    Probe(String),
    /// The device is missing or has failed.
    #[error("{0}")]
    Device(String),
    /// The device has too little memory for the model, or for this request even alone.
    #[error("{0}")]
    OutOfMemory(String),
    /// An [`Observer`](crate::Observer) was given a wrong shape or device, or called out of order.
    #[error("{0}")]
    Usage(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
