use std::sync::Mutex;

use serde_json::json;
use tempfile::TempDir;

use super::mock::{Fault, Hub, ID, MAIN, V2};
use super::*;
use crate::checkpoint::files::tests::{Contents, assert_refused};
use crate::checkpoint::tensors::tests::safetensors;
use crate::checkpoint::{Description, Files, Tensors};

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

    fn open_at(&self, id: &str, revision: Option<&str>) -> Result<Files> {
        let settings = Settings::from_variables(|name| match name {
            "HF_ENDPOINT" => Some(self.hub.endpoint.clone()),
            "HF_HUB_CACHE" => Some(self.cache.path().to_str().unwrap().into()),
            _ => self.variables.iter().rfind(|(key, _)| *key == name).map(|&(_, v)| v.into()),
        });
        let repository = Repository::open(id, revision, self.progress.clone(), settings)?;
        Ok(Files::in_repository(id, repository))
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
    for fault in [Fault::Cut, Fault::ErrorPage] {
        let setup = Setup::new();
        setup.open().unwrap();
        setup.hub.state().fault = fault;
        assert_refused(setup.read(LARGE), &[LARGE, "was interrupted", "run again"]);
        setup.hub.state().fault = Fault::None;
        assert_eq!(setup.read(LARGE).unwrap(), [7; 100_000]);
    }
}

#[test]
fn other_formats_are_refused_before_their_weights_are_fetched() {
    let llama = br#"{"model_type": "llama"}"#;
    let awq = br#"{"model_type": "llama", "quantization_config": {"quant_method": "awq"}}"#;
    let gptq = json!({"weight_map": {"model.layers.0.mlp.up_proj.qweight": "1.safetensors"}});
    let gptq = gptq.to_string();
    let cases: [(Contents, &str); 5] = [
        (&[("q4.gguf", b"")], "is a GGUF checkpoint"),
        (&[("adapter_config.json", b""), ("adapter_model.safetensors", b"")], "an adapter alone"),
        (&[(CONFIG, llama), ("pytorch_model.bin", b"")], "save_pretrained"),
        (&[(CONFIG, awq), ("model.safetensors", b"")], "quantised with awq"),
        (&[(CONFIG, llama), ("model.safetensors.index.json", gptq.as_bytes())], "qweight"),
    ];
    for (contents, phrase) in cases {
        let setup = Setup::with(contents);
        let files = setup.open().unwrap();
        assert_refused(Description::read(&files).and_then(|_| Tensors::open(&files)), &[phrase]);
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
    let tensors = Tensors::open(&setup.open().unwrap()).unwrap();
    assert_eq!(tensors.get("embed_tokens.weight", &[1, 1]).unwrap().bytes, [1, 2, 3, 4]);
    assert!(!setup.requests().iter().any(|request| request.contains("unused")));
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
        let tensors = Tensors::open(&files).unwrap();
        assert_eq!(tensors.get("norm.weight", &[576]).unwrap().bytes.len(), 2 * 576);
    }
}
