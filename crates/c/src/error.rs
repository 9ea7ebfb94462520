//! Errors as values, and the guard that makes one of a panic.

use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use gramlens::Error;

use crate::arguments::c_string;
use crate::handles;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// There is no error.
pub const GRAMLENS_OK: u32 = 0;
/// This request cannot be scored or answered. Others can.
pub const GRAMLENS_ERROR_REQUEST: u32 = 1;
/// An option makes no sense, or none for this model.
pub const GRAMLENS_ERROR_OPTIONS: u32 = 2;
/// The model cannot be found or read, or is of a kind that gramlens does not run.
pub const GRAMLENS_ERROR_MODEL: u32 = 3;
/// The probe cannot be read, or belongs to another model.
pub const GRAMLENS_ERROR_PROBE: u32 = 4;
/// The device is missing or has failed.
pub const GRAMLENS_ERROR_DEVICE: u32 = 5;
/// The device has too little memory.
pub const GRAMLENS_ERROR_OUT_OF_MEMORY: u32 = 6;
/// An argument is null or wrong, or a call is out of order.
pub const GRAMLENS_ERROR_USAGE: u32 = 7;
/// gramlens has a bug.
pub const GRAMLENS_ERROR_INTERNAL: u32 = 8;

/// Why a call has failed.
pub struct gramlens_error {
    code: u32,
    message: CString,
}

pub(crate) fn handle_of(error: &Error) -> *mut gramlens_error {
    let code = match error {
        Error::Request(_) => GRAMLENS_ERROR_REQUEST,
        Error::Spec(_) => GRAMLENS_ERROR_OPTIONS,
        Error::Model(_) => GRAMLENS_ERROR_MODEL,
        Error::Probe(_) => GRAMLENS_ERROR_PROBE,
        Error::Device(_) => GRAMLENS_ERROR_DEVICE,
        Error::OutOfMemory(_) => GRAMLENS_ERROR_OUT_OF_MEMORY,
        Error::Usage(_) => GRAMLENS_ERROR_USAGE,
        _ => GRAMLENS_ERROR_INTERNAL,
    };
    handles::insert(gramlens_error { code, message: c_string(&error.to_string()) })
}

/// Runs the body of an exported function, and gives what that returns.
pub(crate) fn guarded(body: impl FnOnce() -> Result<()>) -> *mut gramlens_error {
    // A panic poisons the lock of any handle that it leaves half changed.
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => ptr::null_mut(),
        Ok(Err(error)) => handle_of(&error),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str);
            let cause = cause.or(panic.downcast_ref().copied()).unwrap_or("a panic");
            let message = c_string(&format!("gramlens has a bug: {cause}"));
            handles::insert(gramlens_error { code: GRAMLENS_ERROR_INTERNAL, message })
        }
    }
}

/// Gives one of the GRAMLENS_ERROR constants, or GRAMLENS_OK for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn gramlens_error_code(error: *const gramlens_error) -> u32 {
    handles::optional(error).map_or(GRAMLENS_ERROR_USAGE, |it| it.map_or(GRAMLENS_OK, |it| it.code))
}

/// Gives the cause and any cure, as a sentence that lives as long as the error. It is never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn gramlens_error_message(error: *const gramlens_error) -> *const c_char {
    handles::get(error).map_or(c"this is no error".as_ptr(), |error| error.message.as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn panic_becomes_an_error_and_breaks_only_its_own_handle() {
        let state = std::sync::Mutex::new(());
        let error = guarded(|| handles::lock(&state).map(|_held| panic!("row {}", 3)));
        assert_eq!(gramlens_error_code(error), GRAMLENS_ERROR_INTERNAL);
        assert_eq!(handles::get(error).unwrap().message, c"gramlens has a bug: row 3");
        let again = guarded(|| handles::lock(&state).map(drop));
        assert_eq!(gramlens_error_code(again), GRAMLENS_ERROR_USAGE);
    }
}
