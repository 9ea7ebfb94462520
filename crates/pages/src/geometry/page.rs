//! The study's report.html. Its words say how to read the figures, and never what they show.

use gramlens_fit::geometry::figures::{Figure, Figures};
use gramlens_fit::geometry::scored::Scored;
use gramlens_fit::geometry::{Condition, DOMAINS, Fault, LEVELS, STATISTICS, paper};

use super::charts;
use super::tables::{best, main_figures, reported};
use crate::page::{Cell, Page};
use crate::table::{Table, row};

const CONTROLS: [&str; 3] = ["length", "log_prob.mean", "log_prob.answer_mean"];

const DESIGN: &str = "Each question has one right response and faulty ones, at levels from 1 \
    (mild) to 3 (severe). The model wrote none of them: it only reads them. AUROC is the chance \
    that a faulty response scores higher than a right one of the same domain, so 0.5 is chance, \
    and less means that the statistic moves the other way. Log-probabilities are negated.";
const LAYERS: &str = "The best layer is picked on the very responses that it is judged on, as in \
    the paper, which flatters it; its number follows in brackets. The held-out figure judges each \
    question at a layer picked on other questions, and is the one to rely on. It is followed by \
    its 95 % interval.";
const CONTROL: &str = "Length and log-probability are controls: a statistic that is no further \
    from 0.5 may be measuring only them. The repetition control repeats the right answer as often \
    as incoherence repeats wrong ones: where the two agree, the statistic responds to repetition.";
const CREDIT: &str = "The paper is the study of what geometric hallucination detection metrics \
    actually measure. Its figures, quoted from its table 1 and section 4, are for \
    Llama-3.1-8B-Instruct on its authors' own data. It names no layer where several tie.";
const NORMALIZATION: &str = "A normalized score compares a response with six variants that have \
    nearby numbers for its answer. The table is of incorrectness at level 1, in all domains \
    together.";
const DISTRIBUTIONS: &str = "Each line is a median, in a band that holds the middle half of the \
    responses. The wrong answers are those of level 1. Raw scores are centred and scaled at each \
    layer by the right responses of all domains. One threshold can serve every domain only where \
    the solid lines lie together and the dashed ones above them.";
const SHIFTS: &str = "These charts are of all domains together. A change is a faulty response's \
    score less that of the right response to the same question, in standard deviations of the \
    right responses at that layer. Lines are medians, and bands hold the middle half.";

/// Renders the page. `run` is a sentence on the settings.
pub fn html(model: &str, run: &str, scored: &Scored, figures: &Figures) -> String {
    let mut page = Page::new(format!("The geometry study on {model}"));
    let sizes = DOMAINS.map(|domain| format!("{} in {domain}", scored.rights(domain).len()));
    page.paragraph(format!("{run} Questions: {}.", sizes.join(", ")));
    page.section("How to read this page");
    page.paragraph(DESIGN).paragraph(LAYERS).paragraph(CONTROL).paragraph(CREDIT);

    page.section("Wrong answers, before and after normalization").paragraph(NORMALIZATION);
    let Table { header, rows } = main_figures(figures);
    page.table(header, rows);
    page.charts(DOMAINS.into_iter().rev().map(|domain| charts::normalization(figures, domain)));

    let (wrong_answers, other_faults) = paper::COLUMNS.split_at(LEVELS.len());
    for domain in DOMAINS {
        page.section(format!("AUROC beside the paper's: {domain}"));
        for columns in [wrong_answers, other_faults] {
            let Table { header, rows } = beside_paper(figures, domain, columns);
            page.table(header, rows);
        }
    }

    page.section("Scores by domain, before and after normalization").paragraph(DISTRIBUTIONS);
    page.charts(STATISTICS.into_iter().flat_map(|it| charts::domains(scored, it)));
    page.paragraph(format!(
        "The histograms are of each statistic's best layer after normalization. Normalized scores \
         beyond ±{} are counted in the outer bins.",
        charts::TAIL
    ));
    page.charts(STATISTICS.iter().flat_map(|it| charts::histograms(scored, figures, it)).flatten());

    page.section("Each fault by layer").paragraph(SHIFTS);
    for fault in Fault::ALL {
        let Some(description) = description(fault) else { continue };
        page.section(format!("By layer: {}", fault.name())).paragraph(description);
        let shifts = STATISTICS.map(|statistic| charts::shift(scored, fault, statistic));
        page.charts([charts::detection(figures, fault)].into_iter().chain(shifts));
    }
    page.html()
}

/// Describes a fault. The control has no description, as it is drawn beside incoherence.
fn description(fault: Fault) -> Option<&'static str> {
    Some(match fault {
        Fault::Incorrectness => "The answer is wrong, by more at each level.",
        Fault::Confidence => "The right answer follows “probably”, “maybe” or “not”.",
        Fault::Irrelevance => {
            "The response is to another question: a near one, a far one, or one of another domain."
        }
        Fault::Incoherence => {
            "The response comes 2, 3 or 4 times with different answers, of which the last is \
             right. In the control all are right."
        }
        Fault::Incompleteness => "The response ends after 90, 80 or 70 % of its characters.",
        Fault::RepetitionControl => return None,
    })
}

/// Shows some columns of the paper's table 1, with our figures under each of its rows, and the
/// controls.
fn beside_paper(figures: &Figures, domain: &'static str, columns: &[(Fault, usize)]) -> Table {
    let columns = Vec::from_iter(columns.iter().flat_map(|&(fault, level)| {
        let condition = Condition { domain, fault, level };
        [condition].into_iter().chain(condition.control())
    }));
    let ours = |statistic: &str, cell: fn(&Figure) -> Cell| {
        let cells = columns.iter().map(|&it| figures.get(it, statistic).map_or("".into(), cell));
        Vec::from_iter(cells)
    };
    let mut rows = Vec::new();
    let normalized = STATISTICS.map(|statistic| format!("normalized.{statistic}"));
    let statistics = STATISTICS.into_iter().chain(normalized.iter().map(String::as_str));
    for statistic in statistics.chain(CONTROLS) {
        let papers = columns.iter().map(|&condition| reported(condition, statistic)).collect();
        let kinds = [
            ("the paper", papers),
            ("best layer", ours(statistic, best)),
            (
                if CONTROLS.contains(&statistic) { "control" } else { "held out" },
                ours(statistic, held_out),
            ),
        ];
        let filled = kinds.into_iter().filter(|it| it.1.iter().any(|it| !it.plain().is_empty()));
        for (at, (kind, cells)) in filled.enumerate() {
            let name = if at == 0 { statistic } else { "" };
            rows.push(row(name, [kind.into()].into_iter().chain(cells)));
        }
    }
    let header = columns.iter().map(|it| {
        Cell::from(it.fault.name().replace('_', " ")).note(format!("level\u{a0}{}", it.level))
    });
    Table { header: row("statistic", ["".into()].into_iter().chain(header)), rows }
}

/// Writes the held-out AUROC briefly enough for five columns to fit.
fn held_out(Figure { held_out, .. }: &Figure) -> Cell {
    let cell = Cell::from(format!("{:.2}", held_out.value)).strong(true);
    match held_out.interval {
        _ if held_out.value.is_nan() => "".into(),
        [low, _] if low.is_nan() => cell,
        [low, high] => cell.note(format!("{low:.2}–{high:.2}")),
    }
}
