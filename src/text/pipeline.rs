//! How transformers 5 splits text for each tokenizer class.
//!
//! For a class that it knows, it takes only the vocabulary and the merges from `tokenizer.json`
//! and builds the other steps itself. Ids differ where the two disagree: Llama 2's file puts a
//! space after every special token, and SmolLM2's cuts the text at digits.

use serde_json::{Value, json};
use tokenizers::{DecoderWrapper, Tokenizer};

const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const QWEN3_5_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// The steps before the vocabulary, in the notation of `tokenizer.json`.
pub(super) struct Pipeline {
    pub normalizer: Value,
    pub pre_tokenizer: Value,
    /// The class's special tokens, for those that the configuration leaves out.
    pub default_tokens: Value,
}

/// The class that `AutoTokenizer` would choose, without the suffix `Fast`.
fn class<'a>(config: &'a Value, tokenizer_config: &'a Value) -> Option<&'a str> {
    let declared = (tokenizer_config["tokenizer_class"].as_str())
        .or(config["tokenizer_class"].as_str())
        .map(|class| class.trim_end_matches("Fast"));
    match config["model_type"].as_str().unwrap_or_default() {
        "mistral" | "mistral3" | "ministral3" | "mixtral" | "phi3" | "olmo2" | "olmo3"
        | "granite" => None,
        "qwen2" => Some("Qwen2Tokenizer"),
        "qwen3_5" | "qwen3_5_moe" | "qwen3_5_moe_text" => Some("Qwen3_5Tokenizer"),
        "qwen3" | "qwen3_moe" | "qwen2_5_vl" | "qwen3_vl" | "qwen3_vl_moe" => {
            declared.or(Some("Qwen2Tokenizer"))
        }
        "qwen3_5_text" => declared.or(Some("Qwen3_5Tokenizer")),
        "gemma2" | "gemma3" | "gemma3_text" => declared.or(Some("GemmaTokenizer")),
        _ => declared,
    }
}

/// Gives the steps that transformers builds for the tokenizer's class, or `None` if it keeps those
/// of the file.
pub(super) fn choose(
    file: &Tokenizer,
    config: &Value,
    tokenizer_config: &Value,
) -> Option<Pipeline> {
    let prefix_space = tokenizer_config["add_prefix_space"].as_bool();
    let byte_level = |use_regex: bool| {
        json!({
            "type": "ByteLevel", "add_prefix_space": prefix_space == Some(true),
            "trim_offsets": true, "use_regex": use_regex,
        })
    };
    let split = |pattern: Value, behavior: &str| json!({"type": "Split", "pattern": pattern, "behavior": behavior, "invert": false});
    let end = "<|endoftext|>";
    let qwen = |words: &str| Pipeline {
        normalizer: json!({"type": "NFC"}),
        pre_tokenizer: json!({
            "type": "Sequence",
            "pretokenizers": [split(json!({"Regex": words}), "Isolated"), byte_level(false)],
        }),
        default_tokens: json!({"unk_token": end, "eos_token": end, "pad_token": end}),
    };
    Some(match class(config, tokenizer_config)? {
        // Some byte-level tokenizers claim to be Llama 2's.
        "LlamaTokenizer" if !matches!(file.get_decoder(), Some(DecoderWrapper::ByteLevel(_))) => {
            let scheme = match (prefix_space, tokenizer_config["legacy"].as_bool()) {
                (Some(false), _) => "never",
                (_, Some(true)) => "always",
                _ => "first",
            };
            Pipeline {
                normalizer: Value::Null,
                pre_tokenizer: json!({
                    "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme,
                    "split": false,
                }),
                default_tokens: json!({"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}),
            }
        }
        "GPT2Tokenizer" => Pipeline {
            normalizer: Value::Null,
            pre_tokenizer: byte_level(true),
            default_tokens: json!({"unk_token": end, "bos_token": end, "eos_token": end}),
        },
        "Qwen2Tokenizer" => qwen(QWEN2_WORDS),
        "Qwen3_5Tokenizer" => qwen(QWEN3_5_WORDS),
        "GemmaTokenizer" => Pipeline {
            normalizer: json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"}),
            pre_tokenizer: split(json!({"String": " "}), "MergedWithPrevious"),
            default_tokens: json!({
                "unk_token": "<unk>", "bos_token": "<bos>", "eos_token": "<eos>",
                "pad_token": "<pad>", "mask_token": "<mask>",
            }),
        },
        _ => return None,
    })
}
