//! `--adapter`, and a model that is only an adapter.

use std::fs;

use serde_json::Value;

use crate::harness::*;

/// A scratch directory whose `base` is a quantised model, and whose `lora` is an adapter for it.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    for (name, fixture) in [("base", "quantised/awq"), ("lora", "adapters/dora")] {
        fs::create_dir(scratch.path(name)).unwrap();
        for file in fs::read_dir(data(fixture)).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), scratch.path(name).join(file.file_name())).unwrap();
        }
    }
    scratch.write("in", read_data("quantised/requests.jsonl"));
    scratch
}

#[test]
fn adapter_is_merged_whether_it_is_an_option_or_the_model() {
    let scratch = scratch();
    let results = scratch.score("in --model base --adapter lora").succeeds();
    assert_matches_oracle(&records(&results), "adapters/dora/expected.jsonl");
    assert_ne!(scratch.score("in --model base").succeeds(), results);

    scratch.score("in --model lora").fails(1, &["its base cannot be opened", "--adapter"]);
    let mut config: Value = scratch.read("lora/adapter_config.json").parse().unwrap();
    config["base_model_name_or_path"] = "base".into();
    scratch.write("lora/adapter_config.json", config.to_string());
    assert_eq!(scratch.score("in --model lora").succeeds(), results);
}

#[test]
fn adapter_of_another_model_is_refused() {
    scratch().score("in --adapter lora").fails(1, &["the adapter lora", "does not fit the model"]);
}

#[test]
fn output_cannot_replace_the_adapter() {
    let scratch = scratch();
    let config = scratch.read("lora/adapter_config.json");
    let run = scratch.score("in --model base --adapter lora --output lora/adapter_config.json");
    run.fails(2, &["would overwrite"]);
    assert_eq!(scratch.read("lora/adapter_config.json"), config);
}
