//! One commit of a Hugging Face repository, read through the cache that other tools share.
//!
//! The cache comes first: a model that is in it starts without the network, and keeps its scores
//! when its branch moves.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};

use super::files::{CONFIG, Progress, stays_inside};
use crate::error::{Error, Result};

#[cfg(test)]
mod mock;
#[cfg(test)]
mod tests;

type Remote = HFRepositorySync<RepoTypeModel>;

/// What the environment says about the hub. Where it says nothing, hf-hub has its defaults.
pub(super) struct Settings {
    endpoint: Option<String>,
    token: Option<String>,
    cache: PathBuf,
    offline: bool,
    /// How long to wait for the hub's first answer.
    patience: Duration,
}

impl Settings {
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        let seconds = variable("HF_HUB_ETAG_TIMEOUT").and_then(|value| value.parse().ok());
        Self {
            endpoint: variable("HF_ENDPOINT"),
            token: variable("HF_TOKEN").map(|token| token.trim().into()),
            cache: variable("HF_HUB_CACHE").map_or_else(hf_hub::resolve_cache_dir, PathBuf::from),
            offline: variable("HF_HUB_OFFLINE").is_some_and(is_on),
            patience: Duration::from_secs(seconds.unwrap_or(10)),
        }
    }
}

pub(super) struct Repository {
    id: String,
    /// A commit once `open` has returned, unless the repository has no config.
    revision: String,
    /// This repository's folder in the cache.
    folder: PathBuf,
    settings: Settings,
    progress: Option<Progress>,
    /// Made at the first file that the cache knows nothing of. A failure is not tried again.
    remote: OnceLock<Result<Remote>>,
}

impl Repository {
    /// Pins the revision to a commit, so that all files are of one version.
    pub fn open(
        id: &str,
        revision: Option<&str>,
        progress: Option<Progress>,
        settings: Settings,
    ) -> Result<Self> {
        let revision = revision.unwrap_or("main");
        if !stays_inside(revision) {
            return Err(Error::Model(format!("{revision:?} is not a branch, tag or commit")));
        }
        let folder = settings.cache.join(format!("models--{}", id.replace('/', "--")));
        let known = fs::read_to_string(folder.join("refs").join(revision));
        let pinned = known.as_deref().map_or(revision, str::trim).to_owned();
        let remote = OnceLock::new();
        let mut this = Self { id: id.into(), revision: pinned, folder, settings, progress, remote };
        if !this.cached("snapshots", CONFIG).exists() {
            this.revision = revision.into();
            let config = this.download(this.remote()?, CONFIG)?;
            if let Some(commit) = config.as_deref().and_then(Path::parent).and_then(Path::file_name)
            {
                this.revision = commit.to_string_lossy().into_owned();
            }
        }
        Ok(this)
    }

    /// `None` if there is no such file, or if the cache lacks it and the hub cannot be asked:
    /// other tools fill the cache without noting which optional files do not exist.
    pub fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        let path = self.cached("snapshots", name);
        if path.exists() {
            return Ok(Some(path));
        }
        let absence = self.cached(".no_exist", name);
        if absence.exists() {
            return Ok(None);
        }
        let Ok(remote) = self.remote() else { return Ok(None) };
        let path = self.download(remote, name)?;
        // hf-hub notes an absence only if the answer names a commit, which a mirror's may not.
        // Weights are asked for again: a mirror may not have them yet.
        let is_pinned = self.cached("snapshots", CONFIG).exists();
        if path.is_none() && is_pinned && !name.ends_with(".safetensors") {
            absence.parent().map(fs::create_dir_all);
            fs::write(absence, "").ok();
        }
        Ok(path)
    }

    /// Empty from a mirror that serves files but no listing.
    pub fn file_names(&self) -> Result<Vec<String>> {
        let info = self.remote()?.info().revision(self.revision.clone()).send();
        let files = info.ok().and_then(|info| info.siblings).unwrap_or_default();
        Ok(files.into_iter().map(|file| file.rfilename).collect())
    }

    fn cached(&self, section: &str, name: &str) -> PathBuf {
        self.folder.join(section).join(&self.revision).join(name)
    }

    fn remote(&self) -> Result<&Remote> {
        self.remote.get_or_init(|| self.connect()).as_ref().map_err(Error::clone)
    }

    /// Checks that the hub answers and lets us read this revision.
    fn connect(&self) -> Result<Remote> {
        let Self { id, settings, .. } = self;
        if settings.offline {
            return Err(Error::Model(format!(
                "{id} at revision {} has to be downloaded, but HF_HUB_OFFLINE is set; unset it, \
                 or give the model's directory",
                self.revision
            )));
        }
        // Two retries take at most 0.6 s, which a cached model can afford with the network down.
        let mut client = HFClient::builder().cache_dir(&settings.cache).retry_max_attempts(2);
        if let Some(endpoint) = &settings.endpoint {
            client = client.endpoint(endpoint);
        }
        if let Some(token) = &settings.token {
            client = client.token(token);
        }
        let (owner, name) = hf_hub::split_id(id);
        let remote = client.build_sync().map_err(|error| self.explain(&error))?.model(owner, name);

        // hf-hub has no time limits, so a network that drops packets would hold us for minutes.
        let (sender, answer) = mpsc::channel();
        let (probe, revision) = (remote.clone(), self.revision.clone());
        std::thread::spawn(move || {
            sender.send(probe.get_file_metadata().filepath(CONFIG).revision(&revision).send()).ok()
        });
        match answer.recv_timeout(settings.patience) {
            Ok(Ok(_) | Err(HFError::MalformedResponse { .. })) => Ok(remote),
            Ok(Err(error)) if error_code(&error) == Some("EntryNotFound") => Ok(remote),
            Ok(Err(error)) => Err(self.explain(&error)),
            Err(_) => Err(self.unreachable(&format!("no answer in {:?}", settings.patience))),
        }
    }

    fn download(&self, remote: &Remote, name: &str) -> Result<Option<PathBuf>> {
        let progress = self.progress.clone();
        let watcher = Arc::new(Watcher { name: name.into(), size: AtomicU64::new(0), progress });
        let request = remote.download_file().filename(name).revision(self.revision.clone());
        let interrupted = |cause: &str| {
            Error::Model(format!(
                "the download of {name} from {} was interrupted ({cause}); run again: files that \
                 are complete are kept",
                self.id
            ))
        };
        let path = match request.progress(watcher.clone()).send() {
            Ok(path) => path,
            Err(HFError::EntryNotFound { .. }) => return Ok(None),
            Err(error @ (HFError::Request { .. } | HFError::Xet { .. })) => {
                return Err(interrupted(&root_cause(&error)));
            }
            Err(error) => return Err(self.explain(&error)),
        };
        // hf-hub stores whatever body it is sent, even an error page.
        let size = watcher.size.load(Ordering::Relaxed);
        let received = fs::metadata(&path).map_err(|error| self.explain(&error.into()))?.len();
        if received < size {
            for stored in fs::canonicalize(&path).into_iter().chain([path]) {
                fs::remove_file(stored).ok();
            }
            return Err(interrupted(&format!("{received} of {size} bytes came")));
        }
        watcher.report(received, received);
        Ok(Some(path))
    }

    fn explain(&self, error: &HFError) -> Error {
        const GIVE_TOKEN: &str = "set HF_TOKEN to a token of an account that may read it";
        let Self { id, revision, .. } = self;
        Error::Model(match (error, error_code(error)) {
            (_, Some("GatedRepo")) => format!(
                "{id} is a gated model; accept its terms on its Hugging Face page, and {GIVE_TOKEN}"
            ),
            (_, Some("RevisionNotFound")) => {
                format!("{id} has no revision {revision:?}; give a branch, a tag or a commit")
            }
            // The hub answers a wrong id and a private model alike.
            (HFError::AuthRequired { .. } | HFError::EntryNotFound { .. }, _) => format!(
                "{id} is not a directory, and the hub does not show such a model at revision \
                 {revision:?}; check the spelling or, if it is private, {GIVE_TOKEN}"
            ),
            (HFError::Forbidden { .. }, _) => {
                format!("the hub refuses access to {id}; check the spelling, and {GIVE_TOKEN}")
            }
            (HFError::RateLimited { .. }, _) => {
                format!("the hub is limiting requests for {id}; wait a while, or {GIVE_TOKEN}")
            }
            (HFError::Io(cause), _) => format!(
                "cannot store {id} in {} ({cause}); make room, or set HF_HUB_CACHE to another \
                 directory",
                self.settings.cache.display()
            ),
            _ => return self.unreachable(&root_cause(error)),
        })
    }

    fn unreachable(&self, cause: &str) -> Error {
        Error::Model(format!(
            "cannot reach the hub for {} ({cause}); check the network, HTTPS_PROXY and \
             HF_ENDPOINT, or give the model's directory",
            self.id
        ))
    }
}

/// The hub's own name for a refusal, which says more than the status.
fn error_code(error: &HFError) -> Option<&str> {
    match error {
        HFError::AuthRequired { context }
        | HFError::Forbidden { context }
        | HFError::EntryNotFound { context: Some(context), .. } => context.error_code.as_deref(),
        _ => None,
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Follows one download.
struct Watcher {
    name: String,
    /// As the hub announced it; 0 if it did not.
    size: AtomicU64,
    progress: Option<Progress>,
}

impl Watcher {
    fn report(&self, done: u64, size: u64) {
        if let Some(progress) = &self.progress {
            progress(&self.name, done, size);
        }
    }
}

impl ProgressHandler for Watcher {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                self.size.store(*total_bytes, Ordering::Relaxed);
            }
            // The end is reported once, by `download`, when the file is known to be whole.
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                for file in files.iter().filter(|file| file.bytes_completed < file.total_bytes) {
                    self.report(file.bytes_completed, file.total_bytes);
                }
            }
            _ => {}
        }
    }
}
