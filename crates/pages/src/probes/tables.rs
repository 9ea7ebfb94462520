//! The figures as CSV, and as tables.

use anyhow::Result;
use gramlens_fit::auroc::Estimate;
use gramlens_fit::probes::figures::{Figure, Figures, Place};

use crate::page::Cell;
use crate::printable;
use crate::table::{Table, figure, row};

pub fn csv(figures: &Figures) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header =
        ["experiment", "set", "method", "setting", "metric", "value", "low", "high", "answers"];
    writer.write_record(header)?;
    // A spreadsheet would take some names of files for formulas.
    let text = |it: &str| match it.trim_start().starts_with(['=', '+', '-', '@']) {
        true => format!("'{it}"),
        false => it.into(),
    };
    let number = |value: f64| if value.is_nan() { String::new() } else { value.to_string() };
    for Figure { place, metric, estimate, answers } in &figures.list {
        let (Place { experiment, set, method, setting }, [low, high]) = (place, estimate.interval);
        let names = [experiment, &**set, method, setting, metric].map(text);
        writer.write_record(
            names.into_iter().chain([estimate.value, low, high, *answers as f64].map(number)),
        )?;
    }
    Ok(writer.into_inner()?)
}

/// Returns each of the figures' names once, in the order in which they first occur.
pub(super) fn distinct(figures: &[&Figure], name: impl Fn(&Figure) -> String) -> Vec<String> {
    indexmap::IndexSet::<_>::from_iter(figures.iter().map(|it| name(it))).into_iter().collect()
}

pub(super) fn set(figure: &Figure) -> String {
    figure.place.set.clone()
}

pub(super) fn method(figure: &Figure) -> String {
    figure.place.method.clone()
}

pub(super) fn setting(figure: &Figure) -> String {
    figure.place.setting.clone()
}

pub(super) fn metric(figure: &Figure) -> String {
    let name = match figure.metric {
        "auroc" | "aurac" => return figure.metric.to_uppercase(),
        "flops" => "FLOPs",
        "brier" => "Brier score",
        "base_rate_brier" => "the base rate's",
        other => other,
    };
    name.replace('_', " ")
}

fn cell(Figure { metric, estimate, .. }: &Figure) -> Cell {
    let Estimate { value, interval: [low, high] } = *estimate;
    match *metric {
        "right" | "wrong" | "unlabelled" => value.to_string().into(),
        "flops" => {
            let units = [(1e12, " T"), (1e9, " G"), (1e6, " M"), (1e3, " k")];
            let (size, unit) = units.into_iter().find(|it| value >= it.0).unwrap_or((1.0, ""));
            format!("{:.*}{unit}", usize::from(size > 1.0), value / size).into()
        }
        "combined_lead" | "lead_over_linear" => Cell::from(format!("{value:+.3}"))
            .note(format!("[{low:+.3}, {high:+.3}]"))
            .strong(low > 0.0 || high < 0.0),
        _ => figure(*estimate),
    }
}

/// Makes a table with a row and a column for each name that these give to the figures.
pub(super) fn pivot(
    corner: &str,
    figures: &[&Figure],
    row_of: impl Fn(&Figure) -> String,
    column_of: impl Fn(&Figure) -> String,
) -> Table {
    let columns = distinct(figures, &column_of);
    let line = |name: &String| {
        let cells = columns.iter().map(|column| {
            let found = figures.iter().find(|it| row_of(it) == *name && column_of(it) == *column);
            found.map_or("-".into(), |it| cell(it))
        });
        row(&printable(name), cells)
    };
    let rows = distinct(figures, &row_of).iter().map(line).collect();
    Table { header: row(corner, columns.iter().map(|it| printable(it))), rows }
}

pub fn for_terminal(figures: &Figures) -> String {
    let aurocs = figures.of("main", "auroc");
    if aurocs.is_empty() {
        return "No set has both right and wrong answers, so there is no AUROC.\n".into();
    }
    format!(
        "AUROC on questions that no fit has seen. In brackets: 95 % intervals.\n\n{}\nSemantic \
         entropy and EigenScore are of the held-out questions alone.\n",
        pivot("method", &aurocs, method, set).aligned()
    )
}
