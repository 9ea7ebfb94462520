//! The scheduler against requests that run alone, and against `score`.

mod resuming;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;

use super::*;
use crate::error::Error;
use crate::generation::{Answer, AnsweredBy};
use crate::plan::Room;
use crate::probe::{
    Calibration, Combination, Network, Pooling, Probe, ProbeSpan, Score, Settings, Site, Term,
};
use crate::simulator::simulate;
use crate::spec::Device;

/// Its head is not its embedding, so its next token depends on the whole prompt.
const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/models/llama-f16-sharded");

fn engine(device: Device) -> Engine {
    Engine::builder(MODEL).device(device).load().unwrap()
}

/// A random linear probe on the mean of its span, whose risk also has these scores as terms.
fn probe(engine: &Engine, span: ProbeSpan, block: usize, terms: &[&str]) -> Probe {
    let (network, rng) = (Network::Linear { pooling: Pooling::Mean }, &mut Rng::with_seed(7));
    let tensors = network.tensors(engine.description.width).into_iter().map(|(name, shape)| {
        (name, (0..shape.iter().product()).map(|_| rng.f32() - 0.5).collect())
    });
    let term = |name: &&str| {
        let score = Score::try_from(name.to_string()).unwrap();
        let layer = score.has_layers().then_some(1);
        Term { score, layer, range: [-100.0, 100.0], centre: 0.0, weight: 0.1 }
    };
    let combination =
        Combination { perturb: None, located: false, terms: terms.iter().map(term).collect() };
    let tensors = tensors.collect();
    let settings = Settings {
        model: engine.identity(),
        template: None,
        opening: None,
        context: None,
        hashes_prompts: false,
        site: Site(block),
        passages_optional: false,
        lower_sites: Vec::new(),
        per_token: None,
        span,
        answer_fraction: 1.0,
        network,
        calibration: Calibration { slope: 1.0, intercept: 0.0 },
        combination: Some(combination).filter(|it| !it.terms.is_empty()),
        questions: Default::default(),
    };
    Probe::new(settings, tensors).unwrap()
}

fn log_prob_probe(engine: &Engine) -> Probe {
    probe(engine, ProbeSpan::Answer, 1, &["log_prob.mean", "log_prob.entropy"])
}

/// Options of every kind. Hot samples often meet a stop token.
fn generations(engine: &Engine) -> Vec<Generation> {
    let (greedy, hot) =
        (Generation::default().max_tokens(5), Generation::default().temperature(9.0));
    vec![
        greedy.clone(),
        greedy.clone().max_tokens(1),
        hot.clone().max_tokens(9).top_p(0.8).seed(3),
        greedy.clone().probe(&probe(engine, ProbeSpan::Question, 0, &[])).max_risk(0.5),
        greedy.clone().probe(&probe(engine, ProbeSpan::Answer, 0, &[])),
        greedy.clone().probe(&probe(engine, ProbeSpan::Response, 1, &[])),
        hot.max_tokens(7).probe(&log_prob_probe(engine)),
        greedy.probe(&probe(engine, ProbeSpan::Answer, 1, &["matrix_entropy"])),
    ]
}

/// Prompts of few distinct tokens, so that many share a prefix with an earlier one.
fn prompt(rng: &mut Rng) -> Vec<u32> {
    (0..rng.u32(2..9)).map(|at| 10 + rng.u32(..=at / 2)).collect()
}

fn run_to_the_end(scheduler: &mut Scheduler) -> Vec<Event> {
    std::iter::from_fn(|| (!scheduler.is_idle()).then(|| scheduler.step())).flatten().collect()
}

#[derive(Clone, Debug)]
enum Work {
    Generate(Vec<u32>, Generation),
    Score(Vec<u32>, Spec),
}

impl Work {
    fn submit(&self, scheduler: &mut Scheduler) -> Ticket {
        match self {
            Self::Generate(prompt, it) => scheduler.generate(&Request::tokens(prompt.clone()), it),
            Self::Score(tokens, spec) => scheduler.score(&Request::tokens(tokens.clone()), spec),
        }
        .unwrap()
    }

    /// Its events under this ticket, on a scheduler that has nothing else.
    fn alone(&self, engine: &Engine, ticket: Ticket) -> Vec<Event> {
        let mut scheduler = Scheduler { tickets: ticket.0 - 1, ..engine.scheduler() };
        self.submit(&mut scheduler);
        run_to_the_end(&mut scheduler)
    }
}

/// Each request that was submitted, its events, and whether it was cancelled.
type History = BTreeMap<Ticket, (Work, Vec<Event>, bool)>;

/// Submits and cancels between the steps, with so little room that requests wait and slots are
/// used again.
fn busy_history(engine: &Engine, scheduler: &mut Scheduler, count: usize) -> History {
    busy_history_after(&[], engine, scheduler, count)
}

/// Does what [`busy_history`] does, with prompts that all have this start.
fn busy_history_after(
    start: &[u32],
    engine: &Engine,
    scheduler: &mut Scheduler,
    count: usize,
) -> History {
    let prompt = |rng: &mut Rng| [start, &prompt(rng)].concat();
    let (rng, generations, mut history) =
        (&mut Rng::with_seed(1), generations(engine), History::new());
    let specs = [Spec::default(), Spec::default().layers([0]).probe(&log_prob_probe(engine))];
    while history.len() < count || !scheduler.is_idle() {
        for _ in 0..rng.usize(..3).min(count - history.len()) {
            let work = match rng.usize(..5) {
                0 => Work::Score(prompt(rng), rng.choice(&specs).unwrap().clone()),
                _ => Work::Generate(prompt(rng), rng.choice(&generations).unwrap().clone()),
            };
            history.insert(work.submit(scheduler), (work, Vec::new(), false));
        }
        if let Some((&ticket, (_, events, is_cancelled))) =
            history.iter_mut().nth_back(rng.usize(..12))
            && rng.usize(..4) == 0
        {
            let is_last = |it: &Event| !matches!(it, Event::Token { .. } | Event::Risk { .. });
            let is_open = !*is_cancelled && !events.iter().any(is_last);
            assert_eq!(scheduler.cancel(ticket), is_open);
            *is_cancelled |= is_open;
        }
        for event in scheduler.step() {
            let (_, events, is_cancelled) = history.get_mut(&event.ticket()).unwrap();
            assert!(!*is_cancelled, "{event:?}");
            events.push(event);
        }
    }
    history
}

fn cramped(engine: &Engine, runs_ahead: bool) -> Scheduler<'_> {
    // A slot of this model takes 1 KiB.
    let key_budget = 64 << 10;
    Scheduler::new(engine, Tuning { answers: 6, key_budget, runs_ahead, ..engine.pass.tuning() })
}

fn assert_equal_to_alone(engine: &Engine, history: History) {
    for (ticket, (work, events, is_cancelled)) in history {
        let alone = work.alone(engine, ticket);
        let expected = if is_cancelled { &alone[..events.len()] } else { &alone };
        assert_eq!(events, expected, "{work:?}");
    }
}

#[test]
fn requests_that_join_and_leave_get_the_bytes_that_they_give_alone() {
    let engine = engine(Device::Cpu);
    for runs_ahead in [false, true] {
        let history = busy_history(&engine, &mut cramped(&engine, runs_ahead), 150);
        let cut_short = history
            .values()
            .filter(|(_, events, is_cancelled)| *is_cancelled && !events.is_empty());
        assert!(cut_short.count() > 3);
        assert_equal_to_alone(&engine, history);
    }
}

#[test]
fn answers_that_begin_to_reason_wait_for_room_and_lose_nothing() {
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/reasoner");
    let engine = Engine::builder(model).device(Device::Cpu).load().unwrap();
    // Six answers fit, but only one with its reasoning.
    let generation = Generation::default().max_tokens(3).max_reasoning_tokens(200);
    for runs_ahead in [false, true] {
        let mut scheduler = cramped(&engine, runs_ahead);
        for question in ["a", "b", "c", "d", "e", "f"] {
            scheduler.generate(&Request::messages([("user", question)]), &generation).unwrap();
        }
        let events = run_to_the_end(&mut scheduler);
        // The tokens from "Q" to "7" are those of the reasoning, and no two answers have them at once.
        let is_reasoning = |event: &&Event| match event {
            Event::Token { token, .. } => {
                ["Q", "?", "7"].contains(&&*engine.detokenize(&[*token]).unwrap())
            }
            _ => false,
        };
        let tickets = events.iter().filter(is_reasoning).map(Event::ticket);
        assert!(tickets.is_sorted());
        let answers = Vec::from_iter(events.chunks(1).filter_map(answer_of));
        let texts = answers.iter().map(|answer| (answer.reasoning(), answer.text()));
        assert_eq!(Vec::from_iter(texts), [(Some("Q?\n\n7"), Some("Li")); 6]);
    }
}

#[test]
fn long_answers_take_their_room_in_parts_and_get_the_risk_of_score() {
    let engine = engine(Device::Cpu);
    let generation = Generation { endless: true, ..Generation::default() };
    let generation = generation.max_tokens(300).probe(&log_prob_probe(&engine));
    let prompts = [[5, 6], [7, 8]];
    for runs_ahead in [false, true] {
        // Both have room for their first 256 tokens, but not for all 300.
        let tuning = Tuning { key_budget: 660 << 10, runs_ahead, ..engine.pass.tuning() };
        let mut scheduler = Scheduler::new(&engine, tuning);
        for prompt in prompts {
            scheduler.generate(&Request::tokens(prompt), &generation).unwrap();
        }
        let events = run_to_the_end(&mut scheduler);
        assert_ne!(events[0].ticket(), events[1].ticket());
        for (prompt, answer) in prompts.iter().zip(events.chunks(1).filter_map(answer_of)) {
            // Scoring gives the log-probabilities of one pass, without a cache.
            let whole = Request::tokens([prompt, answer.tokens()].concat()).response_start(2);
            let spec = Spec::default().statistics([]).probe(generation.probe.as_ref().unwrap());
            assert_eq!(answer.tokens().len(), 300);
            assert_eq!(answer.risk(), engine.score(&whole, &spec).unwrap().risk());
        }
    }
}

#[test]
fn step_that_runs_out_of_memory_loses_only_time() {
    let engine = engine(Device::Cpu);
    for runs_ahead in [false, true] {
        let mut scheduler = cramped(&engine, runs_ahead);
        let (mut steps, mut count) = (engine.pass.steps(), 0);
        scheduler.decoding.steps = Box::new(move |plan| {
            count += 1;
            if count < 14 { steps(plan) } else { Err(Error::OutOfMemory("planted".into())) }
        });
        assert_equal_to_alone(&engine, busy_history(&engine, &mut scheduler, 40));
    }
}

#[test]
fn usual_limits_return_after_a_shortage() {
    let engine = engine(Device::Cpu);
    let mut scheduler = engine.scheduler();
    scheduler.decoding.steps = Box::new(|_| Err(Error::OutOfMemory("planted".into())));
    let work = Work::Generate(vec![10, 11], Generation::default().max_tokens(1));
    let mut answers_by_step = || {
        (0..4).for_each(|_| _ = work.submit(&mut scheduler));
        let steps = std::iter::from_fn(|| (!scheduler.is_idle()).then(|| scheduler.step()));
        // Each answer is a token and a result.
        Vec::from_iter(steps.map(|events| events.len() / 2))
    };
    // The step after the failed one has at most half its members, and half its cache.
    let after_shortage = answers_by_step();
    assert_eq!((after_shortage[0], after_shortage.iter().sum()), (0, 4));
    assert!(after_shortage.iter().all(|&answers| answers <= 2), "{after_shortage:?}");
    assert_eq!(answers_by_step(), [4]);
}

#[test]
fn emptying_the_cache_for_a_scoring_pass_loses_only_time() {
    let engine = engine(Device::Cpu);
    let generation = Generation::default().max_tokens(3).probe(&log_prob_probe(&engine));
    let work = Work::Generate(vec![10, 11, 12], generation);
    for steps in 0..7 {
        let mut scheduler = cramped(&engine, true);
        let ticket = work.submit(&mut scheduler);
        let mut events = Vec::from_iter((0..steps).flat_map(|_| scheduler.step()));
        scheduler.decoding.restart();
        events.extend(run_to_the_end(&mut scheduler));
        assert_eq!(events, work.alone(&engine, ticket));
    }
}

fn answer_of(events: &[Event]) -> Option<&Answer> {
    if let Some(Event::Answered { answer, .. }) = events.last() { Some(answer) } else { None }
}

/// Checks that the events tell each answer, and that its risk is the one that `score` gives. It
/// returns the number of those risks.
fn assert_risks_are_those_of_score(engine: &Engine, history: &History) -> usize {
    let mut risks = 0;
    for (work, events, _) in history.values() {
        let (Work::Generate(prompt, generation), Some(answer)) = (work, answer_of(events)) else {
            continue;
        };
        let tokens = events.iter().filter_map(|event| match *event {
            Event::Token { token, .. } => Some(token),
            _ => None,
        });
        assert!(tokens.eq(answer.tokens().iter().copied()));
        let Some(probe) = &generation.probe else { continue };
        let told = &events[if probe.reads_answer() { events.len() - 2 } else { 0 }];
        assert!(matches!(*told, Event::Risk { risk, .. } if Some(risk) == answer.risk()));

        let stops = engine.stops().unwrap();
        let said = answer.tokens().iter().filter(|token| !stops.contains(token));
        let record = Request::tokens(Vec::from_iter(prompt.iter().chain(said).copied()));
        let spec = Spec::default().statistics([]).probe(probe);
        let scores = engine.score(&record.response_start(prompt.len()), &spec).unwrap();
        assert_eq!(answer.risk(), scores.risk(), "{work:?}");
        risks += 1;
    }
    risks
}

#[test]
fn events_tell_the_answer_and_its_risk_is_the_one_that_score_gives() {
    let engine = engine(Device::Cpu);
    let history = busy_history(&engine, &mut engine.scheduler(), 100);
    assert!(assert_risks_are_those_of_score(&engine, &history) > 20);
    let mut answers = history.values().filter_map(|(_, events, _)| answer_of(events));
    assert!(answers.any(|answer| answer.answered_by() == AnsweredBy::Nobody));
}

#[test]
fn answer_that_may_be_withheld_shows_no_token() {
    let engine = engine(Device::Cpu);
    let generation =
        Generation::default().max_tokens(3).probe(&log_prob_probe(&engine)).max_risk(0.0);
    let events = Work::Generate(vec![10, 11], generation).alone(&engine, Ticket(1));
    assert!(matches!(events[..], [Event::Risk { .. }, Event::Answered { .. }]), "{events:?}");
    assert_eq!(answer_of(&events).unwrap().text(), None);
}

/// The rows that each of these questions takes, one after the other on one scheduler.
fn rows_of(engine: &Engine, questions: &[(&[u32], &Generation)]) -> Vec<usize> {
    let rows = &AtomicUsize::new(0);
    let (mut scheduler, mut steps) = (engine.scheduler(), engine.pass.steps());
    scheduler.decoding.steps = Box::new(move |plan| {
        rows.fetch_add(plan.rows(), Relaxed);
        steps(plan)
    });
    let count = |&(prompt, generation): &(&[u32], &Generation)| {
        Work::Generate(prompt.into(), generation.clone()).submit(&mut scheduler);
        assert_eq!(answer_of(&run_to_the_end(&mut scheduler)).unwrap().tokens().len(), 4);
        rows.swap(0, Relaxed)
    };
    questions.iter().map(count).collect()
}

#[test]
fn risk_takes_one_more_row_and_a_recent_prompt_takes_none() {
    let engine = engine(Device::Cpu);
    let (plain, prompt) = (Generation::default().max_tokens(4), Vec::from_iter(20..50));
    let (probed, other) =
        (plain.clone().probe(&log_prob_probe(&engine)), [&prompt[..28], &[7, 8]].concat());
    // Only the probe needs the row of an answer's last token.
    assert_eq!(rows_of(&engine, &[(&prompt, &plain), (&other, &plain)]), [30 + 3, 2 + 3]);
    assert_eq!(rows_of(&engine, &[(&prompt, &probed), (&other, &probed)]), [30 + 4, 2 + 4]);
}

/// Compares each answer with the one that the CPU gives alone, and returns their number.
fn assert_agrees_with_the_cpu(cpu: &Engine, history: History) -> usize {
    let mut compared = 0;
    for (ticket, (work, events, _)) in history {
        let alone = work.alone(cpu, ticket);
        let Some((actual, expected)) = answer_of(&events).zip(answer_of(&alone)) else {
            continue;
        };
        assert_eq!(actual.tokens(), expected.tokens());
        let [actual, expected] = [actual, expected].map(|it| it.risk().unwrap_or(-1.0));
        assert!((actual - expected).abs() < 1e-4, "{actual}, not {expected}");
        compared += 1;
    }
    compared
}

#[test]
fn simulated_cuda_gives_the_cpus_tokens_and_risks() {
    let body = || {
        let (cpu, gpu) = (engine(Device::Cpu), engine(Device::Cuda(0)));
        let history = busy_history(&gpu, &mut cramped(&gpu, true), 24);
        assert!(assert_agrees_with_the_cpu(&cpu, history) > 10);
    };
    simulate(&[], body).assert_finished();
}

/// A server makes its scheduler on one thread, and steps it on another.
#[test]
fn scheduler_can_move_to_another_thread() {
    let engine = engine(Device::Cpu);
    let mut scheduler = engine.scheduler();
    let work = Work::Generate(vec![10, 11], Generation::default().max_tokens(2));
    let ticket = work.submit(&mut scheduler);
    let events = std::thread::scope(|it| it.spawn(move || run_to_the_end(&mut scheduler)).join());
    assert_eq!(events.unwrap(), work.alone(&engine, ticket));
}
