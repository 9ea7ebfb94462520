//! How each of llama.cpp's pre-tokenizers cuts a text into words.
//!
//! A file gives only the name. The patterns are those of the models' own tokenizers, as llama.cpp
//! applies them.

use serde_json::{Value, json};

pub(super) struct Words {
    /// The values of `tokenizer.ggml.pre` that mean this one.
    names: &'static [&'static str],
    /// Each pattern cuts the pieces that those before it have left.
    patterns: &'static [&'static str],
    /// Whether a word that is a token is taken as that, whatever the merges would make of it. The
    /// same tokenizers start a text with BOS, unless the file says otherwise.
    pub prefers_tokens: bool,
}

/// A pattern can name these parts.
const PARTS: [(&str, &str); 4] = [
    ("{suffix}", "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"),
    ("{spaces}", r"\s*[\r\n]+|\s+(?!\S)|\s+"),
    // llama.cpp tells the cases apart only in ASCII.
    ("{upper}", r"[\p{L}\p{M}&&[^a-z]]"),
    ("{lower}", r"[\p{L}\p{M}&&[^A-Z]]"),
];

const GPT_2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)";
const LLAMA_3: &str =
    r"{suffix}|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|{spaces}";
const QWEN_2: &str = r"{suffix}|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|{spaces}";
const QWEN_3_5: &str =
    r"{suffix}|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|{spaces}";
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?{upper}*{lower}+|[^\r\n\p{L}\p{N}]?{upper}+{lower}*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|{spaces}",
);
const GPT_4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?{upper}*{lower}+{suffix}?|[^\r\n\p{L}\p{N}]?{upper}+{lower}*{suffix}?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|{spaces}",
);

const fn merged(names: &'static [&'static str], patterns: &'static [&'static str]) -> Words {
    Words { names, patterns, prefers_tokens: false }
}

const KNOWN: [Words; 9] = [
    merged(&["gpt-2", "phi-2", "olmo", "mpt", "granite-docling"], &[GPT_2]),
    merged(&["smollm", "refact", "starcoder"], &[r"\p{N}", GPT_2]),
    merged(&["default"], &[r"[\p{P}$+<=>^~|]+", GPT_2, r"\p{N}+", "[0-9]{3}"]),
    merged(&["dbrx", "smaug-bpe"], &[LLAMA_3]),
    merged(&["qwen2", "deepseek-r1-qwen"], &[QWEN_2]),
    merged(&["qwen35"], &[QWEN_3_5]),
    merged(&["gpt-4o"], &[GPT_4O]),
    Words {
        names: &["llama-bpe", "llama3", "llama-v3", "falcon3"],
        patterns: &[LLAMA_3],
        prefers_tokens: true,
    },
    Words { names: &["tekken", "pixtral"], patterns: &[TEKKEN], prefers_tokens: true },
];

/// The step of a `tokenizer.json` that cuts before and after each match of a pattern.
pub(super) fn split(pattern: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
}

impl Words {
    pub fn named(name: &str) -> Option<&'static Self> {
        KNOWN.iter().find(|it| it.names.contains(&name))
    }

    pub fn steps(&self) -> impl Iterator<Item = Value> {
        self.patterns.iter().map(|&pattern| {
            split(&PARTS.iter().fold(pattern.into(), |all: String, it| all.replace(it.0, it.1)))
        })
    }
}
