use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use super::mock::{Fault, Hub, ID, MAIN, V2, etag};
use super::*;
use crate::checkpoint::files::tests::{Contents, assert_refused};
use crate::checkpoint::gguf::tests::{PARTS, bytes};
use crate::checkpoint::tensors::tests::{safetensors, stored};
use crate::checkpoint::{Description, Files, open_weights};

const LARGE: &str = "tokenizer.json";

/// A hub, an empty cache and an environment that points at them.
struct Setup {
    hub: Hub,
    cache: TempDir,
    variables: Vec<(&'static str, &'static str)>,
    progress: Option<Progress>,
}

impl Setup {
    fn new() -> Self {
        Self::with(&[(CONFIG, b"{}"), (LARGE, &[7; 100_000])])
    }

    fn with(files: Contents) -> Self {
        let cache = TempDir::new().unwrap();
        Self { hub: Hub::serve(files), cache, variables: Vec::new(), progress: None }
    }

    fn settings(&self) -> Settings {
        Settings::from_variables(|name| match name {
            "HF_ENDPOINT" => Some(self.hub.endpoint.clone()),
            "HF_HUB_CACHE" => Some(self.cache.path().to_str().unwrap().into()),
            _ => self.variables.iter().rfind(|(key, _)| *key == name).map(|&(_, v)| v.into()),
        })
    }

    fn open_at(&self, id: &str, revision: Option<&str>) -> Result<Files> {
        Files::with_settings(id, revision, self.progress.clone(), self.settings())
    }

    fn open(&self) -> Result<Files> {
        self.open_at(ID, None)
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        Ok(fs::read(self.open()?.required(name)?).unwrap())
    }

    /// The requests since the last call.
    fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.hub.state().requests)
    }
}

#[test]
fn download_reports_progress_and_fills_the_shared_cache() {
    let mut setup = Setup::new();
    let reports = Arc::new(Mutex::new(Vec::new()));
    let log = reports.clone();
    setup.progress = Some(Arc::new(move |name, done, size| {
        log.lock().unwrap().extend((name == LARGE).then_some((done, size)));
    }));
    let path = setup.open().unwrap().required(LARGE).unwrap();
    let snapshot = setup.cache.path().join("models--owner--model/snapshots").join(MAIN);
    assert_eq!(path, snapshot.join(LARGE));
    assert_eq!(fs::read(path).unwrap(), [7; 100_000]);
    let reports = reports.lock().unwrap();
    assert!(reports.is_sorted());
    assert_eq!((reports[0], reports[reports.len() - 1]), ((0, 100_000), (100_000, 100_000)));
}

#[test]
fn second_start_asks_the_hub_nothing_even_for_absent_files() {
    for fault in [Fault::None, Fault::BareNotFound] {
        let setup = Setup::new();
        setup.hub.state().fault = fault;
        for is_first in [true, false] {
            let files = setup.open().unwrap();
            assert!(files.optional(LARGE).unwrap().is_some());
            assert_eq!(files.optional("absent.json"), Ok(None));
            assert_eq!(!setup.requests().is_empty(), is_first);
        }
    }
}

#[test]
fn revision_is_pinned_to_its_commit() {
    let setup = Setup::new();
    assert_eq!(setup.read(CONFIG).unwrap(), b"{}");
    for revision in ["v2", V2] {
        let files = setup.open_at(ID, Some(revision)).unwrap();
        assert_eq!(fs::read(files.required(CONFIG).unwrap()).unwrap(), b"{} ");
        setup.requests();
        assert!(files.required(LARGE).unwrap().parent().unwrap().ends_with(V2));
        assert!(setup.requests().iter().all(|request| request.contains(V2)));
    }
}

#[test]
fn wrong_revision_is_named() {
    let setup = Setup::new();
    assert_refused(setup.open_at(ID, Some("v3")), &["has no revision \"v3\""]);
    assert_refused(setup.open_at(ID, Some("../main")), &["is not a branch"]);
}

#[test]
fn wrong_id_is_named_with_or_without_a_token() {
    let mut setup = Setup::new();
    for token in ["", "secret"] {
        setup.variables.push(("HF_TOKEN", token));
        assert_refused(setup.open_at("owner/modle", None), &["owner/modle", "check the spelling"]);
    }
}

#[test]
fn gated_model_needs_the_right_token() {
    let mut setup = Setup::new();
    setup.hub.state().token = Some("secret");
    for token in ["", "another"] {
        setup.variables.push(("HF_TOKEN", token));
        assert_refused(setup.open(), &["is a gated model", "accept its terms", "HF_TOKEN"]);
    }
    setup.variables.push(("HF_TOKEN", "secret"));
    assert_eq!(setup.read(LARGE).unwrap().len(), 100_000);
}

#[test]
fn offline_mode_reads_the_cache_and_asks_nothing() {
    let mut setup = Setup::new();
    setup.variables.push(("HF_HUB_OFFLINE", "1"));
    assert_refused(setup.open(), &["HF_HUB_OFFLINE is set", "unset it"]);
    assert!(setup.requests().is_empty());

    setup.variables.push(("HF_HUB_OFFLINE", "0"));
    setup.open().unwrap();
    setup.requests();
    setup.variables.push(("HF_HUB_OFFLINE", "True"));
    assert_eq!(setup.read(CONFIG).unwrap(), b"{}");
    assert_refused(setup.read(LARGE), &["tokenizer.json is not in the cache", "HF_HUB_OFFLINE"]);
    assert!(setup.requests().is_empty());
}

#[test]
fn cached_model_opens_while_the_network_is_down() {
    for fault in [Fault::Down, Fault::Silent] {
        let mut setup = Setup::new();
        setup.open().unwrap();
        setup.hub.state().fault = fault;
        setup.variables.push(("HF_HUB_ETAG_TIMEOUT", "1"));
        let files = setup.open().unwrap();
        assert_eq!(files.json(CONFIG), Ok(Some(json!({}))));
        assert_eq!(files.optional("absent.json"), Ok(None));
        assert_refused(files.required(LARGE), &["is not in the cache", "cannot reach the hub"]);
        assert_refused(setup.open_at(ID, Some("v2")), &["cannot reach the hub", "the network"]);
    }
}

#[test]
fn interrupted_download_leaves_nothing_that_passes_for_the_file() {
    use Fault::{Cut, ErrorPage, Garbled, PageAsFile, Stalled, StalledHalfWay};
    for fault in [Cut, ErrorPage, Garbled, PageAsFile, Stalled, StalledHalfWay] {
        let mut setup = Setup::new();
        setup.open().unwrap();
        setup.hub.state().fault = fault;
        if [Stalled, StalledHalfWay].contains(&fault) {
            setup.variables.push(("HF_HUB_DOWNLOAD_TIMEOUT", "0.5"));
        }
        assert_refused(setup.read(LARGE), &[LARGE, "was interrupted", "run again"]);
        let blobs = fs::read_dir(setup.cache.path().join("models--owner--model/blobs")).unwrap();
        assert_eq!(blobs.count(), 1, "only the config is stored");
        setup.hub.state().fault = Fault::None;
        setup.variables.clear();
        assert_eq!(setup.read(LARGE).unwrap(), [7; 100_000]);
    }
}

#[test]
fn error_page_in_the_cache_is_replaced_or_else_refused() {
    let weights = safetensors(&[("a", "F32", &[1], &[1, 2, 3, 4])]);
    let files: Contents =
        &[(CONFIG, b"{}"), ("t.jinja", b"{{ messages }}"), ("model.safetensors", &weights)];
    let mut setup = Setup::with(files);
    for page in [
        "<!DOCTYPE html><h1>503</h1>{{ messages }}",
        "<?xml version=\"1.0\"?><Error/>",
        r#"{"error": "Internal Error"}"#,
        // This one is as long as the template.
        "Bad Gateway :(",
        "",
    ] {
        for &(name, contents) in files {
            fs::write(setup.open().unwrap().required(name).unwrap(), page).unwrap();
            setup.variables.push(("HF_HUB_OFFLINE", "1"));
            assert_refused(setup.open().unwrap().optional(name), &[name, "is an error page"]);
            setup.variables.clear();
            assert_eq!(setup.read(name).unwrap(), contents, "{page}");
        }
    }
}

#[test]
fn file_that_was_edited_in_the_cache_stays() {
    let setup = Setup::new();
    fs::write(setup.open().unwrap().required(CONFIG).unwrap(), r#"{"a": 1}"#).unwrap();
    assert_eq!(setup.read(CONFIG).unwrap(), br#"{"a": 1}"#);
}

#[test]
fn part_that_a_killed_download_left_is_replaced() {
    let setup = Setup::new();
    setup.open().unwrap();
    let blobs = setup.cache.path().join("models--owner--model/blobs");
    fs::write(blobs.join(etag(&[7; 100_000]) + ".incomplete"), [7; 10]).unwrap();
    assert_eq!(setup.read(LARGE).unwrap(), [7; 100_000]);
    assert_eq!(fs::read_dir(blobs).unwrap().count(), 2);
}

#[test]
fn token_follows_a_redirect_within_the_hub_but_not_to_another_server() {
    let (mut setup, storage) = (Setup::new(), Setup::new().hub);
    setup.variables.push(("HF_TOKEN", "secret"));
    setup.hub.state().token = Some("secret");
    setup.hub.state().storage = Some(storage.endpoint.clone());
    let files = setup.open_at("owner/old-name", None).unwrap();
    assert_eq!(fs::read(files.required(LARGE).unwrap()).unwrap(), [7; 100_000]);
    let downloads = [CONFIG, LARGE].map(|name| format!("GET /{ID}/resolve/{MAIN}/{name}"));
    assert_eq!(storage.state().requests, downloads);
    assert_eq!(storage.state().tokens_seen, 0);
}

#[test]
fn download_waits_for_the_holder_of_the_lock_and_takes_its_file() {
    let setup = Setup::new();
    let files = setup.open().unwrap();
    let (cache, etag) = (setup.cache.path(), etag(&[7; 100_000]));
    let lock =
        File::create(cache.join(format!(".locks/models--owner--model/{etag}.lock"))).unwrap();
    lock.lock().unwrap();
    let waiting = std::thread::spawn(move || files.required(LARGE));
    std::thread::sleep(Duration::from_millis(300));
    assert!(!waiting.is_finished());
    fs::write(cache.join("models--owner--model/blobs").join(etag), [7; 100_000]).unwrap();
    drop(lock);
    assert_eq!(fs::read(waiting.join().unwrap().unwrap()).unwrap(), [7; 100_000]);
    assert!(!setup.requests().contains(&format!("GET /{ID}/resolve/{MAIN}/{LARGE}")));
}

#[test]
#[cfg(unix)]
fn file_in_a_subfolder_links_to_its_blob_by_a_relative_path() {
    let setup = Setup::with(&[(CONFIG, b"{}"), ("text/a.json", b"[]")]);
    let path = setup.open().unwrap().required("text/a.json").unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"[]");
    assert!(fs::read_link(path).unwrap().starts_with("../../../blobs"));
}

#[test]
fn variables_place_the_cache_and_the_saved_token() {
    let home = TempDir::new().unwrap();
    let settings = |variables: &[(&str, &str)]| {
        let all = [variables, &[("HOME", home.path().to_str().unwrap())]].concat();
        Settings::from_variables(|name| all.iter().find(|it| it.0 == name).map(|it| it.1.into()))
    };
    let cache = |variables| settings(variables).cache;
    assert_eq!(cache(&[]), home.path().join(".cache/huggingface/hub"));
    assert_eq!(cache(&[("XDG_CACHE_HOME", "/x")]), Path::new("/x/huggingface/hub"));
    assert_eq!(cache(&[("HF_HOME", "~/x")]), home.path().join("x/hub"));
    assert_eq!(cache(&[("HF_HOME", "$HOME/${A}/$B"), ("A", "a")]), home.path().join("a/$B/hub"));
    assert_eq!(cache(&[("XDG_CACHE_HOME", "~")]), home.path().join("huggingface/hub"));
    assert_eq!(cache(&[("HUGGINGFACE_HUB_CACHE", "~/x")]), home.path().join("x"));
    assert_eq!(cache(&[("HF_HOME", "/y"), ("HF_HUB_CACHE", "~/x")]), home.path().join("x"));

    fs::write(home.path().join("token"), "saved\n").unwrap();
    fs::write(home.path().join("other"), "other").unwrap();
    let token = |variable| settings(&[("HF_HOME", "~"), variable]).token;
    assert_eq!(token(("HF_TOKEN", "")).unwrap(), "saved");
    assert_eq!(token(("HF_TOKEN", "given")).unwrap(), "given");
    assert_eq!(token(("HF_TOKEN_PATH", "~/other")).unwrap(), "other");
    assert_eq!(token(("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")), None);
    assert_eq!(token(("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0")).unwrap(), "saved");
}

#[test]
fn other_formats_are_refused_before_their_weights_are_fetched() {
    let llama = br#"{"model_type": "llama"}"#;
    let other =
        br#"{"model_type": "llama", "quantization_config": {"quant_method": "bitsandbytes"}}"#;
    let gptq = json!({"weight_map": {"model.layers.0.mlp.up_proj.qweight": "1.safetensors"}});
    let gptq = gptq.to_string();
    let cases: [(Contents, &str); _] = [
        (&[("q4.gguf", b"")], "as in owner/model:q4"),
        (&[(CONFIG, llama), ("pytorch_model.bin", b"")], "save_pretrained"),
        (&[(CONFIG, other), ("model.safetensors", b"")], "quantised with bitsandbytes"),
        (&[(CONFIG, llama), ("model.safetensors.index.json", gptq.as_bytes())], "qweight"),
    ];
    for (contents, phrase) in cases {
        let setup = Setup::with(contents);
        let files = setup.open().unwrap();
        assert_refused(
            Description::read(&files).and_then(|_| open_weights(&files, false)),
            &[phrase],
        );
        let mut downloads = setup.requests().into_iter().filter(|r| r.starts_with("GET /owner"));
        assert!(downloads.all(|request| request.ends_with(".json")), "{phrase}");
    }
}

#[test]
fn shards_without_text_tensors_are_not_fetched() {
    let embedding = "language_model.model.embed_tokens.weight";
    let index = json!({"weight_map": {
        embedding: "text.safetensors",
        "language_model.lm_head.weight": "unused.safetensors",
        "vision_tower.encoder.layers.0.mlp.fc1.weight": "unused.safetensors",
    }});
    let setup = Setup::with(&[
        (CONFIG, b"{}"),
        ("model.safetensors.index.json", index.to_string().as_bytes()),
        ("text.safetensors", &safetensors(&[(embedding, "F32", &[1, 1], &[1, 2, 3, 4])])),
    ]);
    let tensors = open_weights(&setup.open().unwrap(), false).unwrap();
    assert_eq!(stored(&tensors.get("embed_tokens.weight", &[1, 1]).unwrap(), 4).1, [1, 2, 3, 4]);
    assert!(!setup.requests().iter().any(|request| request.contains("unused")));
}

/// A repository as people publish them.
fn quantised_setup() -> Setup {
    let (single, [first, second]) = (bytes("qwen3.gguf"), PARTS.map(bytes));
    Setup::with(&[
        ("a-mmproj-F16.gguf", b"GGUF"),
        ("model-BF16.gguf", b"GGUF"),
        ("model-F16.gguf", &single),
        ("model.q4_k_m.gguf", &single),
        ("big/model-Q8_0-00001-of-00002.gguf", &first),
        ("big/model-Q8_0-00002-of-00002.gguf", &second),
    ])
}

#[test]
fn quantisation_fetches_only_its_own_files_and_then_needs_no_hub() {
    let mut setup = quantised_setup();
    let split = ["big/model-Q8_0-00001-of-00002.gguf", "big/model-Q8_0-00002-of-00002.gguf"];
    for (quant, names) in
        [("f16", &["model-F16.gguf"][..]), ("Q4_K_M", &["model.q4_k_m.gguf"]), ("q8_0", &split)]
    {
        for is_offline in ["0", "1"] {
            setup.variables.push(("HF_HUB_OFFLINE", is_offline));
            let files = setup.open_at(&format!("{ID}:{quant}"), None).unwrap();
            open_weights(&files, true).unwrap().get("norm.weight", &[32]).unwrap();
            let requests = setup.requests();
            let prefix = format!("HEAD /{ID}/resolve/");
            let asked = requests.iter().filter_map(|it| it.strip_prefix(&prefix)?.split_once('/'));
            let mut asked = Vec::from_iter(asked.map(|(_, name)| name));
            asked.dedup();
            assert_eq!(asked, if is_offline == "1" { &[] } else { names });
        }
    }
    setup.variables.clear();
    setup.open_at(&format!("{ID}:Q8_0"), None).unwrap();
    assert!(setup.requests().is_empty());
}

#[test]
fn wrong_or_missing_quantisation_lists_the_right_ones() {
    const LIST: &str = "as in owner/model:Q8_0: Q8_0, BF16, F16, q4_k_m";
    let mut setup = quantised_setup();
    assert_refused(Description::read(&setup.open().unwrap()), &["GGUF files", LIST]);
    for quant in ["Q4_K", "Q5_0", "absent.gguf"] {
        assert_refused(
            setup.open_at(&format!("{ID}:{quant}"), None),
            &["no GGUF file", quant, LIST],
        );
    }
    assert_refused(setup.open_at("owner/modle:F16", None), &["check the spelling"]);
    assert_refused(setup.open_at("owner/model:F16", Some("v3")), &["has no revision"]);
    assert_refused(setup.open_at("owner/model:../a.gguf", None), &["leads out"]);
    assert!(setup.requests().iter().all(|it| !it.starts_with("GET /owner")));
    setup.variables.push(("HF_HUB_OFFLINE", "1"));
    assert_refused(setup.open_at("owner/model:F16", None), &["HF_HUB_OFFLINE is set"]);
    assert!(setup.requests().is_empty());
}

#[test]
fn gguf_file_can_be_named_in_full_and_at_a_revision() {
    let setup = quantised_setup();
    setup.open_at("owner/model:model-F16.gguf", Some("v2")).unwrap();
    let snapshots = setup.cache.path().join("models--owner--model/snapshots");
    assert!(snapshots.join(V2).join("model-F16.gguf").exists());
}

#[test]
fn further_file_comes_from_the_pinned_commit_after_the_branch_has_moved() {
    let model = bytes("qwen3.gguf");
    let names =
        ["m-Q4_0.gguf", "m-Q8_0.gguf", "m-F16.gguf", "old.safetensors", "new.safetensors", CONFIG];
    let mut setup = Setup::with(&names.map(|name| (name, &model[..])));
    let probe = |name, revision| Repository::probe(ID, name, revision, None, setup.settings());
    setup.open_at("owner/model:Q4_0", None).unwrap();
    setup.hub.state().newer = vec!["m-F16.gguf", "new.safetensors", CONFIG];

    setup.open_at("owner/model:Q8_0", None).unwrap();
    assert!(probe("old.safetensors", None).unwrap().parent().unwrap().ends_with(MAIN));
    for id in ["owner/model:F16", "owner/model:m-F16.gguf"] {
        assert_refused(setup.open_at(id, None), &["no GGUF file", MAIN, "--revision"]);
    }
    assert_refused(setup.read(CONFIG), &[MAIN, "--revision"]);
    assert_refused(probe("new.safetensors", None), &[MAIN, "--probe-revision"]);
    setup.open_at("owner/model:F16", Some(V2)).unwrap();
    probe("new.safetensors", Some(V2)).unwrap();

    setup.variables.push(("HF_HUB_OFFLINE", "1"));
    for id in ["owner/model:Q4_0", "owner/model:Q8_0"] {
        setup.open_at(id, None).unwrap();
    }
    // A pin with no files left under it has nothing to keep.
    fs::remove_dir_all(setup.cache.path().join("models--owner--model/snapshots").join(MAIN))
        .unwrap();
    setup.variables.clear();
    assert!(setup.open().unwrap().required(CONFIG).unwrap().parent().unwrap().ends_with(V2));
}

#[test]
fn repository_of_an_adapter_is_pinned_too() {
    let mut setup = Setup::with(&[(ADAPTER_CONFIG, b"{}")]);
    setup.open().unwrap();
    setup.variables.push(("HF_HUB_OFFLINE", "1"));
    assert_eq!(setup.read(ADAPTER_CONFIG).unwrap(), b"{}");
}

#[test]
#[ignore = "downloads 270 MB from the hub"]
fn hub_model_downloads_into_an_empty_cache() {
    const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let cache = TempDir::new().unwrap();
    for is_first in [true, false] {
        let mut settings = Settings::from_variables(|name| std::env::var(name).ok());
        settings.cache = cache.path().into();
        let repository = Repository::open(MODEL, None, None, settings).unwrap();
        assert_eq!(repository.fetch("no-such-file.json"), Ok(None));
        assert_eq!(repository.remote.get().is_some(), is_first);
        let files = Files::in_repository(MODEL, repository);
        assert_eq!(Description::read(&files), Description::shape("smollm2-135m"));
        let tensors = open_weights(&files, false).unwrap();
        assert_eq!(tensors.get("norm.weight", &[576]).unwrap().values(0, 576).len(), 576);
    }
}
