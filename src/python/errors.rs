//! [`Error`] as the exceptions of `python/gramlens/_errors.py`.

use gramlens_records::Usage;
use pyo3::{PyErr, import_exception};

use crate::error::Error;

import_exception!(gramlens._errors, RequestError);
import_exception!(gramlens._errors, SpecError);
import_exception!(gramlens._errors, ModelError);
import_exception!(gramlens._errors, ProbeError);
import_exception!(gramlens._errors, DeviceError);
import_exception!(gramlens._errors, OutOfMemoryError);
import_exception!(gramlens._errors, UsageError);

mod base {
    pyo3::import_exception!(gramlens._errors, Error);
}

/// Makes the exception for a command's failure. One that is of no finer kind is the base class.
pub(super) fn of_command(error: &anyhow::Error) -> PyErr {
    let message = format!("{error:#}");
    match error.downcast_ref() {
        Some(kind) => exception(kind, message),
        None if error.is::<Usage>() => SpecError::new_err(message),
        None => base::Error::new_err(message),
    }
}

fn exception(kind: &Error, message: String) -> PyErr {
    match kind {
        Error::Request(_) => RequestError::new_err(message),
        Error::Spec(_) => SpecError::new_err(message),
        Error::Model(_) => ModelError::new_err(message),
        Error::Probe(_) => ProbeError::new_err(message),
        Error::Device(_) => DeviceError::new_err(message),
        Error::OutOfMemory(_) => OutOfMemoryError::new_err(message),
        Error::Usage(_) => UsageError::new_err(message),
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        exception(&error, error.to_string())
    }
}
