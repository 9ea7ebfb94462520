//! Gets what a probe of whole answers is trained on: each record's states and statistics.

use anyhow::{Context, Result, ensure};
use gramlens_fit::train::{Collector, MEMORY_BUDGET, Table};
use gramlens_records::Usage;
use rayon::prelude::*;

use super::records::Records;
use super::source::{GROUP, Sieve, Source, check_records, model_of, run_model};
use super::{Gathered, Recipe};
use crate::engine::Engine;
use crate::error::Error;
use crate::pipeline::responder::Responder;
use crate::probe::{Combination, Network, Pooling, Score};
use crate::scores::{LogProb, Scores};
use crate::spec::Spec;
use crate::statistic::{Perturb, Statistic};
use crate::study::inputs::{NO_ROOM, pool};
use crate::study::states::StatesFile;
use crate::tap::{Tap, TapSpan};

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
    let span = TapSpan::Probed { span: recipe.span, reach: recipe.reach, most: network.tokens() };
    let tap = Some(Tap { blocks: blocks.clone(), span, pooling: network.pooling(), log_probs });
    let statistics = recipe.scores.iter().copied().map(Statistic::of);
    let spec = Spec { tap, perturb, ..Spec::default().statistics(statistics) };

    let mut collector = Collector::new(blocks.clone(), engine.description.width, MEMORY_BUDGET);
    let mut table = Table::new(recipe.gathered_scores(), engine.layer_count());
    let (requests, mut sieve) = (records.requests(), Sieve::new(records));
    run_model((engine, &spec, locator), requests, progress, |scores| {
        let scores = match scores {
            Ok(scores) => scores,
            Err(error) => return sieve.take(Err(&error)).map(drop),
        };
        let tapped = scores.states.as_ref().expect("the spec has a tap");
        let vectors = (0..blocks.len()).flat_map(|layer| tapped.vectors(layer));
        let states: Vec<_> = vectors.flatten().copied().collect();
        if let Some(record) = sieve.take(Ok(&states))? {
            record.token_count = Some(scores.token_count);
            table.push(row(&table, Some(&scores), &tapped.log_probs));
            collector.push(&states).context(NO_ROOM)?;
        }
        Ok(())
    })?;
    records.check()?;
    let combination = Combination { perturb, located: locator.is_some(), terms: Vec::new() };
    let (statistics, log_probs) = divide(&table, recipe, combination);
    let (source, states) =
        (Source::of_model(engine, records)?, collector.finish().context(NO_ROOM)?);
    Ok(Gathered { source, states, statistics, log_probs })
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
    check_records(file, records)?;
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

/// Takes the states from a file that [`check_file`] has passed. No model runs.
pub(crate) fn from_file(
    file: &StatesFile,
    records: &mut Records,
    recipe: &Recipe,
    engine: Option<&Engine>,
) -> Result<Gathered> {
    let network = &recipe.network;
    let width = width_of(file, network)?;
    let (model, blocks) = (model_of(file, width, engine)?, recipe.blocks(file.blocks())?);
    let values = |&index: &usize| {
        let (rows, pooling) = match file.marks.as_ref().map(|marks| &marks[index]) {
            None => (index..index + 1, None),
            Some(Some(marks)) => {
                (recipe.span.positions(marks, recipe.reach, network.tokens()), network.pooling())
            }
            Some(None) => return Err(Error::Request("no states were saved for it".into())),
        };
        let layer = |&block| match (file.rows(block, rows.clone()), pooling) {
            // Pooling might hide a value that is not finite.
            (rows, Some(pooling)) if rows.iter().all(|it| it.is_finite()) => {
                pool(pooling, &rows, width)
            }
            (rows, _) => rows,
        };
        Ok(Vec::from_iter(blocks.iter().flat_map(layer)))
    };
    let indices: Vec<_> = records.labelled.iter().map(|record| record.index).collect();
    let mut collector = Collector::new(blocks.clone(), width, MEMORY_BUDGET);
    let mut sieve = Sieve::new(records);
    for indices in indices.chunks(GROUP) {
        for states in indices.par_iter().map(values).collect::<Vec<_>>() {
            if let (Some(_), Ok(states)) = (sieve.take(states.as_deref())?, &states) {
                collector.push(states).context(NO_ROOM)?;
            }
        }
    }
    records.check()?;
    let (source, states) =
        (Source::of_file(file, model, records)?, collector.finish().context(NO_ROOM)?);
    let mut table = Table::new(recipe.gathered_scores(), 0);
    for record in &records.labelled {
        table.push(row(&table, None, &file.log_probs(record.index)));
    }
    let combination = Combination { perturb: None, located: false, terms: Vec::new() };
    let (statistics, log_probs) = divide(&table, recipe, combination);
    Ok(Gathered { source, states, statistics, log_probs })
}
