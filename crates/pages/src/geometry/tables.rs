//! The figures as CSV, and the main ones for a terminal.

use anyhow::Result;
use gramlens_fit::geometry::figures::{Figure, Figures};
use gramlens_fit::geometry::{Condition, MAIN, paper};

use crate::page::Cell;
use crate::table::{Table, figure, row};

/// Writes the figures as CSV. Each row starts with its figure's labels.
fn csv<const N: usize>(
    figures: &Figures,
    header: [&str; N],
    rows: impl Fn(&Figure) -> Vec<[String; N]>,
) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["domain", "type", "level", "statistic"].into_iter().chain(header))?;
    for figure in &figures.0 {
        let Condition { domain, fault, level } = figure.condition;
        let labels = [domain, fault.name(), &level.to_string(), figure.statistic].map(String::from);
        for row in rows(figure) {
            writer.write_record(labels.iter().chain(&row))?;
        }
    }
    Ok(writer.into_inner()?)
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn number(value: f64) -> String {
    cell(Some(value).filter(|value| !value.is_nan()))
}

pub fn results(figures: &Figures) -> Result<Vec<u8>> {
    csv(figures, ["layer", "auroc"], |Figure { aurocs, best_layer, .. }| {
        let known = aurocs.iter().enumerate().filter(|(_, auroc)| !auroc.is_nan());
        known.map(|(layer, auroc)| [cell(best_layer.and(Some(layer))), number(*auroc)]).collect()
    })
}

pub fn summary(figures: &Figures) -> Result<Vec<u8>> {
    let header = ["best_layer", "best_auroc", "held_out_auroc", "held_out_low", "held_out_high"];
    csv(figures, header, |figure| {
        let [low, high] = figure.held_out.interval.map(number);
        let (best, held_out) = (number(figure.best()), number(figure.held_out.value));
        vec![[cell(figure.best_layer), best, held_out, low, high]]
    })
}

fn at_layer(auroc: f64, layer: Option<usize>) -> Cell {
    Cell::from(format!("{auroc:.2}")).note(cell(layer.map(|layer| format!("({layer})"))))
}

pub(super) fn reported(condition: Condition, statistic: &str) -> Cell {
    paper::reported(condition, statistic).map_or("".into(), |(auroc, at)| at_layer(auroc, at))
}

pub(super) fn best(figure: &Figure) -> Cell {
    figure.best_layer.map_or("".into(), |layer| at_layer(figure.best(), Some(layer)))
}

/// Lists every statistic in the [`MAIN`] condition.
pub(super) fn main_figures(figures: &Figures) -> Table {
    let rows = (figures.of(MAIN))
        .map(|it| row(it.statistic, [figure(it.held_out), best(it), reported(MAIN, it.statistic)]));
    Table {
        header: row("statistic", ["held out", "best layer", "the paper"]),
        rows: rows.collect(),
    }
}

pub fn for_terminal(figures: &Figures) -> String {
    format!(
        "AUROC for incorrectness at level 1, in all domains together. In brackets: 95 % \
         intervals, and layers.\n\n{}The best layer's own AUROC flatters it. The paper's is \
         such a figure, of Llama-3.1-8B-Instruct.\n",
        main_figures(figures).aligned()
    )
}
