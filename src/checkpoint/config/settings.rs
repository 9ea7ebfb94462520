//! A config's values for its text model, over its family's defaults.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::families::{FAMILIES, Family, MULTIMODAL, SHARED};

#[derive(Clone)]
pub(super) struct Config {
    pub family: Family,
    values: Map<String, Value>,
}

fn object(json: &str) -> Map<String, Value> {
    serde_json::from_str(json).expect("the built-in defaults are JSON objects")
}

impl Config {
    pub fn new(root: &Value) -> Result<Self, String> {
        let Some(model_type) = root["model_type"].as_str() else {
            return Err("there is no model_type; save the model with transformers".into());
        };
        let outer = MULTIMODAL.iter().find(|it| it.model_type == model_type);
        let text = outer.map(|_| &root["text_config"]).filter(|it| it.is_object()).unwrap_or(root);
        let text_type = outer.map_or(model_type, |outer| {
            outer.text_type.or(root["text_config"]["model_type"].as_str()).unwrap_or("mistral")
        });
        let Some(&family) = FAMILIES.iter().find(|it| it.types.contains(&text_type)) else {
            let class = root["architectures"][0].as_str().map(|name| format!(" ({name})"));
            let known = FAMILIES.map(|it| it.types[0].trim_end_matches("_text")).join(", ");
            return Err(format!(
                "the architecture {text_type:?}{} is not supported; use a model of one of these \
                 types: {known}",
                class.unwrap_or_default()
            ));
        };

        let layers = [SHARED].into_iter().chain(family.defaults.iter().copied());
        let mut values: Map<_, _> = layers.flat_map(object).collect();
        for (key, value) in text.as_object().into_iter().flatten() {
            // transformers has two names for the number of experts.
            let key = if key == "num_local_experts" { "num_experts" } else { key };
            // A family's own RoPE is also what a null stands for.
            let keeps_default = key == "rope_parameters" && value.is_null();
            if let Some(default) = values.get_mut(key).filter(|_| !keeps_default) {
                default.clone_from(value);
            }
        }
        if let Some(outer) = outer {
            let key = "tie_word_embeddings";
            values[key] =
                (root[key].as_bool().unwrap_or(outer.is_tied) || text[key] == true).into();
        }
        Ok(Self { family, values })
    }

    /// Gives the same config with some values replaced.
    pub fn with(&self, values: Map<String, Value>) -> Self {
        Self { values: self.values.clone().into_iter().chain(values).collect(), ..*self }
    }

    /// Whether the family has this setting at all.
    pub fn reads(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// Gives `None` for a setting that is null, or that the family does not read.
    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, String> {
        let value = self.values.get(key).unwrap_or(&Value::Null);
        serde::Deserialize::deserialize(value).map_err(|error| format!("{key}: {error}"))
    }

    pub fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T, String> {
        self.optional(key)?.ok_or_else(|| format!("{key} is null"))
    }

    pub fn flag(&self, key: &str) -> Result<bool, String> {
        self.optional(key).map(Option::unwrap_or_default)
    }

    pub fn object(&self, key: &str) -> Result<Map<String, Value>, String> {
        self.optional(key).map(Option::unwrap_or_default)
    }

    pub fn size(&self, key: &str, most: usize) -> Result<usize, String> {
        match self.required(key)? {
            0 => Err(format!("{key} is 0; it must be at least 1")),
            size if size > most => Err(format!("{key} is {size}; at most {most} is supported")),
            size => Ok(size),
        }
    }

    pub fn optional_size(&self, key: &str, most: usize) -> Result<Option<usize>, String> {
        self.optional::<Value>(key)?.map(|_| self.size(key, most)).transpose()
    }

    /// Reads a factor or a limit, which must be positive, and not so large or small that f32
    /// cannot work with it.
    pub fn factor(&self, key: &str) -> Result<Option<f64>, String> {
        match self.optional(key)? {
            Some(value) if !(1e-9..=1e9).contains(&value) => {
                Err(format!("{key} is {value}; it must be from 1e-9 to 1e9"))
            }
            value => Ok(value),
        }
    }

    /// Reads a list that has an entry for each of `count` blocks.
    pub fn for_each_block<T: DeserializeOwned>(
        &self,
        key: &str,
        count: usize,
    ) -> Result<Option<Vec<T>>, String> {
        match self.optional::<Vec<T>>(key)? {
            Some(list) if list.len() != count => {
                Err(format!("{key} has {} entries for {count} layers", list.len()))
            }
            list => Ok(list),
        }
    }
}
