//! The report as a page.

use anyhow::Result;
use gramlens_fit::detectors::{Evaluation, Kind};
use gramlens_pages::{Chart, Page};

use super::spool::Spool;
use super::{Figures, Report, card, charts, table};
use crate::cli::table::Table;

const RISKIEST: usize = 20;

/// `name` is the input's, unless that is a pipe.
pub(super) fn of(report: &Report, name: Option<&str>, spool: Spool) -> Result<Page> {
    let mut page = Page::new(name.map_or("Evaluation".into(), |it| format!("Evaluation of {it}")));
    page.paragraph(table::counts(report));
    if report.left_out.total() > 0 {
        page.paragraph(format!("Records {}.", report.left_out));
    }
    for warning in &report.warnings {
        page.paragraph(format!("Warning: {}.", warning.message()));
    }
    match &report.figures {
        Figures::Routing(routing) => {
            page.section("The router").paragraph(
                "Accuracy is among the labelled answers. Coverage is the share of all records that \
                 the model or the fallback answered.",
            );
            add_tables(&mut page, table::routing(routing));
        }
        Figures::Detectors { accuracy, wanted_accuracy, detectors, guarantee } => {
            page.paragraph(table::overall(*accuracy));
            let ranked = ranked(detectors);
            add_detectors(&mut page, detectors, &ranked, accuracy.value);
            for each in detectors.iter().filter_map(|each| each.calibration.as_ref()) {
                let (advice, effect) = table::threshold(each, *wanted_accuracy);
                page.section("Calibration").charts([charts::calibration(each)]);
                add_tables(&mut page, [table::calibration(each)]);
                add_tables(page.paragraph(advice), effect);
            }
            if let Some((advice, effect)) = guarantee.as_ref().map(table::guarantee) {
                page.section("A threshold with a guarantee").paragraph(
                    "It bounds the error among the accepted answers to new questions of the same \
                     kind. The search for it is allowed for, and each question counts once.",
                );
                add_tables(page.paragraph(advice), effect);
            }
            if table::has_layers(detectors) {
                page.section("AUROC by layer").paragraph(
                    "The best of many layers looks good even on random labels. The held-out figure \
                     scores each question at a layer that other questions chose: expect that one \
                     on new answers.",
                );
                page.charts(detectors.iter().filter_map(charts::by_layer));
            }
            add_riskiest(&mut page, detectors, ranked[0], spool)?;
        }
    }
    Ok(page)
}

/// `risk`, then the others by falling AUROC, then the control.
fn ranked(detectors: &[Evaluation]) -> Vec<&Evaluation> {
    let mut ranked = Vec::from_iter(detectors);
    ranked.sort_by(|a, b| b.metrics.auroc.value.total_cmp(&a.metrics.auroc.value));
    ranked.sort_by_key(|it| (it.detector.is_control(), it.detector.kind != Kind::Probability));
    ranked
}

fn add_tables(page: &mut Page, tables: impl IntoIterator<Item = Table>) {
    for Table { header, rows } in tables {
        page.table(header, rows);
    }
}

fn add_detectors(page: &mut Page, detectors: &[Evaluation], ranked: &[&Evaluation], accuracy: f64) {
    page.section("Detectors").paragraph(
        "AUROC is the chance that a wrong answer looks riskier than a right one: 0.5 is a coin's. \
         AURAC is the mean accuracy as the riskiest answers are rejected one by one.",
    );
    add_tables(page, [table::areas(detectors)]);
    if table::has_layers(detectors) {
        page.paragraph(table::HELD_OUT);
    }
    let (control, mut drawn): (Vec<_>, Vec<&Evaluation>) =
        ranked.iter().partition(|it| it.detector.is_control());
    drawn.truncate(Chart::COLOURS - control.len());
    drawn.extend(control);
    page.charts([charts::roc(&drawn), charts::rejection(&drawn, accuracy)]);
    if drawn.len() < ranked.len() {
        page.paragraph(format!("The charts show {} of {} detectors.", drawn.len(), ranked.len()));
    }
    add_tables(page, [table::accuracies(detectors)]);
}

fn add_riskiest(page: &mut Page, all: &[Evaluation], by: &Evaluation, spool: Spool) -> Result<()> {
    let make = |index, line, record: &_| card::of(index, line, record, all);
    let cards = spool.pick(&by.riskiest(RISKIEST), make)?;
    let (count, name) = (cards.len(), by.name_at_best_layer());
    page.section("The riskiest records").paragraph(format!("The first {count}, by {name}."));
    let mut pieces = cards.iter().flat_map(|card| &card.passages).flat_map(|passage| &passage.1);
    if pieces.any(|piece| !piece.tooltip.is_empty()) {
        page.paragraph(
            "A token with more colour was less likely, or has a higher share of the score than the \
             response's other tokens. Point at one for its numbers.",
        );
    }
    for card in cards {
        page.card(card);
    }
    Ok(())
}
