//! A GGUF file, presented as the files and tensors that transformers would have saved.
//!
//! This undoes what llama.cpp's converter does, so nothing outside needs to know of the format.

mod architectures;
mod config;
mod encodings;
mod names;
pub(super) mod naming;
mod order;
mod part;
mod rope;
mod tensors;
#[cfg(test)]
pub(super) mod tests;
mod tokenizer;
mod values;
mod vocabulary;
mod words;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use self::architectures::{ARCHITECTURES, Architecture};
use self::naming::SplitName;
pub(super) use self::part::MAGIC;
use self::part::{Part, Stored};
pub(super) use self::tensors::GgufWeights;
use self::tokenizer::Algorithm;
use self::vocabulary::Vocabulary;
use super::Description;
use super::files::CONFIG;
use crate::error::{Error, Result};

/// A model in one GGUF file, or split over several.
pub(super) struct Gguf {
    /// The model as the user gave it.
    name: String,
    architecture: &'static Architecture,
    /// The first part has the metadata.
    parts: Vec<Part>,
    /// The index of each tensor's part.
    places: BTreeMap<String, usize>,
}

impl Gguf {
    /// Opens the model whose first file is at `path`. `beside` gets the name of a further file in
    /// the same folder, and gives its path if there is one.
    pub fn open(
        name: &str,
        path: &Path,
        beside: &dyn Fn(&str) -> Result<Option<PathBuf>>,
    ) -> Result<Self> {
        let first = Part::open(path)?;
        let architecture =
            architecture(&first).map_err(|it| Error::Model(format!("{name}: {it}")))?;
        let mut this =
            Self { name: name.into(), architecture, parts: Vec::new(), places: [].into() };
        this.add(first).map_err(|fault| this.refusal(&fault))?;
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        for other in this.other_files(&file_name)? {
            let Some(path) = beside(&other)? else {
                return Err(Error::Model(format!(
                    "{name}: the model is split, and its file {other} is missing; download it too"
                )));
            };
            this.add(Part::open(&path)?).map_err(|it| this.refusal(&format!("{other}: {it}")))?;
        }
        this.check().map_err(|fault| this.refusal(&fault))?;
        Ok(this)
    }

    fn other_files(&self, first: &str) -> Result<Vec<String>> {
        let count = self.first().get("split.count").map_err(|fault| self.refusal(&fault))?;
        match (count, SplitName::parse(first)) {
            (None | Some(0 | 1), _) => Ok(Vec::new()),
            (Some(count), Some(name)) if name.count == count => {
                Ok((2..=count).map(|number| name.sibling(number)).collect())
            }
            (Some(count), _) => Err(Error::Model(format!(
                "{}: this is the first of {count} files, and the others are found by its name; \
                 end that in -00001-of-{count:05}.gguf",
                self.name
            ))),
        }
    }

    fn add(&mut self, part: Part) -> Result<(), String> {
        let index = self.parts.len();
        if part.get("split.no")?.unwrap_or(0usize) != index {
            return Err(format!("it is not part {} of the model", index + 1));
        }
        for name in part.tensors.keys() {
            if self.places.insert(name.clone(), index).is_some() {
                return Err(format!("an earlier part has the tensor {name} too"));
            }
        }
        self.parts.push(part);
        Ok(())
    }

    /// Refuses a file with anything that would change the model's results and would not be read.
    fn check(&self) -> Result<(), String> {
        let found = self.places.len();
        if let Some(count) =
            self.first().get("split.tensors.count")?.filter(|&it: &usize| it != found)
        {
            return Err(format!("its parts have {found} tensors where there should be {count}"));
        }
        if self.first().keys().any(|key| key.contains(".hadamard.")) {
            return Err("its weights have a Hadamard rotation, which is not supported".into());
        }
        let (blocks, key) = (self.blocks()?, self.key("block_count"));
        let all = self.size("block_count")?;
        let is_nextn = |block| block < all && self.has(&format!("blk.{block}.{}", names::NEXTN));
        for name in self.places.keys() {
            match names::in_block(name).filter(|&(block, _)| block >= blocks) {
                Some((block, _)) if is_nextn(block) => {}
                Some(_) => return Err(format!("{key} leaves no block for its tensor {name}")),
                None if names::is_known(name) => {}
                None => return Err(format!("no supported model has its tensor {name}")),
            }
        }
        Ok(())
    }

    /// Gives the contents of one of transformers' files, or `None` if the model has no such file.
    pub fn file(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let contents = self.write(name);
        self.first().release();
        contents.map_err(|fault| self.refusal(&fault))
    }

    pub fn tokenizer_config(&self) -> Result<serde_json::Value> {
        let config = Vocabulary::read(self.first()).and_then(|it| it.tokenizer_config());
        config.map_err(|fault| self.refusal(&fault))
    }

    fn write(&self, name: &str) -> Result<Option<Vec<u8>>, String> {
        let first = self.first();
        let template = |key| Ok(first.get::<&str>(key)?.map(Vec::from));
        let json = match name {
            CONFIG => {
                let config = self.config()?;
                Description::from_json(&config).map_err(|error| {
                    format!("it describes a model that cannot be run (as {error})")
                })?;
                config
            }
            "generation_config.json" => Vocabulary::read(first)?.generation_config()?,
            "tokenizer_config.json" => Vocabulary::read(first)?.tokenizer_config()?,
            "tokenizer.json" => {
                let algorithm = Algorithm::of(first).ok();
                return algorithm.map(|it| Vocabulary::read(first)?.tokenizer(it)).transpose();
            }
            "chat_template.jinja" => return template("tokenizer.chat_template"),
            "additional_chat_templates/tool_use.jinja" => {
                return template("tokenizer.chat_template.tool_use");
            }
            _ => return Ok(None),
        };
        Ok(Some(json.to_string().into()))
    }

    /// Says why there is no `tokenizer.json`, as the rest of a sentence about the model.
    pub fn tokenizer_fault(&self) -> Option<String> {
        Algorithm::of(self.first()).err()
    }

    pub fn refusal(&self, fault: &str) -> Error {
        Error::Model(format!(
            "{}: {fault}; use a GGUF file as llama.cpp's converter writes it for a supported \
             model, and if this is one, download it again",
            self.name
        ))
    }

    fn first(&self) -> &Part {
        &self.parts[0]
    }

    fn has(&self, tensor: &str) -> bool {
        self.places.contains_key(tensor)
    }

    fn stored(&self, tensor: &str) -> Option<(&Part, &Stored)> {
        let part = &self.parts[*self.places.get(tensor)?];
        Some((part, &part.tensors[tensor]))
    }

    /// Gives all tensors in the order of their names.
    fn tensors(&self) -> impl Iterator<Item = (&str, &Part, &Stored)> {
        let parts = self.places.iter().map(|(name, &part)| (name.as_str(), &self.parts[part]));
        parts.map(|(name, part)| (name, part, &part.tensors[name]))
    }
}

/// Finds a file's architecture, and says what a file is that holds no model.
fn architecture(file: &Part) -> Result<&'static Architecture, String> {
    if let Some(index @ 1..) = file.get::<usize>("split.no")? {
        return Err(format!("this is part {} of a split model; give its first file", index + 1));
    }
    match (file.get("general.type")?, file.get("general.architecture")?) {
        (Some("adapter"), _) => Err("this is a LoRA adapter in GGUF; give a model's file".into()),
        (Some("imatrix"), _) => Err("this is an importance matrix; give a model's file".into()),
        (_, Some("clip")) => {
            Err("this is a model's encoder of images or sound; give the model's own file".into())
        }
        (_, None) => Err("general.architecture is missing; give a model's file".into()),
        (_, Some(name)) => ARCHITECTURES.iter().find(|it| it.name == name).ok_or_else(|| {
            format!(
                "the architecture {name:?} is not supported; use a model of one of these: {}",
                ARCHITECTURES.map(|it| it.name).join(", ")
            )
        }),
    }
}
