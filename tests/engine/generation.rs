//! What decoding promises beyond its tokens, which tests/oracle checks.

use std::fs;

use fastrand::Rng;
use gramlens::{Answer, Device, Engine, Error, FinishReason, Generation, Precision, Request};

use crate::harness::simulate;
use crate::{MODEL, load};

/// Its head is not its embedding, so its next token depends on the whole prompt.
fn untied(device: Device) -> Engine {
    load(&format!("{MODEL}-f16-sharded"), device, Precision::Exact)
}

fn prompts(count: usize, longest: usize) -> Vec<Vec<u32>> {
    let rng = &mut Rng::with_seed(0);
    let prompt =
        |_| (0..rng.usize(1..=longest)).map(|at| rng.u32(4..6 + 9 * at as u32 % 300)).collect();
    (0..count).map(prompt).collect()
}

fn answers(engine: &Engine, prompts: &[Vec<u32>], generation: &Generation) -> Vec<Answer> {
    let requests: Vec<_> = prompts.iter().cloned().map(Request::tokens).collect();
    engine.generate(&requests, generation).unwrap().into_iter().map(Result::unwrap).collect()
}

#[test]
fn stored_keys_give_the_bytes_of_a_fresh_pass() {
    let (engine, prompts) = (untied(Device::Cpu), prompts(3, 70));
    let whole = answers(&engine, &prompts, &Generation::default().max_tokens(6));
    for (prompt, answer) in prompts.iter().zip(whole) {
        let last = answer.tokens().len() - 1;
        let longer = [[prompt, &answer.tokens()[..last]].concat()];
        let fresh = answers(&engine, &longer, &Generation::default().max_tokens(1)).remove(0);
        assert_eq!(fresh.tokens(), &answer.tokens()[last..]);
        assert_eq!(fresh.log_probs(), &answer.log_probs()[last..]);
    }
}

/// More questions than run side by side, so that slots are used again.
#[test]
fn sample_depends_on_its_seed_and_prompt_and_not_on_the_batch() {
    let (engine, prompts) = (untied(Device::Cpu), prompts(230, 8));
    let generation = Generation::default().max_tokens(5).temperature(1.5).top_p(0.9);
    let together = answers(&engine, &prompts, &generation);
    for at in (0..prompts.len()).step_by(19) {
        assert_eq!(answers(&engine, &prompts[at..=at], &generation)[0], together[at]);
    }
    assert_ne!(answers(&engine, &prompts[..4], &generation.seed(1)), together[..4]);
}

/// The greedy token has the probability that its log-probability says, or its share of the top.
#[test]
fn samples_follow_the_distribution() {
    let (engine, prompt) = (untied(Device::Cpu), &prompts(1, 1));
    let first = Generation::default().max_tokens(1);
    let greedy = answers(&engine, prompt, &first).remove(0);
    let chance = greedy.log_probs()[0].exp();
    for top_p in [1.0, 1.2 * chance] {
        let draws: Vec<_> = (0..1500)
            .flat_map(|seed| {
                answers(&engine, prompt, &first.clone().temperature(1.0).top_p(top_p).seed(seed))
            })
            .collect();
        let other = draws.iter().find(|it| it.tokens() != greedy.tokens()).unwrap();
        let expected =
            if top_p == 1.0 { chance } else { chance / (chance + other.log_probs()[0].exp()) };
        let share =
            draws.iter().filter(|it| it.tokens() == greedy.tokens()).count() as f32 / 1500.0;
        let deviation = (expected * (1.0 - expected) / 1500.0).sqrt();
        assert!((share - expected).abs() < 3.0 * deviation, "{share}, not {expected}");
    }
}

#[test]
fn answer_ends_at_a_stop_token_or_at_the_models_limit() {
    // This model repeats its last token, and its config lists 3 among the stop tokens.
    let engine = load(MODEL, Device::Cpu, Precision::Exact);
    let requests = [vec![9, 3], vec![9; 1022], vec![9; 1024], vec![320]].map(Request::tokens);
    let [stopped, cut, full, unknown] =
        engine.generate(&requests, &Generation::default()).unwrap().try_into().unwrap();
    let ending = |answer: Answer| (answer.tokens().len(), answer.finish_reason());
    assert_eq!(stopped.map(ending), Ok((1, FinishReason::Stop)));
    assert_eq!(cut.map(ending), Ok((2, FinishReason::Length)));
    assert!(matches!(full, Err(Error::Request(it)) if it.contains("no room")));
    assert!(matches!(unknown, Err(Error::Request(it)) if it.contains("vocabulary")));
}

#[test]
fn options_that_make_no_sense_are_refused() {
    let (engine, default) = (untied(Device::Cpu), Generation::default);
    for generation in [
        default().max_tokens(0),
        default().temperature(f32::NAN),
        default().top_p(0.0),
        default().max_risk(0.5),
    ] {
        assert!(matches!(engine.generate(&[], &generation), Err(Error::Spec(_))));
    }
}

#[test]
fn untied_model_without_a_head_scores_but_does_not_generate() {
    let directory = tempfile::tempdir().unwrap();
    let config = fs::read_to_string(format!("{MODEL}/config.json")).unwrap();
    let config =
        config.replace(r#""tie_word_embeddings": true"#, r#""tie_word_embeddings": false"#);
    fs::write(directory.path().join("config.json"), config).unwrap();
    let weights = "model.safetensors";
    fs::copy(format!("{MODEL}/{weights}"), directory.path().join(weights)).unwrap();
    let engine = load(directory.path().to_str().unwrap(), Device::Cpu, Precision::Exact);
    let refusal = engine.generate(&[], &Generation::default());
    assert!(matches!(refusal, Err(Error::Model(it)) if it.contains("lm_head")));
    assert!(engine.score(&Request::tokens([1, 2]), &Default::default()).is_ok());
}

#[test]
fn questions_that_do_not_fit_together_take_turns_and_one_that_does_not_fit_is_refused() {
    // On this chip cuBLAS takes 4 MiB, which leaves 1 for the model and the pass.
    let variables =
        [("GPU_SIM_CHIP", "sm_89"), ("GPU_SIM_MEMORY_MIB", "5"), ("GPU_SIM_CHECKS", "0")];
    let body = || {
        let (prompts, generation) = (prompts(14, 60), Generation::default().max_tokens(2));
        let mut requests: Vec<_> = prompts.iter().cloned().map(Request::tokens).collect();
        requests.insert(5, Request::tokens([7; 1000]));
        let mut results = untied(Device::Cuda(0)).generate(&requests, &generation).unwrap();
        let refusal = results.remove(5);
        assert!(matches!(refusal, Err(Error::OutOfMemory(it)) if it.contains("even alone")));
        let expected = answers(&untied(Device::Cpu), &prompts, &generation);
        for (actual, expected) in results.into_iter().zip(expected) {
            assert_eq!(actual.unwrap().tokens(), expected.tokens());
        }
    };
    simulate(&variables, body).assert_finished();
}
