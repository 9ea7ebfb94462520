use fastrand::Rng;
use serde::Deserialize;

use super::model::CONSTANTS;
use super::regression::Features;
use super::*;

const WIDTH: usize = 6;
const BLOCKS: [usize; 4] = [2, 3, 4, 5];
const PLANTED: usize = 2;

const LINEAR: Network = Network::Linear { pooling: Pooling::Last };
const TRANSFORMER: Network = Network::Transformer { width: 64, layers: 1 };

fn mlp() -> Network {
    Network::Mlp { pooling: Pooling::Last, hidden: vec![8, 8] }
}

/// Draws nearly normal noise of variance 1.
fn noise(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| (0..12).map(|_| rng.f32()).sum::<f32>() - 6.0).collect()
}

/// A third of the answers are right. At one layer, a feature of the wrong ones is `shift` higher,
/// so that the best AUROC of one token is Φ(shift / √2).
fn planted(count: usize, most_tokens: usize, shift: f32) -> (States, Vec<bool>) {
    let (mut rng, mut collector) =
        (Rng::with_seed(7), Collector::new(BLOCKS.into(), WIDTH, 1 << 20));
    let wrong: Vec<_> = (0..count).map(|at| at % 3 > 0).collect();
    for &wrong in &wrong {
        let layer = rng.usize(1..=most_tokens) * WIDTH;
        let mut values = noise(&mut rng, BLOCKS.len() * layer);
        let signal = values[PLANTED * layer..][..layer].iter_mut().step_by(WIDTH);
        signal.for_each(|value| *value += shift * f32::from(wrong));
        collector.push(&Vec::from_iter(values.iter().map(|it| 50.0 * it + 300.0))).unwrap();
    }
    (collector.finish().unwrap(), wrong)
}

fn each_alone(states: &States, wrong: Vec<bool>) -> Examples<'_> {
    Examples::new(states, wrong, Questions::new(0..states.records()))
}

fn trained(examples: &Examples, network: &Network, folds: Option<usize>, seed: u64) -> Trained {
    train(examples, Some(network), None, folds, seed, &|_| {}).unwrap()
}

#[test]
fn linear_weights_equal_scikit_learns() {
    #[derive(Deserialize)]
    struct Stored {
        rows: Vec<Vec<f32>>,
        wrong: Vec<bool>,
        fits: Vec<Fit>,
    }
    #[derive(Deserialize)]
    struct Fit {
        c: f64,
        weight: Vec<f32>,
        bias: f32,
    }
    let json = include_str!("../../../../tests/data/probes/regression.json");
    let Stored { rows, wrong, fits } = serde_json::from_str(json).unwrap();
    let rows: Vec<_> = rows.iter().map(Vec::as_slice).collect();
    for Fit { c, weight, bias } in fits {
        let tensors = linear::fit_at(Features::new(&rows).unwrap(), &wrong, c).unwrap();
        let length = weight.iter().map(|it| it * it).sum::<f32>().sqrt();
        for (got, want) in tensors["head.0.weight"].iter().zip(&weight) {
            assert!((got - want).abs() < 1e-3 * length, "at C = {c}: {got}, not {want}");
        }
        assert!((tensors["head.0.bias"][0] - bias).abs() < 1e-3, "at C = {c}");
    }
}

#[test]
fn every_parameter_gets_a_gradient() {
    let deep = Network::Transformer { width: 64, layers: 2 };
    for (network, tokens) in [(LINEAR, 1), (mlp(), 1), (deep, 4)] {
        let (states, wrong) = planted(4, tokens, 1.0);
        let inputs = each_alone(&states, wrong.clone()).inputs(0);
        let start = descent::initial(&network, WIDTH, &inputs, &wrong, &mut Rng::with_seed(1));
        let model = Model::new(&network, WIDTH, &start).unwrap();
        let found =
            descent::gradients(&model, &inputs, &wrong, &[0, 1, 2, 3], <[_]>::to_vec).unwrap();
        for name in network.tensors(WIDTH).keys().filter(|name| !CONSTANTS.contains(&&***name)) {
            let gradient = found.get(&model.parameters[name]).unwrap().flatten_all().unwrap();
            let values = gradient.to_vec1::<f32>().unwrap();
            assert!(values.iter().all(|it| it.is_finite()), "{name}");
            assert!(values.iter().any(|it| it.abs() > 1e-6), "{name} has no gradient");
        }
    }
}

#[test]
fn batch_of_several_passes_has_the_mean_of_their_gradients() {
    let (states, wrong) = planted(1500, 1, 1.0);
    let inputs = each_alone(&states, wrong.clone()).inputs(PLANTED);
    let start = descent::initial(&LINEAR, WIDTH, &inputs, &wrong, &mut Rng::with_seed(1));
    let (model, all) = (Model::new(&LINEAR, WIDTH, &start).unwrap(), Vec::from_iter(0..1500));
    assert_eq!(model.passes(&inputs, all.clone()).len(), 2);
    let found = descent::gradients(&model, &inputs, &wrong, &all, <[_]>::to_vec).unwrap();
    let got = found.get(&model.parameters["head.0.bias"]).unwrap().to_vec1::<f32>().unwrap()[0];
    let pairs = model.predict(&inputs).unwrap().into_iter().zip(wrong);
    let want = calibrate::mean(pairs.map(|(it, wrong)| calibrate::logistic(it) - f64::from(wrong)));
    assert!((f64::from(got) - want).abs() < 1e-6, "{got}, not {want}");
}

#[test]
fn linear_probe_finds_a_planted_signal_at_its_layer_and_is_calibrated() {
    let (states, wrong) = planted(600, 1, 2.0);
    let examples = each_alone(&states, wrong);
    let Trained { fitted, held_out, seen, auroc, .. } = trained(&examples, &LINEAR, Some(2), 0);
    assert_eq!((fitted.layer, held_out.len(), seen.len()), (PLANTED, 600, 600));
    assert!((auroc.value - 0.921).abs() < 0.03, "{auroc:?}");
    // By Bayes' rule, for normal classes 2 apart at odds of 2 to 1.
    let truth = |at| 2f64.ln() + 2.0 * (f64::from(states.get(at, PLANTED)[0] - 300.0) / 50.0 - 1.0);
    let risks = fitted.risks(&examples).unwrap().into_iter().enumerate();
    let error = calibrate::mean(risks.map(|(at, it)| (it - calibrate::logistic(truth(at))).abs()));
    assert!(error < 0.04, "{error}");
}

#[test]
fn mlp_learns_what_no_line_can() {
    let (mut rng, mut collector) = (Rng::with_seed(3), Collector::new(vec![0], WIDTH, 1 << 20));
    let mut example = |_| {
        let pair = noise(&mut rng, 2);
        collector.push(&pair.repeat(WIDTH / 2)).unwrap();
        pair[0] * pair[1] > 0.0
    };
    let wrong = (0..200).map(&mut example).collect();
    let states = collector.finish().unwrap();
    let examples = each_alone(&states, wrong);
    let wide = Network::Mlp { pooling: Pooling::Last, hidden: vec![16] };
    let [linear, mlp] = [LINEAR, wide].map(|it| trained(&examples, &it, None, 0).auroc.value);
    assert!(linear < 0.75 && mlp > 0.9, "{linear}, {mlp}");
}

#[test]
fn transformer_finds_a_planted_signal_and_is_kept_as_it_was_measured() {
    let (states, wrong) = planted(40, 2, 5.0);
    let Trained { fitted, held_out, seen, auroc, .. } =
        trained(&each_alone(&states, wrong), &TRANSFORMER, None, 0);
    assert_eq!((fitted.layer, held_out.len(), seen.len()), (PLANTED, 8, 32));
    assert!(held_out.iter().all(|record| !seen.contains(record)));
    assert!(auroc.value > 0.9, "{auroc:?}");
}

#[test]
fn shuffled_labels_give_chance_and_about_the_base_rate() {
    let (states, mut wrong) = planted(600, 1, 2.0);
    Rng::with_seed(1).shuffle(&mut wrong);
    let examples = each_alone(&states, wrong);
    let Trained { fitted, auroc, .. } = trained(&examples, &LINEAR, Some(3), 0);
    assert!(auroc.interval[0] < 0.5 && 0.5 < auroc.interval[1], "{auroc:?}");
    let risks = fitted.risks(&examples).unwrap();
    assert!(calibrate::mean(risks.iter().map(|risk| (risk - 2.0 / 3.0).abs())) < 0.05);
}

/// A split by record would put copies on both sides, and 48 features would learn them by heart.
#[test]
fn answers_to_one_question_stay_on_one_side() {
    let (mut rng, mut collector) = (Rng::with_seed(5), Collector::new(vec![0], 48, 1 << 20));
    for _ in 0..40 {
        let values = noise(&mut rng, 48);
        (0..3).for_each(|_| collector.push(&values).unwrap());
    }
    let (states, wrong) = (collector.finish().unwrap(), Vec::from_iter((0..120).map(|at| at < 60)));
    let apart = trained(&each_alone(&states, wrong.clone()), &LINEAR, Some(3), 0).auroc;
    let together = Examples::new(&states, wrong, Questions::new((0..120).map(|at| at / 3)));
    let together = trained(&together, &LINEAR, Some(3), 0).auroc;
    assert!(apart.value > 0.85 && together.interval[0] < 0.5, "{apart:?}, {together:?}");
}

#[test]
fn seed_decides_every_number() {
    let (states, wrong) = planted(30, 1, 2.0);
    let examples = each_alone(&states, wrong);
    let numbers = |seed| {
        let fitted = Fitted::new(&examples, Some(&mlp()), seed, &|_| {}).unwrap();
        (fitted.tensors, fitted.calibration)
    };
    assert_eq!(numbers(1), numbers(1));
    assert_ne!(numbers(1), numbers(2));
}

#[test]
fn constant_states_give_the_base_rate() {
    let mut collector = Collector::new(vec![0, 1], WIDTH, 1 << 20);
    (0..40).for_each(|_| collector.push(&[3.0; 2 * WIDTH]).unwrap());
    let states = collector.finish().unwrap();
    let examples = each_alone(&states, (0..40).map(|at| at < 10).collect());
    for network in [LINEAR, mlp()] {
        let Trained { fitted, auroc, .. } = trained(&examples, &network, None, 0);
        assert_eq!(auroc.value, 0.5);
        assert!((fitted.risks(&examples).unwrap()[0] - 0.25).abs() < 0.06);
    }
}
