//! One commit of a Hugging Face repository, read through the cache that other tools share.
//!
//! The cache comes first: a model that is in it starts without the network, and keeps its scores
//! when its branch moves.

mod cache;
mod client;
mod contents;
#[cfg(test)]
mod mock;
mod quant;
mod settings;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ureq::http::StatusCode;

use self::cache::Cache;
use self::client::{Client, Failure, Metadata};
use self::contents::{Checksum, is_error_page};
pub(super) use self::quant::offer_quants;
pub(super) use self::settings::Settings;
use super::files::{ADAPTER_CONFIG, CONFIG, Progress, stays_inside};
use super::gguf::naming::is_gguf;
use crate::error::{Error, Result};

/// A download is written, and its progress reported, in pieces of at most so many bytes.
const PIECE: usize = 1 << 18;

/// Says what a repository is opened for.
struct Sought {
    /// The revision is pinned to the commit of the first of these files that exists.
    first_files: Vec<String>,
    /// Messages call it this, and what holds it on a disk that.
    noun: &'static str,
    local_form: &'static str,
    /// The command's option for its revision.
    option: &'static str,
}

impl Sought {
    fn model(first_files: &[&str]) -> Self {
        let first_files = first_files.iter().map(|&name| name.into()).collect();
        Self { first_files, noun: "model", local_form: "directory", option: "--revision" }
    }
}

pub(super) struct Repository {
    id: String,
    sought: Sought,
    /// A commit once `open` has returned, unless the repository lacks all the first files.
    revision: String,
    /// The branch or tag that was asked for, if the cache had already pinned it to that commit.
    pinned_name: Option<String>,
    cache: Cache,
    settings: Settings,
    progress: Option<Progress>,
    /// Made at the first file that the cache knows nothing of. A failure is not tried again.
    remote: OnceLock<Result<Client>>,
}

/// Why a download failed.
enum DownloadError {
    Interrupted(String),
    Storage(io::Error),
}

impl From<io::Error> for DownloadError {
    fn from(error: io::Error) -> Self {
        Self::Storage(error)
    }
}

impl Repository {
    /// Opens the repository of a model or of an adapter.
    pub fn open(
        id: &str,
        revision: Option<&str>,
        progress: Option<Progress>,
        settings: Settings,
    ) -> Result<Self> {
        let sought = Sought::model(&[CONFIG, ADAPTER_CONFIG]);
        let mut this = Self::new(id, sought, revision, progress, settings)?;
        this.pin().map(|()| this)
    }

    /// Gives the path of a probe's file, whose repository need have no other.
    pub fn probe(
        id: &str,
        name: &str,
        revision: Option<&str>,
        progress: Option<Progress>,
        settings: Settings,
    ) -> Result<PathBuf> {
        if !stays_inside(name) {
            return Err(Error::Model(format!("{name:?} leads out of the repository {id}")));
        }
        let sought = Sought {
            first_files: vec![name.into()],
            noun: "probe",
            local_form: "file",
            option: "--probe-revision",
        };
        let mut this = Self::new(id, sought, revision, progress, settings)?;
        this.pin()?;
        let path = if this.is_pinned() { this.fetch(name)? } else { None };
        path.ok_or_else(|| {
            Error::Model(format!(
                "{id} has no {name} at revision {:?}; name the probe's file, as in \
                 {id}/FILE.safetensors{}",
                this.revision,
                this.pin_advice()
            ))
        })
    }

    fn new(
        id: &str,
        sought: Sought,
        revision: Option<&str>,
        progress: Option<Progress>,
        settings: Settings,
    ) -> Result<Self> {
        let revision = revision.unwrap_or("main");
        if !stays_inside(revision) {
            return Err(Error::Model(format!("{revision:?} is not a branch, tag or commit")));
        }
        let (cache, remote) = (Cache::new(&settings.cache, id), OnceLock::new());
        // To move the pin for one file would change or lose the others that the cache has under it.
        let has_files =
            |commit: &String| stays_inside(commit) && !cache.file_names(commit).is_empty();
        let commit = cache.commit_of(revision).filter(has_files);
        Ok(Self {
            id: id.into(),
            sought,
            pinned_name: commit.is_some().then(|| revision.into()),
            revision: commit.unwrap_or_else(|| revision.into()),
            cache,
            settings,
            progress,
            remote,
        })
    }

    /// Pins the revision to a commit, so that all files are of one version.
    fn pin(&mut self) -> Result<()> {
        if self.is_pinned() {
            return Ok(());
        }
        for name in &self.sought.first_files {
            if let Some((_, commit)) = self.download(self.remote()?, name)? {
                self.cache
                    .pin(&self.revision, &commit)
                    .map_err(|cause| self.cannot_store(&cause))?;
                self.revision = commit;
                break;
            }
        }
        Ok(())
    }

    /// Gives the end of a message about something that a newer commit than the cache's may have.
    pub fn pin_advice(&self) -> String {
        let Self { revision, sought: Sought { option, .. }, .. } = self;
        self.pinned_name.as_ref().map_or(String::new(), |name| {
            format!(
                " (the cache keeps {name} at commit {revision}; for a newer one, give that commit \
                 with {option})"
            )
        })
    }

    /// `None` if there is no such file, or if the cache lacks it and the hub cannot be asked:
    /// other tools fill the cache without noting which optional files do not exist.
    pub fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        let path = self.cache.snapshot(&self.revision, name);
        let is_page = is_error_page(&path, name);
        let remote = if is_page {
            self.remote().map_err(|error| {
                Error::Model(format!("{} is an error page, not the file: {error}", path.display()))
            })?
        } else if path.exists() {
            return Ok(Some(path));
        } else if self.cache.is_known_absent(&self.revision, name) {
            return Ok(None);
        } else {
            let Ok(remote) = self.remote() else { return Ok(None) };
            remote
        };
        let stored = self.download(remote, name)?.map(|(path, _)| path);
        if is_page && stored.is_none() {
            // The page stood for a file that does not exist.
            fs::remove_file(path).ok();
        }
        Ok(stored)
    }

    /// Empty from a mirror that serves files but no listing.
    pub fn file_names(&self) -> Result<Vec<String>> {
        Ok(self.remote()?.file_names(&self.revision).unwrap_or_default())
    }

    fn is_pinned(&self) -> bool {
        let is_cached = |name: &String| self.cache.snapshot(&self.revision, name).exists();
        self.sought.first_files.iter().any(is_cached)
    }

    fn remote(&self) -> Result<&Client> {
        self.remote.get_or_init(|| self.connect()).as_ref().map_err(Error::clone)
    }

    /// Checks that the hub answers and lets us read this revision.
    fn connect(&self) -> Result<Client> {
        let Self { id, revision, settings, sought, .. } = self;
        let Sought { first_files, noun, local_form, .. } = sought;
        if settings.offline {
            return Err(Error::Model(format!(
                "{id} at revision {revision} has to be downloaded, but HF_HUB_OFFLINE is set; \
                 unset it, or give the {noun}'s {local_form}"
            )));
        }
        let client = Client::new(id, settings).map_err(|failure| self.explain(&failure))?;
        match client.metadata(revision, &first_files[0], Some(settings.first_timeout)) {
            Ok(_) | Err(Failure::Malformed(_)) => Ok(client),
            Err(Failure::Refused { code: Some(code), .. }) if code == "EntryNotFound" => Ok(client),
            Err(failure) => Err(self.explain(&failure)),
        }
    }

    /// Brings a file into the cache. Returns its path and its commit, or `None` if there is no
    /// such file.
    fn download(&self, remote: &Client, name: &str) -> Result<Option<(PathBuf, String)>> {
        let error = |error| match error {
            DownloadError::Storage(cause) => self.cannot_store(&cause),
            DownloadError::Interrupted(cause) => Error::Model(format!(
                "the download of {name} from {} was interrupted ({cause}); run again: files that \
                 are complete are kept",
                self.id
            )),
        };
        let metadata = match remote.metadata(&self.revision, name, None) {
            Ok(metadata) => metadata,
            Err(Failure::Refused { status: StatusCode::NOT_FOUND, commit, .. }) => {
                // A mirror's answer may name no commit. Then weights are asked for again, because
                // the mirror may not have them yet.
                let is_weights = name.ends_with(".safetensors") || is_gguf(name);
                let is_certain = self.is_pinned() && !is_weights;
                if let Some(commit) = commit.as_ref().or(is_certain.then_some(&self.revision)) {
                    self.cache.note_absent(commit, name);
                }
                return Ok(None);
            }
            Err(failure @ (Failure::Network(_) | Failure::Timeout(_))) => {
                return Err(error(DownloadError::Interrupted(failure.to_string())));
            }
            Err(failure) => return Err(self.explain(&failure)),
        };
        self.report(name, 0, &metadata);
        let receive = |path: &Path| self.receive(remote, name, &metadata, path);
        let path = self.cache.store(name, &metadata, receive).map_err(error)?;
        if let Some(progress) = &self.progress {
            let size = path.metadata().map_err(|cause| self.cannot_store(&cause))?.len();
            progress(name, size, size);
        }
        Ok(Some((path, metadata.commit)))
    }

    /// Writes a file's contents, and fails unless they have the size and the hash that the hub
    /// announced.
    fn receive(
        &self,
        remote: &Client,
        name: &str,
        metadata: &Metadata,
        path: &Path,
    ) -> std::result::Result<(), DownloadError> {
        use DownloadError::Interrupted;
        let contents = remote.contents(&metadata.commit, name);
        let mut contents = contents.map_err(|failure| Interrupted(failure.to_string()))?;
        let mut file = File::create(path)?;
        let mut checksum = Checksum::new(&metadata.etag, metadata.size);
        let (mut piece, mut received) = (vec![0; PIECE], 0);
        while metadata.size.is_none_or(|size| received <= size) {
            let length = match contents.read(&mut piece) {
                Ok(0) => break,
                Ok(length) => length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(Interrupted(error.to_string())),
            };
            file.write_all(&piece[..length])?;
            checksum.update(&piece[..length]);
            received += length as u64;
            self.report(name, received, metadata);
        }
        if let Some(size) = metadata.size.filter(|&size| size != received) {
            return Err(Interrupted(format!("{received} of {size} bytes came")));
        }
        match checksum.matches() {
            Some(false) => Err(Interrupted("what came has not the file's hash".into())),
            None if is_error_page(path, name) => Err(Interrupted("an error page came".into())),
            _ => Ok(()),
        }
    }

    /// Reports a download that is under way. `download` reports the end, once the file is stored.
    fn report(&self, name: &str, received: u64, metadata: &Metadata) {
        if let Some(progress) = &self.progress
            && let Some(size) = metadata.size.filter(|&size| received < size)
        {
            progress(name, received, size);
        }
    }

    fn explain(&self, failure: &Failure) -> Error {
        const GIVE_TOKEN: &str = "set HF_TOKEN to a token of an account that may read it";
        let Self { id, revision, sought: Sought { noun, local_form, .. }, .. } = self;
        let refusal = match failure {
            Failure::Refused { status, code, .. } => Some((status.as_u16(), code.as_deref())),
            _ => None,
        };
        Error::Model(match refusal {
            Some((_, Some("GatedRepo"))) => format!(
                "{id} is a gated {noun}; accept its terms on its Hugging Face page, and {GIVE_TOKEN}"
            ),
            Some((_, Some("RevisionNotFound"))) => {
                format!("{id} has no revision {revision:?}; give a branch, a tag or a commit")
                    + &self.pin_advice()
            }
            // The hub answers a wrong id and a private model alike.
            Some((401 | 404, _)) => format!(
                "{id} is not a {local_form}, and the hub does not show such a {noun} at revision \
                 {revision:?}; check the spelling or, if it is private, {GIVE_TOKEN}"
            ),
            Some((403, _)) => {
                format!("the hub refuses access to {id}; check the spelling, and {GIVE_TOKEN}")
            }
            Some((429, _)) => {
                format!("the hub is limiting requests for {id}; wait a while, or {GIVE_TOKEN}")
            }
            _ => format!(
                "cannot reach the hub for {id} ({failure}); check the network, HTTPS_PROXY and \
                 HF_ENDPOINT, or give the {noun}'s {local_form}"
            ),
        })
    }

    fn cannot_store(&self, cause: &io::Error) -> Error {
        Error::Model(format!(
            "cannot store {} in {} ({cause}); make room, or set HF_HUB_CACHE to another directory",
            self.id,
            self.settings.cache.display()
        ))
    }
}
