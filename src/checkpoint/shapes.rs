//! Models by shape alone, for benchmarks with random weights. The PyTorch peers read the same files.

use super::Description;
use crate::error::{Error, Result};

const SHAPES: [(&str, &str); 9] = [
    ("llama-3.1-8b", include_str!("shapes/llama-3.1-8b.json")),
    ("llama-3.2-1b", include_str!("shapes/llama-3.2-1b.json")),
    ("qwen3-30b-a3b", include_str!("shapes/qwen3-30b-a3b.json")),
    ("qwen3.5-9b", include_str!("shapes/qwen3.5-9b.json")),
    // Two blocks of Qwen3-30B-A3B, and two dense ones with the same active parameters.
    ("mixture-small", include_str!("shapes/mixture-small.json")),
    ("mixture-small-dense", include_str!("shapes/mixture-small-dense.json")),
    ("smollm2-135m", include_str!("shapes/smollm2-135m.json")),
    ("tiny", include_str!("shapes/tiny.json")),
    // A gated DeltaNet and attention, each before a mixture.
    ("tiny-hybrid", include_str!("shapes/tiny-hybrid.json")),
];

impl Description {
    pub fn shape(name: &str) -> Result<Self> {
        let Some((_, config)) = SHAPES.iter().find(|(known, _)| *known == name) else {
            let known = SHAPES.map(|(known, _)| known).join(", ");
            return Err(Error::Model(format!("there is no shape {name:?}; choose from {known}")));
        };
        Self::from_json(&serde_json::from_str(config).expect("the built-in shapes are JSON"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::files::tests::assert_refused;

    #[test]
    fn shapes_have_their_models_parameter_counts() {
        for (name, published) in [
            ("llama-3.1-8b", 8_030_261_248),
            ("llama-3.2-1b", 1_235_814_400),
            ("smollm2-135m", 134_515_008),
        ] {
            let model = Description::shape(name).unwrap();
            let block = model.active_weights(&model.blocks[0]) + 2 * model.width;
            let embeddings = if model.is_tied { 1 } else { 2 };
            let others = (embeddings * model.vocabulary + 1) * model.width;
            assert_eq!(model.blocks.len() * block + others, published, "{name}");
        }
    }

    #[test]
    fn small_mixture_and_its_dense_twin_differ_by_the_router() {
        let [mixture, dense] = ["mixture-small", "mixture-small-dense"].map(|name| {
            let model = Description::shape(name).unwrap();
            model.active_weights(&model.blocks[0])
        });
        assert_eq!(mixture - dense, 128 * 2048);
    }

    #[test]
    fn every_shape_is_a_model() {
        assert!(SHAPES.iter().all(|(name, _)| Description::shape(name).is_ok()));
    }

    #[test]
    fn unknown_shape_lists_the_known_ones() {
        assert_refused(Description::shape("llama"), &["llama-3.1-8b", "tiny"]);
    }
}
