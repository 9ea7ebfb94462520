//! `/v1/score`: one request of `gramlens score` or a list of them, and the same results.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::value::RawValue;

use crate::body::{self, Response};
use crate::failure::{Failure, Result};
use crate::model::{Scored, channel};
use crate::shared::Shared;

const EXPECTED: &str = "a request in JSON, or a list of them";

pub(crate) async fn score(shared: Arc<Shared>, bytes: Bytes) -> Result<Response> {
    let (is_list, own) = (bytes.trim_ascii_start().starts_with(b"["), shared.clone());
    let start = move || {
        let records: Vec<&RawValue> = match is_list {
            true => body::parse(&bytes, EXPECTED)?,
            false => vec![body::parse(&bytes, EXPECTED)?],
        };
        let place = own.admit(records.len())?;
        let start = |(record, number): (&RawValue, usize)| {
            let (outlet, inlet) = channel();
            own.server.model.score(number, record.get(), outlet);
            inlet
        };
        Ok((place, Vec::from_iter(records.into_iter().zip(1..).map(start))))
    };
    let (_place, inlets) = shared.apart(start).await?;
    let mut results = Vec::new();
    for mut inlet in inlets {
        let Scored { json, risk, error } = inlet.receive().await?;
        // In a list, one request that fails loses no other.
        if let Some(error) = error.filter(|_| !is_list) {
            return Err(Failure::invalid(error));
        }
        shared.metrics.count_risk(risk);
        results.push(json);
    }
    let results = results.join(",");
    Ok(body::json(if is_list { format!("[{results}]") } else { results }))
}
