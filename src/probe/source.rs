//! Finds the probe that a name stands for. Every command and Python ask here.

use std::io::ErrorKind;
use std::path::Path;

use super::Probe;
use crate::checkpoint::{Progress, is_hub_id, shared_probe};
use crate::error::{Error, Result};

/// An id that names no file stands for this one.
const DEFAULT_FILE: &str = "probe.safetensors";

/// This name stands for the token probe that comes with gramlens. `probes/make_starter.py` makes it.
const STARTER: &str = "starter";
const STARTER_FILE: &[u8] = include_bytes!("../../probes/starter.safetensors");

impl Probe {
    /// Reads a probe from a file or, if nothing has that path, from the Hugging Face hub.
    ///
    /// An id is `owner/name`, for that repository's `probe.safetensors`, or
    /// `owner/name/path/file.safetensors`. Its `revision` is a branch, a tag or a commit.
    /// `starter` is a small token probe for SmolLM2-135M-Instruct that comes with gramlens.
    ///
    /// # Errors
    ///
    /// [`Error::Probe`] if it cannot be found or read, or is no probe.
    pub fn open(name: impl AsRef<Path>, revision: Option<&str>) -> Result<Self> {
        Self::resolve(name.as_ref(), revision, None)
    }

    /// Does the work of [`open`](Self::open), and reports a download to `progress`.
    pub(crate) fn resolve(
        name: &Path,
        revision: Option<&str>,
        progress: Option<Progress>,
    ) -> Result<Self> {
        if name.as_os_str().eq_ignore_ascii_case(STARTER) && revision.is_none() && !name.is_file() {
            return Self::from_bytes(STARTER_FILE);
        }
        let shown = name.display();
        let is_absent = name.symlink_metadata().is_err_and(|it| it.kind() == ErrorKind::NotFound);
        if !is_absent {
            return match revision {
                None => Self::load(name),
                Some(revision) => Err(Error::Probe(format!(
                    "{shown} is a path, so it has no revision {revision:?}; leave the probe's \
                     revision out, or give a hub id"
                ))),
            };
        }
        let no_file =
            format!("{shown}: there is no such file, so gramlens cannot read it; check the path");
        let Some((id, file)) = place_on_hub(name) else {
            return Err(Error::Probe(format!(
                "{no_file}, or give a hub id of the form owner/name or owner/name/file.safetensors"
            )));
        };
        match shared_probe(id, file, revision, progress) {
            Ok(path) => Self::load(path),
            Err(error) => {
                Err(Error::Probe(format!("{no_file} (and if it is meant as an id: {error})")))
            }
        }
    }
}

/// Splits a name into a repository's id and a file in it, unless it is plainly a mistyped path.
fn place_on_hub(name: &Path) -> Option<(&str, &str)> {
    let text = name.to_str()?;
    let names_file = text.ends_with(".safetensors");
    let (id, file) = match text.match_indices('/').nth(1) {
        None if !names_file => (text, DEFAULT_FILE),
        Some((at, _)) if names_file && !name.parent()?.is_dir() => (&text[..at], &text[at + 1..]),
        _ => return None,
    };
    is_hub_id(id).then_some((id, file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn starter_is_a_token_probe_for_records_with_and_without_passages() {
        let starter = Probe::open("Starter", None).unwrap();
        assert!(starter.is_per_token() && starter.settings().passages_optional);
    }
}
