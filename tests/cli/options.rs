//! The command line, devices, templates, and models that cannot be run.

use std::fs;

use serde_json::json;

use crate::harness::*;

#[test]
fn version_lists_the_compiled_architectures() {
    let compiled: &[&str] = include!(concat!(env!("OUT_DIR"), "/architectures.rs"));
    let version = Run::of(&mut Scratch::new().command("--version")).succeeds();
    assert!(version.starts_with(concat!("gramlens ", env!("CARGO_PKG_VERSION"))), "{version}");
    assert_has(&version, if compiled.is_empty() { &["CPU only", "nvcc"] } else { compiled });
}

#[test]
fn requests_in_the_help_can_be_read() {
    let help = Run::of(&mut Scratch::new().command("score --help")).succeeds();
    let examples = help.lines().filter(|line| line.trim_start().starts_with('{'));
    let requests: Result<Vec<_>, _> = examples.map(gramlens::Request::from_json).collect();
    assert_eq!(requests.unwrap().len(), 3);
}

#[test]
fn wrong_usage_exits_with_2_and_its_cure() {
    let scratch = Scratch::new();
    for (words, phrase) in [
        ("--precison fast", "--precision"),
        ("--precision half", "exact, fast"),
        ("--device gpu", "auto, cpu, cuda or cuda:N"),
        ("--statistics entropy", "matrix_entropy"),
        ("--span answer", "all, response"),
        ("--ridge -1", "0 or more"),
        ("--ridge nan", "finite"),
        ("--layers -1", "from 0 up"),
        ("--layers 2-1", "from low to high"),
        ("--layers 3", "layers are 0 to 2"),
        ("--layers 0-99999999999", "no layer 99999999999"),
        ("--resume", "--output"),
        ("--resume -o -", "a regular file"),
    ] {
        scratch.score(words).fails(2, &[phrase]);
    }
    Run::of(&mut scratch.command("score")).fails(2, &["--model"]);
    Run::of(&mut scratch.command("")).fails(2, &["Usage"]);
}

#[test]
fn without_a_gpu_auto_says_cpu_and_cuda_says_what_is_missing() {
    let scratch = Scratch::new();
    let expected = scratch.score_file(requests(1), "").succeeds();
    let run = |words| Run::of(scratch.score_command(words).env("CUDA_VISIBLE_DEVICES", ""));
    assert_eq!(run("in --device auto").ends(0, &["running on cpu ("]), expected);
    let cuda = run("in --device cuda");
    let causes = ["no NVIDIA driver was found", "there is no CUDA device 0", "toolkit's stub"];
    assert!(causes.iter().any(|cause| cuda.stderr.contains(cause)), "{}", cuda.stderr);
    cuda.fails(1, &[]);
}

#[test]
fn base_model_offers_a_template_file_or_none() {
    let scratch = Scratch::new();
    let expected = scratch.score_file(requests(1), "").succeeds();
    let source = scratch.read("model/chat_template.jinja");
    fs::remove_file(scratch.path("model/chat_template.jinja")).unwrap();
    scratch.score("in").ends(1, &["no chat template", "--template FILE", "--template none"]);

    let windows = format!("\u{feff}{}", source.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let as_json = json!({"chat_template": source}).to_string();
    for bytes in [source.into(), windows.into(), utf16, as_json.into_bytes()] {
        scratch.write("template", bytes);
        assert_eq!(scratch.score("in --template template").succeeds(), expected);
    }

    let plain = scratch.score_file(r#"{"prompt": "x", "response": "y"}"#, "--template none");
    assert_eq!(records(&plain.succeeds())[0]["token_count"], ["<s>", "x", "\n", "y"].len());
}

#[test]
fn bad_template_file_stops_the_run() {
    let scratch = Scratch::new();
    for (bytes, phrase) in [
        (&b"{% for message in messages %}"[..], "not valid Jinja"),
        (b"{prompt} {response}", "never reads the conversation"),
        (b"caf\xe9 {{ messages }}", "UTF-8"),
    ] {
        scratch.write("template", bytes);
        scratch.score_file(requests(1), "--template template").fails(1, &[phrase]);
    }
}

#[test]
fn model_without_a_tokenizer_scores_tokens() {
    let scratch = Scratch::new();
    fs::remove_file(scratch.path("model/tokenizer.json")).unwrap();
    let run = scratch.score_file(requests(1) + r#"{"tokens": [1, 2]}"#, "");
    let results = records(&run.ends(1, &["scored 1 of 2", "no tokenizer.json"]));
    assert_eq!(results[1]["token_count"], 2);
}

#[test]
fn checkpoint_that_cannot_be_run_is_refused_with_its_cure() {
    fn rename_weights(scratch: &Scratch, name: &str) {
        fs::rename(scratch.path("model/model.safetensors"), scratch.path(name)).unwrap();
    }
    fn truncate(scratch: &Scratch) {
        let weights = fs::read(scratch.path("model/model.safetensors")).unwrap();
        scratch.write("model/model.safetensors", &weights[..weights.len() - 1]);
    }
    let refused = |damage: fn(&Scratch), phrases: [&str; 2]| {
        let scratch = Scratch::new();
        damage(&scratch);
        scratch.score_file(requests(1), "").fails(1, &phrases);
    };
    refused(truncate, ["truncated", "again"]);
    refused(|it| it.configure("model_type", "bert"), ["\"bert\"", "llama, mistral"]);
    refused(|it| it.configure("intermediate_size", 64), ["shape", "of one model"]);
    refused(
        |it| it.configure("quantization_config", json!({"quant_method": "bitsandbytes"})),
        ["quantised", "made from"],
    );
    refused(|it| rename_weights(it, "model/q4.gguf"), ["is not a GGUF file", "again"]);
    refused(|it| rename_weights(it, "model/pytorch_model.bin"), [".bin", "save_pretrained"]);
}
