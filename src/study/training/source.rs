//! Where the states come from: the model's pass or a file. Every kind of probe shares this.

use std::vec;

use anyhow::{Result, bail, ensure};

use super::records::{Labelled, Records};
use crate::engine::Engine;
use crate::error::Error;
use crate::pipeline::perturb::encode_all;
use crate::pipeline::responder::Responder;
use crate::probe::{Calibration, Identity, Network, Pooling, ProbeSpan, Settings, Site};
use crate::request::{Opening, Request, RequestRecord};
use crate::scores::Scores;
use crate::spec::Spec;
use crate::study::labels::response_text;
use crate::study::states::{StatesFile, hashes};

/// So many records are tokenized, or pooled on the host, at a time.
pub(super) const GROUP: usize = 32;

/// A probe knows a kind of record if this share of its training records were of it.
const LEAST_SHARE: f64 = 0.2;

/// This is what a probe file says of the origin of its states.
pub(super) struct Source {
    model: Identity,
    template: Option<String>,
    opening: Option<Opening>,
}

impl Source {
    pub fn of_model(engine: &Engine, records: &Records) -> Result<Self> {
        let template = Some(engine.encoder.fingerprint().into());
        Ok(Self {
            model: engine.identity(),
            template,
            opening: records.opening(Some(&engine.encoder))?,
        })
    }

    /// `model` is what [`model_of`] has given.
    pub fn of_file(file: &StatesFile, model: Identity, records: &Records) -> Result<Self> {
        let template = file.origin.as_ref().and_then(|origin| origin.template.clone());
        Ok(Self { model, template, opening: records.opening(None)? })
    }

    /// Gives the settings of a linear probe on the answer's last token, which has seen the records at
    /// these ascending indices. A probe of another kind changes what differs.
    pub fn settings(
        &self,
        records: &Records,
        seen: &[usize],
        site: Site,
        calibration: Calibration,
    ) -> Result<Settings> {
        let mut settings = Settings {
            model: self.model.clone(),
            template: self.template.clone(),
            opening: self.opening.clone(),
            context: records.context()?,
            site,
            passages_optional: false,
            lower_sites: Vec::new(),
            span: ProbeSpan::Answer,
            answer_fraction: 1.0,
            network: Network::Linear { pooling: Pooling::Last },
            calibration,
            per_token: None,
            combination: None,
            questions: Default::default(),
            hashes_prompts: false,
        };
        let mut with_passages = 0;
        for (at, request) in records.requests().enumerate() {
            if let Some(request) = request?.filter(|_| seen.binary_search(&at).is_ok()) {
                with_passages +=
                    usize::from(request.context_key.is_some() && !request.passages.is_empty());
                settings.hashes_prompts |= request.question_hash() != request.message_hash();
                settings
                    .questions
                    .extend(request.id_hash().into_iter().chain([request.question_hash()]));
            }
        }
        let fewer = with_passages.min(seen.len() - with_passages);
        settings.passages_optional = fewer as f64 >= LEAST_SHARE * seen.len() as f64;
        Ok(settings)
    }
}

/// Takes each labelled record's states in turn, and keeps the records whose states are sound.
pub(super) struct Sieve<'a> {
    records: &'a mut Records,
    waiting: vec::IntoIter<Labelled>,
}

impl<'a> Sieve<'a> {
    pub fn new(records: &'a mut Records) -> Self {
        Self { waiting: std::mem::take(&mut records.labelled).into_iter(), records }
    }

    /// Leaves the next record out for this reason.
    pub fn pass_over(&mut self, reason: &'static str) {
        self.waiting.next();
        self.records.left_out.add(reason);
    }

    /// Takes the next record's states, and gives the record if it is kept.
    pub fn take(&mut self, states: Result<&[f32], &Error>) -> Result<Option<&mut Labelled>> {
        let record = self.waiting.next().expect("there is one result for each record");
        match states {
            Ok(states) if states.iter().all(|value| value.is_finite()) => {
                self.records.labelled.push(record);
                return Ok(self.records.labelled.last_mut());
            }
            Ok(_) => self.records.left_out.add("non_finite"),
            Err(error @ (Error::Request(_) | Error::OutOfMemory(_))) => {
                self.records.fail(record.line, error);
            }
            Err(error) => bail!(error.clone()),
        }
        Ok(None)
    }
}

/// Runs the model on the [requests](Records::requests), and hands `take` each result in order.
/// `progress` is told how many more are done.
pub(super) fn run_model(
    (engine, spec, locator): (&Engine, &Spec, Option<&Responder>),
    mut requests: impl Iterator<Item = Result<Option<Request>>>,
    progress: &mut dyn FnMut(usize),
    mut take: impl FnMut(Result<Scores, Error>) -> Result<()>,
) -> Result<()> {
    let mut stream = engine.stream(spec)?;
    let mut take_all = |results: Vec<Result<Scores, Error>>| {
        progress(results.len());
        results.into_iter().try_for_each(&mut take)
    };
    loop {
        let group = requests
            .by_ref()
            .take(GROUP)
            .map(|it| Ok(Ok(it?.expect("a record for the model has a request"))));
        let group = group.collect::<Result<Vec<_>>>()?;
        if group.is_empty() {
            return take_all(stream.flush());
        }
        let encoded = encode_all(engine, spec, locator, group)?;
        locator.map_or(Ok(()), gramlens_judge::ChatModel::check)?;
        for encoded in encoded {
            take_all(stream.push(encoded))?;
        }
    }
}

/// Refuses a file that is not of these records.
pub(super) fn check_records(file: &StatesFile, records: &Records) -> Result<()> {
    const CURE: &str = "give the records that the states were saved from, in their order";
    let (saved, given) = (file.records(), records.count);
    ensure!(saved == given, "the states are of {saved} records, but the input has {given}: {CURE}");
    for (Labelled { index, line, .. }, record) in records.labelled.iter().zip(records.reread()) {
        let record = record?;
        ensure!(
            !file.contradicts(
                *index,
                hashes(record.open_request().ok().as_ref(), response_text(&record))
            ),
            "line {line}: the states in its place are of another question or response: {CURE}"
        );
    }
    Ok(())
}

/// Identifies the model that the file's states of this width come from. It is the one that the file
/// names, which `engine` must then be.
pub(super) fn model_of(
    file: &StatesFile,
    width: usize,
    engine: Option<&Engine>,
) -> Result<Identity> {
    let (named, given) =
        (file.origin.as_ref().map(|it| it.model.clone()), engine.map(Engine::identity));
    if let (Some(named @ Identity { fingerprint: Some(_), .. }), Some(given)) = (&named, &given) {
        ensure!(
            named.fingerprint == given.fingerprint,
            "the states were saved from another model, {}: name that one, or leave out --model",
            named.name.as_deref().unwrap_or("which has no name")
        );
    }
    let unknown = Identity::of_shape(None, width, None);
    let model = given.or(named).unwrap_or(unknown);
    ensure!(model.width == width, "the states are {width} wide, but the model {}", model.width);
    if let (Some(layers), Some(&deepest)) = (model.layers, file.blocks().last()) {
        ensure!(
            deepest < layers,
            "the states have block:{deepest}, but the model has {layers} blocks, counted from 0"
        );
    }
    Ok(model)
}
