//! Conversations with the tokenizer of a GGUF file.

use super::*;

const BOS: u32 = 1;
/// Each of these replaces some bytes of the file by as many others.
type Edit = (&'static [u8], &'static [u8]);
const NO_BOS_IN_TEMPLATE: Edit = (b"{{ bos_token }}", b"{# bos_token #}");
const NO_BOS_ADDED: Edit = (b"add_bos_token\x07\0\0\0\x01", b"add_bos_token\x07\0\0\0\0");

/// With a config, the model gets an adapter that has it as its `tokenizer_config.json`.
fn load(edits: &[Edit], template: &Template, config: Option<Value>) -> Encoder {
    let mut contents = fs::read(data("../gguf/llama.gguf")).unwrap();
    for (old, new) in edits {
        let at = contents.windows(old.len()).position(|it| it == *old).unwrap();
        contents[at..at + old.len()].copy_from_slice(new);
    }
    let [model, adapter] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    fs::write(model.path().join("a.gguf"), contents).unwrap();
    fs::write(adapter.path().join("adapter_config.json"), r#"{"peft_type": "LORA"}"#).unwrap();
    fs::write(adapter.path().join("tokenizer_config.json"), json!(config).to_string()).unwrap();
    let adapter = config.and(adapter.path().to_str());
    let files = Files::open_adapted(model.path().to_str().unwrap(), None, adapter, None).unwrap();
    Encoder::load(&files, template, 280, 2000).unwrap()
}

fn request() -> Request {
    Request::new("Is the cafe\u{301} the 1234th?", "It is the 12 th.").answer("12")
}

fn sequences(encoder: &Encoder) -> Vec<Sequence> {
    encoder.encode(&request(), Span::Response).unwrap().sequences
}

#[test]
fn conversation_is_the_same_whether_or_not_the_template_writes_bos() {
    // Here the template alone writes BOS, as in transformers.
    let expected = load(&[NO_BOS_ADDED], &Template::Model, None);
    for edits in [&[][..], &[NO_BOS_IN_TEMPLATE]] {
        let (actual, request) = (load(edits, &Template::Model, None), request());
        assert_eq!(sequences(&actual), sequences(&expected));
        assert_eq!(actual.prompt(&request), expected.prompt(&request));
        assert_eq!(actual.whole(&request), expected.whole(&request));
        let [actual, expected] = [&actual, &expected].map(|it| it.predicted(&request).unwrap());
        assert_eq!((actual.response, actual.answers), (expected.response, expected.answers));
    }
}

#[test]
fn conversation_has_one_bos_if_the_file_adds_it_and_else_none() {
    let given = |start| Template::Source(format!("{start}{{{{ messages[-1].content }}}}"));
    for (edits, template, expected) in [
        (&[NO_BOS_IN_TEMPLATE][..], Template::Model, &[0][..]),
        (&[NO_BOS_IN_TEMPLATE, NO_BOS_ADDED], Template::Model, &[]),
        (&[], Template::None, &[0]),
        (&[], given(""), &[0]),
        (&[], given("<s><s>"), &[0]),
    ] {
        let encoder = load(edits, &template, None);
        let Sequence { tokens, span } = &sequences(&encoder)[0];
        assert_eq!(Vec::from_iter((0..tokens.len()).filter(|&at| tokens[at] == BOS)), expected);
        assert_eq!(encoder.decode(&tokens[span.clone()]).unwrap().trim(), "It is the 12 th.");
    }
}

#[test]
fn adapters_settings_alone_leave_the_files_tokenizer_as_it_is() {
    let config = json!({"tokenizer_class": "Qwen2Tokenizer"});
    let [plain, adapted] =
        [None, Some(config)].map(|it| load(&[NO_BOS_IN_TEMPLATE], &Template::Model, it));
    assert_eq!(sequences(&adapted), sequences(&plain));
}
