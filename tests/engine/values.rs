//! Values that a formula gives, and values that do not exist, on both backends.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use gramlens::Statistic::{AttentionScore, HiddenScore, MatrixEntropy};
use gramlens::{Device, Engine, Precision, Request, Scores, Spec};
use half::bf16;
use safetensors::SafeTensors;

use crate::harness::simulate;
use crate::{MODEL, load, request, score_all};

fn on_both_backends(check: impl Fn(Device)) {
    simulate(&[], || check(Device::Cuda(0))).assert_finished();
    check(Device::Cpu);
}

/// The model, after `edit` has seen each tensor's name and bytes.
fn edited(device: Device, edit: impl Fn(&str, &mut [u8])) -> Engine {
    let (model, copy) = (Path::new(MODEL), tempfile::tempdir().unwrap());
    let mut bytes = fs::read(model.join("model.safetensors")).unwrap();
    let (header, metadata) = SafeTensors::read_metadata(&bytes).unwrap();
    for (name, info) in metadata.tensors() {
        edit(&name, &mut bytes[8 + header..][info.data_offsets.0..info.data_offsets.1]);
    }
    fs::write(copy.path().join("model.safetensors"), bytes).unwrap();
    fs::copy(model.join("config.json"), copy.path().join("config.json")).unwrap();
    load(copy.path().to_str().unwrap(), device, Precision::Exact)
}

fn codes(scores: &Scores) -> Vec<&str> {
    scores.warnings().iter().map(|warning| warning.code()).collect()
}

fn all_null(values: Option<&[Option<f64>]>) -> bool {
    values.unwrap().iter().all(Option::is_none)
}

fn none_null(values: Option<&[Option<f64>]>) -> bool {
    values.unwrap().iter().all(Option::is_some)
}

#[test]
fn zero_queries_attend_evenly() {
    on_both_backends(|device| {
        let engine = edited(device, |name, bytes| {
            if name.contains("q_proj") {
                bytes.fill(0);
            }
        });
        let scores = engine.score(&request(&mut Rng::with_seed(1), 70, 0), &Spec::default());
        let expected = -(1..=70).map(|keys| f64::from(keys).ln()).sum::<f64>() / 70.0;
        for value in scores.unwrap().values(AttentionScore).unwrap() {
            assert!((value.unwrap() - expected).abs() < 1e-6);
        }
    });
}

#[test]
fn repeated_word_keeps_hidden_score_finite() {
    on_both_backends(|device| {
        let engine = load(MODEL, device, Precision::Exact);
        let scores = engine.score(&Request::tokens([9; 40]), &Spec::default()).unwrap();
        assert!(none_null(scores.values(HiddenScore)) && none_null(scores.values(MatrixEntropy)));
        assert_eq!(codes(&scores), ["near_singular"]);
    });
}

#[test]
fn span_longer_than_the_width_has_a_hidden_score_only_with_a_ridge() {
    on_both_backends(|device| {
        let (engine, rng) = (load(MODEL, device, Precision::Exact), &mut Rng::with_seed(2));
        let requests = [request(rng, 72, 2), request(rng, 73, 2)];
        let [fits, longer] = &score_all(&engine, &requests, &Spec::default())[..] else { panic!() };
        assert!(none_null(fits.normalized(HiddenScore)));
        assert!(all_null(longer.values(HiddenScore)) && all_null(longer.normalized(HiddenScore)));
        assert!(none_null(longer.normalized(MatrixEntropy)));
        assert_eq!(codes(longer), ["longer_than_width"]);
        let ridged = engine.score(&requests[1], &Spec::default().ridge(0.01)).unwrap();
        assert!(none_null(ridged.normalized(HiddenScore)) && codes(&ridged).is_empty());
    });
}

#[test]
fn equal_variants_have_no_spread() {
    on_both_backends(|device| {
        let engine = load(MODEL, device, Precision::Exact);
        let requests =
            [1, 3, 7].map(|count| Request::tokens([5, 6, 7]).variants(vec![[5, 6, 8]; count]));
        for scores in score_all(&engine, &requests, &Spec::default()) {
            assert_eq!(codes(&scores), ["no_spread"]);
            for statistic in [HiddenScore, MatrixEntropy, AttentionScore] {
                assert!(
                    all_null(scores.normalized(statistic)) && none_null(scores.values(statistic))
                );
            }
        }
    });
}

#[test]
fn infinite_embedding_spoils_only_what_depends_on_it() {
    const BAD: u32 = 310;
    on_both_backends(|device| {
        let engine = edited(device, |name, bytes| {
            if name.contains("embed_tokens") {
                bytes[BAD as usize * 72 * 2..][..2].copy_from_slice(&bf16::INFINITY.to_le_bytes());
            }
        });
        for length in [10, 100] {
            let ending = |last| (10..10 + length).chain([last, 5]);
            let requests = [[BAD, 1, 2], [3, BAD, 2], [3, 1, 2]].map(|[first, others @ ..]| {
                Request::tokens(ending(first)).variants(others.map(ending))
            });
            let results = score_all(&engine, &requests, &Spec::default().ridge(0.1));
            let [original, variant, clean] = &results[..] else { panic!() };
            assert_eq!([codes(original), codes(variant)], [["non_finite"]; 2]);
            assert!(codes(clean).is_empty());
            for statistic in [HiddenScore, MatrixEntropy, AttentionScore] {
                assert!(
                    all_null(original.values(statistic)) && none_null(variant.values(statistic))
                );
                assert!(all_null(original.normalized(statistic)));
                assert!(
                    all_null(variant.normalized(statistic))
                        && none_null(clean.normalized(statistic))
                );
            }
        }
    });
}
