//! Randomly damaged files are refused or run, and never cause a panic.

use fastrand::Rng;

use super::*;
use crate::{Device, Engine, Generation, Request, Spec};

/// Damages a few places before `end`, most of them where a type, a count or a value lies.
fn mutate(contents: &mut Vec<u8>, name_ends: &[usize], end: usize, rng: &mut Rng) {
    for _ in 0..rng.usize(1..=3) {
        let near_name =
            rng.choice(name_ends).unwrap() + rng.choice([0, 4, 4, 4, 12, 16, 20, 24]).unwrap();
        let at = if rng.u8(..3) == 0 { rng.usize(..end) } else { near_name };
        let edges = [0, 1, 1 << 16, 1 << 31, u32::MAX.into(), 1 << 63, u64::MAX, 0x7fc0_0000];
        let patch = match rng.u8(..6) {
            0 => vec![contents[at] ^ 1 << rng.u8(..8)],
            1 => vec![contents[at].wrapping_add_signed(rng.i8(-2..=2))],
            2 => vec![rng.u8(..48)],
            3 => rng.choice(edges).unwrap().to_le_bytes()[..4 << rng.u8(..2)].into(),
            4 => rng.u32(..).to_le_bytes().into(),
            _ => contents[rng.usize(..end)..].iter().take(rng.usize(1..12)).copied().collect(),
        };
        contents[at..].iter_mut().zip(patch).for_each(|(byte, new)| *byte = new);
    }
    if rng.u8(..50) == 0 {
        contents.truncate(rng.usize(..contents.len()));
    }
}

/// Says whether the model could be loaded. Whatever it computes then is right for a file like this.
fn run_model(path: &Path) -> bool {
    let Ok(engine) = Engine::builder(path.to_str().unwrap()).device(Device::Cpu).load() else {
        return false;
    };
    let requests = [Request::tokens([3, 1, 4, 1, 5]), Request::new("Is the é?", "It is.")];
    engine.score_all(&requests, &Spec::default()).ok();
    engine.generate(&requests[..1], &Generation::default().max_tokens(2)).ok();
    true
}

fn run_tokenizer(path: &Path) -> bool {
    let Ok(files) = open(path) else { return false };
    files.json("tokenizer_config.json").and(files.json("generation_config.json")).ok();
    let Ok(Some(tokenizer)) = tokenizer::read(&files) else { return false };
    if let Ok(encoding) = tokenizer.encode("<s> The  other é\n\n<think> 12", true) {
        tokenizer.decode(encoding.get_ids(), false).ok();
    }
    true
}

/// `GRAMLENS_FUZZ_ROUNDS` sets how many damaged copies of each file are tried.
#[test]
fn damaged_files_are_refused_or_run() {
    let rounds = std::env::var("GRAMLENS_FUZZ_ROUNDS").map_or(30, |it| it.parse().unwrap());
    let records = [records("models.jsonl"), records("tokenizers.jsonl")].concat();
    let mut names = Vec::from_iter(records.iter().filter_map(|it| it["file"].as_str()));
    names.dedup();
    let (directory, _) = written(PARTS[1], &bytes(PARTS[1]));
    let mut accepted = 0;
    for name in &names {
        let (original, files) = (bytes(name), open(&data(name)).unwrap());
        let part = files.gguf().unwrap().first();
        let known = part.keys().chain(part.tensors.keys().map(String::as_str));
        let name_ends =
            Vec::from_iter(known.map(|name| after(&original, name).min(original.len() - 25)));
        let end = part.tensors.values().map(|it| it.range.start).min().unwrap_or(original.len());
        let run = if part.tensors.is_empty() { run_tokenizer } else { run_model };
        for seed in 0..rounds {
            let (mut contents, path) = (original.clone(), directory.path().join(name));
            mutate(&mut contents, &name_ends, end, &mut Rng::with_seed(seed));
            fs::write(&path, contents).unwrap();
            let outcome = std::panic::catch_unwind(|| run(&path));
            accepted += u64::from(outcome.unwrap_or_else(|_| panic!("{name} with seed {seed}")));
        }
    }
    let all = rounds * names.len() as u64;
    println!("{accepted} of {all} damaged files were accepted");
    assert!((all / 50..all / 2).contains(&accepted), "{accepted} of {all} were accepted");
}
