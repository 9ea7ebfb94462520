//! Reads from a config how a checkpoint was quantised, and refuses the ways that are not read.

use serde_json::Value;

use crate::checkpoint::Files;
use crate::checkpoint::files::CONFIG;
use crate::error::Result;

/// Early GPTQ checkpoints have their settings only in this file.
const GPTQ_CONFIG: &str = "quantize_config.json";
/// The side of a block that covers all rows, or all columns.
pub(super) const WHOLE: usize = usize::MAX;
const COMPRESSED_FORMATS: [&str; 9] = [
    "pack-quantized",
    "float-quantized",
    "int-quantized",
    "naive-quantized",
    "nvfp4-pack-quantized",
    "mxfp4-pack-quantized",
    "mxfp8-quantized",
    "mixed-precision",
    "dense",
];
pub(in crate::checkpoint::tensors) const USE_ANOTHER: &str = "use the model that it was made from, \
    or a copy of that in GGUF, FP8, AWQ, GPTQ or compressed-tensors";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Fp8,
    Awq,
    /// In GPTQ's first format each zero is stored less one.
    Gptq {
        lowers_zeros: bool,
    },
    CompressedTensors,
    Mxfp4,
}

/// One way in which the config lets a weight be quantised.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    pub bits: usize,
    pub is_float: bool,
    /// How many rows and how many columns share a scale.
    pub block: [usize; 2],
    pub needs_zeros: bool,
}

impl Recipe {
    pub const fn floats(bits: usize, block: [usize; 2]) -> Self {
        Self { bits, is_float: true, block, needs_zeros: false }
    }
}

/// A config says by patterns of names which recipe a weight has, or that it has none. Those names
/// differ between releases of transformers, so here a weight has the recipe that fits its tensors.
pub(in crate::checkpoint::tensors) struct Quantisation {
    pub(super) method: Method,
    pub(super) recipes: Vec<Recipe>,
}

impl Quantisation {
    /// Gives `None` if `config.json` names no quantisation.
    pub fn read(files: &Files) -> Result<Option<Self>> {
        let config = files.json(CONFIG)?.unwrap_or_default();
        let setting = |key| [&config[key], &config["text_config"][key]].into_iter().find(is_set);
        if setting("quantization").is_some() {
            return Err(files.error(format!("the model is quantised with MLX; {USE_ANOTHER}")));
        }
        let settings = setting("quantization_config").or_else(|| setting("compression_config"));
        settings.map(|it| Self::of(it, "").map_err(|fault| files.error(fault))).transpose()
    }

    /// Gives `None` if there is no `quantize_config.json`.
    pub fn read_early_gptq(files: &Files) -> Result<Option<Self>> {
        let settings = files.json(GPTQ_CONFIG)?;
        settings.map(|it| Self::of(&it, "gptq").map_err(|fault| files.error(fault))).transpose()
    }

    fn of(settings: &Value, usual_method: &str) -> Result<Self, String> {
        let is_bitsandbytes = settings["load_in_4bit"] == true || settings["load_in_8bit"] == true;
        let usual_method = if is_bitsandbytes { "bitsandbytes" } else { usual_method };
        let name = settings["quant_method"].as_str().unwrap_or(usual_method).to_lowercase();
        let read = match name.as_str() {
            "fp8" | "fbgemm_fp8" => fp8(settings),
            "awq" => awq(settings),
            "gptq" => gptq(settings),
            "compressed-tensors" | "compressed_tensors" => compressed_tensors(settings),
            "mxfp4" => {
                Ok(Self { method: Method::Mxfp4, recipes: vec![Recipe::floats(4, [1, 32])] })
            }
            "" => {
                return Err(format!("the model is quantised, with no quant_method; {USE_ANOTHER}"));
            }
            _ => Err("that method is not supported".into()),
        };
        read.map_err(|fault| {
            format!("the model is quantised with {name}, and {fault}; {USE_ANOTHER}")
        })
    }
}

fn fp8(settings: &Value) -> Result<Quantisation, String> {
    const KEY: &str = "weight_block_size";
    let block = match settings.get(KEY) {
        None => [128, 128],
        Some(Value::Null) => [WHOLE, WHOLE],
        Some(sides) => block(KEY, sides)?,
    };
    let recipes = [block, [WHOLE, WHOLE], [1, WHOLE]].map(|block| Recipe::floats(8, block));
    Ok(Quantisation { method: Method::Fp8, recipes: recipes.into() })
}

fn awq(settings: &Value) -> Result<Quantisation, String> {
    for key in ["version", "format", "checkpoint_format"] {
        choice(settings, key, &["gemm"])?;
    }
    if settings["backend"] == "llm-awq" {
        return Err("the backend llm-awq is not supported".into());
    }
    Ok(Quantisation { method: Method::Awq, recipes: grouped_integers(settings, &[4])? })
}

fn gptq(settings: &Value) -> Result<Quantisation, String> {
    const FORMATS: [&str; 2] = ["gptq", "gptq_v2"];
    let (saved, format) =
        (choice(settings, "checkpoint_format", &FORMATS)?, choice(settings, "format", &FORMATS)?);
    refuse_if_set(settings, &["is_marlin_format"])?;
    let method = Method::Gptq { lowers_zeros: saved.or(format) != Some("gptq_v2") };
    Ok(Quantisation { method, recipes: grouped_integers(settings, &[2, 3, 4, 8])? })
}

/// The recipes of AWQ or GPTQ: the config's own, and those that `dynamic` gives to some weights.
fn grouped_integers(settings: &Value, known_bits: &[usize]) -> Result<Vec<Recipe>, String> {
    choice(settings, "pack_dtype", &["int32"])?;
    // With either, the stored codes are not all that the product needs.
    refuse_if_set(settings, &["rotation", "adapter"])?;
    let exceptions = settings["dynamic"].as_object().into_iter().flat_map(|it| it.values());
    let recipe = |own: &Value| {
        let setting = |key| own.get(key).or(settings.get(key));
        let bits = bits("bits", setting("bits").unwrap_or(&4.into()), known_bits)?;
        let group = match setting("group_size") {
            None => 128,
            Some(size) if size == -1 => WHOLE,
            Some(size) => side("group_size", size)?,
        };
        Ok(Recipe { bits, is_float: false, block: [1, group], needs_zeros: true })
    };
    [settings].into_iter().chain(exceptions).map(recipe).collect()
}

fn compressed_tensors(settings: &Value) -> Result<Quantisation, String> {
    if let Some(format) = settings["sparsity_config"].get("format").filter(|it| *it != "dense") {
        return Err(format!("its sparsity_config, of format {format}, is not supported"));
    }
    refuse_if_set(settings, &["transform_config", "moe_sparsity_config"])?;
    choice(settings, "format", &COMPRESSED_FORMATS)?;
    let mut recipes = Vec::new();
    for (name, group) in settings["config_groups"].as_object().into_iter().flatten() {
        if !group.is_object() {
            return Err(format!("its config group {name} is not spelt out"));
        }
        choice(group, "format", &COMPRESSED_FORMATS)?;
        if is_set(&&group["weights"]) {
            recipes.push(compressed_recipe(&group["weights"])?);
        }
    }
    Ok(Quantisation { method: Method::CompressedTensors, recipes })
}

fn compressed_recipe(weights: &Value) -> Result<Recipe, String> {
    let is_float = choice(weights, "type", &["int", "float"])? == Some("float");
    let known_bits: &[usize] = if is_float { &[4, 8] } else { &[2, 3, 4, 5, 6, 7, 8] };
    let bits = bits("num_bits", weights.get("num_bits").unwrap_or(&8.into()), known_bits)?;
    let needs_zeros = weights["symmetric"] == false;
    if is_float && needs_zeros {
        return Err("floats that are not symmetric are not supported".into());
    }
    let group = &weights["group_size"];
    let strategies = ["tensor", "channel", "group", "tensor_group", "block"];
    let block = match choice(weights, "strategy", &strategies)? {
        Some("tensor") => [WHOLE, WHOLE],
        Some("block") => block("block_structure", &weights["block_structure"])?,
        Some("channel") => [1, WHOLE],
        None if group.is_null() => [WHOLE, WHOLE],
        None if group == -1 => [1, WHOLE],
        _ => [1, side("group_size", group)?],
    };
    Ok(Recipe { bits, is_float, block, needs_zeros })
}

/// Whether a setting is more than a way to say that there is none.
pub(in crate::checkpoint) fn is_set(value: &&Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Object(members) => !members.is_empty(),
        Value::Array(items) => !items.is_empty(),
        _ => true,
    }
}

fn refuse_if_set(settings: &Value, keys: &[&str]) -> Result<(), String> {
    let found = keys.iter().find(|&key| is_set(&&settings[key]));
    found.map_or(Ok(()), |key| Err(format!("its {key} is not supported")))
}

/// Gives the known word that a setting is, or `None` if it is not set.
fn choice<'a>(settings: &Value, key: &str, known: &[&'a str]) -> Result<Option<&'a str>, String> {
    let value = &settings[key];
    let is_it = |word: &&str| value.as_str().is_some_and(|it| it.eq_ignore_ascii_case(word));
    match known.iter().copied().find(is_it) {
        None if !value.is_null() => {
            Err(format!("its {key} {value} is not supported, only {}", known.join(", ")))
        }
        found => Ok(found),
    }
}

fn bits(key: &str, value: &Value, known: &[usize]) -> Result<usize, String> {
    let found = known.iter().copied().find(|&bits| value == bits);
    found.ok_or_else(|| format!("its {key} {value} is not supported, only {known:?}"))
}

fn side(key: &str, value: &Value) -> Result<usize, String> {
    let size = value.as_u64().and_then(|it| usize::try_from(it).ok()).filter(|&it| it > 0);
    size.ok_or_else(|| format!("its {key} {value} is no positive whole number"))
}

fn block(key: &str, value: &Value) -> Result<[usize; 2], String> {
    match value.as_array().map(Vec::as_slice) {
        Some([rows, columns]) => Ok([side(key, rows)?, side(key, columns)?]),
        _ => Err(format!("its {key} {value} is no pair of sizes")),
    }
}
