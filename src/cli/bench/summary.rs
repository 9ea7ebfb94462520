//! A benchmark's figures, for programs and for people.

use std::fmt;

use indicatif::BinaryBytes;
use serde::Serialize;

use super::measure::Figures;
use crate::terminal::printable;

#[derive(Serialize)]
pub(super) struct Summary<T> {
    pub model: String,
    pub device: String,
    pub precision: String,
    #[serde(flatten)]
    pub figures: T,
}

impl<T: fmt::Display> fmt::Display for Summary<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, device, precision, figures } = self;
        write!(f, "{:<20}{}, {precision}, on {device}\n{figures}", "model", printable(model))
    }
}

#[derive(Serialize)]
pub(super) struct Scoring {
    #[serde(flatten)]
    pub figures: Figures,
    /// This is the CPU's best rate of f32 multiply-adds, from registers alone.
    pub peak_flops_per_second: Option<f64>,
}

impl fmt::Display for Scoring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let it = &self.figures;
        let mut line = |name: &str, value: String| writeln!(f, "{name:<20}{value}");
        let gigaflops = |rate: f64| format!("{:.0} GFLOP/s", rate / 1e9);
        let saved = 100.0 * (1.0 - it.rows as f64 / it.tokens as f64);

        line("requests", format!("{}, of {} tokens with their variants", it.requests, it.tokens))?;
        line("rows", format!("{}: sharing saves {saved:.0} %", it.rows))?;
        line("requests a second", format!("{:.2}", it.requests_per_second))?;
        line("rows a second", format!("{:.0}", it.rows_per_second))?;
        line("achieved", gigaflops(it.flops_per_second))?;
        line("one request alone", format!("{:.1} ms", 1e3 * it.latency_seconds))?;
        line("overhead", format!("{:.1} % for the statistics", 100.0 * it.overhead))?;
        for (place, peak) in [("host", it.peak_host_bytes), ("device", it.peak_device_bytes)] {
            if let Some(bytes) = peak {
                line(&format!("peak {place} memory"), BinaryBytes(bytes as u64).to_string())?;
            }
        }
        let linear = it.batch.linear_flops_per_second;
        let beside = self.peak_flops_per_second.map(|peak| {
            format!(", {:.2} times the f32 peak of {}", linear / peak, gigaflops(peak))
        });
        line("weight products", gigaflops(linear) + &beside.unwrap_or_default())?;

        line("first batch", format!("{} requests, {} rows", it.batch.requests, it.batch.rows))?;
        let total: f64 = it.batch.stage_seconds.values().sum();
        it.batch.stage_seconds.iter().try_for_each(|(stage, seconds)| {
            let share = 100.0 * seconds / total;
            line(&format!("  {stage}"), format!("{:9.2} ms {share:5.1} %", 1e3 * seconds))
        })
    }
}
