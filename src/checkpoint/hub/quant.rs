//! Finds the GGUF file that an id of the form `owner/name:QUANT` means.

use super::client::Client;
use super::{Repository, Settings, Sought};
use crate::checkpoint::files::{CONFIG, Progress, stays_inside};
use crate::checkpoint::gguf::naming::{is_gguf, quants, with_quant};
use crate::error::{Error, Result};

/// Says which ids the GGUF models among a repository's files have, if there are any.
pub(in crate::checkpoint) fn offer_quants(id: &str, names: &[String]) -> Option<String> {
    let quants = quants(names);
    let first = quants.first()?;
    Some(format!("give one of these after a colon, as in {id}:{first}: {}", quants.join(", ")))
}

impl Repository {
    /// Opens a repository at a commit that has the model, and gives the name of its first file.
    /// `quant` is a word of that name, or all of it.
    pub fn with_quant(
        id: &str,
        quant: &str,
        revision: Option<&str>,
        progress: Option<Progress>,
        settings: Settings,
    ) -> Result<(Self, String)> {
        let mut this = Self::new(id, Sought::model(&[CONFIG]), revision, progress, settings)?;
        let name = if is_gguf(quant) { quant.into() } else { this.find_quant(quant)? };
        if !stays_inside(&name) {
            return Err(Error::Model(format!("{name:?} leads out of the repository {id}")));
        }
        this.sought = Sought::model(&[&name]);
        this.pin()?;
        if this.is_pinned() {
            Ok((this, name))
        } else {
            Err(this.lacks(quant, &this.file_names()?))
        }
    }

    fn find_quant(&self, quant: &str) -> Result<String> {
        let cached = self.cache.file_names(&self.revision);
        if let Some(name) = with_quant(&cached, quant) {
            return Ok(name.into());
        }
        let client = Client::new(&self.id, &self.settings).ok().filter(|_| !self.settings.offline);
        match client.and_then(|client| client.file_names(&self.revision)) {
            Some(names) => {
                with_quant(&names, quant).map(String::from).ok_or_else(|| self.lacks(quant, &names))
            }
            // The hub's answer about a file says what is wrong.
            None => self.remote().and(Err(Error::Model(format!(
                "the hub gives no list of the files of {0}; name the file, as in {0}:FILE.gguf",
                self.id
            )))),
        }
    }

    fn lacks(&self, quant: &str, names: &[String]) -> Error {
        let Self { id, revision, .. } = self;
        let cure = offer_quants(id, names);
        let cure =
            cure.unwrap_or("it shows none at all, so leave out the colon and the rest".into());
        Error::Model(format!(
            "{id} has no GGUF file for {quant:?} at revision {revision:?}; {cure}{}",
            self.pin_advice()
        ))
    }
}
