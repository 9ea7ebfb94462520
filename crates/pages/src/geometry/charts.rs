//! The study's charts.

use gramlens_fit::geometry::figures::Figures;
use gramlens_fit::geometry::scored::Scored;
use gramlens_fit::geometry::{ALL, Condition, Domain, Fault, LEVELS, MAIN, STATISTICS};

use crate::chart::{Chart, Line};

const STANDARD_UNITS: &str = "deviations of the right responses";
const VARIANT_UNITS: &str = "deviations of the variants";
/// Histograms put normalized scores beyond ± this in their outer bins.
pub(super) const TAIL: f64 = 6.0;

fn by_layer<T>(values: impl IntoIterator<Item = T>) -> impl Iterator<Item = (f64, T)> {
    (0..).map(f64::from).zip(values)
}

fn auroc_chart(title: String) -> Chart {
    Chart::new(title, "layer", "AUROC").y_range(0.0..1.0).level("chance", 0.5)
}

/// Makes a line for each statistic, in a colour that it has in every chart. `name` gives its key
/// and its legend.
fn auroc_lines(
    figures: &Figures,
    condition: Condition,
    name: impl Fn(&str) -> [String; 2],
) -> impl Iterator<Item = Line> {
    STATISTICS.into_iter().enumerate().filter_map(move |(colour, statistic)| {
        let [key, legend] = name(statistic);
        let aurocs = figures.get(condition, &key)?.aurocs.iter().copied();
        Some(Line::new(legend, by_layer(aurocs)).colour(colour))
    })
}

/// Charts incorrectness at level 1, before and after normalization.
pub(super) fn normalization(figures: &Figures, domain: &'static str) -> Chart {
    let condition = Condition { domain, ..MAIN };
    let raw = auroc_lines(figures, condition, |it| [it.into(), format!("raw {it}")]);
    let normalized =
        auroc_lines(figures, condition, |it| [(); 2].map(|()| format!("normalized.{it}")));
    let last = figures.of(condition).map(|it| it.aurocs.len() - 1).max().unwrap_or(0) as f64;
    let control = (figures.get(condition, "log_prob.answer_mean"))
        .map(|it| Line::new(it.statistic, [0.0, last].map(|x| (x, it.best()))).colour(3));
    auroc_chart(format!("Incorrectness at level 1: {domain}"))
        .lines(normalized.chain(raw.map(Line::dashed)).chain(control))
}

/// Charts a fault's AUROC at level 3.
pub(super) fn detection(figures: &Figures, fault: Fault) -> Chart {
    let condition = Condition { domain: ALL, fault, level: 3 };
    let controls = condition.control().into_iter().flat_map(|control| {
        auroc_lines(figures, control, |it| [it.into(), format!("{it}, control")]).map(Line::dashed)
    });
    auroc_chart("AUROC at level 3".into())
        .lines(auroc_lines(figures, condition, |it| [it.into(), it.into()]).chain(controls))
}

/// Returns the mean and the standard deviation of the values that exist.
fn moments(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let values = Vec::from_iter(values.filter(|value| !value.is_nan()));
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let squares = values.iter().map(|value| (value - mean).powi(2));
    (mean, (squares.sum::<f64>() / values.len() as f64).sqrt())
}

/// Returns a statistic's values with the right responses of `all` at mean 0 and deviation 1 in each
/// layer, since raw values differ more between layers than between responses.
fn standardized(scored: &Scored, statistic: &str) -> Vec<Vec<f64>> {
    let rights = scored.rights(ALL);
    let of_layer = |values: &Vec<f64>| {
        let (mean, deviation) = moments(rights.iter().map(|&at| values[at]));
        values.iter().map(|value| (value - mean) / deviation).collect()
    };
    scored.values(statistic).iter().map(of_layer).collect()
}

/// Draws, at each layer, the median of a `value` of the pairs, in a band that holds their middle
/// half. Normalized scores have tails that would swamp a mean.
fn quartiles(
    name: String,
    layers: &[Vec<f64>],
    pairs: &[[usize; 2]],
    value: impl Fn([f64; 2]) -> f64,
) -> Line {
    let of_layer = |layer: &Vec<f64>| {
        let mut values = Vec::from_iter(pairs.iter().map(|pair| value(pair.map(|at| layer[at]))));
        values.retain(|value| !value.is_nan());
        values.sort_by(f64::total_cmp);
        [1, 2, 3].map(|at| values.get(values.len() * at / 4).copied().unwrap_or(f64::NAN))
    };
    let quartiles = Vec::from_iter(layers.iter().map(of_layer));
    Line::new(name, by_layer(quartiles.iter().map(|it| it[1])))
        .band(by_layer(quartiles.iter().map(|it| [it[0], it[2]])))
}

/// Charts how far each level of a fault moves a statistic from the right response to the same item.
pub(super) fn shift(scored: &Scored, fault: Fault, statistic: &str) -> Chart {
    let values = standardized(scored, statistic);
    let line = |name, condition| {
        quartiles(name, &values, &scored.pairs(condition), |[right, faulty]| faulty - right)
    };
    let at = |level| Condition { domain: ALL, fault, level };
    let control = at(3).control().map(|it| line("level 3, control".into(), it).dashed());
    Chart::new(format!("Change of {statistic}"), "layer", STANDARD_UNITS)
        .level("right response", 0.0)
        .lines(LEVELS.map(|level| line(format!("level {level}"), at(level))))
        .lines(control)
}

/// Charts a statistic in each domain, of right and of slightly wrong answers: raw, and normalized.
pub(super) fn domains(scored: &Scored, statistic: &str) -> [Chart; 2] {
    let chart = |title: &str, units, values: &[Vec<f64>]| {
        let lines = Domain::ALL.into_iter().enumerate().flat_map(|(colour, domain)| {
            let domain = domain.name();
            let pairs = scored.pairs(Condition { domain, ..MAIN });
            let right = quartiles(format!("{domain}, right"), values, &pairs, |pair| pair[0]);
            let wrong = quartiles(format!("{domain}, wrong"), values, &pairs, |pair| pair[1]);
            [right, wrong.dashed()].map(|line| line.colour(colour))
        });
        Chart::new(title, "layer", units).lines(lines)
    };
    let normalized = format!("normalized.{statistic}");
    [
        chart(statistic, STANDARD_UNITS, &standardized(scored, statistic)),
        chart(&normalized, VARIANT_UNITS, scored.values(&normalized)),
    ]
}

/// Shows the same values as [`domains`] in histograms, at the layer where the normalized statistic
/// is best.
pub(super) fn histograms(
    scored: &Scored,
    figures: &Figures,
    statistic: &str,
) -> Option<[Chart; 2]> {
    let normalized = format!("normalized.{statistic}");
    let layer = figures.get(MAIN, &normalized)?.best_layer?;
    let wrong = Vec::from_iter(scored.pairs(MAIN).iter().map(|pair| pair[1]));
    let rights = Domain::ALL.map(|it| (format!("{}, right", it.name()), scored.rights(it.name())));
    let groups = [&rights[..], &[(format!("{ALL}, wrong"), wrong)]].concat();
    let chart = |name: &str, units, tail: f64| {
        let values = scored.values(name).get(layer)?;
        let groups = groups.iter().map(|(group, members)| {
            (group, members.iter().map(|&at| values[at].clamp(-tail, tail)).collect())
        });
        Some(Chart::distributions(format!("{name} at layer {layer}"), units, groups))
    };
    Some([chart(statistic, "raw score", f64::INFINITY)?, chart(&normalized, VARIANT_UNITS, TAIL)?])
}
