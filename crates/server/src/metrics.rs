//! The counts that Prometheus reads. No label comes from a client.

use hyper::StatusCode;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::body::{self, Response};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Counters = Family<Vec<(&'static str, String)>, Counter>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Counters,
    answers: Counters,
    tokens: Counters,
    queued: Gauge,
    risks: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        let (requests, answers, tokens, queued): (Counters, Counters, Counters, Gauge) =
            Default::default();
        let risks = Histogram::new((1..=20).map(|step| f64::from(step) / 20.0));
        let mut registry = Registry::with_prefix("gramlens");
        registry.register("requests", "Responses, by path and status", requests.clone());
        registry.register("answers", "Finished choices, by who answered", answers.clone());
        registry.register("tokens", "Tokens of the model's finished answers", tokens.clone());
        registry.register("queued", "Choices and records that wait or run", queued.clone());
        registry.register("risk", "The risks of answers and scored records", risks.clone());
        Self { registry, requests, answers, tokens, queued, risks }
    }

    pub fn count_request(&self, path: &'static str, status: StatusCode) {
        let labels = vec![("path", path.into()), ("status", status.as_str().into())];
        self.requests.get_or_create(&labels).inc();
    }

    pub fn count_answer(&self, answered_by: &'static str) {
        self.answers.get_or_create(&vec![("answered_by", answered_by.into())]).inc();
    }

    pub fn count_tokens(&self, prompt: u64, completion: u64) {
        for (kind, count) in [("prompt", prompt), ("completion", completion)] {
            self.tokens.get_or_create(&vec![("kind", kind.into())]).inc_by(count);
        }
    }

    pub fn count_risk(&self, risk: Option<f64>) {
        risk.into_iter().for_each(|risk| self.risks.observe(risk));
    }

    pub fn response(&self, queued: usize) -> Response {
        self.queued.set(queued as i64);
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("a string takes any text");
        body::whole(CONTENT_TYPE, text)
    }
}
