//! A request's result does not depend on its company.

use fastrand::Rng;
use gramlens::{Device, Error, Precision, Request, Span, Spec, Statistic};
use rayon::prelude::*;

use crate::{MODEL, load, request, score_all};

/// Enough rows for several batches and chunks, with spans on both sides of the width.
fn mixed_requests() -> Vec<Request> {
    let rng = &mut Rng::with_seed(1);
    let mut requests: Vec<_> = (0..40).map(|at| request(rng, 5 + 4 * at, at as u32 % 7)).collect();
    requests.push(requests[10].clone());
    requests
}

#[test]
fn cpu_gives_the_same_bytes_alone_shuffled_and_on_any_number_of_threads() {
    let requests = mixed_requests();
    let response = Spec::default().span(Span::Response).ridge(0.001);
    for (precision, spec) in [(Precision::Exact, Spec::default()), (Precision::Fast, response)] {
        let engine = load(MODEL, Device::Cpu, precision);
        let alone: Vec<_> = requests.iter().map(|it| engine.score(it, &spec).unwrap()).collect();
        for threads in [1, 5] {
            let mut pairs: Vec<_> = requests.iter().cloned().zip(alone.clone()).collect();
            Rng::with_seed(threads as u64).shuffle(&mut pairs);
            let (shuffled, expected): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            assert!(pool.install(|| score_all(&engine, &shuffled, &spec)) == expected);
        }
    }
}

#[test]
fn tasks_of_the_thread_pool_can_share_an_engine() {
    let (engine, spec) = (load(MODEL, Device::Cpu, Precision::Exact), Spec::default());
    let requests = &mixed_requests()[..16];
    let shared: Vec<_> = requests.par_iter().map(|it| engine.score(it, &spec).unwrap()).collect();
    assert!(shared == score_all(&engine, requests, &spec));
}

#[test]
fn chosen_layers_and_statistics_are_those_of_a_whole_pass() {
    let engine = load(MODEL, Device::Cpu, Precision::Exact);
    for length in [20, 100] {
        let (request, all) =
            (request(&mut Rng::with_seed(2), length, 3), Spec::default().ridge(0.1));
        let whole = engine.score(&request, &all).unwrap();
        for statistic in
            [Statistic::HiddenScore, Statistic::MatrixEntropy, Statistic::AttentionScore]
        {
            let part = engine.score(&request, &all.clone().statistics([statistic]).layers([1]));
            let part = part.unwrap();
            assert_eq!(part.layers(), [1]);
            assert_eq!(part.values(statistic).unwrap(), &whole.values(statistic).unwrap()[1..2]);
            assert_eq!(
                part.normalized(statistic),
                Some(&whole.normalized(statistic).unwrap()[1..2])
            );
            assert!(part.warnings().is_empty());
        }
    }
}

#[test]
fn bad_request_loses_no_other() {
    let (engine, spec) = (load(MODEL, Device::Cpu, Precision::Exact), Spec::default());
    let good = request(&mut Rng::with_seed(3), 12, 2);
    let requests = [Request::tokens([]), good.clone(), Request::tokens([320]), good.clone()];
    let results = engine.score_all(&requests, &spec).unwrap();
    for pair in results.chunks(2) {
        assert!(matches!(pair[0], Err(Error::Request(_))));
        assert_eq!(pair[1], Ok(engine.score(&good, &spec).unwrap()));
    }
    assert_eq!(results.len(), 4);
    assert_eq!(engine.score_all(&[], &spec), Ok(vec![]));
    assert!(matches!(engine.score(&good, &spec.layers([3])), Err(Error::Spec(_))));
}

#[test]
fn request_with_too_many_rows_is_refused() {
    let engine = load(MODEL, Device::Cpu, Precision::Exact);
    let request = Request::tokens([0; 1024]).variants((1..=256).map(|token| [token; 1024]));
    let refusal = engine.score(&request, &Spec::default()).unwrap_err().to_string();
    assert!(refusal.contains("263168") && refusal.contains("262144"), "{refusal}");
}
