//! Which model a probe was trained on, and whether another one is a quantised copy of it.

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Description, Source, Weights};

/// This identifies the model that a probe was trained on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// The name is only for messages.
    pub name: Option<String>,
    /// The fingerprint covers the weights and the config. States from elsewhere may come without
    /// one.
    pub fingerprint: Option<String>,
    pub width: usize,
    pub layers: Option<usize>,
    /// The weights were quantised, or converted to another kind of file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    quantised: bool,
    /// This is the fingerprint of an adapter that was merged into the weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    adapter: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sample: Option<Sample>,
}

/// This says how the model at hand is related to the one that a probe was trained on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kinship {
    /// It is that model, as far as both are known.
    Same,
    /// One of the two is quantised, and their samples agree.
    Copy,
    /// One of the two is quantised and their shapes agree, but there are no samples to compare.
    PerhapsCopy,
    /// It has the same shape, and other weights or another config.
    OtherWeights,
    /// Its states do not fit the probe. The text says how the probe's model differs.
    OtherShape(String),
}

impl Identity {
    /// Identifies a model that is being loaded. Random weights have no `tensors`.
    pub fn of(name: &str, model: &Description, tensors: Option<&dyn Weights>) -> Self {
        let weights = tensors.map(Weights::fingerprint).unwrap_or_default();
        Self {
            fingerprint: Some(format!("{weights}{}", model.fingerprint())),
            quantised: tensors.is_some_and(Weights::is_quantised),
            adapter: tensors.and_then(Weights::adapter_fingerprint),
            sample: tensors.and_then(|it| Sample::of(it, model.vocabulary, model.width)),
            ..Self::of_shape(Some(name.into()), model.width, Some(model.blocks.len()))
        }
    }

    /// Identifies a model whose weights are not at hand.
    pub fn of_shape(name: Option<String>, width: usize, layers: Option<usize>) -> Self {
        Self { name, width, layers, ..Self::default() }
    }

    /// Compares this model, on whose block `deepest` a probe was trained, with `ours`.
    pub(super) fn kinship(&self, ours: &Self, deepest: usize) -> Kinship {
        if self.width != ours.width {
            return Kinship::OtherShape(format!("is {} wide, not {}", self.width, ours.width));
        }
        if ours.layers.is_some_and(|n| deepest >= n || self.layers.is_some_and(|it| it != n)) {
            return Kinship::OtherShape("has another number of layers".into());
        }
        let fingerprints = self.fingerprint.as_ref().zip(ours.fingerprint.as_ref());
        if fingerprints.is_none_or(|(theirs, ours)| theirs == ours) {
            return Kinship::Same;
        }
        if !(self.quantised || ours.quantised) || self.adapter != ours.adapter {
            return Kinship::OtherWeights;
        }
        match self.sample.as_ref().zip(ours.sample.as_ref()) {
            None => Kinship::PerhapsCopy,
            Some((theirs, ours)) if theirs.agrees_with(ours) => Kinship::Copy,
            Some(_) => Kinship::OtherWeights,
        }
    }
}

/// These are a few weights that survive quantising. No format quantises the final norm, or folds
/// another tensor's scales into it or into the embedding, as AWQ does within the blocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Sample {
    /// These are the first weights of the final norm. They tell most fine-tunes apart.
    norm: Vec<f32>,
    /// These are the first entries of some rows of the embedding, row after row.
    embedding: Vec<f32>,
}

impl Sample {
    const NORM_WEIGHTS: usize = 256;
    /// The rows are evenly spaced among the first tokens, since a copy may pad the vocabulary.
    const FIRST_TOKENS: usize = 4096;
    const ROWS: usize = 16;
    const COLUMNS: usize = 8;

    fn of(tensors: &dyn Source, vocabulary: usize, width: usize) -> Option<Self> {
        let mut norm = tensors.get("norm.weight", &[width]).ok()?.values(0, width);
        norm.truncate(Self::NORM_WEIGHTS);
        let table = tensors.get("embed_tokens.weight", &[vocabulary, width]).ok()?;
        let rows = (0..Self::ROWS).map(|at| at * vocabulary.min(Self::FIRST_TOKENS) / Self::ROWS);
        let start_of = |row| table.values(row, width).into_iter().take(Self::COLUMNS);
        let embedding = Vec::from_iter(rows.flat_map(start_of));
        // JSON cannot hold the other values.
        let is_finite = norm.iter().chain(&embedding).all(|it| it.is_finite());
        is_finite.then_some(Self { norm, embedding })
    }

    fn agrees_with(&self, other: &Self) -> bool {
        /// A file that stores a norm's weights plus one has rounded them by less than this.
        const OFFSET_ROUNDING: f32 = 1e-6;
        /// The embeddings may differ by this share of their length. Two bits for each weight move
        /// them by about 0.3, and those of unrelated models are more than 1 apart.
        const QUANTISING: f32 = 0.5;
        let is_rounded = |(&a, &b): (&f32, &f32)| {
            (a - b).abs() <= OFFSET_ROUNDING
                || f16::from_f32(a) == f16::from_f32(b)
                || bf16::from_f32(a) == bf16::from_f32(b)
        };
        let pairs = self.embedding.iter().zip(&other.embedding);
        let distance = pairs.map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
        let length = self.embedding.iter().map(|it| it * it).sum::<f32>().sqrt();
        self.norm.iter().zip(&other.norm).all(is_rounded) && distance <= QUANTISING * length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn model(seed: u64) -> Identity {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut values = |count| Vec::from_iter((0..count).map(|_| rng.f32() - 0.5));
        Identity {
            fingerprint: Some(format!("model {seed}")),
            sample: Some(Sample { norm: values(256), embedding: values(128) }),
            ..Identity::of_shape(None, 256, Some(4))
        }
    }

    /// Rounds the embedding to four bits, and the norm as a format of files would.
    fn copy_of(model: &Identity, round: fn(f32) -> f32) -> Identity {
        let Sample { norm, embedding } = model.sample.clone().unwrap();
        let norm = norm.into_iter().map(round).collect();
        let embedding = embedding.into_iter().map(|it| (it * 15.0).round() / 15.0).collect();
        let (fingerprint, sample) = (Some("a copy".into()), Some(Sample { norm, embedding }));
        Identity { fingerprint, quantised: true, sample, ..model.clone() }
    }

    #[test]
    fn copy_is_recognised_from_either_side_however_its_norm_is_rounded() {
        let roundings: [fn(f32) -> f32; 3] =
            [|it| (it + 1.0) - 1.0, |it| f16::from_f32(it).into(), |it| bf16::from_f32(it).into()];
        for (seed, round) in (0..60).zip(roundings.into_iter().cycle()) {
            let (original, copy) = (model(seed), copy_of(&model(seed), round));
            assert_eq!(original.kinship(&copy, 3), Kinship::Copy);
            assert_eq!(copy.kinship(&original, 3), Kinship::Copy);
            assert_eq!(copy.kinship(&copy, 3), Kinship::Same);
        }
    }

    #[test]
    fn copy_of_another_model_is_told_apart() {
        let original = model(1);
        let changes: [fn(&mut Identity); 4] = [
            |it| it.sample.as_mut().unwrap().norm[200] *= 1.01,
            |it| it.sample.as_mut().unwrap().embedding = model(2).sample.unwrap().embedding,
            |it| it.adapter = Some("an adapter".into()),
            |it| it.quantised = false,
        ];
        for change in changes {
            let mut other = copy_of(&original, |it| it);
            change(&mut other);
            assert_eq!(original.kinship(&other, 3), Kinship::OtherWeights);
        }
    }

    #[test]
    fn file_without_a_sample_leaves_a_copy_of_its_shape_in_doubt() {
        let old = r#"{"name": null, "fingerprint": "model 1", "width": 256, "layers": 4}"#;
        let (old, copy): (Identity, _) =
            (serde_json::from_str(old).unwrap(), copy_of(&model(2), |it| it));
        assert_eq!(old.kinship(&model(1), 3), Kinship::Same);
        assert_eq!(old.kinship(&model(2), 3), Kinship::OtherWeights);
        assert_eq!(old.kinship(&copy, 3), Kinship::PerhapsCopy);
        let deeper = Identity { layers: Some(5), ..copy };
        assert!(matches!(old.kinship(&deeper, 3), Kinship::OtherShape(_)));
    }
}
