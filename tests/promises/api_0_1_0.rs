//! The Rust API of release 0.1.0. Nothing here runs: a break stops this file from compiling.
//!
//! Each function stands for one type, and gives each of its methods and variants its released
//! signature. A type parameter stands for every argument that the release accepted in its place.

#![allow(dead_code, clippy::type_complexity, clippy::extra_unused_lifetimes)]
// A feature that is gone from the manifest is an unexpected `cfg`.
#![deny(unexpected_cfgs)]

use std::ffi::c_void;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::str::FromStr;

use gramlens::{
    Answer, AnsweredBy, Attention, Device, Element, Engine, EngineBuilder, Error, FinishReason,
    Generation, LogProb, Number, Observed, Observer, ObserverBuilder, Perturb, Precision, Probe,
    Request, Scalar, Scores, Segment, Span, Spec, Statistic, Token, View, Warning,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Compiles only if the type has all these traits.
macro_rules! implements {
    ($type:ty: $($traits:tt)+) => {{
        fn check<T: $($traits)+>() {}
        check::<$type>();
    }};
}

/// The traits that a type has without naming them, and can lose through a private field.
trait AutoTraits: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}

impl<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> AutoTraits for T {}

#[cfg(all(feature = "default", not(all(feature = "cli", feature = "hub"))))]
compile_error!("the default features of release 0.1.0 are `cli` and `hub`");

/// In the release, `cli` and `candle-cuda` each switch on `candle`.
#[cfg(any(feature = "candle", feature = "candle-cuda", feature = "cli"))]
fn candle<'a>() {
    use candle_core::{Device, Tensor};

    let _: fn(ObserverBuilder, &Device) -> Result<ObserverBuilder, Error> =
        ObserverBuilder::candle_device;
    let _: fn(&'a Tensor) -> Result<View<'a>, Error> = TryFrom::try_from;
}

fn scalar() {
    implements!(f32: Scalar);
    implements!(half::bf16: Scalar);
    implements!(half::f16: Scalar);
}

fn answer() {
    let _: fn(&Answer) -> Option<&str> = Answer::text;
    let _: fn(&Answer) -> &[u32] = Answer::tokens;
    let _: fn(&Answer) -> &[f32] = Answer::log_probs;
    let _: fn(&Answer) -> FinishReason = Answer::finish_reason;
    let _: fn(&Answer) -> AnsweredBy = Answer::answered_by;
    let _: fn(&Answer) -> Option<f64> = Answer::risk;
    let _: fn(&Answer) -> bool = Answer::seen_in_training;
    let _: fn(&Answer) -> Option<&str> = Answer::fallback_error;
    let _: fn(&Answer) -> &[Warning] = Answer::warnings;
    implements!(Answer: AutoTraits + Clone + Debug + PartialEq);
}

fn answered_by() {
    let _: AnsweredBy = AnsweredBy::Model;
    let _: AnsweredBy = AnsweredBy::Fallback;
    let _: AnsweredBy = AnsweredBy::Nobody;
    implements!(AnsweredBy: AutoTraits + Copy + Debug + Eq + Serialize);
}

fn attention<'a>() {
    let _: fn(View<'a>, View<'a>) -> Attention<'a> = Attention::new;
    let _: fn(Attention<'a>, f32) -> Attention<'a> = Attention::scale;
    let _: fn(Attention<'a>, usize) -> Attention<'a> = Attention::window;
    let _: fn(Attention<'a>, View<'a>) -> Attention<'a> = Attention::log_sum_exp;
    let _: fn(Attention<'a>, View<'a>) -> Attention<'a> = Attention::log2_sum_exp;
    let _: fn(Attention<'static>) -> Attention<'a> = |longer| longer;
    implements!(Attention: Unpin + Clone + Debug);
}

fn device() {
    let _: Device = Device::Auto;
    let _: Device = Device::Cpu;
    let _: fn(usize) -> Device = Device::Cuda;
    implements!(Device: AutoTraits + Copy + Debug + Default + Eq + Display + FromStr<Err = Error>);
}

fn element() {
    let _: Element = Element::Bf16;
    let _: Element = Element::F16;
    let _: Element = Element::F32;
    implements!(Element: AutoTraits + Copy + Debug + Eq);
}

fn engine<E, Fallback, Receiver, Text>()
where
    E: Display,
    Fallback: FnMut(usize) -> Result<String, E> + Send,
    Receiver: FnMut(usize, Result<Answer, Error>),
    Text: Into<String>,
{
    let _: fn(&Engine, &[Request], &Generation) -> Result<Vec<Result<Answer, Error>>, Error> =
        Engine::generate;
    let _: fn(&Engine, &[Request], &Generation, Fallback, Receiver) -> Result<(), Error> =
        Engine::route::<E>;
    let _: fn(Text) -> EngineBuilder = Engine::builder;
    let _: fn(&Engine) -> Device = Engine::device;
    let _: fn(&Engine) -> usize = Engine::layer_count;
    let _: fn(&Engine, &Request, &Spec) -> Result<Scores, Error> = Engine::score;
    let _: fn(&Engine, &[Request], &Spec) -> Result<Vec<Result<Scores, Error>>, Error> =
        Engine::score_all;
    implements!(Engine: Send + Sync + Unpin + Debug);
}

fn engine_builder<Text, Progress>()
where
    Text: Into<String>,
    Progress: Fn(&str, u64, u64) + Send + Sync + 'static,
{
    let _: fn(EngineBuilder, Device) -> EngineBuilder = EngineBuilder::device;
    let _: fn(EngineBuilder, Precision) -> EngineBuilder = EngineBuilder::precision;
    let _: fn(EngineBuilder, Text) -> EngineBuilder = EngineBuilder::revision;
    let _: fn(EngineBuilder, Text) -> EngineBuilder = EngineBuilder::template;
    let _: fn(EngineBuilder) -> EngineBuilder = EngineBuilder::no_template;
    let _: fn(EngineBuilder, Progress) -> EngineBuilder = EngineBuilder::on_download;
    let _: fn(EngineBuilder) -> Result<Engine, Error> = EngineBuilder::load;
    implements!(EngineBuilder: Send + Sync + Unpin);
}

fn error() {
    let _: fn(String) -> Error = Error::Request;
    let _: fn(String) -> Error = Error::Spec;
    let _: fn(String) -> Error = Error::Model;
    let _: fn(String) -> Error = Error::Probe;
    let _: fn(String) -> Error = Error::Device;
    let _: fn(String) -> Error = Error::OutOfMemory;
    let _: fn(String) -> Error = Error::Usage;
    implements!(Error: AutoTraits + Clone + Eq + std::error::Error);
}

fn finish_reason() {
    let _: FinishReason = FinishReason::Stop;
    let _: FinishReason = FinishReason::Length;
    let _: FinishReason = FinishReason::Risk;
    implements!(FinishReason: AutoTraits + Copy + Debug + Eq + Serialize);
}

fn generation<Text>()
where
    Text: Into<String>,
{
    let _: fn(Generation, usize) -> Generation = Generation::max_tokens;
    let _: fn(Generation, f32) -> Generation = Generation::temperature;
    let _: fn(Generation, f32) -> Generation = Generation::top_p;
    let _: fn(Generation, u64) -> Generation = Generation::seed;
    let _: fn(Generation, Text) -> Generation = Generation::system;
    let _: fn(Generation, &Probe) -> Generation = Generation::probe;
    let _: fn(Generation, f64) -> Generation = Generation::max_risk;
    implements!(Generation: AutoTraits + Clone + Debug + PartialEq + Default);
}

fn log_prob() {
    let _: fn(LogProb) -> f64 = LogProb::mean;
    let _: fn(LogProb) -> f64 = LogProb::min;
    let _: fn(LogProb) -> f64 = LogProb::entropy;
    implements!(LogProb: AutoTraits + Copy + Debug + PartialEq + Serialize);
}

fn number() {
    let _: fn(&Number) -> &str = Number::text;
    let _: fn(&Number) -> Range<usize> = Number::span;
    let _: fn(&Number, Statistic) -> Option<&[Option<f64>]> = Number::normalized;
    let _: fn(&Number) -> Option<LogProb> = Number::log_prob;
    implements!(Number: AutoTraits + Clone + Debug + PartialEq + Serialize);
}

fn observed<Variants, Tokens>()
where
    Variants: IntoIterator<Item = Observed>,
    Tokens: IntoIterator<Item = u32>,
{
    let _: fn(u64) -> Observed = Observed::new;
    let _: fn(Observed, usize) -> Observed = Observed::end;
    let _: fn(Observed, Variants) -> Observed = Observed::variants;
    let _: fn(Observed, usize) -> Observed = Observed::question_start;
    let _: fn(Observed, Range<usize>) -> Observed = Observed::response;
    let _: fn(Observed, Range<usize>) -> Observed = Observed::answer;
    let _: fn(Observed, Tokens) -> Observed = Observed::tokens;
    implements!(Observed: AutoTraits + Clone + Debug + Eq);
}

fn observer() {
    let _: fn(&mut Observer, &[Segment]) -> Result<(), Error> = Observer::begin;
    let _: fn(&mut Observer, usize, &View) -> Result<(), Error> = Observer::states;
    let _: fn(&mut Observer, usize, &View, &View) -> Result<(), Error> = Observer::states_sum;
    let _: fn(&mut Observer, usize, &Attention) -> Result<(), Error> = Observer::attention;
    let _: fn(&mut Observer) -> Result<(), Error> = Observer::end;
    let _: fn(usize, usize) -> ObserverBuilder = Observer::builder;
    let _: fn(&Observer, usize) -> bool = Observer::reads_states;
    let _: fn(&Observer, usize) -> bool = Observer::reads_attention;
    let _: fn(&Observer) -> bool = Observer::reads_log_probs;
    let _: fn(&mut Observer, u64, usize, &[f32], Option<&[f32]>) -> Result<(), Error> =
        Observer::log_probs;
    let _: fn(&mut Observer, u64, u64, usize) -> Result<(), Error> = Observer::fork;
    let _: fn(&Observer, u64) -> Option<usize> = Observer::positions;
    let _: fn(&mut Observer, u64, usize) -> Result<(), Error> = Observer::truncate;
    let _: fn(&mut Observer, u64) -> Result<(), Error> = Observer::remove;
    let _: fn(&mut Observer, &[Observed]) -> Result<Vec<Result<Scores, Error>>, Error> =
        Observer::score;
    implements!(Observer: Send + Unpin + Debug);
}

fn observer_builder() {
    let _: fn(ObserverBuilder, usize, usize, usize) -> ObserverBuilder = ObserverBuilder::heads;
    let _: fn(ObserverBuilder, &Spec) -> ObserverBuilder = ObserverBuilder::spec;
    let _: fn(ObserverBuilder) -> ObserverBuilder = ObserverBuilder::with_log_sum_exp;
    let _: fn(ObserverBuilder, usize) -> ObserverBuilder = ObserverBuilder::budget;
    let _: unsafe fn(ObserverBuilder, usize, *mut c_void, *mut c_void) -> ObserverBuilder =
        ObserverBuilder::cuda;
    let _: fn(ObserverBuilder) -> Result<Observer, Error> = ObserverBuilder::build;
    implements!(ObserverBuilder: Send + Unpin);
}

fn perturb() {
    let _: Perturb = Perturb::Numbers;
    let _: Perturb = Perturb::Model;
    implements!(Perturb: AutoTraits + Copy + Debug + Eq + Serialize + DeserializeOwned);
}

fn precision() {
    let _: Precision = Precision::Exact;
    let _: Precision = Precision::Fast;
    implements!(Precision: AutoTraits + Copy + Debug + Default + Eq + Display);
}

fn probe<File>()
where
    File: AsRef<Path>,
{
    let _: fn(File) -> Result<Probe, Error> = Probe::load;
    let _: fn(&Probe) -> bool = Probe::reads_answer;
    implements!(Probe: AutoTraits + Clone + PartialEq + Debug);
}

fn request<Text, Role, Messages, Tokens, Texts, Tools, Json, Variants>()
where
    Text: Into<String>,
    Role: Into<String>,
    Messages: IntoIterator<Item = (Role, Text)>,
    Tokens: IntoIterator<Item = u32>,
    Texts: IntoIterator<Item = Text>,
    Tools: IntoIterator<Item = Value>,
    Json: Into<Value>,
    Variants: IntoIterator<Item = Tokens>,
{
    let _: fn(Text, Text) -> Request = Request::new;
    let _: fn(Text) -> Request = Request::question;
    let _: fn(Messages) -> Request = Request::messages;
    let _: fn(Tokens) -> Request = Request::tokens;
    let _: fn(&str) -> Result<Request, Error> = Request::from_json;
    let _: fn(Request, Text) -> Request = Request::answer;
    let _: fn(Request, Texts) -> Request = Request::alternatives;
    let _: fn(Request, Tools) -> Request = Request::tools;
    let _: fn(Request, Text, Json) -> Request = Request::template_variable;
    let _: fn(Request, Variants) -> Request = Request::variants;
    let _: fn(Request, usize) -> Request = Request::response_start;
    implements!(Request: AutoTraits + Clone + Debug + PartialEq);
}

fn scores() {
    let _: fn(&Scores) -> usize = Scores::token_count;
    let _: fn(&Scores) -> &[usize] = Scores::layers;
    let _: fn(&Scores, Statistic) -> Option<&[Option<f64>]> = Scores::values;
    let _: fn(&Scores, Statistic) -> Option<&[Option<f64>]> = Scores::normalized;
    let _: fn(&Scores) -> Option<LogProb> = Scores::log_prob;
    let _: fn(&Scores) -> Option<LogProb> = Scores::answer_log_prob;
    let _: fn(&Scores) -> Option<f64> = Scores::normalized_log_prob;
    let _: fn(&Scores) -> Option<&[Option<Vec<f64>>]> = Scores::spectrum;
    let _: fn(&Scores) -> Option<&[Token]> = Scores::per_token;
    let _: fn(&Scores) -> Option<&[Number]> = Scores::numbers;
    let _: fn(&Scores) -> Option<f64> = Scores::risk;
    let _: fn(&Scores) -> bool = Scores::seen_in_training;
    let _: fn(&Scores) -> &[Warning] = Scores::warnings;
    implements!(Scores: AutoTraits + Clone + Debug + PartialEq + Serialize);
}

fn segment() {
    let _: fn(u64, Range<usize>, usize) -> Segment = Segment::new;
    let _: fn(Segment, usize) -> Segment = Segment::response_start;
    implements!(Segment: AutoTraits + Clone + Debug + Eq);
}

fn span() {
    let _: Span = Span::All;
    let _: Span = Span::Response;
    implements!(Span: AutoTraits + Copy + Debug + Default + Eq);
}

fn spec<Statistics, Layers>()
where
    Statistics: IntoIterator<Item = Statistic>,
    Layers: IntoIterator<Item = usize>,
{
    let _: fn(Spec, Statistics) -> Spec = Spec::statistics;
    let _: fn(Spec, Layers) -> Spec = Spec::layers;
    let _: fn(Spec, Span) -> Spec = Spec::span;
    let _: fn(Spec, f64) -> Spec = Spec::ridge;
    let _: fn(Spec, Perturb) -> Spec = Spec::perturb;
    let _: fn(Spec, &Probe) -> Spec = Spec::probe;
    implements!(Spec: AutoTraits + Clone + Debug + PartialEq + Default);
}

fn statistic() {
    let _: Statistic = Statistic::HiddenScore;
    let _: Statistic = Statistic::MatrixEntropy;
    let _: Statistic = Statistic::AttentionScore;
    let _: Statistic = Statistic::LogProb;
    let _: Statistic = Statistic::Spectrum;
    let _: Statistic = Statistic::PerToken;
    let _: fn(Statistic) -> &'static str = Statistic::name;
    implements!(Statistic: AutoTraits + Copy + Debug + Ord + Hash);
}

fn token() {
    let _: fn(&Token) -> u32 = Token::token;
    let _: fn(&Token) -> &str = Token::text;
    let _: fn(&Token) -> &[Option<f64>] = Token::hidden_score;
    let _: fn(&Token) -> &[Option<f64>] = Token::attention_score;
    let _: fn(&Token) -> Option<f64> = Token::log_prob;
    implements!(Token: AutoTraits + Clone + Debug + PartialEq + Serialize);
}

fn view<'a, T>()
where
    T: Scalar + 'a,
{
    let _: fn(&'a [T], &[usize]) -> Result<View<'a>, Error> = View::new::<T>;
    let _: fn(&'a [T], &[usize], &[usize]) -> Result<View<'a>, Error> = View::strided::<T>;
    let _: unsafe fn(
        Device,
        *const c_void,
        Element,
        &[usize],
        &[usize],
    ) -> Result<View<'a>, Error> = View::from_raw;
    let _: fn(View<'static>) -> View<'a> = |longer| longer;
    implements!(View: Unpin + Clone + Debug);
}

fn warning() {
    let _: fn(&Warning) -> &str = Warning::code;
    let _: fn(&Warning) -> &str = Warning::message;
    implements!(Warning: AutoTraits + Clone + Debug + Eq + Serialize);
}
