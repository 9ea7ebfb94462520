use fastrand::Rng;

use super::ridge::{PENALTIES, Sums};
use super::*;
use crate::train::logistic;

const WIDTH: usize = 8;

fn normal(rng: &mut Rng) -> f32 {
    (0..12).map(|_| rng.f32()).sum::<f32>() - 6.0
}

/// A fifth of the tokens are wrong, which moves one feature of each layer by its `shifts`. Another
/// feature is constant, and all have a large mean.
fn draw(rng: &mut Rng, shifts: [f32; 3]) -> (Answer, Vec<f32>) {
    let count = rng.usize(2..12);
    let tokens: Vec<_> =
        (0..count).map(|_| Token::new(rng.u32(..30), f32::NAN, rng.f32() < 0.2)).collect();
    let mut states = Vec::new();
    for (shift, token) in shifts.iter().flat_map(|shift| tokens.iter().map(move |it| (shift, it))) {
        let mut state = [0; WIDTH].map(|_| normal(rng));
        (state[0], state[1]) = (state[0] + shift * f32::from(token.is_wrong()), 0.0);
        states.extend(state.map(|it| it + 1000.0));
    }
    (Answer { tokens, sentences: vec![[0, count / 2], [count / 2, count]] }, states)
}

fn answers(drawn: &[(Answer, Vec<f32>)]) -> Answers {
    let mut answers = Answers::new(vec![3, 5, 7], WIDTH, tempfile::tempfile().unwrap());
    drawn.iter().for_each(|(answer, states)| answers.push(answer, states).unwrap());
    answers
}

fn drawn(seed: u64, count: usize, shifts: [f32; 3]) -> Vec<(Answer, Vec<f32>)> {
    let rng = &mut Rng::with_seed(seed);
    (0..count).map(|_| draw(rng, shifts)).collect()
}

#[test]
fn regression_is_where_the_gradient_of_its_loss_is_zero() {
    let answers = answers(&drawn(1, 200, [1.0; 3]));
    let sums = [0..150, 150..200].map(|it| Sums::new(&answers, &Vec::from_iter(it), 1).unwrap());
    let fit = ridge::fit(&[&sums[0], &sums[1]]).unwrap();
    let mut tokens = Vec::new();
    for record in 0..200 {
        let (inputs, own) =
            (answers.inputs(record, 1).unwrap(), answers.answer(record).unwrap().tokens);
        let token = |at: usize| (inputs.col_as_slice(at).to_vec(), f64::from(own[at].is_wrong()));
        tokens.extend((0..own.len()).map(|at| (token(at), 1.0 / 200.0 / own.len() as f64)));
    }
    let mean = |value: &dyn Fn(&[f64], f64) -> f64| -> f64 {
        tokens.iter().map(|((inputs, label), weight)| weight * value(inputs, *label)).sum()
    };
    for (row, penalty) in PENALTIES.into_iter().enumerate() {
        let predicted = |x: &[f64]| (0..=WIDTH).map(|at| fit[(row, at)] * x[at]).sum::<f64>();
        for at in 0..=WIDTH {
            let variance = mean(&|x, _| x[at] * x[at]) - mean(&|x, _| x[at]).powi(2);
            let pull = penalty * WIDTH as f64 / 200.0 * variance * fit[(row, at)];
            let gradient = mean(&|x, label| (predicted(x) - label) * x[at]) + pull;
            assert!(gradient.abs() < 1e-10, "{gradient} at {at}");
        }
    }
}

#[test]
fn probe_joins_the_layers_that_know_and_each_level_is_calibrated() {
    let shifts = [1.2, 0.0, 1.2];
    let answers = answers(&drawn(2, 1500, shifts));
    let trained = train(&answers, &Questions::new(0..1500), Some(3), 0, &|_| {}).unwrap();
    assert!(trained.blocks.contains(&3) && trained.blocks.contains(&7));
    // Two normal distributions that are 1.2 √2 apart have an AUROC of Φ(1.2).
    let Figures { auroc, controls, counts } = &trained.figures[0];
    assert!((auroc.value - 0.885).abs() < 0.015, "{auroc:?}");
    assert_eq!((*counts, trained.held_out.len()), (answers.counts[0], 1500));
    assert_eq!(Vec::from_iter(controls.iter().map(|it| it.0)), ["position", "token_identity"]);
    assert!(controls.iter().all(|(_, auroc)| (auroc - 0.5).abs() < 0.03), "{controls:?}");

    // In each third of the risks of new answers, as many are wrong as the risks say.
    let (Trained { tensors, calibration, levels, .. }, mut excess) =
        (&trained, [[(0.0, 0.0); 3]; 3]);
    for (answer, states) in drawn(3, 6000, shifts) {
        let count = answer.tokens.len();
        let log_odds = |token: usize| {
            let layers = trained.blocks.iter().map(|block| (block - 3) / 2);
            let input =
                layers.flat_map(|layer| &states[(layer * count + token) * WIDTH..][..WIDTH]);
            let terms = input.zip(&tensors["input.mean"]).zip(&tensors["head.0.weight"]);
            let sum: f32 = terms.map(|((it, mean), weight)| (it - mean) * weight).sum();
            calibration.logit((sum + tensors["head.0.bias"][0]).into())
        };
        let lines = [None, Some(levels.sentence), Some(levels.answer)];
        for ((parts, line), excess) in answer.parts().into_iter().zip(lines).zip(&mut excess) {
            for part in parts {
                let pooled = pooled(part.clone().map(log_odds));
                let risk = logistic(line.map_or(pooled, |it| it.logit(pooled)));
                let (sum, count) = &mut excess[((risk * 3.0) as usize).min(2)];
                (*sum, *count) = (*sum + risk - f64::from(answer.has_wrong(part)), *count + 1.0);
            }
        }
    }
    assert!(excess.iter().flatten().all(|(sum, count)| (sum / count).abs() < 0.08), "{excess:?}");
}

#[test]
fn copies_of_an_answer_teach_nothing_about_its_own_group() {
    // Few answers in many features can be learned by heart, though their labels are noise.
    let rng = &mut Rng::with_seed(4);
    let mut answers = Answers::new(vec![0], 64, tempfile::tempfile().unwrap());
    for group in 0..60 {
        let states = [0; 64].map(|_| normal(rng));
        let answer =
            Answer { tokens: vec![Token::new(group, -1.0, group % 2 == 0)], sentences: Vec::new() };
        (0..6).for_each(|_| answers.push(&answer, &states).unwrap());
    }
    let auroc = |copies: usize| {
        let groups = Questions::new((0..360).map(|at| at / copies));
        train(&answers, &groups, Some(5), 0, &|_| {}).unwrap().figures[0].auroc.value
    };
    assert!(auroc(1) > 0.95 && auroc(6) < 0.7, "{} {}", auroc(1), auroc(6));
}
