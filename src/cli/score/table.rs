//! Results for a person at a terminal: a row for each request, at the deepest layer.

use gramlens_records::input::Entry;

use super::shading;
use crate::pipeline::score::Outcome;
use crate::request::RequestRecord;
use crate::scores::Scores;
use crate::spec::Spec;
use crate::statistic::Statistic;
use crate::terminal::printable;

const ID_WIDTH: usize = 8;
const TEXT_WIDTH: usize = 12;
const RISK_WIDTH: usize = 5;
const QUESTION_WIDTH: usize = 64;

pub(super) struct Table {
    statistics: Vec<Statistic>,
    /// A risk takes the place of the token count, as 80 columns have no room for both.
    has_risk: bool,
    /// A token probe's rows have the question and the shaded answer.
    is_shaded: bool,
    has_header: bool,
    /// The results have more than the table shows.
    has_more: bool,
    /// This layer is shown. It is known once a request has been scored.
    layer: Option<usize>,
}

impl Table {
    pub fn new(spec: &Spec) -> Self {
        let log_prob = Some(Statistic::LogProb).filter(|&it| spec.wants(it));
        let (statistics, has_risk) =
            (spec.geometric().chain(log_prob).collect(), spec.probe.is_some());
        Self {
            statistics,
            has_risk,
            is_shaded: spec.probe.as_ref().is_some_and(|probe| probe.is_per_token()),
            has_header: false,
            has_more: !spec.statistics.is_empty(),
            layer: None,
        }
    }

    /// Gives a request's lines, after the header if it is the first.
    pub fn row(&mut self, Outcome { entry, scores }: &Outcome) -> String {
        let mut text = String::new();
        if !std::mem::replace(&mut self.has_header, true) {
            let names = self.statistics.iter().map(|each| each.name().to_owned());
            text = if self.is_shaded && self.statistics.is_empty() {
                format!("{:ID_WIDTH$} {:RISK_WIDTH$}  answer\n", "id", "risk")
            } else {
                columns("id", "answer", if self.has_risk { "risk" } else { "tokens" }, names)
            };
        }
        let id = cell(entry, "id", ID_WIDTH).unwrap_or_else(|| entry.number.to_string());
        match scores {
            Err(error) => text += &format!("{id:ID_WIDTH$} {}\n", printable(&entry.located(error))),
            Ok(scores) => {
                self.layer = scores.layers().last().copied().filter(|_| !scores.values.is_empty());
                let answer = answer(entry, scores).unwrap_or_default();
                let values = self.statistics.iter().map(|each| value(scores, *each));
                let figure = match scores.risk() {
                    Some(risk) => format!("{risk:.3}"),
                    None if self.has_risk => "null".into(),
                    None => scores.token_count().to_string(),
                };
                let (mut lines, mut indent) = (exchange(entry, scores).into_iter(), ID_WIDTH);
                if self.is_shaded && self.statistics.is_empty() {
                    let first = lines.next().unwrap_or_default();
                    text += &format!("{id:ID_WIDTH$} {figure:RISK_WIDTH$}  {first}\n");
                    indent += RISK_WIDTH + 2;
                } else {
                    text += &columns(&id, &answer, &figure, values);
                }
                text.extend(lines.map(|line| format!("{:indent$} {line}\n", "")));
                if scores.seen_in_training() {
                    text += &format!("{:ID_WIDTH$} the probe was trained on this question\n", "");
                }
                for warning in scores.warnings() {
                    text += &format!("{:ID_WIDTH$} {}\n", "", printable(warning.message()));
                }
            }
        }
        text
    }

    pub fn footer(&self) -> String {
        let legend =
            (self.is_shaded && self.has_header).then(|| format!("\n{}\n", shading::legend()));
        legend.unwrap_or_default()
            + &match self.layer {
                Some(layer) => format!(
                    "\nLayer {layer}. In brackets: standard deviations from the mean of the variants.\n\
                 For every layer as JSON Lines, add -o FILE or pipe the output.\n"
                ),
                None if self.has_more && self.has_header => {
                    "\nFor the whole results as JSON Lines, add -o FILE or pipe the output.\n"
                        .into()
                }
                None => String::new(),
            }
    }
}

/// Gives the question's start and the shaded answer, if a token probe has read a text.
fn exchange(entry: &Entry, scores: &Scores) -> Vec<String> {
    let read = || {
        let (tokens, request) = (scores.token_risks()?, entry.record.exchange().ok()?);
        let answer = shading::lines(&request.response_text()?, tokens);
        let question = entry.record.bare_question(&request);
        let question =
            fitted(&Vec::from_iter(question.split_whitespace()).join(" "), QUESTION_WIDTH);
        Some([vec![console::style(question).dim().to_string()], answer].concat())
    };
    read().unwrap_or_default()
}

/// Names the answer that the normalized values are about.
fn answer(entry: &Entry, scores: &Scores) -> Option<String> {
    let located = scores.notes.get("located").and_then(|it| it.as_str());
    match scores.numbers().unwrap_or_default() {
        [] => {
            located.map(|it| fitted(it, TEXT_WIDTH)).or_else(|| cell(entry, "answer", TEXT_WIDTH))
        }
        [number] => Some(fitted(number.text(), TEXT_WIDTH)),
        numbers => Some(format!("worst of {}", numbers.len())),
    }
}

fn columns(id: &str, answer: &str, figure: &str, values: impl Iterator<Item = String>) -> String {
    let values: String = values.map(|value| format!(" {value:>16}")).collect();
    format!("{id:ID_WIDTH$} {answer:TEXT_WIDTH$} {figure:>6}{values}\n")
}

/// Gives a key of the request as plain text, in at most `width` characters.
fn cell(entry: &Entry, key: &str, width: usize) -> Option<String> {
    let json = entry.record.get(key)?;
    Some(fitted(&serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()), width))
}

fn fitted(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.chars().count() > width { format!("{text:.*}…", width - 1) } else { text }
}

fn value(scores: &Scores, statistic: Statistic) -> String {
    let deepest = |series: Option<&[Option<f64>]>| *series?.last()?;
    let (raw, normalized) = match statistic {
        Statistic::LogProb => (scores.log_prob().map(|it| it.mean()), scores.normalized_log_prob()),
        _ => (deepest(scores.values(statistic)), deepest(scores.normalized(statistic))),
    };
    let raw = raw.map_or("null".into(), |value| format!("{value:.3}"));
    let normalized = normalized.map(|value| format!("({value:+.2})"));
    format!("{raw} {:>7}", normalized.unwrap_or_default())
}
