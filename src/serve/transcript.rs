//! Decides how much of a reply a stream can have so far. Together its pieces must be the finished
//! answer, so white space at the end waits, and so does the start of a tag or of a stop text.

use std::collections::VecDeque;

use gramlens_records::reasoning::{Parts, answer_bytes, closings, may_open, split};
use gramlens_server::Object;

use crate::engine::before_stop;
use crate::scores::SpanRisk;

/// Cuts off the longest end of a text with which one of these others begins.
fn without_start_of<'a, 'b>(text: &'a str, others: impl Iterator<Item = &'b str>) -> &'a str {
    let overlap = |other: &str| {
        let mut starts = other.char_indices().rev().map(|(at, _)| &other[..at]);
        starts.find(|start| text.ends_with(start)).map_or(0, str::len)
    };
    &text[..text.len() - others.map(overlap).max().unwrap_or(0)]
}

/// One of the two texts of a message, as far as it has been sent.
struct Sent {
    key: &'static str,
    text: String,
}

impl Sent {
    /// Puts what `now` adds into a delta. It returns `false` if `now` does not go on from the sent text.
    fn advance(&mut self, now: &str, delta: &mut Object) -> bool {
        let Some(new) = now.strip_prefix(&self.text) else { return false };
        delta.extend((!new.is_empty()).then(|| (self.key.into(), new.into())));
        self.text += new;
        true
    }
}

pub(super) struct Transcript {
    stop: Vec<String>,
    /// The reply as the model writes it, after any tag that the prompt has opened.
    reply: String,
    /// Token i has the bytes of the reply from `bounds[i]` up to `bounds[i + 1]`.
    bounds: Vec<usize>,
    reasoning: Sent,
    content: Sent,
    /// These tokens' risks wait for their characters to be sent.
    risks: VecDeque<(usize, f64)>,
    is_faithful: bool,
}

impl Transcript {
    pub fn new(opened: &str, stop: Vec<String>) -> Self {
        let [reasoning, content] =
            ["reasoning_content", "content"].map(|key| Sent { key, text: String::new() });
        let (reply, bounds) = (opened.into(), vec![opened.len()]);
        Self { stop, reply, bounds, reasoning, content, risks: VecDeque::new(), is_faithful: true }
    }

    pub fn add_token(&mut self, text: &str) {
        self.reply += text;
        self.bounds.push(self.reply.len());
    }

    pub fn add_risk(&mut self, token: usize, risk: f64) {
        self.risks.push_back((token, risk));
    }

    /// Gives the delta of what has been settled since the last call, and the risks that go with it.
    pub fn news(&mut self) -> (Object, Vec<SpanRisk>) {
        let (Parts { reasoning, answer }, mut delta) = (split(&self.reply), Object::new());
        let Some(answer) = answer.map(str::trim_start) else {
            let settled = without_start_of(reasoning.unwrap_or_default(), closings());
            self.reasoning.advance(settled.trim_end(), &mut delta);
            return (delta, Vec::new());
        };
        self.reasoning.advance(reasoning.unwrap_or_default(), &mut delta);
        let settled = if may_open(answer) { "" } else { before_stop(answer, &self.stop) };
        let settled = without_start_of(settled, self.stop.iter().map(String::as_str)).trim_end();
        if !self.content.advance(settled, &mut delta) && !answer.starts_with(&self.content.text) {
            // A closing tag has made reasoning of what was sent as the answer.
            self.is_faithful = false;
            self.content.text.clear();
            self.content.advance(settled, &mut delta);
        }

        let start = answer_bytes(&self.reply).end - answer.len();
        let (sent, mut risks) = (&self.content.text, vec![]);
        let byte = |bound: usize| self.bounds[bound].saturating_sub(start);
        while let Some((token, risk)) = self.risks.pop_front_if(|it| byte(it.0 + 1) <= sent.len()) {
            let [start, end] = [token, token + 1].map(|it| sent[..byte(it)].chars().count());
            risks.extend((start < end).then_some(SpanRisk { start, end, risk: Some(risk) }));
        }
        (delta, risks)
    }

    /// Gives the last delta, and says whether all deltas of the content make up `text`.
    pub fn finish(&mut self, reasoning: Option<&str>, text: Option<&str>) -> (Object, bool) {
        let mut delta = Object::new();
        self.reasoning.advance(reasoning.unwrap_or_default(), &mut delta);
        let is_whole = self.content.advance(text.unwrap_or_default(), &mut delta);
        (delta, is_whole && self.is_faithful)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the content and the reasoning that each token lets through.
    fn streamed(opened: &str, stop: &[&str], tokens: &[&str]) -> [Vec<String>; 2] {
        let mut transcript = Transcript::new(opened, stop.iter().map(|&it| it.into()).collect());
        let delta = |token: &&str| {
            transcript.add_token(token);
            transcript.news().0
        };
        let deltas: Vec<_> = tokens.iter().map(delta).collect();
        let text = |it: &Object, key| it.get(key).map_or("", |it| it.as_str().unwrap()).to_owned();
        ["content", "reasoning_content"].map(|key| deltas.iter().map(|it| text(it, key)).collect())
    }

    #[test]
    fn space_and_the_start_of_a_stop_text_wait_for_what_follows() {
        let [content, _] = streamed("", &["éND"], &[" a", " é", "N", "x ", "é", "ND!"]);
        assert_eq!(content, ["a", "", "", " éNx", "", ""]);
    }

    #[test]
    fn tags_are_never_sent_however_they_are_cut() {
        let tokens = ["<th", "ink>", "\nHm", " </", "b> <", "/think>", "\n", "<", "3"];
        let [content, reasoning] = streamed("", &["Hm"], &tokens);
        assert_eq!(reasoning, ["", "", "Hm", "", " </b>", "", "", "", ""]);
        assert_eq!(content, ["", "", "", "", "", "", "", "", "<3"]);
        assert_eq!(streamed("<think>", &[], &["a", "</think>b"]), [["", "b"], ["a", ""]]);
    }

    #[test]
    fn headers_of_channels_are_never_sent() {
        let reply = "<|channel|> analysis <|message|> a b <|end|> <|start|> assistant <|channel|> \
                     final <|message|> c d <|end|>";
        let [content, reasoning] = streamed("", &["b"], &Vec::from_iter(reply.split(' ')));
        assert_eq!([&reasoning[3..5], &content[11..13]], [["a", "b"], ["c", "d"]]);
        assert_eq!([reasoning.concat(), content.concat()], ["ab", "cd"]);
    }

    #[test]
    fn answer_after_an_unopened_closing_tag_is_sent_and_marked() {
        let mut transcript = Transcript::new("", Vec::new());
        let deltas = ["Lima?", "</think>", "Lima"].map(|token| {
            transcript.add_token(token);
            transcript.news().0
        });
        assert_eq!(deltas[2]["content"], "Lima");
        assert_eq!(transcript.finish(Some("Lima?"), Some("Lima")), (Object::new(), false));
    }

    #[test]
    fn risks_count_characters_of_the_content_and_wait_for_them() {
        let mut transcript = Transcript::new("<think>", Vec::new());
        let mut spans = Vec::new();
        for (index, token) in ["é</think>", " ü", "", "😀", " ", "b"].into_iter().enumerate() {
            transcript.add_token(token);
            transcript.add_risk(index, 0.5);
            spans.push(Vec::from_iter(transcript.news().1.iter().map(|it| (it.start, it.end))));
        }
        assert_eq!(
            spans,
            [vec![], vec![(0, 1)], vec![], vec![(1, 2)], vec![], vec![(2, 3), (3, 4)]]
        );
    }
}
