//! [`Error`] as the exceptions of `python/gramlens/_errors.py`.

use pyo3::{PyErr, import_exception};

use crate::error::Error;

import_exception!(gramlens._errors, RequestError);
import_exception!(gramlens._errors, SpecError);
import_exception!(gramlens._errors, ModelError);
import_exception!(gramlens._errors, ProbeError);
import_exception!(gramlens._errors, DeviceError);
import_exception!(gramlens._errors, OutOfMemoryError);
import_exception!(gramlens._errors, UsageError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Request(message) => RequestError::new_err(message),
            Error::Spec(message) => SpecError::new_err(message),
            Error::Model(message) => ModelError::new_err(message),
            Error::Probe(message) => ProbeError::new_err(message),
            Error::Device(message) => DeviceError::new_err(message),
            Error::OutOfMemory(message) => OutOfMemoryError::new_err(message),
            Error::Usage(message) => UsageError::new_err(message),
        }
    }
}
