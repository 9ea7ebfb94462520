//! llama.cpp's architectures, and the families of transformers that they stand for.

/// Which blocks attend within the file's window, unless the file lists them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Windows {
    /// The converter writes no window.
    None,
    All,
    /// All but the last of every so many.
    Period(usize),
}

pub(super) struct Architecture {
    /// The value of `general.architecture`, which is also the prefix of the model's keys.
    pub name: &'static str,
    pub model_type: &'static str,
    /// The type of a file that has experts.
    pub mixture_type: Option<&'static str>,
    /// Whether the converter puts the two entries of each of RoPE's pairs side by side.
    pub interleaves_pairs: bool,
    pub windows: Windows,
    /// Whether blocks with a window have a RoPE of their own.
    pub has_local_rope: bool,
    /// The base of that RoPE where the file gives none. `None` means that of the other blocks.
    pub local_theta: Option<f64>,
    /// The file does not say by what attention's logits are divided. It is the root of a head's
    /// width, but in the model with so many blocks it is the root of width / heads.
    pub blocks_of_other_scale: Option<usize>,
    /// Whether YaRN's range is rounded, for files from before the converter wrote that down.
    pub truncates_yarn: bool,
    /// Whether blocks with a window and those without have heads of different sizes.
    pub has_mixed_heads: bool,
}

const fn plain(name: &'static str, model_type: &'static str) -> Architecture {
    Architecture {
        name,
        model_type,
        mixture_type: None,
        interleaves_pairs: false,
        windows: Windows::None,
        has_local_rope: false,
        local_theta: None,
        blocks_of_other_scale: None,
        truncates_yarn: true,
        has_mixed_heads: false,
    }
}

const fn interleaved(name: &'static str, model_type: &'static str) -> Architecture {
    Architecture { interleaves_pairs: true, ..plain(name, model_type) }
}

const fn mixture(name: &'static str, model_type: &'static str) -> Architecture {
    Architecture { mixture_type: Some(model_type), ..plain(name, model_type) }
}

const fn gemma(name: &'static str, model_type: &'static str) -> Architecture {
    Architecture {
        windows: Windows::Period(6),
        has_local_rope: true,
        local_theta: Some(10_000.0),
        ..plain(name, model_type)
    }
}

pub(super) const ARCHITECTURES: [Architecture; 17] = [
    Architecture { mixture_type: Some("mixtral"), ..interleaved("llama", "llama") },
    interleaved("mistral3", "ministral3"),
    interleaved("smollm3", "smollm3"),
    interleaved("granite", "granite"),
    plain("qwen2", "qwen2"),
    plain("qwen2vl", "qwen2_5_vl_text"),
    plain("qwen3", "qwen3"),
    plain("qwen3vl", "qwen3_vl_text"),
    mixture("qwen3moe", "qwen3_moe"),
    plain("qwen35", "qwen3_5_text"),
    mixture("qwen35moe", "qwen3_5_moe_text"),
    Architecture {
        windows: Windows::Period(2),
        blocks_of_other_scale: Some(46),
        ..plain("gemma2", "gemma2")
    },
    Architecture { blocks_of_other_scale: Some(62), ..gemma("gemma3", "gemma3_text") },
    Architecture {
        mixture_type: Some("gemma4_text"),
        has_mixed_heads: true,
        ..gemma("gemma4", "gemma4_text")
    },
    Architecture { windows: Windows::All, ..plain("phi3", "phi3") },
    // OLMo 2 is OLMo 3 without a window.
    Architecture { windows: Windows::Period(4), has_local_rope: true, ..plain("olmo2", "olmo3") },
    Architecture {
        windows: Windows::Period(2),
        truncates_yarn: false,
        ..mixture("gpt-oss", "gpt_oss")
    },
];
