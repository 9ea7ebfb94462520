//! Token ids against llama-tokenize's.

use serde::Deserialize;
use tokenizers::Tokenizer;

use super::super::tokenizer::Algorithm;
use super::super::vocabulary::Vocabulary;
use super::super::words::Words;
use super::*;

pub(super) fn read(files: &Files) -> Result<Option<Tokenizer>> {
    files.parse("tokenizer.json", "a tokenizer", |json| String::from_utf8_lossy(json).parse())
}

/// Opens a copy of a vocabulary in which some texts are replaced by others of their length.
fn with_replaced(name: &str, replacements: &[(&str, &str)]) -> Files {
    let mut contents = bytes(name);
    for (old, new) in replacements {
        let end = after(&contents, old);
        contents[end - old.len()..end].copy_from_slice(new.as_bytes());
    }
    open(&written(name, &contents).1).unwrap()
}

#[test]
fn each_tokenizer_gives_the_ids_of_llama_cpp_and_decodes_them() {
    let records = records("tokenizers.jsonl");
    let texts = Vec::<String>::deserialize(&records[0]["texts"]).unwrap();
    for record in &records[1..] {
        let files = open(&data(record["file"].as_str().unwrap())).unwrap();
        // The byte-level vocabulary is stored once, for all pre-tokenizers.
        let tokenizer: Tokenizer = match record["pre"].as_str().map(Words::named) {
            Some(words) => {
                let vocabulary = Vocabulary::read(files.gguf().unwrap().first()).unwrap();
                let json = vocabulary.tokenizer(Algorithm::Bytes(words.unwrap())).unwrap();
                str::from_utf8(&json).unwrap().parse().unwrap()
            }
            None => read(&files).unwrap().unwrap(),
        };
        for (text, ids) in texts.iter().zip(Vec::<Vec<u32>>::deserialize(&record["ids"]).unwrap()) {
            let place = format!("{} {}: {text:?}", record["file"], record["pre"]);
            assert_eq!(tokenizer.encode(&**text, true).unwrap().get_ids(), ids, "{place}");
            if !text.contains("<s>") {
                assert_eq!(&tokenizer.decode(&ids, true).unwrap(), text, "{place}");
            }
        }
    }
}

#[test]
fn unknown_tokenizer_is_named_and_not_guessed() {
    for (replacement, phrase) in [
        (("default", "unheard"), "has the pre-tokenizer \"unheard\", which is not supported"),
        (("tokenizer.ggml.pre", "tokenizer.ggml.xxx"), "does not name its pre-tokenizer"),
        (("gpt2", "bert"), "has the tokenizer \"bert\""),
    ] {
        let files = with_replaced("vocabulary-bytes.gguf", &[replacement]);
        assert!(read(&files).unwrap().is_none());
        let reason = files.explain_missing_tokenizer();
        assert!(reason.contains(phrase) && reason.contains("only \"tokens\""), "{reason}");
    }
}

#[test]
fn repeated_token_is_refused() {
    let files = with_replaced("vocabulary-bytes.gguf", &[("a", "b")]);
    assert_refused(read(&files), &["have the same text"]);
}

#[test]
fn all_end_tokens_stop_an_answer_but_not_the_end_of_a_channel() {
    let stops = |replacements| {
        let files = with_replaced("vocabulary-pieces.gguf", replacements);
        let tokenizer = read(&files).unwrap().unwrap();
        let stops = files.json("generation_config.json").unwrap().unwrap();
        let stops = Vec::<u32>::deserialize(&stops["eos_token_id"]).unwrap();
        Vec::from_iter(stops.into_iter().map(|it| tokenizer.id_to_token(it).unwrap()))
    };
    assert_eq!(
        stops(&[("<think>", "<|end|>")]),
        ["</s>", "<|im_end|>", "<|endoftext|>", "<|end|>"]
    );
    let harmony = [("<think>", "<|end|>"), ("<|im_end|>", "<|return|>")];
    assert_eq!(stops(&harmony), ["</s>", "<|return|>", "<|endoftext|>"]);
}

/// llama.cpp keeps real vocabularies in `models`, with texts and the ids that their original
/// tokenizers give.
#[test]
#[ignore = "needs a checkout of llama.cpp at $LLAMA_CPP"]
fn published_vocabularies_give_the_ids_that_llama_cpp_expects() {
    let folder = Path::new(&std::env::var("LLAMA_CPP").unwrap()).join("models");
    for name in
        "gemma-4 gpt-2 llama-bpe llama-spm mpt phi-3 qwen2 qwen35 refact starcoder".split(' ')
    {
        let path = |ending: &str| folder.join(format!("ggml-vocab-{name}.gguf{ending}"));
        let part = super::super::Part::open(&path("")).unwrap();
        let json = Vocabulary::read(&part).unwrap().tokenizer(Algorithm::of(&part).unwrap());
        let tokenizer: Tokenizer = str::from_utf8(&json.unwrap()).unwrap().parse().unwrap();
        let [texts, ids] = [".inp", ".out"].map(|it| fs::read_to_string(path(it)).unwrap());
        let cases = Vec::from_iter(texts.split("\n__ggml_vocab_test__\n").zip(ids.lines()));
        assert!(cases.len() > 40);
        for (text, ids) in cases {
            let ids = Vec::from_iter(ids.split_whitespace().map(|it| it.parse::<u32>().unwrap()));
            assert_eq!(tokenizer.encode(text, false).unwrap().get_ids(), ids, "{name}: {text:?}");
        }
    }
}
