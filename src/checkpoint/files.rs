//! Finds a model's files by name, in a directory, in a GGUF file or on the Hugging Face hub.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::gguf::naming::is_gguf;
use super::gguf::{self, Gguf};
#[cfg(feature = "hub")]
use super::hub::{Repository, Settings, offer_quants};
use crate::error::{Error, Result};

/// A callback for downloads. It gets a file's name, the bytes downloaded so far and the file's
/// size.
pub(crate) type Progress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

/// The one file that every model has.
pub(super) const CONFIG: &str = "config.json";
/// PEFT saves this file with an adapter, such as a LoRA.
pub(super) const ADAPTER_CONFIG: &str = "adapter_config.json";

pub(crate) struct Files {
    name: String,
    source: Source,
    /// The files of a LoRA adapter that is merged into this model.
    pub(super) adapter: Option<Box<Files>>,
}

enum Source {
    Directory(PathBuf),
    #[cfg(feature = "hub")]
    Hub(Box<Repository>),
    /// Its files have contents, but no paths.
    Gguf(Arc<Gguf>),
}

impl Files {
    /// Opens a model's files. `model` is a directory or a GGUF file or, if there is none of that
    /// name, a hub id. An id may end in a colon and a quantisation.
    pub fn open(model: &str, revision: Option<&str>, progress: Option<Progress>) -> Result<Self> {
        let path = Path::new(model);
        let noun = if path.is_file() || is_gguf(model) { "file" } else { "directory" };
        if path.exists() {
            return match revision {
                None => Self::on_disk(model),
                Some(revision) => Err(Error::Model(format!(
                    "{model} is a {noun}, so it has no revision {revision:?}; leave the revision \
                     out, or give a hub id"
                ))),
            };
        }
        let not_found = format!("there is no {noun} {model}; check the path");
        let id = model.split_once(':').map_or(model, |(id, _)| id);
        if !is_hub_id(id) || model.ends_with(':') {
            return Err(Error::Model(format!("{not_found}, or give an id of the form owner/name")));
        }
        Self::on_hub(model, revision, progress).map_err(|error| match path.parent() {
            Some(parent) if parent.is_dir() => {
                Error::Model(format!("{not_found} (and if it is meant as an id: {error})"))
            }
            _ => error,
        })
    }

    fn new(name: &str, source: Source) -> Self {
        Self { name: name.into(), source, adapter: None }
    }

    fn on_disk(model: &str) -> Result<Self> {
        let mut path = PathBuf::from(model);
        if path.is_dir() {
            let names = file_names(&path);
            match gguf::naming::models(&names)[..] {
                [only] if !has_safetensors(&names) => path.push(only),
                _ => return Ok(Self::new(model, Source::Directory(path))),
            }
        } else if !is_gguf(model) && !starts_as_gguf(&path) {
            return Err(Error::Model(format!(
                "{model} is a file, and not a GGUF file; give the directory that holds {CONFIG} \
                 and the weights"
            )));
        }
        let beside = |name: &str| Ok(Some(path.with_file_name(name)).filter(|it| it.is_file()));
        Ok(Self::new(model, Source::Gguf(Gguf::open(model, &path, &beside)?.into())))
    }

    #[cfg(feature = "hub")]
    fn on_hub(model: &str, revision: Option<&str>, progress: Option<Progress>) -> Result<Self> {
        let settings = Settings::from_variables(|name| std::env::var(name).ok());
        Self::with_settings(model, revision, progress, settings)
    }

    #[cfg(not(feature = "hub"))]
    fn on_hub(id: &str, _: Option<&str>, _: Option<Progress>) -> Result<Self> {
        Err(Error::Model(format!(
            "{id} is not a directory, and this build cannot download models; give the model's \
             directory, or build gramlens with the `hub` feature"
        )))
    }

    /// Opens an id on the hub that the settings name.
    #[cfg(feature = "hub")]
    pub(super) fn with_settings(
        model: &str,
        revision: Option<&str>,
        progress: Option<Progress>,
        settings: Settings,
    ) -> Result<Self> {
        let Some((id, quant)) = model.split_once(':') else {
            let repository = Repository::open(model, revision, progress, settings)?;
            return Ok(Self::in_repository(model, repository));
        };
        let (repository, first) = Repository::with_quant(id, quant, revision, progress, settings)?;
        let files = Self::in_repository(id, repository);
        let folder = &first[..first.rfind('/').map_or(0, |at| at + 1)];
        let beside = |name: &str| files.required(&format!("{folder}{name}")).map(Some);
        let gguf = Gguf::open(model, &files.required(&first)?, &beside)?;
        Ok(Self::new(model, Source::Gguf(gguf.into())))
    }

    #[cfg(feature = "hub")]
    pub(super) fn in_repository(id: &str, repository: Repository) -> Self {
        Self::new(id, Source::Hub(Box::new(repository)))
    }

    pub(super) fn gguf(&self) -> Option<&Arc<Gguf>> {
        if let Source::Gguf(gguf) = &self.source { Some(gguf) } else { None }
    }

    /// Says why there is no `tokenizer.json`, and so why the model takes no text.
    pub fn explain_missing_tokenizer(&self) -> String {
        let (fault, cure) = match self.gguf().and_then(|gguf| gguf.tokenizer_fault()) {
            Some(fault) => {
                (fault, "tokenize the text yourself, or use the model that it was made from")
            }
            None => (
                "has no tokenizer.json".into(),
                "transformers' AutoTokenizer writes that file with save_pretrained",
            ),
        };
        format!("{} {fault}, so it scores only \"tokens\" requests: {cure}", self.name)
    }

    /// The path or id, as it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file's path, after downloading it if need be; `None` if the model has no such file.
    pub fn optional(&self, name: &str) -> Result<Option<PathBuf>> {
        if !stays_inside(name) {
            return Err(self.error(format!("the file name {name:?} leads out of its directory")));
        }
        match &self.source {
            Source::Directory(directory) => Ok(Some(directory.join(name)).filter(|p| p.is_file())),
            #[cfg(feature = "hub")]
            Source::Hub(repository) => repository.fetch(name),
            Source::Gguf(_) => Ok(None),
        }
    }

    pub fn required(&self, name: &str) -> Result<PathBuf> {
        self.optional(name)?.ok_or_else(|| self.missing(name))
    }

    /// The parsed file; `None` if the model has no such file.
    pub fn json(&self, name: &str) -> Result<Option<Value>> {
        self.parse(name, "valid JSON", |text| serde_json::from_slice(text))
    }

    /// What `parse` makes of a file that should be `kind`; `None` if the model has no such file.
    pub fn parse<T, E: std::fmt::Display>(
        &self,
        name: &str,
        kind: &str,
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<Option<T>> {
        if let Some(adapter) = self.adapter_for(name)? {
            return adapter.parse(name, kind, parse);
        }
        if let Some(gguf) = self.gguf() {
            let parsed = gguf.file(name)?.map(|bytes| parse(&bytes)).transpose();
            return parsed
                .map_err(|error| gguf.refusal(&format!("its {name} is not {kind} ({error})")));
        }
        let Some(path) = self.optional(name)? else { return Ok(None) };
        let bytes = fs::read(&path).map_err(|error| unreadable(&path, &error))?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let parsed = parse(text).map(Some);
        parsed.map_err(|error| damaged(&path, text, &format!("is not {kind} ({error})")))
    }

    /// Makes an error that names this model.
    pub(super) fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::Model(format!("{}: {message}", self.name))
    }

    /// Makes the error for a file that is needed and is not there.
    pub(super) fn missing(&self, name: &str) -> Error {
        let (present, gguf_offer) = match &self.source {
            Source::Directory(directory) => {
                let names = file_names(directory);
                let models = gguf::naming::models(&names).join(", ");
                let offer = format!("give the path of one of these: {models}");
                (names, (!models.is_empty()).then_some(offer))
            }
            #[cfg(feature = "hub")]
            Source::Hub(repository) => match repository.file_names() {
                Ok(names) => (names.clone(), offer_quants(&self.name, &names)),
                Err(error) => return Error::Model(format!("{name} is not in the cache: {error}")),
            },
            Source::Gguf(_) => return self.error(format!("a GGUF file has no {name}")),
        };
        let cure = cure_for_missing(name, &present, gguf_offer);
        #[cfg(feature = "hub")]
        let cure = match &self.source {
            Source::Hub(repository) => cure + &repository.pin_advice(),
            _ => cure,
        };
        self.error(format!("there is no {name}; {cure}"))
    }
}

fn file_names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

fn has_safetensors(names: &[String]) -> bool {
    names.iter().any(|name| name.ends_with(".safetensors"))
}

/// Some caches name a file by its hash, so that only its contents show the format.
fn starts_as_gguf(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *gguf::MAGIC
}

/// Gives the path of a probe's file in the hub's cache, after downloading it if need be.
#[cfg(feature = "hub")]
pub(crate) fn shared_probe(
    id: &str,
    name: &str,
    revision: Option<&str>,
    progress: Option<Progress>,
) -> Result<PathBuf> {
    let settings = Settings::from_variables(|name| std::env::var(name).ok());
    Repository::probe(id, name, revision, progress, settings)
}

#[cfg(not(feature = "hub"))]
pub(crate) fn shared_probe(
    _: &str,
    _: &str,
    _: Option<&str>,
    _: Option<Progress>,
) -> Result<PathBuf> {
    Err(Error::Model("this build cannot download; build gramlens with the `hub` feature".into()))
}

/// What to do about a missing file, judging by the files that are there instead. The offer says
/// how to choose among those that are GGUF models.
fn cure_for_missing(name: &str, present: &[String], gguf_offer: Option<String>) -> String {
    let has = |ending: &str| present.iter().any(|file| file.ends_with(ending));
    let is_weights = name.ends_with(".safetensors");
    if is_gguf(name) {
        "the repository is incomplete, so choose another quantisation".into()
    } else if name != CONFIG && !is_weights {
        "copy it from the model that this one was made from".into()
    } else if let Some(offer) = gguf_offer.filter(|_| !has_safetensors(present)) {
        format!("the weights are GGUF files: {offer}")
    } else if is_weights && !has_safetensors(present) && (has(".bin") || has(".pth")) {
        "the weights are PyTorch .bin or .pth files: load the model in transformers and call \
         save_pretrained, which writes safetensors"
            .into()
    } else {
        format!(
            "a model needs {CONFIG} and all its safetensors files, as transformers saves them \
             (.bin files are not read), or a GGUF file: check the name, or download it again"
        )
    }
}

pub(super) fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::Model(format!("cannot read {}: {error}", path.display()))
}

/// The error for a file whose `contents` could not be parsed.
pub(super) fn damaged(path: &Path, contents: &[u8], fault: &str) -> Error {
    let path = path.display();
    Error::Model(if contents.starts_with(b"version https://git-lfs") {
        format!("{path} is a Git LFS pointer, not the file itself; run `git lfs pull` there")
    } else {
        format!("{path} {fault}; delete it and download or save it again")
    })
}

/// Whether joining `name` to a directory gives a path under that directory.
pub(super) fn stays_inside(name: &str) -> bool {
    !name.is_empty() && Path::new(name).components().all(|c| matches!(c, Component::Normal(_)))
}

pub(crate) fn is_hub_id(model: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    model.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

#[cfg(test)]
pub(super) mod tests {
    use tempfile::TempDir;

    use super::*;

    /// File names and their bytes.
    pub type Contents<'a> = &'a [(&'a str, &'a [u8])];

    /// A model directory that holds these files.
    pub fn directory(contents: Contents) -> (TempDir, Files) {
        let directory = TempDir::new().unwrap();
        for (name, bytes) in contents {
            fs::write(directory.path().join(name), bytes).unwrap();
        }
        let files = Files::open(directory.path().to_str().unwrap(), None, None).unwrap();
        (directory, files)
    }

    #[track_caller]
    pub fn assert_refused<T>(result: Result<T>, phrases: &[&str]) {
        let Err(Error::Model(message)) = result else { panic!("not refused: {phrases:?}") };
        for phrase in phrases {
            assert!(message.contains(phrase), "{phrase:?} is not in {message:?}");
        }
    }

    #[test]
    fn mistyped_path_is_not_blamed_on_the_hub() {
        for path in ["./lama", "../lama", "/no/such", "~/lama", "lama", "a/b/c", "lama/", ""] {
            let message = Files::open(path, None, None).err().unwrap().to_string();
            assert!(message.starts_with("there is no directory"), "{message}");
            assert!(!message.contains("hub"), "{message}");
        }
    }

    #[test]
    fn file_in_place_of_a_directory_is_refused() {
        let (_directory, files) = directory(&[(CONFIG, b"{}")]);
        let open = |name| Files::open(&format!("{}/{name}", files.name()), None, None);
        assert_refused(open(CONFIG), &["is a file", "give the directory"]);
        assert_refused(open("q4.gguf"), &["there is no file", "check the path"]);
    }

    #[test]
    fn revision_of_a_directory_is_refused_not_ignored() {
        assert_refused(Files::open(".", Some("v2"), None), &["no revision \"v2\""]);
    }

    #[test]
    fn byte_order_mark_is_skipped() {
        let (_directory, files) = directory(&[("a.json", "\u{feff}[1]".as_bytes())]);
        assert_eq!(files.json("a.json"), Ok(Some(serde_json::json!([1]))));
        assert_eq!(files.json("b.json"), Ok(None));
    }

    #[test]
    fn broken_json_names_its_file() {
        let (_directory, files) = directory(&[("a.json", b"{\"a\": ")]);
        assert_refused(files.json("a.json"), &["a.json is not valid JSON", "line 1"]);
    }

    #[test]
    fn other_formats_are_named_with_their_cure() {
        for (present, wanted, phrases) in [
            ("pytorch_model.bin", "model.safetensors", ["PyTorch .bin", "save_pretrained"]),
            ("README.md", CONFIG, ["there is no config.json", "check the name"]),
        ] {
            let (_directory, files) = directory(&[(present, b"")]);
            assert_refused(files.required(wanted), &phrases);
        }
    }

    #[cfg(not(feature = "hub"))]
    #[test]
    fn hub_id_without_the_feature_says_so() {
        assert_refused(Files::open("owner/name", None, None), &["`hub` feature"]);
    }
}
