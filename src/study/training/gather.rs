//! Gets the labelled records' states, from the model or from a file.

use std::vec;

use anyhow::{Context, Result, bail, ensure};
use gramlens_fit::train::{Collector, MEMORY_BUDGET, States, Table};
use gramlens_records::Usage;
use rayon::prelude::*;

use super::records::{Labelled, Records};
use super::{Gathered, Recipe};
use crate::engine::Engine;
use crate::error::Error;
use crate::pipeline::perturb::encode_all;
use crate::pipeline::responder::Responder;
use crate::probe::{Combination, Identity, Network, Pooling, Score};
use crate::request::Request;
use crate::scores::{LogProb, Scores};
use crate::spec::Spec;
use crate::statistic::{Perturb, Statistic};
use crate::study::inputs::{NO_ROOM, pool};
use crate::study::states::StatesFile;
use crate::tap::{Tap, TapSpan};

/// So many records are tokenized, or pooled on the host, at a time.
const GROUP: usize = 32;

/// Takes each labelled record's states in turn, and keeps the records whose states are sound.
struct Gatherer<'a> {
    records: &'a mut Records,
    waiting: vec::IntoIter<Labelled>,
    collector: Collector,
}

impl<'a> Gatherer<'a> {
    fn new(records: &'a mut Records, blocks: &[usize], width: usize) -> Self {
        let waiting = std::mem::take(&mut records.labelled).into_iter();
        Self { records, waiting, collector: Collector::new(blocks.into(), width, MEMORY_BUDGET) }
    }

    /// Takes the next record's states, and gives the record if it is kept.
    fn take(&mut self, values: Result<Vec<f32>, Error>) -> Result<Option<&mut Labelled>> {
        let record = self.waiting.next().expect("there is one result for each record");
        match values {
            Ok(values) if values.iter().all(|value| value.is_finite()) => {
                self.collector.push(&values).context(NO_ROOM)?;
                self.records.labelled.push(record);
                return Ok(self.records.labelled.last_mut());
            }
            Ok(_) => self.records.left_out.add("non_finite"),
            Err(error @ (Error::Request(_) | Error::OutOfMemory(_))) => {
                self.records.fail(record.line, error);
            }
            Err(error) => bail!(error),
        }
        Ok(None)
    }

    fn finish(self) -> Result<States> {
        self.records.check()?;
        self.collector.finish().context(NO_ROOM)
    }
}

/// Makes a record's row of the table. What its `scores` lack is taken from its tokens' `log_probs`.
fn row(table: &Table, scores: Option<&Scores>, log_probs: &[[f32; 2]]) -> Vec<Option<f64>> {
    let response = LogProb::of(log_probs.iter().copied());
    let value = |&(score, layer): &(Score, _)| {
        scores.and_then(|scores| scores.value(score, layer)).or_else(|| match score {
            Score::LogProb { of_answer: false, part } => response?.part(part),
            _ => None,
        })
    };
    table.columns().iter().map(value).collect()
}

/// Divides the table into the statistics of the recipe's risk, and those of the comparison.
fn divide(
    table: &Table,
    recipe: &Recipe,
    combination: Combination,
) -> (Option<(Table, Combination)>, Option<Table>) {
    let own = || (table.only(|score| recipe.scores.contains(&score)), combination);
    let log_probs = table.only(|score| !score.has_layers());
    (recipe.is_combined().then(own), Some(log_probs).filter(Table::has_values))
}

/// Runs the model for the states, and in the same pass for the recipe's statistics. `progress` is
/// told how many more records are done.
pub(crate) fn from_model(
    engine: &Engine,
    records: &mut Records,
    recipe: &Recipe,
    (perturb, locator): (Option<Perturb>, Option<&Responder>),
    progress: &mut dyn FnMut(usize),
) -> Result<Gathered> {
    let network = &recipe.network;
    let blocks = recipe.blocks((0..engine.layer_count()).collect())?;
    let log_probs = recipe.is_compared() && engine.load_head().is_ok();
    let span = TapSpan::Probed { reach: recipe.reach, most: network.tokens() };
    let tap = Some(Tap { blocks: blocks.clone(), span, pooling: network.pooling(), log_probs });
    let statistics = recipe.scores.iter().copied().map(Statistic::of);
    let spec = Spec { tap, perturb, ..Spec::default().statistics(statistics) };
    let requests: Vec<Request> =
        records.labelled.iter().flat_map(|it| it.request.clone()).collect();

    let mut gatherer = Gatherer::new(records, &blocks, engine.description.width);
    let mut table = Table::new(recipe.gathered_scores(), engine.layer_count());
    let mut stream = engine.stream(&spec)?;
    let values = |scores: Scores| {
        let states = scores.states.expect("the spec has a tap");
        Vec::from_iter((0..states.layers).flat_map(|layer| states.vectors(layer))).concat()
    };
    let mut take = |results: Vec<Result<Scores, Error>>| -> Result<()> {
        progress(results.len());
        for scores in results {
            let scored = scores.as_ref().ok();
            let tapped = scored.and_then(|scores| scores.states.as_ref());
            let row = row(&table, scored, tapped.map_or(&[], |it| &it.log_probs));
            let token_count = scored.map(|scores| scores.token_count);
            if let Some(record) = gatherer.take(scores.map(values))? {
                record.token_count = token_count;
                table.push(row);
            }
        }
        Ok(())
    };
    for requests in requests.chunks(GROUP) {
        let encoded =
            encode_all(engine, &spec, locator, requests.iter().cloned().map(Ok).collect())?;
        locator.map_or(Ok(()), gramlens_judge::ChatModel::check)?;
        encoded.into_iter().try_for_each(|encoded| take(stream.push(encoded)))?;
    }
    take(stream.flush())?;
    let states = gatherer.finish()?;
    let combination = Combination { perturb, located: locator.is_some(), terms: Vec::new() };
    let (statistics, log_probs) = divide(&table, recipe, combination);
    Ok(Gathered {
        model: engine.identity(),
        template: Some(engine.encoder.fingerprint().into()),
        opening: records.opening(Some(&engine.encoder)),
        states,
        statistics,
        log_probs,
    })
}

/// Returns the width of a state. Rows that were pooled elsewhere may hold several vectors.
fn width_of(file: &StatesFile, network: &Network) -> Result<usize> {
    if file.marks.is_some() {
        return Ok(file.columns);
    }
    let vectors = network.pooling().map(Pooling::vectors).ok_or(Usage(
        "a transformer reads each token's states, and these are one row for each record: give a \
         file from score --save-states, or another --arch"
            .into(),
    ))?;
    ensure!(
        file.columns.is_multiple_of(vectors),
        "--pooling pca joins {vectors} vectors, so its rows cannot be {} wide",
        file.columns
    );
    Ok(file.columns / vectors)
}

/// Refuses a file that is not of these records, or that this probe cannot be trained on.
pub(crate) fn check_file(file: &StatesFile, records: &Records, recipe: &Recipe) -> Result<()> {
    const CURE: &str = "give the records that the states were saved from, in their order";
    let (saved, given) = (file.records(), records.count);
    ensure!(saved == given, "the states are of {saved} records, but the input has {given}: {CURE}");
    let is_other = |it: &&Labelled| file.contradicts(it.index, it.request.as_ref());
    if let Some(Labelled { line, .. }) = records.labelled.iter().find(is_other) {
        bail!("line {line}: the states in its place are of another question or response: {CURE}");
    }
    ensure!(
        !recipe.is_combined() || file.has_log_probs(),
        Usage(
            "the states were saved without log-probabilities: save them again with score \
             --save-states, or leave log_prob out of --features"
                .into()
        )
    );
    width_of(file, &recipe.network).map(drop)
}

/// Identifies the model that the file's states come from. It is the one that it names, which
/// `engine` must then be.
fn model_of(file: &StatesFile, network: &Network, engine: Option<&Engine>) -> Result<Identity> {
    let width = width_of(file, network)?;
    let (named, given) =
        (file.origin.as_ref().map(|it| it.model.clone()), engine.map(Engine::identity));
    if let (Some(named), Some(given)) = (&named, &given) {
        ensure!(
            named.fingerprint == given.fingerprint,
            "the states were saved from another model, {}: name that one, or leave out --model",
            named.name.as_deref().unwrap_or("which has no name")
        );
    }
    let unknown = Identity { name: None, fingerprint: None, width, layers: None };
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

/// Takes the states from a file that [`check_file`] has passed. No model runs.
pub(crate) fn from_file(
    file: &StatesFile,
    records: &mut Records,
    recipe: &Recipe,
    engine: Option<&Engine>,
) -> Result<Gathered> {
    let network = &recipe.network;
    let model = model_of(file, network, engine)?;
    let (blocks, width) = (recipe.blocks(file.blocks())?, width_of(file, network)?);
    let values = |&index: &usize| {
        let (rows, pooling) = match file.marks.as_ref().map(|marks| &marks[index]) {
            None => (index..index + 1, None),
            Some(Some(marks)) => (marks.probed(recipe.reach, network.tokens()), network.pooling()),
            Some(None) => return Err(Error::Request("no states were saved for it".into())),
        };
        let layer = |&block| match (file.rows(block, rows.clone()), pooling) {
            // Pooling might hide a value that is not finite.
            (rows, Some(pooling)) if rows.iter().all(|it| it.is_finite()) => {
                pool(pooling, &rows, width)
            }
            (rows, _) => rows,
        };
        Ok(blocks.iter().flat_map(layer).collect())
    };
    let indices: Vec<_> = records.labelled.iter().map(|record| record.index).collect();
    let mut gatherer = Gatherer::new(records, &blocks, width);
    for indices in indices.chunks(GROUP) {
        let group: Vec<_> = indices.par_iter().map(values).collect();
        group.into_iter().try_for_each(|values| gatherer.take(values).map(drop))?;
    }
    let states = gatherer.finish()?;
    let template = file.origin.as_ref().map(|origin| origin.template.clone());
    let mut table = Table::new(recipe.gathered_scores(), 0);
    for record in &records.labelled {
        table.push(row(&table, None, &file.log_probs(record.index)));
    }
    let combination = Combination { perturb: None, located: false, terms: Vec::new() };
    let (statistics, log_probs) = divide(&table, recipe, combination);
    Ok(Gathered { model, template, opening: records.opening(None), states, statistics, log_probs })
}
