//! A page for people: one HTML file with no script and no outside request, light or dark.
//!
//! Callers give plain text, never markup. The templates escape all of it, but for what is drawn
//! inside a chart, which plotters escapes.

use minijinja::{Environment, context};
use serde::Serialize;

use crate::chart::Chart;
use crate::draw;

#[derive(Serialize)]
pub struct Page {
    title: String,
    blocks: Vec<Block>,
}

#[derive(Serialize)]
#[serde(tag = "kind", content = "content", rename_all = "snake_case")]
enum Block {
    Section(String),
    Paragraph(String),
    Table { header: Vec<Cell>, rows: Vec<Vec<Cell>> },
    Charts(Vec<draw::Drawing>),
    Card(Card),
}

/// A cell holds one entry of a table. Any text converts into a plain cell.
#[derive(Clone, Serialize)]
pub struct Cell {
    text: String,
    is_strong: bool,
    /// The note follows the text, smaller and fainter.
    note: String,
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: text.into(), is_strong: false, note: String::new() }
    }
}

impl Cell {
    pub fn strong(self, is_strong: bool) -> Self {
        Self { is_strong, ..self }
    }

    /// Adds an aside, such as an interval.
    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: note.into(), ..self }
    }

    /// Returns the cell as plain text, for a terminal.
    pub fn plain(&self) -> String {
        format!("{} {}", self.text, self.note).trim_end().into()
    }
}

/// A card shows one record: its texts, and named figures under them.
#[derive(Serialize)]
pub struct Card {
    pub title: String,
    pub badge: String,
    /// This is true if the badge is bad news.
    pub is_alarming: bool,
    pub passages: Vec<(String, Vec<Piece>)>,
    pub facts: Vec<(String, String)>,
}

/// A piece is a run of a passage's text that has one shade.
#[derive(Default, Serialize)]
pub struct Piece {
    pub text: String,
    /// The shade goes from 0 for none to 1 for the darkest.
    pub shade: f64,
    pub tooltip: String,
}

impl Page {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), blocks: Vec::new() }
    }

    fn add(&mut self, block: Block) -> &mut Self {
        self.blocks.push(block);
        self
    }

    pub fn section(&mut self, heading: impl Into<String>) -> &mut Self {
        self.add(Block::Section(heading.into()))
    }

    pub fn paragraph(&mut self, text: impl Into<String>) -> &mut Self {
        self.add(Block::Paragraph(text.into()))
    }

    pub fn table(
        &mut self,
        header: impl IntoIterator<Item = impl Into<Cell>>,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> &mut Self {
        let header = header.into_iter().map(Into::into).collect();
        self.add(Block::Table { header, rows: rows.into_iter().collect() })
    }

    /// Adds charts side by side, as far as the screen allows.
    pub fn charts(&mut self, charts: impl IntoIterator<Item = Chart>) -> &mut Self {
        self.add(Block::Charts(charts.into_iter().map(|chart| chart.drawing()).collect()))
    }

    pub fn card(&mut self, card: Card) -> &mut Self {
        self.add(Block::Card(card))
    }

    pub fn html(&self) -> String {
        render(include_str!("page.html"), context!(page => self))
    }
}

impl Chart {
    /// Renders the chart as an SVG file of its own. It has a background, so that it reads on a page
    /// of any colour.
    pub fn svg(&self) -> String {
        render(include_str!("chart.svg"), self.drawing())
    }
}

pub(crate) fn render(template: &str, values: impl Serialize) -> String {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| minijinja::AutoEscape::Html);
    environment.set_trim_blocks(true);
    environment.set_keep_trailing_newline(true);
    environment.add_global("palette", include_str!("palette.css"));
    environment.add_global("version", env!("CARGO_PKG_VERSION"));
    let markup = environment.render_str(template, values).expect("the templates are ours");
    // HTML and XML have no way to write a NUL.
    markup.replace('\0', "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chart::Line;

    #[test]
    fn markup_stays_text_in_every_place() {
        let text = r#""'></svg><script>"#;
        let chart = Chart::new(text, text, text)
            .line(Line::new(text, [(0.0, 0.0), (1.0, 1.0)]))
            .level(text, 0.5);
        let svg = chart.svg();
        let piece = Piece { text: text.into(), shade: 1.0, tooltip: text.into() };
        let mut page = Page::new(text);
        page.section(text).paragraph(text).table([text], [vec![Cell::from(text).note(text)]]);
        page.charts([chart]).card(Card {
            title: text.into(),
            badge: text.into(),
            is_alarming: true,
            passages: vec![(text.into(), vec![piece])],
            facts: vec![(text.into(), text.into())],
        });
        for (markup, places) in [(svg, 5), (page.html(), 20)] {
            assert_eq!(markup.matches("&lt;script&gt;").count(), places, "{markup}");
            assert!(!markup.contains("<script") && !markup.contains(r#""'"#));
            assert_eq!(markup.matches("</svg>").count(), 1);
        }
    }
}
