//! From a request to all the sequences that a spec reads of it.

use rayon::prelude::*;

use super::Engine;
use crate::error::{Error, Result};
use crate::limits;
use crate::plan::batching;
use crate::request::{Body, Request};
use crate::sequence::{Encoded, NumberPlace};
use crate::spec::{Span, Spec};
use crate::statistic::{Perturb, Statistic};
use crate::text::{NEARBY, numbers_in};
use crate::warning::Warning;

impl Engine {
    pub(crate) fn encode_all(
        &self,
        mut requests: Vec<Result<Request>>,
        spec: &Spec,
    ) -> Result<Vec<Result<Encoded>>> {
        let spec = &spec.widened(self.layer_count())?;
        self.perturb(&mut requests, spec)?;
        Ok(requests.into_par_iter().map(|request| self.encode(&request?, spec)).collect())
    }

    /// For a spec that is [widened](Spec::widened). [`Perturb::Model`] takes a batch, and is left out.
    pub(crate) fn encode(&self, request: &Request, spec: &Spec) -> Result<Encoded> {
        if matches!(request.body, Body::Question(_)) {
            return self.encode(&request.opened(&self.opening(request, spec.probe.as_ref())), spec);
        }
        let plain = || {
            let (alternatives, variants) = Default::default();
            Request { answer: None, alternatives, variants, ..request.clone() }
        };
        let mut encoded = if spec.skips_statistics() {
            let plain = plain();
            let warnings = self.encoder.prompt_warnings(&plain);
            Encoded { warnings, ..self.encoder.encode(&plain, Span::All)? }
        } else if spec.perturb == Some(Perturb::Numbers) {
            self.encode_numbers(request, spec)?
        } else {
            self.encode_answer(request, spec)?
        };
        encoded.probed = spec.probe.as_ref().map(|it| self.probed(request, it)).transpose()?;
        encoded.tapping = spec.tap.as_ref().map(|it| self.tapping(request, it)).transpose()?;
        if spec.taps_log_probs() && encoded.predicted.is_none() && request.is_answered() {
            encoded.predicted = self.encoder.predicted(&plain()).ok();
        }
        encoded.notes.clone_from(&request.notes);

        let (rows, limit) = (batching::rows_of(&encoded.sequences), limits::ROWS);
        if rows > limit {
            return Err(Error::Request(format!(
                "the request and its variants have {rows} tokens that they do not share, past the \
                 limit of {limit}: give fewer variants, or shorten what follows the answer"
            )));
        }
        if spec.wants(Statistic::Spectrum) || spec.wants(Statistic::PerToken) {
            limits::check_detailed(encoded.sequences[0].span.len())?;
        }
        Ok(encoded)
    }

    fn encode_answer(&self, request: &Request, spec: &Spec) -> Result<Encoded> {
        let mut encoded = self.encoder.encode(request, spec.span)?;
        if !spec.needs_head() {
            return Ok(encoded);
        }
        let mut predicted = self.encoder.predicted(request)?;
        if !spec.wants(Statistic::LogProb) {
            predicted.answers.clear();
        }
        let is_marked = request.conversation().is_some() || request.response_start.is_some();
        encoded.warnings.extend(predicted.warnings(is_marked));
        Ok(Encoded { predicted: Some(predicted), ..encoded })
    }

    /// Each number of the response is the answer of a group of sequences. Without numbers, the
    /// request's own answer counts.
    fn encode_numbers(&self, request: &Request, spec: &Spec) -> Result<Encoded> {
        let response = request.response_text().unwrap_or_default();
        let most = limits::VARIANTS / NEARBY;
        let places: Vec<_> = numbers_in(&response).take(most + 1).collect();
        if places.len() > most {
            return Err(Error::Request(format!(
                "the response has more numbers than the limit of {most}: shorten it, or \
                 name one as \"answer\" and do not perturb the numbers"
            )));
        }
        let encode_place = |place: &std::ops::Range<usize>| {
            let (text, start) = (&response[place.clone()], response[..place.start].chars().count());
            let own = Request {
                answer: Some(text.into()),
                answer_start: Some(place.start),
                alternatives: Vec::new(),
                ..request.clone()
            };
            let numbers = Some(vec![NumberPlace { text: text.into(), start }]);
            Ok(Encoded { numbers, ..self.encode_answer(&own, spec)? })
        };
        let Some((first, others)) = places.split_first() else {
            let mut encoded = self.encode_answer(request, spec)?;
            if encoded.sequences.len() == 1 {
                let message = "the response has no number to perturb, so nothing is normalized";
                encoded.warnings.push(Warning::new("no_numbers", message));
            }
            return Ok(Encoded { numbers: Some(Vec::new()), ..encoded });
        };
        let mut all = encode_place(first)?;
        for place in others {
            let Encoded { sequences, warnings, numbers, predicted, .. } = encode_place(place)?;
            warnings.into_iter().for_each(|warning| warning.add_once(&mut all.warnings));
            all.sequences.extend(sequences);
            all.numbers.iter_mut().zip(numbers).for_each(|(all, own)| all.extend(own));
            all.predicted
                .iter_mut()
                .zip(predicted)
                .for_each(|(all, own)| all.answers.extend(own.answers));
        }
        Ok(all)
    }
}
