//! Times an engine on a list of requests.

use std::time::Instant;

use indexmap::IndexMap;
use serde::Serialize;

use crate::backend::Stage;
use crate::engine::Engine;
use crate::error::Result;
use crate::plan::Wanted;
use crate::plan::batching::BatchSize;
use crate::request::Request;
use crate::sequence::Encoded;
use crate::spec::Spec;

/// Its fields are the keys of `bench --json`, which docs/performance.md defines.
#[derive(Serialize)]
pub(super) struct Figures {
    pub requests: usize,
    pub tokens: usize,
    pub rows: usize,
    pub requests_per_second: f64,
    pub rows_per_second: f64,
    pub flops_per_second: f64,
    pub latency_seconds: f64,
    pub batch: BatchFigures,
    pub overhead: f64,
    pub peak_host_bytes: Option<usize>,
    pub peak_device_bytes: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct BatchFigures {
    pub requests: usize,
    pub rows: usize,
    pub stage_seconds: IndexMap<&'static str, f64>,
    pub linear_flops_per_second: f64,
}

pub(super) fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Runs the works in turn until `seconds` have passed, and gives each one's median time.
pub(super) fn median_seconds<const N: usize>(
    seconds: f64,
    works: [&dyn Fn() -> Result<()>; N],
) -> Result<[f64; N]> {
    let (started, mut times) = (Instant::now(), [const { Vec::new() }; N]);
    loop {
        for (work, times) in works.iter().zip(&mut times) {
            let start = Instant::now();
            work()?;
            times.push(start.elapsed().as_secs_f64());
        }
        if started.elapsed().as_secs_f64() >= seconds {
            return Ok(times.map(median));
        }
    }
}

/// Returns the batches that an engine makes of these requests.
fn batches<'a>(requests: &'a [Encoded], wanted: &Wanted, rows: usize) -> Vec<&'a [Encoded]> {
    let mut tally = BatchSize::default();
    let is_last = |request: &Encoded| {
        tally.add(request, wanted);
        tally.reaches(rows).then(|| tally = BatchSize::default()).is_some()
    };
    requests.split_inclusive(is_last).collect()
}

/// Returns the most memory that the process has had resident, if the system tells.
fn peak_host_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(kibibytes.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

/// Times scoring. `encoded` holds the `requests` as tokens, and is not empty. Each timing repeats
/// for `seconds`.
pub(super) fn measure(
    engine: &Engine,
    requests: &[Request],
    encoded: &[Encoded],
    spec: &Spec,
    seconds: f64,
) -> Result<Figures> {
    let (tuning, wanted) = (engine.pass.tuning(), Wanted::new(spec, engine.layer_count())?);
    let nothing = Wanted { blocks: vec![wanted.depth() - 1], ..Wanted::default() };
    engine.stream(spec)?;
    let batches = batches(encoded, &wanted, tuning.batch_rows);
    let rows: usize = batches.iter().map(|it| engine.plan(it, &wanted, tuning).rows()).sum();
    let [full, bare] = [&wanted, &nothing].map(|wanted| engine.plan(batches[0], wanted, tuning));
    let pass = |plan| engine.pass.start(std::sync::Arc::clone(plan))?().map(drop);
    let score =
        |requests| engine.score_all(requests, spec)?.into_iter().try_for_each(|it| it.map(drop));

    pass(&full)?;
    let [all] = median_seconds(seconds, [&|| score(requests)])?;
    let [latency_seconds] = median_seconds(seconds / 4.0, [&|| score(&requests[..1])])?;
    // A small difference between two times needs several rounds, even where a batch is slow.
    let rounds = if seconds > 0.0 { seconds.max(6.0 * all / batches.len() as f64) } else { 0.0 };
    let [with, without] = median_seconds(rounds, [&|| pass(&full), &|| pass(&bare)])?;
    let stages = engine.pass.time(full.clone())?;

    let row_flops = engine.description.row_flops(wanted.depth());
    Ok(Figures {
        requests: requests.len(),
        tokens: encoded.iter().flat_map(|it| &it.sequences).map(|it| it.tokens.len()).sum(),
        rows,
        requests_per_second: requests.len() as f64 / all,
        rows_per_second: rows as f64 / all,
        flops_per_second: rows as f64 * row_flops / all,
        latency_seconds,
        batch: BatchFigures {
            requests: batches[0].len(),
            rows: full.rows(),
            linear_flops_per_second: full.rows() as f64 * row_flops / stages[&Stage::Linear],
            stage_seconds: stages.into_iter().map(|(stage, time)| (stage.name(), time)).collect(),
        },
        overhead: with / without - 1.0,
        peak_host_bytes: peak_host_bytes(),
        peak_device_bytes: engine.pass.peak_bytes(),
    })
}
