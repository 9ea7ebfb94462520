//! An evaluation as a page.

use gramlens_fit::detectors::{Evaluation, Kind};
use gramlens_fit::findings::{Figures, Findings};

use super::{charts, tables};
use crate::chart::Chart;
use crate::page::{Card, Page};
use crate::table::Table;

const RISKIEST: usize = 20;

/// Returns the indices, among the labelled answers, of the records that the page shows.
pub fn riskiest(findings: &Findings) -> Vec<usize> {
    ranked(findings.detectors()).first().map(|it| it.riskiest(RISKIEST)).unwrap_or_default()
}

/// Renders the page. `name` is the input's, unless that is a pipe. The `remarks` go near the top,
/// and the `cards` show the records that [`riskiest`] names.
pub fn html(
    findings: &Findings,
    name: Option<&str>,
    remarks: &[String],
    cards: Vec<Card>,
) -> String {
    let mut page = Page::new(name.map_or("Evaluation".into(), |it| format!("Evaluation of {it}")));
    page.paragraph(tables::counts(findings));
    for remark in remarks {
        page.paragraph(remark);
    }
    match &findings.figures {
        Figures::Routing(routing) => {
            page.section("The router").paragraph(
                "Accuracy is among the labelled answers. Coverage is the share of all records that \
                 the model or the fallback answered.",
            );
            add_tables(&mut page, tables::routing(routing));
        }
        Figures::Detectors { accuracy, wanted_accuracy, detectors, guarantee } => {
            page.paragraph(tables::overall(*accuracy));
            let ranked = ranked(detectors);
            add_detectors(&mut page, detectors, &ranked, accuracy.value);
            for each in detectors.iter().filter_map(|each| each.calibration.as_ref()) {
                let (advice, effect) = tables::threshold(each, *wanted_accuracy);
                page.section("Calibration").charts([charts::calibration(each)]);
                add_tables(&mut page, [tables::calibration(each)]);
                add_tables(page.paragraph(advice), effect);
            }
            if let Some((advice, effect)) = guarantee.as_ref().map(tables::guarantee) {
                page.section("A threshold with a guarantee").paragraph(
                    "It bounds the error among the accepted answers to new questions of the same \
                     kind. The search for it is allowed for, and each question counts once.",
                );
                add_tables(page.paragraph(advice), effect);
            }
            if tables::has_layers(detectors) {
                page.section("AUROC by layer").paragraph(
                    "The best of many layers looks good even on random labels. The held-out figure \
                     scores each question at a layer that other questions chose: expect that one \
                     on new answers.",
                );
                page.charts(detectors.iter().filter_map(charts::by_layer));
            }
            add_riskiest(&mut page, ranked[0], cards);
        }
    }
    page.html()
}

/// Orders the detectors: `risk` first, then the others by falling AUROC, then the controls.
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
    add_tables(page, [tables::areas(detectors)]);
    if tables::has_layers(detectors) {
        page.paragraph(tables::HELD_OUT);
    }
    let (control, mut drawn): (Vec<_>, Vec<&Evaluation>) =
        ranked.iter().partition(|it| it.detector.is_control());
    drawn.truncate(Chart::COLOURS - control.len());
    drawn.extend(control);
    page.charts([charts::roc(&drawn), charts::rejection(&drawn, accuracy)]);
    if drawn.len() < ranked.len() {
        page.paragraph(format!("The charts show {} of {} detectors.", drawn.len(), ranked.len()));
    }
    add_tables(page, [tables::accuracies(detectors)]);
}

fn add_riskiest(page: &mut Page, by: &Evaluation, cards: Vec<Card>) {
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
}
