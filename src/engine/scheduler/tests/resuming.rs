//! Models that cannot go on from just any cached prefix: a recurrent one, and one with a long RoPE.

use super::*;
use crate::statistic::Statistic;

const RECURRENT: &str = "qwen3-5";
/// Its sequences are long from 65 tokens on.
const LONG: &str = "phi3-long";

fn load(model: &str, device: Device) -> Engine {
    let directory = format!("{}/tests/data/models/{model}", env!("CARGO_MANIFEST_DIR"));
    Engine::builder(directory).device(device).load().unwrap()
}

/// Both models, each with a start for its prompts. That of the second puts them on both sides of its
/// limit, and lets answers cross it.
fn engines() -> [(Engine, Vec<u32>); 2] {
    [(RECURRENT, 7), (LONG, 58)]
        .map(|(model, len)| (load(model, Device::Cpu), (100..100 + len).collect()))
}

/// It has room for so many recurrent states, and its chunks cut the prompts.
fn with_states(engine: &Engine, states: usize, runs_ahead: bool) -> Scheduler<'_> {
    let sizes = budget::Sizes::of(&engine.description, 2);
    let key_budget = 2 * sizes.bytes(Room { slots: 0, states: Some(states) }).max(100 << 10);
    Scheduler::new(engine, Tuning { key_budget, chunk_rows: 5, runs_ahead, ..engine.pass.tuning() })
}

#[test]
fn requests_get_the_bytes_that_they_give_alone_and_the_risks_of_score() {
    for (engine, start) in engines() {
        for runs_ahead in [false, true] {
            let scheduler = &mut with_states(&engine, 8, runs_ahead);
            let history = busy_history_after(&start, &engine, scheduler, 60);
            assert!(assert_risks_are_those_of_score(&engine, &history) > 10);
            assert_equal_to_alone(&engine, history);
        }
    }
}

#[test]
fn each_token_has_the_log_probability_that_its_own_prefix_gives() {
    let spec = Spec::default().statistics([Statistic::LogProb]);
    let generation = Generation::default().max_tokens(12).temperature(1.0);
    for (engine, prompt) in engines() {
        for runs_ahead in [false, true] {
            let mut scheduler = with_states(&engine, 8, runs_ahead);
            Work::Generate(prompt.clone(), generation.clone()).submit(&mut scheduler);
            let events = run_to_the_end(&mut scheduler);
            let (answer, mut tokens) = (answer_of(&events).unwrap(), prompt.clone());
            for (&token, &log_prob) in answer.tokens().iter().zip(answer.log_probs()) {
                tokens.push(token);
                // Scoring counts the predicted token too, which here makes the sequence long.
                if Some(tokens.len() - 1) != engine.description.long_after {
                    let request = Request::tokens(tokens.clone()).response_start(tokens.len() - 1);
                    let scored = engine.score(&request, &spec).unwrap().log_prob().unwrap();
                    assert_eq!(scored.mean(), f64::from(log_prob), "at {}", tokens.len());
                }
            }
            assert_eq!(answer.tokens().len(), 12);
        }
    }
}

#[test]
fn step_that_runs_out_of_memory_loses_only_time() {
    for (engine, start) in engines() {
        let mut scheduler = with_states(&engine, 8, true);
        let (mut steps, mut count) = (engine.pass.steps(), 0);
        scheduler.decoding.steps = Box::new(move |plan| {
            count += 1;
            if count < 14 { steps(plan) } else { Err(Error::OutOfMemory("planted".into())) }
        });
        assert_equal_to_alone(&engine, busy_history_after(&start, &engine, &mut scheduler, 30));
    }
}

#[test]
fn shared_start_is_computed_twice_and_a_finished_answer_is_gone_on_from() {
    let (engine, generation) = (load(RECURRENT, Device::Cpu), Generation::default().max_tokens(4));
    let ask = |own: &[u32]| (20..50).chain(own.iter().copied()).collect::<Vec<_>>();
    let [first, second, third] = [ask(&[1, 2]), ask(&[3, 4]), ask(&[5, 6])];
    let answers = engine.generate(&[Request::tokens(third.clone())], &generation).unwrap();
    let next_turn = [&third, answers[0].as_ref().unwrap().tokens(), &[7]].concat();
    let questions = [&first, &second, &third, &next_turn].map(|it| (&it[..], &generation));
    assert_eq!(rows_of(&engine, &questions), [32 + 3, 32 + 3, 2 + 3, 2 + 3]);
}

#[test]
fn samples_share_their_prompt_and_their_states_keep_to_the_budget() {
    let engine = load(RECURRENT, Device::Cpu);
    let (rows, states) = (&AtomicUsize::new(0), &AtomicUsize::new(0));
    let (mut scheduler, mut steps) = (with_states(&engine, 16, false), engine.pass.steps());
    scheduler.decoding.steps = Box::new(move |plan| {
        rows.fetch_add(plan.rows(), Relaxed);
        states.fetch_max(plan.segments().lasting, Relaxed);
        steps(plan)
    });
    let (question, generation) =
        (Request::tokens(20..120), Generation::default().max_tokens(3).temperature(9.0));
    let samples = Vec::from_iter((0..60).map(|sample| (&question, sample)));
    let tickets = scheduler.submit_questions(&samples, &generation).unwrap();
    let events = run_to_the_end(&mut scheduler);
    assert_eq!(events.chunks(1).filter_map(answer_of).count(), tickets.len());
    // The prompt takes 100 rows, and each sample at most one for each of its tokens.
    assert!(rows.load(Relaxed) <= 2 * 100 + 60 * 3, "{rows:?}");
    assert!((14..=16).contains(&states.load(Relaxed)), "{states:?}");
}

#[test]
fn simulated_cuda_gives_the_cpus_tokens_and_risks() {
    let body = || {
        let (cpu, gpu) = (load(RECURRENT, Device::Cpu), load(RECURRENT, Device::Cuda(0)));
        let tuning = Tuning { answers: 6, ..gpu.pass.tuning() };
        let history = busy_history_after(&[9; 6], &gpu, &mut Scheduler::new(&gpu, tuning), 14);
        assert!(assert_agrees_with_the_cpu(&cpu, history) > 5);
    };
    simulate(&[], body).assert_finished();
}
