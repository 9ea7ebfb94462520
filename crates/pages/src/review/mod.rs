//! The page on which a reader goes through answers by their risk, and marks them.
//!
//! A user's text reaches the page only as JSON in data blocks, and the scripts put it only into text
//! nodes. All offsets count the code points of a response, or the tokens of one that has no text.

use std::io::{self, Write};

use minijinja::context;
use serde::Serialize;

use crate::page::render;

/// The files become one module, in which each uses only those before it.
const SCRIPT: &str = concat!(
    include_str!("dom.js"),
    include_str!("marks.js"),
    include_str!("shading.js"),
    include_str!("card.js"),
    include_str!("list.js"),
);

/// An answer is what the page searches, filters and shows of one record.
#[derive(Default, Serialize)]
pub struct Answer {
    pub line: usize,
    pub id: Option<String>,
    pub risk: Option<f64>,
    pub question: Option<String>,
    /// This is the text that offsets refer to, with any reasoning that stands in it.
    pub response: Option<String>,
    /// The response's reasoning ends at this offset.
    pub answer_start: usize,
    pub reasoning: Option<String>,
    /// A response without text is shown as these token ids.
    pub tokens: Vec<u32>,
    pub references: Vec<String>,
    pub passages: Vec<String>,
    /// This is empty if the question and the response are all of it.
    pub conversation: Vec<Turn>,
    pub error: Option<String>,
    pub warnings: Vec<String>,
    /// These are the names and values of the user's own keys.
    pub columns: Vec<(String, String)>,
    pub label: Option<Label>,
    /// Only a record that could be read to its end can be marked.
    pub is_whole: bool,
    #[serde(skip)]
    pub bulk: Bulk,
}

/// A turn is one message of a conversation.
#[derive(Serialize)]
pub struct Turn {
    pub role: String,
    pub text: String,
    pub reasoning: Option<String>,
    pub tool_calls: Option<String>,
}

/// This is the label that a record already has.
#[derive(Serialize)]
pub struct Label {
    pub correct: bool,
    pub spans: Vec<(usize, usize)>,
    pub by: Option<String>,
    /// This is true if a judge of gramlens made it.
    pub is_judged: bool,
}

/// A shade is the start and end of a stretch of the response, and its risk.
pub type Shade = (usize, usize, f64);

/// The page parses this part of an answer only to draw or save it.
#[derive(Default, Serialize)]
pub struct Bulk {
    pub token_risks: Vec<Shade>,
    pub sentence_risks: Vec<Shade>,
    /// This is the JSON text of the record without its label. JavaScript would round its numbers, so
    /// the page never parses it.
    pub unlabelled: String,
    /// This is the JSON text of an object with the record's other keys.
    pub label: String,
}

/// Writes the page. `name` is that of the input.
///
/// `digest` is a hexadecimal hash of the records. The browser keeps the marks under it, and since no
/// record can hold its own hash, it is also the nonce that lets the page's script run.
pub fn write(
    out: &mut dyn Write,
    name: Option<&str>,
    digest: &str,
    answers: impl IntoIterator<Item = Answer>,
) -> io::Result<()> {
    let values = context!(name, digest, style => include_str!("page.css"), script => SCRIPT);
    out.write_all(render(include_str!("page.html"), values).as_bytes())?;
    for answer in answers {
        write_block(out, "answer", &answer)?;
        write_block(out, "bulk", &answer.bulk)?;
    }
    out.write_all(b"</body>\n</html>\n")
}

fn write_block(out: &mut dyn Write, kind: &str, value: &impl Serialize) -> io::Result<()> {
    // Without a `<`, nothing can end the block or open a comment in it.
    let json = serde_json::to_string(value)?.replace('<', r"\u003c");
    writeln!(out, r#"<script type="application/json" data-{kind}>{json}</script>"#)
}
