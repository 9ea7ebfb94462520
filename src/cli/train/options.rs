//! The options that say which probe to train, and on which states.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use gramlens_fit::train::Workload;

use crate::cli::Usage;
use crate::cli::arguments::one_of;
use crate::probe::{
    DEFAULT_BLOCKS, DEFAULT_HIDDEN_LAYERS, DEFAULT_POOLING, DEFAULT_WIDTH, Network, Pooling,
    ProbeSpan, Score,
};
use crate::study::training::{Layer, Recipe};
use crate::terminal;

const POOLINGS: [(&str, Pooling); 4] = [
    ("last", Pooling::Last),
    ("mean", Pooling::Mean),
    ("max", Pooling::Max),
    ("pca", Pooling::Pca),
];
const SPANS: [(&str, ProbeSpan); 3] = [
    ("question", ProbeSpan::Question),
    ("answer", ProbeSpan::Answer),
    ("response", ProbeSpan::Response),
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Architecture {
    Linear,
    Mlp,
    Transformer,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Feature {
    States,
    LogProb,
    Geometry,
}

#[derive(Args)]
#[command(next_help_heading = "Probe")]
pub(super) struct ProbeArguments {
    /// Train a token probe on "wrong_spans": it gives a risk for each word and each sentence too
    #[arg(long)]
    per_token: bool,

    /// What the risk is made of, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "states", ignore_case = true)]
    features: Vec<Feature>,

    /// The network that reads the states
    #[arg(long, default_value = "linear", ignore_case = true)]
    arch: Architecture,

    #[arg(long, ignore_case = true, value_parser = one_of(POOLINGS), help = pooling_help())]
    pooling: Option<Pooling>,

    /// What the probe reads: the question, the question and its answer, or the response alone
    #[arg(long, default_value = "answer", ignore_case = true, value_parser = one_of(SPANS))]
    span: ProbeSpan,

    /// The share of the answer's tokens that it reads, from the start [default: 1]
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = fraction)]
    answer_fraction: Option<f64>,

    /// The block to read, from 0; auto chooses by cross-validation
    #[arg(long, value_name = "N|auto", default_value = "auto", allow_negative_numbers = true)]
    #[arg(value_parser = layer)]
    layer: Layer,

    /// The width of an mlp, or of a transformer in steps of 64 [default: 256]
    #[arg(long, value_name = "N")]
    width: Option<usize>,

    /// The hidden layers of an mlp [default: 3], or the blocks of a transformer [default: 4]
    #[arg(long, value_name = "N")]
    depth: Option<u8>,
}

impl ProbeArguments {
    /// Checks the options, and tells the user of those that have no effect.
    pub fn recipe(&self) -> Result<Recipe> {
        for (differs, option) in [
            (self.features != [Feature::States], "features"),
            (self.arch != Architecture::Linear, "arch"),
            (self.pooling.is_some(), "pooling"),
            (self.span == ProbeSpan::Question, "span"),
            (self.answer_fraction.is_some(), "answer-fraction"),
        ] {
            let complaint = format!(
                "a token probe is linear, and reads the states of each token of the answer: leave out --{option}"
            );
            ensure!(!(self.per_token && differs), Usage(complaint));
        }
        Ok(Recipe {
            per_token: self.per_token,
            network: self.network()?,
            reads_states: self.reads_states(),
            scores: self.scores(),
            span: self.span,
            reach: self.reach(),
            layer: self.layer,
        })
    }

    fn reads_states(&self) -> bool {
        self.features.contains(&Feature::States)
    }

    /// Returns the statistics that join the probe's logit.
    fn scores(&self) -> Vec<Score> {
        let feature =
            |score: &Score| if score.has_layers() { Feature::Geometry } else { Feature::LogProb };
        Score::all().filter(|score| self.features.contains(&feature(score))).collect()
    }

    fn network(&self) -> Result<Network> {
        use Architecture::{Linear, Mlp, Transformer};
        let is_question = self.span == ProbeSpan::Question;
        ensure!(
            self.scores().is_empty() || self.reach() == Some(1.0),
            Usage("log_prob and geometry read the whole answer: leave out --span and --answer-fraction".into())
        );
        for (is_idle, option, cause) in [
            (self.pooling.is_some() && self.arch == Transformer, "pooling", "arch transformer"),
            (self.width.is_some() && self.arch == Linear, "width", "arch linear"),
            (self.depth.is_some() && self.arch == Linear, "depth", "arch linear"),
            (self.answer_fraction.is_some() && is_question, "answer-fraction", "span question"),
        ] {
            if is_idle {
                terminal::say(format_args!("--{option} has no effect with --{cause}"));
            }
        }
        // With the last state alone, the span `response` would be the same as `answer`.
        let is_response = self.span == ProbeSpan::Response && !self.per_token;
        let usual = if is_response { Pooling::Mean } else { DEFAULT_POOLING };
        let (pooling, width) = (self.pooling.unwrap_or(usual), self.width.unwrap_or(DEFAULT_WIDTH));
        let depth = |default| self.depth.map_or(default, usize::from);
        let network = match self.arch {
            Linear => Network::Linear { pooling },
            Mlp => Network::Mlp { pooling, hidden: vec![width; depth(DEFAULT_HIDDEN_LAYERS)] },
            Transformer => Network::Transformer { width, layers: depth(DEFAULT_BLOCKS) },
        };
        network.check().map_err(Usage)?;
        Workload::LEAST.check(&network)?;
        Ok(network)
    }

    /// Returns the same share as [`Settings::reach`](crate::probe::Settings::reach).
    fn reach(&self) -> Option<f64> {
        (self.span != ProbeSpan::Question).then_some(self.answer_fraction.unwrap_or(1.0))
    }
}

fn pooling_help() -> String {
    let default = POOLINGS.iter().find(|(_, it)| *it == DEFAULT_POOLING).map_or("", |it| it.0);
    format!(
        "How linear and mlp make one vector of the span's states [default: {default}, or mean with --span response]"
    )
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    let valid = |share: &f64| *share > 0.0 && *share <= 1.0;
    text.parse().ok().filter(valid).ok_or("give a number above 0 and up to 1, as in 0.25")
}

fn layer(text: &str) -> Result<Layer, &'static str> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(Layer::Auto);
    }
    text.parse().map(Layer::Block).map_err(|_| "give one layer from 0 up, or auto")
}
