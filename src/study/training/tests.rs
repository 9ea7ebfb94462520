//! The pass gives the risk that candle's model gives.

use fastrand::Rng;
use gramlens_fit::auroc::Questions;
use gramlens_fit::train::{Collector, Examples, Fitted, MEMORY_BUDGET, initial};

use crate::probe::{Calibration, Network, Pooling, Probe, ProbeSpan, Settings, Site};
use crate::simulator::simulate;
use crate::study::inputs::pool;
use crate::tap::{Tap, TapSpan};
use crate::{Device, Engine, Request, Spec};

const BLOCK: usize = 1;
const REACH: f64 = 0.7;

fn engine(device: Device) -> Engine {
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/models/llama");
    Engine::builder(model).device(device).load().unwrap()
}

/// Makes requests of several lengths, so that candle pads them. Some share rows in the pass.
fn requests(rng: &mut Rng) -> Vec<Request> {
    let mut tokens: Vec<u32> = (0..320).collect();
    rng.shuffle(&mut tokens);
    let spans = [(0..9, 4), (0..6, 5), (20..22, 1), (30..49, 8), (50..57, 2)];
    spans.map(|(span, start)| Request::tokens(tokens[span].to_vec()).response_start(start)).into()
}

fn networks() -> Vec<Network> {
    let pooled = [Pooling::Last, Pooling::Mean, Pooling::Max, Pooling::Pca].map(|pooling| {
        [Network::Linear { pooling }, Network::Mlp { pooling, hidden: vec![20, 9, 17] }]
    });
    [pooled.as_flattened(), &[Network::Transformer { width: 128, layers: 2 }]].concat()
}

fn assert_risks_equal_the_models(device: Device) {
    let (cpu, engine, mut rng) = (engine(Device::Cpu), engine(device), Rng::with_seed(1));
    let (requests, width) = (requests(&mut rng), cpu.description.width);
    let span = TapSpan::Probed { span: ProbeSpan::Answer, reach: Some(REACH), most: usize::MAX };
    let tap = Some(Tap { blocks: vec![BLOCK], span, pooling: None, log_probs: false });
    let tapped = cpu.score_all(&requests, &Spec { tap, ..Spec::default().statistics([]) }).unwrap();

    for network in networks() {
        let mut collector = Collector::new(vec![BLOCK], width, MEMORY_BUDGET);
        for scores in &tapped {
            let states = scores.as_ref().unwrap().states.as_ref().unwrap();
            let span = Vec::from_iter(states.vectors(0)).concat();
            let pooled = network.pooling().map(|pooling| pool(pooling, &span, width));
            collector.push(&pooled.unwrap_or(span)).unwrap();
        }
        let states = collector.finish().unwrap();
        let examples =
            Examples::new(&states, vec![false; requests.len()], Questions::new(0..requests.len()));

        // No bias is 0 and no norm is 1, so that each tensor matters.
        let mut tensors = initial(&network, width, &examples.inputs(0), &[], &mut rng);
        for (name, shape) in network.tensors(width) {
            let spread =
                if let [_, columns] = shape[..] { (columns as f32).powf(-0.5) } else { 0.2 };
            let values = tensors.get_mut(&name).unwrap().iter_mut();
            values.for_each(|value| {
                *value += spread * ((0..12).map(|_| rng.f32()).sum::<f32>() - 6.0)
            });
        }
        let calibration = Calibration { slope: 1.5, intercept: 0.2 };
        let settings = Settings {
            model: cpu.identity(),
            template: None,
            opening: None,
            context: None,
            hashes_prompts: false,
            site: Site(BLOCK),
            passages_optional: false,
            lower_sites: Vec::new(),
            per_token: None,
            span: ProbeSpan::Answer,
            answer_fraction: REACH,
            network: network.clone(),
            calibration,
            combination: None,
            questions: [].into(),
        };
        let spec =
            Spec::default().statistics([]).probe(&Probe::new(settings, tensors.clone()).unwrap());
        let fitted =
            Fitted { network: network.clone(), layer: 0, tensors, calibration, terms: Vec::new() };
        let wanted = fitted.risks(&examples).unwrap();

        let varies = wanted.iter().any(|risk| (risk - wanted[0]).abs() > 0.02);
        assert!(varies, "{network:?} gives {wanted:?}");
        for (scores, want) in engine.score_all(&requests, &spec).unwrap().into_iter().zip(wanted) {
            let got = scores.unwrap().risk().unwrap();
            assert!((got - want).abs() < 1e-4, "{network:?} gives {got}, not {want}");
        }
    }
}

#[test]
fn risk_on_the_cpu_equals_the_trained_models() {
    assert_risks_equal_the_models(Device::Cpu);
}

#[test]
fn risk_on_the_simulator_equals_the_trained_models() {
    simulate(&[], || assert_risks_equal_the_models(Device::Cuda(0))).assert_finished();
}
