//! The experiments on made-up answers, whose figures are known by construction.

use std::collections::BTreeMap;
use std::iter::repeat_n;

use gramlens_probe::{Marks, Pooling, Score};

use super::ablations::Ablations;
use super::comparison::{Sampled, Second};
use super::cost::{ModelSize, Tokens};
use super::data::{Answer, Gatherer};
use super::figures::Figures;
use super::*;

const WIDTH: usize = 16;
const BLOCKS: usize = 2;

struct Forgetful;

impl Memory for Forgetful {
    fn fit(&self, _: serde_json::Value, make: &dyn Fn() -> Result<Fit>) -> Result<Fit> {
        make()
    }
}

fn study(data: &Data) -> Study<'_> {
    Study { data, memory: &Forgetful, seed: 0 }
}

/// This is a made-up answer with its scores, by their paths in a result. Any other is 0.
struct Made {
    answer: Answer,
    scores: Vec<(&'static str, f64)>,
    /// These are the prompt's states at each block, then the response's.
    states: Vec<f32>,
}

/// Makes an answer. The odd ones are wrong, and nothing shows it.
fn made(number: usize) -> Made {
    let answer = Answer {
        set: 0,
        number,
        question: String::new(),
        group: number,
        hash: format!("text {number}"),
        wrong: number % 2 == 1,
        digest: 0,
        tokens: Tokens::new(&Marks { question: 0..3, response: 3..5 }, 6),
    };
    let mut rng = fastrand::Rng::with_seed(number as u64 + 1);
    Made {
        answer,
        scores: Vec::new(),
        states: (0..2 * BLOCKS * WIDTH).map(|_| rng.f32()).collect(),
    }
}

fn gather(all: impl IntoIterator<Item = Made>) -> Data {
    let model = ModelSize { width: WIDTH, blocks: BLOCKS, row_flops: 5000.0, head_flops: 700.0 };
    let mut gatherer = Gatherer::new(model, |pooling, span, width| {
        assert_eq!(pooling, Pooling::Last);
        span[span.len() - width..].into()
    });
    for Made { answer, scores, states } in all {
        let values = |score: Score| {
            let value = scores.iter().find(|it| it.0 == String::from(score)).map_or(0.0, |it| it.1);
            repeat_n(Some(value), if score.has_layers() { BLOCKS } else { 1 })
        };
        gatherer.push(answer, Score::all().flat_map(values).collect(), &states).unwrap();
    }
    gatherer.finish().unwrap()
}

fn auroc(data: &Data, learner: &Learner) -> f64 {
    let all = data.of_set(0, usize::MAX);
    let scored = study(data).score(learner, &data.folds(&all, 0).unwrap()).unwrap();
    let mut figures = Figures::default();
    figures.judge(&Default::default(), data, &scored, &all);
    figures.of("", "auroc")[0].estimate.value
}

#[test]
fn each_untrained_baseline_reads_its_own_score_in_its_own_direction() {
    for (method, path, of_wrong) in [
        (PERPLEXITY, "log_prob.mean", -1.0),
        ("least log-probability", "log_prob.min", -1.0),
        ("token entropy", "log_prob.entropy", 1.0),
        ("hidden score", "hidden_score", 1.0),
        ("matrix entropy", "matrix_entropy", 1.0),
        ("attention score", "attention_score", 1.0),
        ("length", "", 0.0),
        (SEMANTIC_ENTROPY, "", 0.0),
        (EIGEN_SCORE, "", 0.0),
    ] {
        // Too few to train on. The first question has no label, but has its samples.
        let data = gather((1..17).map(made).map(|mut it| {
            it.scores.extend(it.answer.wrong.then_some((path, of_wrong)));
            it.answer.tokens.total += usize::from(it.answer.wrong && method == "length");
            it
        }));
        let sampled = (0..17).map(|number| {
            let score = |name| Some(f64::from(method == name && number % 2 == 1));
            let (semantic_entropy, eigen_score) = (score(SEMANTIC_ENTROPY), score(EIGEN_SCORE));
            Sampled { semantic_entropy, eigen_score, tokens: 20 }
        });
        let mut figures = Figures::default();
        let methods =
            study(&data).methods((0, ""), &Vec::from_iter(sampled), &mut figures).unwrap();
        study(&data).compare(&methods, 0, &mut figures);
        assert_eq!(figures.of("main", "auroc").len(), 9);
        for it in figures.of("main", "auroc") {
            let wanted = if it.place.method == method { 1.0 } else { 0.5 };
            assert_eq!(it.estimate.value, wanted, "{} beside {method}", it.place.method);
        }
    }
}

#[test]
fn only_the_learners_that_may_read_a_sign_find_it() {
    let learners = [
        Learner::QUESTION,
        Learner::ANSWER,
        Learner::features(false, true, false),
        Learner::features(false, false, true),
        Learner::BagOfWords,
    ];
    let signs: [fn(&mut Made); 5] = [
        |it| it.states[WIDTH] += 9.0,
        |it| it.states[BLOCKS * WIDTH] += 9.0,
        |it| it.scores.push(("log_prob.min", -1.0)),
        |it| it.scores.push(("normalized.hidden_score", 1.0)),
        |it| it.answer.question = "hard".into(),
    ];
    for (own, sign) in signs.iter().enumerate() {
        let mut all = Vec::from_iter((0..100).map(made));
        all.iter_mut().filter(|it| it.answer.wrong).for_each(sign);
        let data = gather(all);
        // The next one's sign lies elsewhere.
        let [found, missed] = [own, own + 1].map(|at| auroc(&data, &learners[at % 5]));
        assert!(found > 0.99 && missed < 0.7, "{own}: {found} and {missed}");
    }
}

#[test]
fn none_of_the_answer_is_the_prompt_alone_though_its_last_token_has_merged() {
    // Every state of the span shows the label, as a merged token's would.
    let data = gather((0..60).map(made).map(|mut it| {
        it.states.extend([f32::from(it.answer.wrong); 5 * WIDTH]);
        it
    }));
    let mut figures = Figures::default();
    let (_, run) = Ablations::ALL.into_iter().find(|it| it.0.starts_with("fraction")).unwrap();
    run(&Ablations::new(study(&data), "", usize::MAX).unwrap(), &mut figures).unwrap();
    let aurocs = Vec::from_iter(figures.of("fraction", "auroc").iter().map(|it| it.estimate.value));
    assert!(aurocs[0] < 0.75 && aurocs[1..] == [1.0; 5], "{aurocs:?}");
}

#[test]
fn repeated_questions_give_a_probe_nothing_to_remember() {
    // So few questions that a line through their states parts any labels.
    let repeat = |at: usize| {
        let mut it = made(at % 24);
        (it.answer.number, it.answer.group) = (at, at);
        it
    };
    let found = auroc(&gather((0..120).map(repeat)), &Learner::COMBINED);
    assert!(found < 0.75, "{found}");
}

#[test]
fn question_is_known_by_its_id_within_a_set_and_by_its_text_anywhere() {
    let names = [
        (0, 1, "Who?"),
        (0, 2, "Why?"),
        // It joins those two.
        (0, 1, "Why?"),
        (0, 3, "How?"),
        (1, 1, "When?"),
        (1, 2, "How?"),
    ];
    let data = gather(names.iter().enumerate().map(|(at, &(set, id, text))| {
        let mut it = made(at);
        (it.answer.set, it.answer.group, it.answer.hash) = (set, id, text.into());
        it
    }));
    assert_eq!(data.labels(&Vec::from_iter(0..6)).questions.of, [0, 0, 0, 1, 2, 1]);
    assert_eq!(data.against_others(data.of_set(0, usize::MAX)).test, [4]);
}

#[test]
fn routing_pays_for_the_riskiest_questions_first() {
    let data = gather((0..10).map(made).map(|mut it| {
        it.scores.push(("log_prob.mean", -f64::from(it.answer.wrong)));
        it
    }));
    let seconds = BTreeMap::from_iter((0..10).map(|at| (at, Second { wrong: false, flops: 1e9 })));
    let mut figures = Figures::default();
    let methods = study(&data).methods((0, ""), &[], &mut figures).unwrap();
    study(&data).route(&methods, &seconds, &mut figures);
    let [accuracies, costs] = ["accuracy", "flops"].map(|metric| figures.of("routing", metric));
    // Three rows of the question and two of the response; logits for those two and for the stop.
    let own = 5.0 * data.model.row_flops + 3.0 * data.model.head_flops;
    for routed in 0..=10 {
        assert_eq!(accuracies[routed].estimate.value, (5 + routed).min(10) as f64 / 10.0);
        assert_eq!(costs[routed].estimate.value, own + routed as f64 * 1e8);
    }
}
