//! Writes a `tokenizer.json` that gives the token ids that llama.cpp gives.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::part::Part;
use super::vocabulary::{Kind, Vocabulary};
use super::words::{Words, split};

/// SentencePiece writes a space as this.
const SPACE: &str = "▁";
/// The most bytes in one of SentencePiece's tokens. Each is tried at every cut, so this bounds the
/// work.
const MAX_PIECE: usize = 512;

#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    /// Listed merges apply to the bytes of each word.
    Bytes(&'static Words),
    /// Listed merges apply to the characters of each line.
    Lines,
    /// The two neighbours that make the token with the highest score are merged first.
    SentencePiece,
}

/// These are written without a tree of JSON values, which would take many times their memory.
#[derive(Serialize)]
struct Model<'a> {
    r#type: &'static str,
    byte_fallback: bool,
    ignore_merges: bool,
    vocab: Ids<'a>,
    merges: Vec<[&'a str; 2]>,
}

#[derive(Serialize)]
struct File<'a> {
    added_tokens: Vec<Value>,
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Value,
    decoder: Value,
    model: Model<'a>,
}

type Ids<'a> = IndexMap<&'a str, usize>;

impl Algorithm {
    /// The error says why the file's tokenizer cannot be used.
    pub fn of(file: &Part) -> Result<Self, String> {
        let unsupported = |what, name| format!("has the {what} {name:?}, which is not supported");
        let get = |key| file.get(key).map_err(|fault| format!("has a broken tokenizer ({fault})"));
        match (get("tokenizer.ggml.model")?, get("tokenizer.ggml.pre")?) {
            (None | Some("no_vocab" | "none"), _) => Err("has no tokenizer".into()),
            (Some("llama"), _) => Ok(Self::SentencePiece),
            (Some("gemma4"), _) | (Some("gpt2"), Some("gemma4")) => Ok(Self::Lines),
            (Some("gpt2"), None) => Err("does not name its pre-tokenizer".into()),
            (Some("gpt2"), Some(name)) => Words::named(name)
                .map(Self::Bytes)
                .ok_or_else(|| unsupported("pre-tokenizer", name)),
            (Some(name), _) => Err(unsupported("tokenizer", name)),
        }
    }
}

impl<'a> Vocabulary<'a> {
    pub fn tokenizer(&self, algorithm: Algorithm) -> Result<Vec<u8>, String> {
        let ids = self.ids()?;
        let prefers_tokens = matches!(algorithm, Algorithm::Bytes(words) if words.prefers_tokens);
        let (normalizer, pre_tokenizer, decoder) = self.steps(algorithm)?;
        let merges = match algorithm {
            Algorithm::SentencePiece => self.merges_by_score(&ids)?,
            Algorithm::Bytes(_) | Algorithm::Lines => self.listed_merges(&ids)?,
        };
        let byte_fallback = !matches!(algorithm, Algorithm::Bytes(_));
        let bos = self.added_bos(algorithm)?;
        let file = File {
            added_tokens: self.added_tokens(bos)?,
            normalizer,
            pre_tokenizer,
            post_processor: self.post_processor(bos)?,
            decoder,
            model: Model {
                r#type: "BPE",
                byte_fallback,
                ignore_merges: prefers_tokens,
                vocab: ids,
                merges,
            },
        };
        serde_json::to_vec(&file).map_err(|error| error.to_string())
    }

    fn ids(&self) -> Result<Ids<'a>, String> {
        let mut ids = Ids::new();
        for (id, &text) in self.texts.iter().enumerate() {
            if self.kinds[id] != Kind::Filler
                && let Some(first) = ids.insert(text, id)
            {
                return Err(format!("its tokens {first} and {id} have the same text"));
            }
        }
        if ids.is_empty() { Err("its tokenizer has no tokens".into()) } else { Ok(ids) }
    }

    fn flag(&self, name: &str) -> Result<Option<bool>, String> {
        self.file.get(&format!("tokenizer.ggml.{name}"))
    }

    /// Gives the normalizer, the pre-tokenizer and the decoder.
    fn steps(&self, algorithm: Algorithm) -> Result<(Value, Value, Value), String> {
        if let Algorithm::Bytes(words) = algorithm {
            let bytes = json!({
                "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false,
                "use_regex": false,
            });
            let steps = Vec::from_iter(words.steps().chain([bytes.clone()]));
            return Ok((Value::Null, json!({"type": "Sequence", "pretokenizers": steps}), bytes));
        }
        let replace =
            |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let mut normalizers = vec![replace(" ", SPACE)];
        let mut decoders =
            vec![replace(SPACE, " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
        let is_sentencepiece = matches!(algorithm, Algorithm::SentencePiece);
        if is_sentencepiece && self.flag("add_space_prefix")?.unwrap_or(true) {
            normalizers.insert(0, json!({"type": "Prepend", "prepend": SPACE}));
            decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
        }
        Ok((
            json!({"type": "Sequence", "normalizers": normalizers}),
            if is_sentencepiece { Value::Null } else { split(r"\n+") },
            json!({"type": "Sequence", "decoders": decoders}),
        ))
    }

    fn added_tokens(&self, bos: Option<usize>) -> Result<Vec<Value>, String> {
        // Phi-3's tokens swallow the spaces after them. Only the model's name says so.
        let name = self.file.get::<&str>("general.name")?.unwrap_or_default().to_lowercase();
        let strips = name.contains("phi-3") || name.contains("phi3");
        // A conversation gets its BOS as text, so that must be found even if it is unmarked.
        let kinds = self.kinds.iter().enumerate().map(|(id, &kind)| match kind {
            Kind::Ordinary if Some(id) == bos => Kind::Control,
            kind => kind,
        });
        let added = self.texts.iter().zip(kinds).enumerate();
        let added =
            added.filter(|(_, (_, kind))| matches!(kind, Kind::Control | Kind::UserDefined));
        let describe = |(id, (text, kind))| {
            json!({
                "id": id, "content": text, "special": kind == Kind::Control, "normalized": false,
                "single_word": false, "lstrip": false,
                "rstrip": strips && !["<unk>", "<s>", "<|endoftext|>"].contains(text),
            })
        };
        Ok(added.map(describe).collect())
    }

    /// Finds the token that llama.cpp puts before every text, if it puts one there.
    pub fn added_bos(&self, algorithm: Algorithm) -> Result<Option<usize>, String> {
        let adds_bos = match algorithm {
            Algorithm::Bytes(words) => self.flag("add_bos_token")?.unwrap_or(words.prefers_tokens),
            Algorithm::SentencePiece => self.flag("add_bos_token")?.unwrap_or(true),
            Algorithm::Lines => true,
        };
        Ok(self.with_role("bos")?.filter(|_| adds_bos))
    }

    /// Gives the step that puts BOS and EOS around a text that has no chat template.
    fn post_processor(&self, bos: Option<usize>) -> Result<Value, String> {
        let adds_eos = self.flag("add_eos_token")?.unwrap_or(false);
        let eos = self.with_role("eos")?.filter(|_| adds_eos);
        let mut pieces = vec![json!({"Sequence": {"id": "A", "type_id": 0}})];
        let mut tokens = json!({});
        for (role, token, place) in [("eos", eos, 1), ("bos", bos, 0)] {
            if let Some(id) = token {
                pieces.insert(place, json!({"SpecialToken": {"id": role, "type_id": 0}}));
                tokens[role] = json!({"id": role, "ids": [id], "tokens": [self.texts[id]]});
            }
        }
        Ok(json!({
            "type": "TemplateProcessing", "single": pieces, "pair": pieces, "special_tokens": tokens,
        }))
    }

    /// A merge is two tokens with a space between them. One that makes no token is left out, and
    /// so is one that has come before.
    fn listed_merges(&self, ids: &Ids) -> Result<Vec<[&'a str; 2]>, String> {
        let listed = self.file.list::<&str>("tokenizer.ggml.merges")?;
        let listed = listed.ok_or("its tokenizer has no merges")?;
        let (mut merges, mut seen) = (Vec::new(), HashSet::new());
        for (index, merge) in listed.into_iter().enumerate() {
            let Some((at, _)) = merge.match_indices(' ').find(|&(at, _)| at > 0) else {
                return Err(format!("merge {index} of its tokenizer is no pair of tokens"));
            };
            let pair = [&merge[..at], &merge[at + 1..]];
            let is_usable =
                [pair[0], pair[1], &pair.concat()].iter().all(|it| ids.contains_key(it));
            merges.extend((is_usable && seen.insert(merge)).then_some(pair));
        }
        Ok(merges)
    }

    /// Lists every way to make a token of two others, with the highest score first.
    fn merges_by_score(&self, ids: &Ids<'a>) -> Result<Vec<[&'a str; 2]>, String> {
        let scores = self.file.list::<f32>("tokenizer.ggml.scores")?.unwrap_or_default();
        if scores.len() < self.texts.len() {
            return Err(format!("it has {} scores for {} tokens", scores.len(), self.texts.len()));
        }
        let mut merges = Vec::new();
        for (text, &id) in ids.iter().filter(|&(_, &id)| self.kinds[id] == Kind::Ordinary) {
            if text.len() > MAX_PIECE {
                return Err(format!("its token {id} has more than {MAX_PIECE} bytes"));
            }
            let cuts = text.char_indices().skip(1).map(|(at, _)| [&text[..at], &text[at..]]);
            let pairs = cuts.filter(|pair| pair.iter().all(|it| ids.contains_key(it)));
            merges.extend(pairs.map(|pair| (scores[id], pair)));
        }
        // Among equal scores llama.cpp merges the leftmost pair, so that a run of spaces grows from
        // its start. Here that comes of preferring the longer left token.
        merges.sort_by(|(a, [left_a, _]), (b, [left_b, _])| {
            b.total_cmp(a).then(left_b.len().cmp(&left_a.len()))
        });
        Ok(merges.into_iter().map(|(_, pair)| pair).collect())
    }
}
