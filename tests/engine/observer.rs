//! What an observer promises a host beyond its numbers, which tests/oracle checks.

use std::ptr::null_mut;

use gramlens::{
    Attention, Device, Element, Error, Observed, Observer, ObserverBuilder, Probe, Scores, Segment,
    Span, Spec, Statistic, View,
};
use half::{bf16, f16};

use crate::harness::simulate;

const WIDTH: usize = 16;

/// Two blocks, with two query heads of width 4 and one key head.
fn builder(spec: &Spec) -> ObserverBuilder {
    Observer::builder(2, WIDTH).heads(2, 1, 4).spec(spec)
}

/// The state at position p is p + 1 times the unit vector p, and all logits are 0.
fn states(position: usize, count: usize) -> Vec<f32> {
    let row =
        |p: usize| (0..WIDTH).map(move |at| if at == p % WIDTH { p as f32 + 1.0 } else { 0.0 });
    (position..position + count).flat_map(row).collect()
}

fn block(
    observer: &mut Observer,
    layer: usize,
    position: usize,
    count: usize,
) -> Result<(), Error> {
    let zeros = vec![0f32; 8 * count];
    let keys = View::strided(&zeros, &[count, 1, 4], &[8, 4, 1])?;
    observer.attention(layer, &Attention::new(View::new(&zeros, &[count, 2, 4])?, keys))?;
    observer.states(layer, &View::new(&states(position, count), &[count, WIDTH])?)
}

fn run(observer: &mut Observer, segment: Segment, position: usize, count: usize) {
    observer.begin(&[segment]).unwrap();
    (0..2).for_each(|layer| block(observer, layer, position, count).unwrap());
    observer.end().unwrap();
}

fn step(observer: &mut Observer, id: u64, position: usize, count: usize) {
    run(observer, Segment::new(id, 0..count, position), position, count);
}

fn score(observer: &mut Observer, request: Observed) -> Result<Scores, Error> {
    observer.score(&[request])?.remove(0)
}

/// Row p has the squared norm (p + 1)², and gives itself the attention 1 / (p + 1).
#[track_caller]
fn assert_span(observer: &mut Observer, id: u64, span: std::ops::Range<usize>) {
    let scores = score(observer, Observed::new(id)).unwrap();
    let mean = span.clone().map(|p| (p as f64 + 1.0).ln()).sum::<f64>() / span.len() as f64;
    for (statistic, want) in
        [(Statistic::HiddenScore, 2.0 * mean), (Statistic::AttentionScore, -mean)]
    {
        for got in scores.values(statistic).unwrap() {
            assert!((got.unwrap() - want).abs() < 1e-5, "{statistic:?}: {got:?}, not {want}");
        }
    }
    assert_eq!(scores.token_count(), span.end);
}

#[track_caller]
fn assert_usage<T: std::fmt::Debug>(result: Result<T, Error>, part: &str) {
    assert!(matches!(&result, Err(Error::Usage(it)) if it.contains(part)), "{result:?}");
}

#[track_caller]
fn assert_refused(result: Result<Scores, Error>, part: &str) {
    assert!(matches!(&result, Err(Error::Request(it)) if it.contains(part)), "{result:?}");
}

#[test]
fn calls_out_of_order_are_refused_and_change_nothing() {
    let observer = &mut builder(&Spec::default()).build().unwrap();
    assert_usage(block(observer, 0, 0, 3), "outside a step");
    assert_usage(observer.end(), "none has begun");
    assert_usage(observer.begin(&[]), "needs a segment");
    assert_usage(score(observer, Observed::new(1)), "no sequence 1");
    step(observer, 1, 0, 3);
    assert_usage(observer.begin(&[Segment::new(2, 0..1, 0), Segment::new(1, 1..2, 2)]), "truncate");
    assert_usage(observer.truncate(2, 0), "no sequence 2");
    assert_usage(observer.fork(1, 2, 4), "has 3 positions");
    assert_usage(observer.fork(1, 1, 2), "already");
    assert_usage(observer.log_probs(1, 1, &[0.0], Some(&[])), "as many entropies");
    assert_usage(observer.begin(&[Segment::new(1, 0..1, usize::MAX)]), "limit");

    observer.begin(&[Segment::new(1, 0..2, 3)]).unwrap();
    assert_usage(observer.begin(&[Segment::new(2, 0..1, 0)]), "during a step");
    assert_usage(observer.score(&[]), "during a step");
    assert_usage(observer.remove(1), "during a step");
    assert_usage(block(observer, 2, 3, 2), "no layer 2");
    block(observer, 1, 3, 2).unwrap();
    assert_usage(block(observer, 1, 3, 2), "already");
    assert_usage(observer.end(), "taken back");
    assert_span(observer, 1, 0..3);
    step(observer, 1, 3, 2);
    assert_span(observer, 1, 0..5);
}

#[test]
fn views_of_another_shape_or_device_are_refused() {
    let values = [0f32; 6 * WIDTH];
    assert_usage(View::new(&values, &[5, WIDTH]), "do not have the shape");
    assert_usage(View::strided(&values, &[6, WIDTH], &[WIDTH + 1, 1]), "reaches past");
    assert_usage(View::strided(&values, &[2, 2], &[usize::MAX, 1]), "reaches past");
    assert_usage(View::strided(&values, &[2, 2], &[1]), "no tensor");
    // SAFETY: no observer reads these: each is refused, here or for its device.
    let raw = |device, address| unsafe {
        View::from_raw(device, address, Element::F32, &[6, WIDTH], &[WIDTH, 1])
    };
    assert_usage(raw(Device::Cpu, null_mut()), "no address");
    assert_usage(raw(Device::Cpu, values.as_ptr().wrapping_byte_add(2).cast()), "no address");

    let observer = &mut builder(&Spec::default()).with_log_sum_exp().build().unwrap();
    observer.begin(&[Segment::new(1, 2..5, 0)]).unwrap();
    let view = |shape: &[usize]| View::new(&values[..shape.iter().product()], shape).unwrap();
    assert_usage(
        observer.states(0, &raw(Device::Cuda(0), values.as_ptr().cast()).unwrap()),
        "cuda:0",
    );
    assert_usage(observer.states(0, &view(&[WIDTH, 6])), "not [rows, 16]");
    assert_usage(observer.states(0, &view(&[4, WIDTH])), "have 4 rows");
    assert_usage(observer.states(0, &view(&[2, 3, WIDTH])), "run into the next");
    assert_usage(observer.states_sum(0, &view(&[6, WIDTH]), &view(&[5, WIDTH])), "have 5 rows");
    let attention = Attention::new(view(&[6, 2, 4]), view(&[6, 1, 4]));
    assert_usage(observer.attention(0, &attention), "needs its log-sum-exp");
    let attention = attention.log_sum_exp(view(&[6, 2]));
    assert_usage(observer.attention(0, &attention.clone().window(0)), "window of 0");
    observer.attention(0, &attention).unwrap();
}

#[test]
fn host_memory_that_is_called_a_gpus_is_refused_on_the_simulator() {
    let body = || {
        // SAFETY: null stands for the primary context and the default stream.
        let builder = unsafe { builder(&Spec::default()).cuda(0, null_mut(), null_mut()) };
        let (observer, values) = (&mut builder.build().unwrap(), states(0, 1));
        observer.begin(&[Segment::new(1, 0..1, 0)]).unwrap();
        assert_usage(observer.states(0, &View::new(&values, &[1, WIDTH]).unwrap()), "on cpu");
        let address = values.as_ptr().cast();
        // SAFETY: the observer asks the driver about the address, and reads nothing.
        let view =
            unsafe { View::from_raw(Device::Cuda(0), address, Element::F32, &[1, WIDTH], &[0, 1]) };
        assert_usage(observer.states(0, &view.unwrap()), "memory");
    };
    simulate(&[], body).assert_finished();
}

#[test]
fn shapes_and_specs_that_cannot_be_observed_are_refused() {
    assert_usage(Observer::builder(0, 8).build(), "no model has 0 layers");
    assert_usage(Observer::builder(2, 8).build(), "needs the model's heads");
    assert_usage(Observer::builder(2, 8).heads(3, 2, 4).build(), "3 query heads");
    assert_usage(Observer::builder(2, 8).heads(1, 1, 512).build(), "wider than 256");
    for spec in [Spec::default().layers([2]), Spec::default().statistics([])] {
        assert!(matches!(builder(&spec).build(), Err(Error::Spec(_))));
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/probes/linear.safetensors");
    let spec = Spec::default().probe(&Probe::load(path).unwrap());
    assert!(matches!(builder(&spec).build(), Err(Error::Probe(_))));
}

#[test]
fn halves_are_read_as_their_values() {
    let spec = Spec::default().statistics([Statistic::HiddenScore]).layers([1]);
    let (observer, values) = (&mut builder(&spec).build().unwrap(), states(0, 3));
    let brains: Vec<_> = values.iter().map(|&it| bf16::from_f32(it)).collect();
    let halves: Vec<_> = values.iter().map(|&it| f16::from_f32(it)).collect();
    assert!(observer.reads_states(1) && !observer.reads_states(0) && !observer.reads_attention(1));
    observer.begin(&[Segment::new(1, 0..3, 0)]).unwrap();
    let [first, second] = [View::new(&brains, &[3, WIDTH]), View::new(&halves, &[1, 3, WIDTH])];
    observer.states_sum(1, &first.unwrap(), &second.unwrap()).unwrap();
    observer.end().unwrap();
    let got = score(observer, Observed::new(1)).unwrap().values(Statistic::HiddenScore).unwrap()[0];
    assert!((got.unwrap() - 2.0 * 48f64.ln() / 3.0).abs() < 1e-9, "{got:?}");
}

#[test]
fn rows_that_were_never_shown_are_an_error_and_not_a_score_over_fewer() {
    let observer = &mut builder(&Spec::default()).build().unwrap();
    step(observer, 1, 4, 3);
    assert_refused(score(observer, Observed::new(1)), "positions 0..4");

    let hidden = Spec::default().statistics([Statistic::HiddenScore]);
    let observer = &mut builder(&hidden).build().unwrap();
    step(observer, 1, 0, 2);
    step(observer, 1, 4, 3);
    assert_refused(score(observer, Observed::new(1)), "lacks the rows");

    // A cached prompt does no harm to the statistics of a response.
    let observer = &mut builder(&hidden.span(Span::Response)).build().unwrap();
    step(observer, 1, 4, 3);
    assert_refused(score(observer, Observed::new(1)), "response's start");
    assert_refused(score(observer, Observed::new(1).response(3..7)), "lacks the rows");
    assert_refused(score(observer, Observed::new(1).response(5..8)), "7 positions so far");
    let scores = score(observer, Observed::new(1).response(6..7)).unwrap();
    assert!((scores.values(Statistic::HiddenScore).unwrap()[0].unwrap() - 49f64.ln()).abs() < 1e-9);
}

#[test]
fn sequence_past_the_budget_fails_alone_and_removed_rows_are_reused() {
    // A row is 2 × (16 states, 2 diagonals, 4 of a key) floats.
    let observer = &mut builder(&Spec::default()).budget(10 * 2 * 22 * 4).build().unwrap();
    for id in 0..20 {
        step(observer, id, 0, 6);
        step(observer, 100, 0, 5);
        let results = observer.score(&[Observed::new(100), Observed::new(id)]).unwrap();
        assert!(matches!(&results[..], [Err(Error::OutOfMemory(_)), Ok(_)]), "{results:?}");
        // A fork takes no rows, and keeps those that it shares.
        observer.fork(id, 200, 4).unwrap();
        [id, 100].into_iter().for_each(|id| observer.remove(id).unwrap());
        step(observer, 200, 4, 5);
        assert_span(observer, 200, 0..9);
        observer.remove(200).unwrap();
    }
}

#[test]
fn room_of_a_long_prompts_keys_goes_to_a_later_response() {
    // A position's keys take 32 bytes, and a row of the response 144 more.
    let observer =
        &mut builder(&Spec::default().span(Span::Response)).budget(3200).build().unwrap();
    for _ in 0..3 {
        for (id, prompt, len) in [(1, 90, 91), (2, 1, 15)] {
            run(observer, Segment::new(id, 0..len, 0).response_start(prompt), 0, len);
            assert_span(observer, id, prompt..len);
            observer.remove(id).unwrap();
        }
    }
}

#[test]
fn sequence_is_scored_up_to_an_end_and_stays_whole() {
    let observer = &mut builder(&Spec::default()).build().unwrap();
    step(observer, 1, 0, 5);
    step(observer, 2, 0, 3);
    assert_eq!(score(observer, Observed::new(1).end(3)), score(observer, Observed::new(2)));
    assert_eq!([1, 3].map(|id| observer.positions(id)), [Some(5), None]);
}

#[test]
fn only_the_responses_rows_are_kept_if_its_start_is_known() {
    let spec = Spec::default().statistics([Statistic::HiddenScore]).span(Span::Response);
    let observer = &mut builder(&spec).budget(3 * 2 * WIDTH * 4).build().unwrap();
    run(observer, Segment::new(1, 0..1000, 0).response_start(998), 0, 1000);
    step(observer, 1, 1000, 1);
    let got = score(observer, Observed::new(1)).unwrap().values(Statistic::HiddenScore).unwrap()[0];
    assert!((got.unwrap() - 2.0 * (999e3f64 * 1001.0).ln() / 3.0).abs() < 1e-9, "{got:?}");
}

#[test]
fn answers_log_probability_is_normalized_against_its_variants() {
    let observer = &mut builder(&Spec::default().statistics([Statistic::LogProb])).build().unwrap();
    for (id, last) in [(1, -1.0), (2, -3.0), (3, -5.0)] {
        run(observer, Segment::new(id, 0..4, 0).response_start(2), 0, 4);
        assert_refused(score(observer, Observed::new(id)), "no log-probability for position 2");
        observer.log_probs(id, 2, &[-2.0, last], None).unwrap();
    }
    let answered = |id| Observed::new(id).answer(3..4);
    assert_refused(score(observer, answered(1).variants([Observed::new(2)])), "answer's positions");
    let scores = score(observer, answered(1).variants([2, 3].map(answered))).unwrap();
    let whole = scores.log_prob().unwrap();
    assert_eq!((whole.mean(), whole.min()), (-1.5, -2.0));
    assert_eq!(scores.answer_log_prob().unwrap().mean(), -1.0);
    assert_eq!(scores.normalized_log_prob(), Some(3.0));
    assert!(scores.warnings().iter().any(|it| it.code() == "no_entropy"));
}

#[test]
fn observer_moves_between_threads() {
    let mut observer = builder(&Spec::default()).build().unwrap();
    step(&mut observer, 1, 0, 3);
    std::thread::spawn(move || {
        step(&mut observer, 1, 3, 1);
        assert_span(&mut observer, 1, 0..4);
    })
    .join()
    .unwrap();
}
