//! Times decoding, and what each probe adds to it.

use std::fmt;

use serde::Serialize;

use super::measure::{median, median_seconds};
use crate::backend::Stage;
use crate::engine::Engine;
use crate::error::Result;
use crate::generation::Generation;
use crate::plan::Wanted;
use crate::probe::{Calibration, Network, Probe, ProbeSpan, Settings, Site};
use crate::request::Request;
use crate::spec::Spec;

/// Its fields are keys of `bench --generate --json`, which docs/performance.md defines.
#[derive(Serialize)]
pub(super) struct Figures {
    questions: usize,
    new_tokens: usize,
    tokens_per_second: f64,
    /// This is `None` if the difference of the two times is not above zero.
    decoding_tokens_per_second: Option<f64>,
    first_token_seconds: f64,
    token_flops: f64,
    probes: Vec<ProbeCost>,
}

#[derive(Serialize)]
struct ProbeCost {
    architecture: &'static str,
    parameters: usize,
    tokens: usize,
    flops: f64,
    share_of_token_flops: f64,
    seconds: f64,
    /// This is its share of the time of a pass that scores the request, up to its deepest block.
    share_of_pass: f64,
    /// An answer probe comes after the last token.
    first_token_growth: Option<f64>,
}

/// Makes a question probe of each architecture, as `train` makes them by default, with random
/// weights.
pub(super) fn random_probes(engine: &Engine) -> Result<Vec<Probe>> {
    let rng = &mut fastrand::Rng::with_seed(0);
    let probe = |network: Network| {
        let tensors = network.tensors(engine.description.width).into_iter().map(|(name, shape)| {
            let amplitude = (shape[shape.len() - 1] as f32).sqrt().recip();
            let values = (0..shape.iter().product()).map(|_| amplitude * (rng.f32() - 0.5));
            (name, values.collect())
        });
        let tensors = tensors.collect();
        let settings = Settings {
            model: engine.identity(),
            template: None,
            opening: None,
            context: None,
            hashes_prompts: false,
            site: Site(engine.layer_count() * 2 / 3),
            passages_optional: false,
            lower_sites: Vec::new(),
            per_token: None,
            span: ProbeSpan::Question,
            answer_fraction: 1.0,
            network,
            calibration: Calibration { slope: 1.0, intercept: 0.0 },
            combination: None,
            questions: Default::default(),
        };
        Probe::new(settings, tensors)
    };
    Network::defaults().into_iter().map(probe).collect()
}

fn generate(
    engine: &Engine,
    questions: &[Request],
    tokens: usize,
    probe: Option<&Probe>,
) -> Result<()> {
    let generation = Generation { endless: true, probe: probe.cloned(), ..Generation::default() };
    let answers = engine.generate(questions, &generation.max_tokens(tokens))?;
    answers.into_iter().try_for_each(|answer| answer.map(drop))
}

/// Measures the times for one request alone, and for its question.
fn probe_cost(
    engine: &Engine,
    (request, question): (&Request, &Request),
    probe: &Probe,
    token_flops: f64,
    seconds: f64,
) -> Result<ProbeCost> {
    let (alone, network) = (std::slice::from_ref(question), &probe.settings().network);
    let (first_token, with_probe) =
        (|| generate(engine, alone, 1, None), || generate(engine, alone, 1, Some(probe)));
    with_probe()?;
    let times =
        (!probe.reads_answer()).then(|| median_seconds(seconds, [&first_token, &with_probe]));

    let spec = Spec::default().statistics([]).probe(probe);
    let request = match (probe.reads_answer(), request.is_answered()) {
        (false, _) => question.clone(),
        (true, true) => request.clone(),
        (true, false) => question.answered("It is not known.", None),
    };
    let spec = spec.widened(engine.layer_count())?;
    let encoded = engine.encode_all(vec![Ok(request)], &spec)?.remove(0)?;
    let tokens = encoded.probed.as_ref().map_or(0, |probed| probed.sequence.span.len());
    let plan =
        engine.plan(&[encoded], &Wanted::new(&spec, engine.layer_count())?, engine.pass.tuning());
    let passes = (0..3).map(|_| engine.pass.time(plan.clone())).collect::<Result<Vec<_>>>()?;
    let shares = passes.iter().map(|stages| stages[&Stage::Probe] / stages.values().sum::<f64>());
    let flops = network.flops(probe.settings().blocks().count() * engine.description.width, tokens);
    Ok(ProbeCost {
        architecture: network.architecture(),
        parameters: probe.0.tensors.values().map(Vec::len).sum(),
        tokens,
        flops,
        share_of_token_flops: flops / token_flops,
        seconds: median(passes.iter().map(|stages| stages[&Stage::Probe]).collect()),
        share_of_pass: median(shares.collect()),
        first_token_growth: times.transpose()?.map(|[without, with]| with / without - 1.0),
    })
}

/// Times decoding. There is at least one request, and each one's prompt gets exactly `new_tokens` tokens.
pub(super) fn measure(
    engine: &Engine,
    requests: &[Request],
    new_tokens: usize,
    probes: &[Probe],
    seconds: f64,
) -> Result<Figures> {
    let mut questions = requests.to_vec();
    questions.iter_mut().for_each(|question| _ = question.drop_response());
    let run = |count: usize, tokens| generate(engine, &questions[..count], tokens, None);
    let (count, model) = (questions.len(), &engine.description);
    run(1, 2)?;
    let both = |seconds| median_seconds(seconds, [&|| run(count, new_tokens), &|| run(count, 1)]);
    let [whole, prompts] = match both(seconds)? {
        // On a busy machine a few short runs can hide the decoding in their noise.
        [whole, prompts] if whole <= prompts => both(seconds + 1.0)?,
        times => times,
    };
    let [first_token_seconds] = median_seconds(seconds / 4.0, [&|| run(1, 1)])?;
    let token_flops = model.row_flops(model.blocks.len()) + model.head_flops();
    let cost =
        |probe| probe_cost(engine, (&requests[0], &questions[0]), probe, token_flops, seconds);
    let decoded = (count * (new_tokens - 1)) as f64;
    Ok(Figures {
        questions: count,
        new_tokens,
        tokens_per_second: (count * new_tokens) as f64 / whole,
        decoding_tokens_per_second: (whole > prompts).then(|| decoded / (whole - prompts)),
        first_token_seconds,
        token_flops,
        probes: probes.iter().map(cost).collect::<Result<_>>()?,
    })
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |name: &str, value: String| writeln!(f, "{name:<20}{value}");
        line("questions", format!("{}, with {} new tokens each", self.questions, self.new_tokens))?;
        line("tokens a second", format!("{:.1}, prompts included", self.tokens_per_second))?;
        if let Some(rate) = self.decoding_tokens_per_second {
            line("decoding alone", format!("{rate:.1} tokens a second"))?;
        }
        line("first token", format!("{:.1} ms, alone", 1e3 * self.first_token_seconds))?;
        line("one token", format!("{:.0} MFLOP", self.token_flops / 1e6))?;
        self.probes.iter().try_for_each(|probe| {
            let ProbeCost { architecture, share_of_token_flops: share, seconds, .. } = probe;
            let growth = probe.first_token_growth.map(|growth| {
                let [own, growth] =
                    [seconds / self.first_token_seconds, growth].map(|it| 100.0 * it);
                format!(", or {own:.3} % of the first token's time ({growth:+.1} % by the clock)")
            });
            let cost =
                format!("{:.5} % of a token's FLOPs; {:.3} ms", 100.0 * share, 1e3 * seconds);
            line(
                &format!("{architecture} probe"),
                cost + &growth.unwrap_or_else(|| {
                    format!(", or {:.3} % of its pass", 100.0 * probe.share_of_pass)
                }),
            )
        })
    }
}
