//! A model's tokenizer, set up as transformers sets it up.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, MatchKind};
use gramlens_records::reasoning::is_marker;
use serde_json::{Map, Value, json};
use tokenizers::{
    AddedToken, DecodeStream, DecoderWrapper, Encoding, ModelWrapper, NormalizerWrapper,
    PostProcessorWrapper, PreTokenizerWrapper,
};

use super::pipeline;
use crate::error::{Error, Result};

/// The JSON files that say how `tokenizer.json` is to be used. One that is missing is null.
#[derive(serde::Serialize)]
pub(super) struct Settings {
    /// The keys of `config.json` that choose the tokenizer's class.
    pub config: Value,
    pub tokenizer_config: Value,
    pub special_tokens_map: Value,
}

/// Decodes a text token by token.
pub(super) type TextStream<'t> = DecodeStream<
    't,
    ModelWrapper,
    NormalizerWrapper,
    PreTokenizerWrapper,
    PostProcessorWrapper,
    DecoderWrapper,
>;

pub(super) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// Whether to put BOS and the like around a text. A chat template writes them itself.
    adds_special_tokens: bool,
    special_texts: AhoCorasick,
    /// `bos_token` and its kind, which are variables of the chat template.
    pub named_tokens: BTreeMap<String, String>,
}

/// Parses the text of a `tokenizer.json`. Single steps are read this way too, as parts of a
/// tokenizer with no vocabulary: the other ways in are generic, and would compile all the
/// deserializers of `tokenizers` again in this crate, which takes a tenth of its build.
pub(super) fn parse(json: &str) -> tokenizers::Result<tokenizers::Tokenizer> {
    json.parse()
}

/// The text of a token that is given as a string or as an object with options.
fn content(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

fn added_token(token: &Value, special: bool) -> Option<AddedToken> {
    let flag = |name: &str, default| token[name].as_bool().unwrap_or(default);
    let special = flag("special", special);
    let added = AddedToken::from(content(token)?, special);
    Some(
        (added.lstrip(flag("lstrip", false)).rstrip(flag("rstrip", false)))
            .single_word(flag("single_word", false))
            .normalized(flag("normalized", !special)),
    )
}

impl Settings {
    /// The settings over a class's defaults, each file over the one before.
    fn merged(&self, defaults: &Value) -> Map<String, Value> {
        let has_token_list = self.tokenizer_config.get("added_tokens_decoder").is_some();
        let legacy = if has_token_list { &Value::Null } else { &self.special_tokens_map };
        let extra = &self.tokenizer_config["extra_special_tokens"];
        let layers = [defaults, &self.tokenizer_config, extra, legacy];
        layers.into_iter().filter_map(Value::as_object).flat_map(Map::clone).collect()
    }
}

impl Tokenizer {
    pub fn new(
        mut inner: tokenizers::Tokenizer,
        settings: &Settings,
        adds_special_tokens: bool,
    ) -> tokenizers::Result<Self> {
        inner.with_padding(None).with_truncation(None)?;

        let mut defaults = Value::Null;
        // This key is gramlens's own. It marks a tokenizer that was not saved by transformers.
        let keeps_steps = settings.tokenizer_config["keeps_steps"] == true;
        let steps = pipeline::choose(&inner, &settings.config, &settings.tokenizer_config);
        if let Some(steps) = steps.filter(|_| !keeps_steps) {
            let bare = json!({
                "normalizer": steps.normalizer,
                "pre_tokenizer": steps.pre_tokenizer,
                "model": {"type": "WordLevel", "vocab": {}, "unk_token": ""},
            });
            let bare = parse(&bare.to_string())?;
            inner.with_normalizer(bare.get_normalizer().cloned())?;
            inner.with_pre_tokenizer(bare.get_pre_tokenizer().cloned());
            defaults = steps.default_tokens;
        }

        let merged = settings.merged(&defaults);
        let named: Vec<_> = merged.iter().filter(|(name, _)| name.ends_with("_token")).collect();
        // The configuration's list overrides the file's options for a token, and may go past it.
        let listed: BTreeMap<u32, _> =
            (settings.tokenizer_config["added_tokens_decoder"].as_object().into_iter().flatten())
                .filter_map(|(id, token)| Some((id.parse().ok()?, added_token(token, false)?)))
                .collect();
        inner.add_tokens(listed.into_values())?;
        let unnamed = (["additional_special_tokens", "extra_special_tokens"].iter())
            .filter_map(|key| merged.get(*key)?.as_array())
            .flatten();
        let missing: Vec<_> = (named.iter().map(|(_, token)| *token).chain(unnamed))
            .filter_map(|token| added_token(token, true))
            .filter(|token| !inner.get_added_vocabulary().get_vocab().contains_key(&token.content))
            .collect();
        if !missing.is_empty() {
            inner.add_tokens(missing)?;
        }

        let added = inner.get_added_vocabulary().get_added_tokens_decoder().values();
        let special_texts = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(added.filter(|token| token.special).map(|token| &token.content))?;
        let named_tokens = (named.into_iter())
            .filter_map(|(name, token)| Some((name.clone(), content(token)?.to_owned())))
            .collect();
        Ok(Self { inner, adds_special_tokens, special_texts, named_tokens })
    }

    /// The tokens of a text, with their offsets in characters if `offsets` is set.
    pub fn encode(&self, text: &str, offsets: bool) -> Result<Encoding> {
        let encoding = if offsets {
            self.inner.encode_char_offsets(text, self.adds_special_tokens)
        } else {
            self.inner.encode_fast(text, self.adds_special_tokens)
        };
        encoding
            .map_err(|error| Error::Request(format!("the tokenizer fails on this text: {error}")))
    }

    /// Says whether a generated token is a part of the text. Of the special ones, only the tags of
    /// reasoning are.
    pub fn is_shown(&self, token: u32) -> bool {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        let is_token = |text: &str| self.added_token(text).is_some();
        added.get(&token).is_none_or(|it| !it.special || is_marker(&it.content, is_token))
    }

    /// Gives the id of the added token with this text, whether or not it is special.
    pub fn added_token(&self, text: &str) -> Option<u32> {
        self.inner.get_added_vocabulary().get_vocab().get(text).copied()
    }

    pub fn text_stream(&self) -> TextStream<'_> {
        self.inner.decode_stream(false)
    }

    /// Gives the text of those of these tokens that are [shown](Self::is_shown).
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        let is_shown = |token: &u32| self.is_shown(*token);
        (self.inner.decode(&Vec::from_iter(tokens.iter().copied().filter(is_shown)), false))
            .map_err(|error| Error::Request(format!("the tokenizer fails on the answer: {error}")))
    }

    /// Gives each token's part of the text. A character that takes several tokens goes to the last
    /// of them.
    pub fn token_texts(&self, tokens: &[u32]) -> Vec<String> {
        let mut stream = self.text_stream();
        tokens.iter().map(|&token| stream.step(token).ok().flatten().unwrap_or_default()).collect()
    }

    /// Whether messages are only joined, with no chat template.
    pub fn is_plain(&self) -> bool {
        self.adds_special_tokens
    }

    pub fn end_of_text(&self) -> Option<(u32, &str)> {
        let text = self.named_tokens.get("eos_token")?;
        Some((self.inner.token_to_id(text)?, text))
    }

    /// Whether the start of a text already has more than `limit` tokens. Tokenizing takes about a
    /// second and 100 MB for each megabyte, too much to spend on a text that will be refused.
    pub fn plainly_exceeds(&self, text: &str, limit: usize) -> Result<bool> {
        /// This is more tokens than cutting through a word can add.
        const SLACK: usize = 256;
        let mut cut = 8 * (limit + SLACK);
        while cut < text.len() {
            match text.get(..cut) {
                Some(start) if self.encode(start, false)?.len() > limit + SLACK => return Ok(true),
                Some(_) => cut *= 2,
                None => cut += 1,
            }
        }
        Ok(false)
    }

    /// The first special token that a text spells out.
    pub fn special_token_in<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.special_texts.find(text).map(|found| &text[found.range()])
    }
}
