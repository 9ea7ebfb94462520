//! Reads the pointers that C passes, and writes through them.
//!
//! Each `unsafe` function here needs the library's contract: a pointer is null, or is valid for what
//! its type and its count say until the exported function returns.

use std::ffi::{CStr, CString, c_char};

use gramlens::Error;

use crate::error::Result;

pub(crate) fn refuse<T>(name: &str, fault: &str) -> Result<T> {
    Err(Error::Usage(format!("the argument {name} {fault}")))
}

fn check<T>(name: &str, pointer: *const T) -> Result<()> {
    match pointer {
        _ if pointer.is_null() => refuse(name, "is NULL"),
        _ if !pointer.is_aligned() => refuse(name, "is not aligned"),
        _ => Ok(()),
    }
}

/// C would end a string at its first NUL, so that becomes U+FFFD, and offsets still hold.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).expect("it has no NUL left")
}

pub(crate) unsafe fn optional_text<'a>(name: &str, text: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: a string that is not null ends with a NUL.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.map(|text| text.to_str().or_else(|_| refuse(name, "is not UTF-8"))).transpose()
}

pub(crate) unsafe fn text<'a>(name: &str, text: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    unsafe { optional_text(name, text) }?.map_or_else(|| refuse(name, "is NULL"), Ok)
}

/// An empty array may be null.
pub(crate) unsafe fn array<'a, T>(name: &str, first: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check(name, first)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return refuse(name, "has more entries than memory can hold");
    }
    // SAFETY: it is not null, so it has so many entries.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

pub(crate) unsafe fn one<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    Ok(&unsafe { array(name, pointer, 1) }?[0])
}

/// An output is checked before any work is done, and written once nothing can fail.
pub(crate) struct Output<T>(*mut T);

impl<T> Output<T> {
    pub unsafe fn new(name: &str, pointer: *mut T) -> Result<Self> {
        check(name, pointer).map(|()| Self(pointer))
    }

    pub fn set(self, value: T) -> Result<()> {
        // SAFETY: `new` has found it aligned and not null, so it is valid for a write.
        unsafe { self.0.write(value) };
        Ok(())
    }
}
