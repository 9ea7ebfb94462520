//! Reads `adapter_config.json`, and refuses the adapters that are no sum with the model's weights.

use regex::Regex;
use serde_json::Value;

use super::MERGE_IT;
use crate::checkpoint::Files;
use crate::checkpoint::files::ADAPTER_CONFIG;
use crate::checkpoint::tensors::is_set;
use crate::error::Result;

/// Each of these makes an adapter compute more than its two factors say, or lay them out otherwise.
const VARIANTS: [&str; 9] = [
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "monteclora_config",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
];
/// The initialisations that leave the base model as it is. Others, such as PiSSA, subtract from it.
const INITIALISATIONS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];
/// PEFT's default for the rank and for alpha.
const USUAL: f64 = 8.0;

pub(super) struct Settings {
    pub base: Option<String>,
    pub revision: Option<String>,
    pub is_dora: bool,
    pub has_biases: bool,
    is_rank_stabilised: bool,
    ranks: ByModule,
    alphas: ByModule,
}

/// A number, with other values for the modules whose names end in a pattern.
struct ByModule {
    usual: f64,
    exceptions: Vec<(Regex, f64)>,
}

impl Settings {
    /// Gives `None` if the files have no adapter.
    pub fn read(files: &Files) -> Result<Option<Self>> {
        let parse =
            |config| Self::of(&config).map_err(|it| files.error(format!("{ADAPTER_CONFIG}: {it}")));
        files.json(ADAPTER_CONFIG)?.map(parse).transpose()
    }

    pub fn required(files: &Files) -> Result<Self> {
        let fault = format!("there is no {ADAPTER_CONFIG}; give an adapter that PEFT has saved");
        Self::read(files)?.ok_or_else(|| files.error(fault))
    }

    fn of(config: &Value) -> Result<Self, String> {
        let refuse = |key: &str| Err(format!("{key} {} is not supported; {MERGE_IT}", config[key]));
        if config["peft_type"] != "LORA" {
            return refuse("peft_type");
        }
        if let Some(key) = VARIANTS.iter().find(|&key| is_set(&&config[key])) {
            return refuse(key);
        }
        let initialisation = config["init_lora_weights"].as_str().map(str::to_lowercase);
        if initialisation.is_some_and(|it| !INITIALISATIONS.contains(&it.as_str())) {
            return refuse("init_lora_weights");
        }
        let text = |key: &str| config[key].as_str().filter(|it| !it.is_empty()).map(String::from);
        Ok(Self {
            base: text("base_model_name_or_path"),
            revision: text("revision"),
            is_dora: is_set(&&config["use_dora"]),
            has_biases: is_set(&&config["lora_bias"]),
            is_rank_stabilised: is_set(&&config["use_rslora"]),
            ranks: ByModule::read(config, "r", "rank_pattern")?,
            alphas: ByModule::read(config, "lora_alpha", "alpha_pattern")?,
        })
    }

    /// The rank of a module's factors. `module` is its whole name in the model.
    pub fn rank(&self, module: &str) -> f64 {
        self.ranks.of(module)
    }

    /// The number by which the product of a module's factors is multiplied.
    pub fn scale(&self, module: &str) -> f32 {
        let rank = self.rank(module);
        (self.alphas.of(module) / if self.is_rank_stabilised { rank.sqrt() } else { rank }) as f32
    }
}

impl ByModule {
    fn read(config: &Value, key: &str, patterns_key: &str) -> Result<Self, String> {
        let number = |key: &str, value: &Value| {
            let number = value.as_f64().filter(|&it| (it as f32).is_finite());
            number.ok_or_else(|| format!("{key} has {value} in place of a number; correct it"))
        };
        let exception = |(pattern, value)| {
            let regex = Regex::new(&format!(r"^(.*\.)?({pattern})$")).map_err(|_| {
                format!("the pattern {pattern:?} of {patterns_key} is not supported; {MERGE_IT}")
            })?;
            Ok((regex, number(patterns_key, value)?))
        };
        let patterns = config[patterns_key].as_object().into_iter().flatten();
        Ok(Self {
            usual: config.get(key).map_or(Ok(USUAL), |value| number(key, value))?,
            exceptions: patterns.map(exception).collect::<Result<_, String>>()?,
        })
    }

    fn of(&self, module: &str) -> f64 {
        let exception = self.exceptions.iter().find(|(pattern, _)| pattern.is_match(module));
        exception.map_or(self.usual, |&(_, value)| value)
    }
}
