//! One repository's part of the cache, laid out and locked as `huggingface_hub` does it.
//!
//! ```text
//! models--OWNER--NAME/blobs/ETAG              a file's contents
//! models--OWNER--NAME/snapshots/COMMIT/FILE   a link to its blob
//! models--OWNER--NAME/refs/REVISION           the commit of a branch or a tag
//! models--OWNER--NAME/.no_exist/COMMIT/FILE   an empty file, for one that the commit lacks
//! .locks/models--OWNER--NAME/ETAG.lock        held while the blob is written
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::client::Metadata;
use super::contents::is_error_page;

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, id: &str) -> Self {
        let name = format!("models--{}", id.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    /// The commit that a branch or a tag named when it was last downloaded.
    pub fn commit_of(&self, revision: &str) -> Option<String> {
        Some(fs::read_to_string(self.folder.join("refs").join(revision)).ok()?.trim().into())
    }

    pub fn pin(&self, revision: &str, commit: &str) -> io::Result<()> {
        if revision == commit || self.commit_of(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        fs::write(with_folder(self.folder.join("refs").join(revision))?, commit)
    }

    /// Where a file is, if the cache has it.
    pub fn snapshot(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(name)
    }

    /// The names of a commit's files that the cache has, with those in subfolders.
    pub fn file_names(&self, commit: &str) -> Vec<String> {
        let (mut names, mut folders) = (Vec::new(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            for entry in
                fs::read_dir(self.snapshot(commit, &folder)).into_iter().flatten().flatten()
            {
                let name = format!("{folder}{}", entry.file_name().to_string_lossy());
                if entry.file_type().is_ok_and(|it| it.is_dir()) {
                    folders.push(name + "/");
                } else if entry.path().exists() {
                    names.push(name);
                }
            }
        }
        names
    }

    pub fn is_known_absent(&self, commit: &str, name: &str) -> bool {
        self.absence(commit, name).exists()
    }

    /// The note only saves a request, so a cache that cannot be written is no error.
    pub fn note_absent(&self, commit: &str, name: &str) {
        with_folder(self.absence(commit, name)).and_then(File::create).ok();
    }

    fn absence(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }

    /// Puts a file into its snapshot, and returns its path there. Unless the cache already has the
    /// contents, `download` writes them to a path, and they are kept only if it succeeds.
    ///
    /// While another process downloads the same contents, this one waits for it.
    pub fn store<E: From<io::Error>>(
        &self,
        name: &str,
        metadata: &Metadata,
        download: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<PathBuf, E> {
        let Metadata { commit, etag, size } = metadata;
        let lock = File::create(with_folder(self.locks.join(format!("{etag}.lock")))?)?;
        lock.lock()?;

        let blob = with_folder(self.folder.join("blobs").join(etag))?;
        let is_whole = |stored: fs::Metadata| {
            size.is_none_or(|size| stored.len() == size) && !is_error_page(&blob, name)
        };
        if !fs::metadata(&blob).is_ok_and(is_whole) {
            // It has one name, so that the next download replaces what a killed process has left.
            let partial = blob.with_added_extension("incomplete");
            if let Err(error) = download(&partial) {
                fs::remove_file(partial).ok();
                return Err(error);
            }
            fs::rename(partial, &blob)?;
        }

        let path = with_folder(self.snapshot(commit, name))?;
        // A link that is right already stays, for another process may be about to open it.
        if fs::canonicalize(&path).ok() != Some(fs::canonicalize(&blob)?) {
            fs::remove_file(&path).ok();
            #[cfg(unix)]
            {
                let up = "../".repeat(Path::new(commit).join(name).components().count());
                std::os::unix::fs::symlink(format!("{up}blobs/{etag}"), &path)?;
            }
            // Windows allows links only to privileged users.
            #[cfg(not(unix))]
            fs::copy(&blob, &path)?;
        }
        Ok(path)
    }
}

/// Makes the folder that `path` lies in.
fn with_folder(path: PathBuf) -> io::Result<PathBuf> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(path)
}
