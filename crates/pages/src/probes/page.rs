//! The study's report.html. Its words say how to read the figures, and never what they show.

use gramlens_fit::probes::figures::{Figure, Figures};
use gramlens_fit::probes::{ANSWER_PROBE, COMBINED, HALOSCOPE, QUESTION_PROBE, SEMANTIC_ENTROPY};

use super::tables::{distinct, method, metric, pivot, set, setting};
use crate::chart::{Chart, Line};
use crate::page::Page;
use crate::table::{Table, row};

const READING: &str = "AUROC is the chance that a wrong answer scores above a right one. AURAC is \
    the mean accuracy of the least risky answers, over every number of them. Whatever learns from \
    labels is judged in five folds, each by a fit that made all its choices on the other four. In \
    brackets are 95 % intervals, by question.";
const MAIN: &str = "The probes are linear, on the last token. The combined risk joins the answer \
    probe with log-probabilities and geometry. Length and the bag of words are controls, which \
    never see the model's states. Semantic entropy and EigenScore are of the held-out questions \
    alone.";
const LEAD: &str = "The combined risk's AUROC less each method's, on the same answers. It is marked \
    where its interval leaves out 0. The lead over the combined risk without geometry is what \
    geometry adds.";
const COST: &str = "The mean FLOPs that a method adds to generating the greedy answer, if it shares \
    all that generation has computed. A judge's work is not counted.";
const CALIBRATION: &str = "The calibration error is the mean gap between risk and error rate in ten \
    bins. A constant risk has none, so a useful one must also beat the base rate's Brier score.";
const HELD_OUT: &str = "The questions that were sampled, with every method on the same ones.";
const ROUTING: &str = "The riskiest held-out questions go to the fallback, a tenth at a time. The \
    cost is all that a question takes, in both models and the detector. A question probe decides \
    before the first model answers. The dashed line sends questions at random, without asking it.";
const TRANSFER: &str = "AUROC, with a row for each set that is trained on and a column for each that \
    is tested. No fit is tested on a question that it has seen.";
const FIXED_BLOCK: &str = "These probes read one block, two thirds of the way up. Architectures are \
    compared on one fold. Their sizes are layers by width.";
const MODELS: &str = "Each model's probes learn from its own answers to the held-out questions \
    alone, so from fewer labels than in the main table.";
const CREDIT: &str = "AUROC, quoted from table 4 of HALT: Hallucination Assessment via Latent \
    Testing. Its probes are transformers, on sets of 6,000 to 31,000 answers that GPT-4o labelled.";

const PAPER_SETS: [&str; 4] = ["WebQuestions", "NQ-Open", "TriviaQA", "MMLU-Pro"];
const PAPER_METHODS: [&str; 4] = [ANSWER_PROBE, QUESTION_PROBE, HALOSCOPE, SEMANTIC_ENTROPY];
#[rustfmt::skip]
const PAPER: [(&str, [[f64; 4]; 4]); 3] = [
    ("Llama-2-7B-chat", [[82.76, 83.76, 88.96, 77.85], [80.79, 79.87, 82.10, 71.22],
                         [72.6, 67.0, 77.40, 79.6], [80.12, 77.57, 81.23, 76.76]]),
    ("Qwen2.5-7B-Instruct", [[87.67, 88.43, 93.95, 87.08], [84.01, 83.28, 87.31, 83.21],
                             [80.4, 70.3, 85.5, 81.1], [80.71, 80.22, 78.48, 74.05]]),
    ("Gemma-3-4b-it", [[82.51, 85.65, 88.80, 75.53], [79.63, 82.96, 83.93, 74.65],
                       [76.7, 79.62, 76.5, 77.7], [76.76, 75.48, 76.08, 57.92]]),
];

/// Adds a section, unless it has neither a row nor a chart.
fn section(page: &mut Page, [title, text]: [&str; 2], mut tables: Vec<Table>, charts: Vec<Chart>) {
    tables.retain(|table| !table.rows.is_empty());
    if tables.is_empty() && charts.is_empty() {
        return;
    }
    page.section(title);
    if !text.is_empty() {
        page.paragraph(text);
    }
    for Table { header, rows } in tables {
        page.table(header, rows);
    }
    if !charts.is_empty() {
        page.charts(charts);
    }
}

fn only<'a>(figures: &[&'a Figure], name_of: fn(&Figure) -> String, name: &str) -> Vec<&'a Figure> {
    figures.iter().copied().filter(|it| name_of(it) == name).collect()
}

fn number(figure: &Figure) -> f64 {
    figure.place.setting.parse().unwrap_or(f64::NAN)
}

/// Makes a line for each method. The first has its intervals as a band.
fn lines(figures: &[&Figure], x: impl Fn(&Figure) -> f64) -> Vec<Line> {
    let line = |(at, name): (usize, String)| {
        let own = only(figures, method, &name);
        let band = own.iter().filter(|_| at == 0).map(|it| (x(it), it.estimate.interval));
        Line::new(name, own.iter().map(|it| (x(it), it.estimate.value))).band(band)
    };
    distinct(figures, method).into_iter().enumerate().map(line).collect()
}

/// Charts, for each set, a metric against the experiment's setting.
fn charts(figures: &[&Figure], title: &str, x: &str) -> Vec<Chart> {
    let chart = |name: String| {
        Chart::new(format!("{title}: {name}"), x, metric(figures[0]))
            .lines(lines(&only(figures, set, &name), number))
    };
    distinct(figures, set).into_iter().map(chart).collect()
}

/// Charts a router's accuracy against FLOPs, or for a fallback whose cost is unknown against its
/// share of the questions.
fn routing(figures: &Figures) -> Vec<Chart> {
    let (accuracies, costs) = (figures.of("routing", "accuracy"), figures.of("routing", "flops"));
    let chart = |name: String| {
        let own = only(&accuracies, set, &name);
        let value = |experiment, metric| {
            only(&figures.of(experiment, metric), set, &name).first().map(|it| it.estimate.value)
        };
        let (first, last) =
            (own[0].estimate.value, value("fallback", "accuracy").unwrap_or(f64::NAN));
        let Some((least, most)) = value("held_out", "flops").zip(value("fallback", "flops")) else {
            let chart = Chart::new(&name, "share sent to the fallback", "accuracy");
            return chart
                .lines(lines(&own, number))
                .reference("at random", [(0.0, first), (1.0, last)]);
        };
        let cost = |it: &Figure| {
            costs
                .iter()
                .find(|cost| cost.place == it.place)
                .map_or(f64::NAN, |it| it.estimate.value / 1e9)
        };
        (Chart::new(&name, "GFLOP for each question", "accuracy").lines(lines(&own, cost)))
            .reference("at random", [(least / 1e9, first), (most / 1e9, last)])
    };
    distinct(&accuracies, set).into_iter().map(chart).collect()
}

fn paper() -> Vec<Table> {
    let rows = PAPER.iter().flat_map(|(model, aurocs)| {
        PAPER_METHODS.iter().zip(aurocs).map(move |(method, aurocs)| {
            let cells = aurocs.iter().map(|it| format!("{:.3}", it / 100.0));
            row(model, [method.to_string()].into_iter().chain(cells))
        })
    });
    vec![Table {
        header: row("model", ["method"].into_iter().chain(PAPER_SETS)),
        rows: rows.collect(),
    }]
}

/// Renders the page. `run` is a sentence on the settings.
pub fn html(model: &str, run: &str, figures: &Figures, is_finished: bool) -> String {
    let page = &mut Page::new(format!("The probe study on {model}"));
    page.paragraph(run).paragraph(READING);
    if !is_finished {
        page.paragraph("The run has not ended, so some experiments are still missing.");
    }
    for note in &figures.notes {
        page.paragraph(note);
    }
    let of = |experiment, metrics: &[&str]| {
        Vec::from_iter(metrics.iter().flat_map(|metric| figures.of(experiment, metric)))
    };
    let by_set = |corner, experiment, it| pivot(corner, &of(experiment, &[it]), method, set);
    let mut tables = |words, tables| section(page, words, tables, Vec::new());

    tables(
        ["The main table", MAIN],
        vec![by_set("AUROC", "main", "auroc"), by_set("AURAC", "main", "aurac")],
    );
    tables(
        ["The combined risk against each method", LEAD],
        vec![by_set("lead over", "main", "combined_lead")],
    );
    tables(["Cost", COST], vec![by_set("FLOPs", "main", "flops")]);
    let calibrations = of("main", &["calibration_error", "brier", "base_rate_brier"]);
    let calibration = pivot(COMBINED, &only(&calibrations, method, COMBINED), metric, set);
    tables(
        ["Calibration", CALIBRATION],
        vec![calibration, by_set("calibration error", "main", "calibration_error")],
    );
    tables(["The held-out questions", HELD_OUT], vec![by_set("AUROC", "held_out", "auroc")]);
    let labels = of("labels", &["right", "wrong", "unlabelled", "accuracy"]);
    tables(["Labels", ""], vec![pivot("answers", &labels, metric, set)]);
    let transfer = of("transfer", &["auroc"]);
    let matrix = |name: &String| pivot(name, &only(&transfer, method, name), setting, set);
    tables(
        ["From one set to another", TRANSFER],
        distinct(&transfer, method).iter().map(matrix).collect(),
    );

    let rejection = charts(
        &of("rejection", &["accuracy"]),
        "Accuracy of the rest",
        "share rejected, the riskiest first",
    );
    section(page, ["Accuracy against rejection", ""], Vec::new(), rejection);
    section(page, ["Routing to a larger model", ROUTING], Vec::new(), routing(figures));

    let both = |experiment, title, x| {
        ["auroc", "aurac"].into_iter().flat_map(move |it| charts(&of(experiment, &[it]), title, x))
    };
    let counts = pivot("AUROC by labels", &of("training_labels", &["auroc"]), setting, method);
    let errors =
        pivot("calibration error", &of("training_labels", &["calibration_error"]), setting, method);
    section(page, ["The number of training labels", ""], vec![counts, errors], Vec::new());
    section(page, ["The layer", ""], Vec::new(), both("layer", "By layer", "layer").collect());
    let architecture = of("architecture", &["auroc", "lead_over_linear", "flops"]);
    let network = |it: &Figure| format!("{} {}", method(it), setting(it));
    section(
        page,
        ["Pooling, architecture, size and fraction of the answer", FIXED_BLOCK],
        vec![
            pivot("AUROC by pooling", &of("pooling", &["auroc"]), setting, method),
            pivot("network", &architecture, network, metric),
        ],
        both("fraction", "By fraction", "share of the answer's tokens").collect(),
    );
    let models = of("model", &["accuracy", "auroc", "aurac"]);
    let measure = |it: &Figure| format!("{} {}", metric(it), method(it));
    section(page, ["The model", MODELS], vec![pivot("", &models, measure, setting)], Vec::new());
    section(page, ["The paper's main table", CREDIT], paper(), Vec::new());
    page.html()
}
