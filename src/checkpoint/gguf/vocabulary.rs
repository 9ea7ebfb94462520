//! A file's tokens, and which of them have a role.

use serde_json::{Value, json};

use super::part::Part;
use super::tokenizer::Algorithm;

/// A token with one of these texts ends an answer, as in llama.cpp. A file names only one or two
/// of its end tokens.
const ENDS: [&str; 17] = [
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<eos>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    "<EOT>",
    "<|fim_pad|>",
    "<|repo_name|>",
    "<|file_sep|>",
];

/// The names of transformers' special tokens, and the file's.
const ROLES: [(&str, &str); 4] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("pad_token", "padding"),
];

/// A token's type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Ordinary,
    /// It is found in a text before that is cut into words, and it is no part of an answer.
    Control,
    /// It is found in the same way, and is shown.
    UserDefined,
    /// It only fills the vocabulary up to the rows of the embedding.
    Filler,
}

pub(super) struct Vocabulary<'a> {
    pub file: &'a Part,
    pub texts: Vec<&'a str>,
    pub kinds: Vec<Kind>,
}

impl<'a> Vocabulary<'a> {
    /// The vocabulary of a file without a tokenizer is empty.
    pub fn read(file: &'a Part) -> Result<Self, String> {
        let texts: Vec<&str> = file.list("tokenizer.ggml.tokens")?.unwrap_or_default();
        let types = file.list::<usize>("tokenizer.ggml.token_type")?;
        let types = types.unwrap_or_else(|| vec![1; texts.len()]);
        if types.len() < texts.len() {
            return Err(format!("it has {} token types for {} tokens", types.len(), texts.len()));
        }
        let kinds = texts.iter().zip(types).map(|(text, number)| match number {
            _ if text.is_empty() => Kind::Filler,
            2 | 3 => Kind::Control,
            4 => Kind::UserDefined,
            5 if text.starts_with("[PAD") => Kind::Filler,
            // Some converters have left end tokens unmarked.
            _ if ENDS.contains(text) => Kind::Control,
            _ => Kind::Ordinary,
        });
        Ok(Self { file, kinds: kinds.collect(), texts })
    }

    /// Finds the token with a role such as `bos`.
    pub fn with_role(&self, role: &str) -> Result<Option<usize>, String> {
        let is_sentencepiece = self.file.get("tokenizer.ggml.model")? == Some("llama");
        let usual = ["unknown", "bos", "eos"].iter().position(|&it| is_sentencepiece && it == role);
        // A config's -1 for "none" can come through the converter as the largest number.
        let token = self.file.get(&format!("tokenizer.ggml.{role}_token_id"))?.or(usual);
        Ok(token.filter(|&it| self.kinds.get(it).is_some_and(|&kind| kind != Kind::Filler)))
    }

    pub fn generation_config(&self) -> Result<Value, String> {
        // Where <|return|> ends an answer, <|end|> ends only one of its channels.
        let has_channels = self.texts.contains(&"<|return|>");
        let ends = self.texts.iter().zip(&self.kinds).map(|(&text, &kind)| match text {
            "<|end|>" => !has_channels,
            // Some vocabularies have this as a tag of HTML.
            "</s>" => kind == Kind::Control,
            _ => ENDS.contains(&text),
        });
        let mut ends = Vec::from_iter(ends.enumerate().filter(|it| it.1).map(|it| it.0));
        for role in ["eos", "eot", "eom"] {
            let key = format!("tokenizer.ggml.{role}_token_id");
            ends.extend(self.with_role(role)?.or(self.file.get(&key)?));
        }
        ends.sort_unstable();
        ends.dedup();
        Ok(json!({"eos_token_id": ends}))
    }

    /// The keys `keeps_steps` and `conversation_start` are gramlens's own.
    pub fn tokenizer_config(&self) -> Result<Value, String> {
        let mut config = json!({"keeps_steps": true});
        for (name, role) in ROLES {
            if let Some(token) = self.with_role(role)? {
                config[name] = self.texts[token].into();
            }
        }
        if let Ok(algorithm) = Algorithm::of(self.file)
            && let Some(bos) = self.added_bos(algorithm)?
        {
            config["conversation_start"] = self.texts[bos].into();
        }
        Ok(config)
    }
}
