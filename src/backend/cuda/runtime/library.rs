//! Loads NVIDIA's libraries at run time, so that one binary runs with or without them.

use std::error::Error as _;
use std::ffi::OsStr;

use libloading::Library;

/// Declares a struct of C functions, each in a field of the function's name. All return `$status`.
/// An `optional` one is `None` when the library is older than the function.
macro_rules! functions {
    (
        $(#[$meta:meta])*
        struct $table:ident returns $status:ty, as in $bindings:path {
            $(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*
            $(optional fn $later:ident($($later_argument:ident: $later_type:ty),* $(,)?);)*
        }
    ) => {
        $(#[$meta])*
        #[allow(non_snake_case)]
        pub(super) struct $table {
            $(pub(super) $name: unsafe extern "C" fn($($argument: $type),*) -> $status,)*
            $(pub(super) $later:
                Option<unsafe extern "C" fn($($later_argument: $later_type),*) -> $status>,)*
        }

        impl $table {
            /// Fails with the name of a function that is missing. The library is never unloaded.
            ///
            /// # Safety
            /// The library's functions of these names have the declared types.
            unsafe fn find(library: libloading::Library) -> Result<Self, &'static str> {
                let library = std::mem::ManuallyDrop::new(library);
                // SAFETY: the caller answers for the types, and the code stays loaded.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name)).or(Err(stringify!($name)))?,)*
                        $($later: library.get(stringify!($later)).ok().map(|found| *found),)*
                    })
                }
            }
        }

        // cudarc's bindings are generated from NVIDIA's headers. This compiles only if each of our
        // functions is among them, with as many arguments, each of the same size.
        #[cfg(test)]
        #[allow(clippy::useless_transmute, clippy::missing_transmute_annotations)]
        const _: () = {
            use std::mem::transmute;
            use $bindings as bindings;
            $(
                // SAFETY: the closure is never called.
                let _ = |$($argument: $type),*| -> $status { unsafe {
                    transmute(bindings::$name($(transmute($argument)),*))
                }};
            )*
            $(
                // SAFETY: as above.
                let _ = |$($later_argument: $later_type),*| -> $status { unsafe {
                    transmute(bindings::$later($(transmute($later_argument)),*))
                }};
            )*
        };
    };
}
pub(super) use functions;

/// Opens one of NVIDIA's libraries by its path, or by its name on the loader's search path. A
/// failure is told in the loader's words.
pub(super) fn open(name: impl AsRef<OsStr>) -> Result<Library, String> {
    // SAFETY: loading runs the library's initialisers, and NVIDIA's ask nothing of the caller.
    unsafe { Library::new(name.as_ref()) }
        .map_err(|error| error.source().map_or(error.to_string(), ToString::to_string))
}

/// The library of this name, if the process has it already.
pub(super) fn loaded(name: &str) -> Option<Library> {
    cfg_select! {
        target_os = "linux" => {
            use libloading::os::unix::{Library, RTLD_LAZY};
            const RTLD_NOLOAD: i32 = 4;
            // SAFETY: nothing is loaded, so no initialiser runs.
            unsafe { Library::open(Some(name), RTLD_LAZY | RTLD_NOLOAD) }.ok().map(Into::into)
        }
        windows => {
            libloading::os::windows::Library::open_already_loaded(name).ok().map(Into::into)
        }
        _ => {
            let _ = name;
            None
        }
    }
}
