//! A probe on a quantised copy of its model, and `gramlens train --recalibrate`.

use std::fs;
use std::ops::Range;

use half::{bf16, f16};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde_json::{Value, json};

use crate::harness::*;

/// Answers of which every third has a `#`. That sign is wrong in every `period`th of those.
fn labelled(numbers: Range<usize>, period: usize) -> Vec<Value> {
    let record = |at: usize| {
        let sign = if at.is_multiple_of(3) { '#' } else { char::from(b'u' + (at % 5) as u8) };
        let spans = if at.is_multiple_of(3 * period) { json!([[5, 6]]) } else { json!([]) };
        json!({"prompt": format!("Q{at}"), "response": format!("Why? {sign}"), "wrong_spans": spans})
    };
    numbers.map(record).collect()
}

fn train(scratch: &Scratch, input: Vec<Value>, words: &str) -> Run {
    scratch.write("in", lines(input));
    let model = if words.contains("--model") { "" } else { "--model model" };
    Run::of(&mut scratch.command(&format!("train in --device cpu {model} {words}")))
}

/// Trains `old` on answers in which every `#` is wrong.
fn with_old_probe(words: &str) -> Scratch {
    let scratch = Scratch::new();
    train(&scratch, labelled(0..45, 1), &format!("-o old {words}")).succeeds();
    scratch
}

fn scores(scratch: &Scratch, input: Vec<Value>, words: &str) -> Vec<Value> {
    records(&scratch.score_file(lines(input), &format!("--statistics none {words}")).succeeds())
}

/// Gives the mean of the risk at this place in each result.
fn mean(results: &[Value], pointer: &str) -> f64 {
    let risks = results.iter().map(|it| it.pointer(pointer).unwrap().as_f64().unwrap());
    risks.sum::<f64>() / results.len() as f64
}

#[test]
fn risks_come_to_the_share_of_wrong_answers_and_the_weights_stay() {
    // Only a quarter of the signs are wrong now, so the old probe's risks are four times too high.
    let (new, share) = (labelled(120..240, 4), 1.0 / 12.0);
    for (words, places) in [
        ("--layer 1", &["/risk"][..]),
        ("--layer 1 --features states,log_prob", &["/risk"]),
        ("--per-token", &["/risk", "/sentence_risks/1/risk", "/token_risks/5/risk"]),
    ] {
        let scratch = with_old_probe(words);
        let run = train(&scratch, new.clone(), "--recalibrate old -o new --json");
        let report = records(&run.succeeds()).remove(0);
        let [before, after] =
            ["old", "new"].map(|it| scores(&scratch, new.clone(), &format!("--probe {it}")));
        for place in places {
            let [before, after] = [&before, &after].map(|results| mean(results, place));
            assert!(
                before > 0.25 && (after - share).abs() < 0.03,
                "{words} {place}: {before} {after}"
            );
        }
        for (key, results) in [("mean_risk_before", &before), ("mean_risk_after", &after)] {
            assert!(
                (report[key].as_f64().unwrap() - mean(results, "/risk")).abs() < 1e-6,
                "{words}"
            );
        }
        assert!(after.iter().all(|it| it["seen_in_training"] == true));
        let files = ["old", "new"].map(|name| fs::read(scratch.path(name)).unwrap());
        let [old, new] = files.each_ref().map(|it| SafeTensors::deserialize(it).unwrap());
        assert!(old.iter().all(|(name, tensor)| new.tensor(name).unwrap() == tensor));
    }
}

#[test]
fn labels_without_spans_calibrate_only_a_token_probes_answers() {
    let (scratch, mut new) = (with_old_probe("--per-token"), labelled(120..240, 4));
    for record in &mut new {
        let spans = record.as_object_mut().unwrap().remove("wrong_spans");
        record["correct"] = (spans == Some(json!([]))).into();
    }
    train(&scratch, new.clone(), "--recalibrate old -o new").ends(0, &["only the risk of whole"]);
    let [before, after] =
        ["old", "new"].map(|it| scores(&scratch, new.clone(), &format!("--probe {it}")));
    assert!((mean(&after, "/risk") - 1.0 / 12.0).abs() < 0.03);
    for key in ["token_risks", "sentence_risks"] {
        assert_eq!(before[0][key], after[0][key]);
    }
}

#[test]
fn recalibrating_takes_new_questions_and_a_model_of_the_probes_shape() {
    let (scratch, new) = (with_old_probe("--layer 1"), labelled(120..150, 1));
    let words = "--recalibrate old -o new";
    train(&scratch, labelled(0..50, 1), words).fails(1, &["5 questions", "45 seen_in_training"]);
    train(&scratch, new.clone(), "--recalibrate old -o old").fails(2, &["would overwrite"]);
    train(&scratch, new.clone(), &format!("{words} --arch mlp")).fails(2, &["--arch"]);
    scratch.add_model("other", "gemma3-text");
    train(&scratch, new.clone(), &format!("{words} --model other")).fails(1, &["another model"]);

    scratch.configure("rms_norm_eps", 1e-3);
    scratch.score("in --probe old").fails(1, &["other weights or another config"]);
    train(&scratch, new.clone(), words).ends(0, &["is no copy of the probe's model"]);
    assert_eq!(scores(&scratch, new, "--probe new")[0]["warnings"], json!([]));
}

/// Cuts the blocks' matrices of `model` to FP8, and multiplies its final norm by a factor.
fn quantise(scratch: &Scratch, norm_factor: f32) {
    let file = fs::read(data("models/llama/model.safetensors")).unwrap();
    let mut tensors = Vec::new();
    for (name, view) in SafeTensors::deserialize(&file).unwrap().tensors() {
        let values =
            bytemuck::pod_collect_to_vec::<_, bf16>(view.data()).into_iter().map(f32::from);
        let (dtype, bytes) = if name.ends_with("_proj.weight") {
            let scale = 1f32.to_le_bytes().to_vec();
            tensors.push((format!("{name}_scale_inv"), Dtype::F32, vec![], scale));
            // The exponent's bias is 8 less in E4M3 than in f16, and it has 7 bits less of mantissa.
            let bits = values.map(|it| f16::from_f32(it / 256.0).to_bits());
            (Dtype::F8_E4M3, bits.map(|it| (it >> 8 & 0x80 | it >> 7 & 0x7f) as u8).collect())
        } else {
            let factor = if name == "model.norm.weight" { norm_factor } else { 1.0 };
            (Dtype::BF16, values.flat_map(|it| bf16::from_f32(factor * it).to_le_bytes()).collect())
        };
        tensors.push((name, dtype, view.shape().to_vec(), bytes));
    }
    let views = (tensors.iter()).map(|(name, dtype, shape, bytes)| {
        (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
    });
    scratch.write("model/model.safetensors", safetensors::serialize(views, None).unwrap());
    scratch.configure(
        "quantization_config",
        json!({"quant_method": "fp8", "weight_block_size": null}),
    );
}

#[test]
fn copy_gets_a_warning_until_the_probe_is_recalibrated_and_a_fine_tune_is_refused() {
    let (scratch, new) = (with_old_probe("--layer 1"), labelled(120..150, 1));
    let codes = |words| {
        let warnings = scores(&scratch, new.clone(), words)[0]["warnings"].take();
        Vec::from_iter(warnings.as_array().unwrap().iter().map(|it| it["code"].clone()))
    };
    quantise(&scratch, 1.0);
    scratch.write("model/special_tokens_map.json", "{}");
    assert_eq!(codes("--probe old"), ["quantised_copy"]);
    assert_eq!(codes("--probe old --template none"), ["quantised_copy", "other_template"]);
    scratch.score("in --probe old --statistics none").ends(0, &["30 records", "--recalibrate"]);
    train(&scratch, new.clone(), "--recalibrate old -o new").succeeds();
    assert!(codes("--probe new").is_empty());

    quantise(&scratch, 1.02);
    scratch.score("in --probe old").fails(1, &["another model", "other weights"]);
}
