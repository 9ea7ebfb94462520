//! Rewrites a template so that the values which it builds pass through the filters of
//! [`budget`](super::budget). minijinja counts steps, but one step can double a string.
//!
//! The filters hand their value on, and stand on the line of their expression. So a template writes
//! the same text, and its errors name the same lines.

use minijinja::machinery::{WhitespaceConfig, parse};
use minijinja::{Error, ErrorKind};
use serde_json::Value as Json;

/// Each insertion is a byte offset in the source, with the text that goes there.
type Insertions = Vec<(usize, String)>;

pub(super) fn metered(name: &str, source: &str) -> Result<String, Error> {
    let tree = parse(source, name, minijinja::syntax::SyntaxConfig, WhitespaceConfig::default())?;
    let tree = serde_json::to_value(tree)
        .map_err(|error| Error::new(ErrorKind::SyntaxError, error.to_string()))?;
    let mut insertions = Insertions::new();
    visit(&tree, source, &mut insertions);
    // Where several expressions end together, the inner ones stay first.
    insertions.sort_by_key(|(at, _)| *at);
    let (mut metered, mut done) = (String::new(), 0);
    for (at, text) in insertions {
        metered.extend([&source[done..at], &text]);
        done = at;
    }
    Ok(metered + &source[done..])
}

/// A node is a statement or an expression of the syntax tree.
struct Node<'a> {
    kind: &'a str,
    fields: &'a Json,
    /// This is exact only for a statement and for an operator.
    start: usize,
    end: usize,
}

impl<'a> Node<'a> {
    fn of(json: &'a Json) -> Option<Self> {
        let kind = json["stmt"].as_str().or(json["expr"].as_str())?;
        let offset = |key: &str| Some(json["inner"][1][key].as_u64()? as usize);
        let (start, end) = (offset("start_offset")?, offset("end_offset")?);
        Some(Self { kind, fields: &json["inner"][0], start, end })
    }

    fn is_sum(&self) -> bool {
        self.kind == "BinOp" && (self.fields["op"] == "Add" || self.fields["op"] == "Concat")
    }

    /// A constant is no longer than the source, and a literal's items are measured one by one.
    fn takes_filter(&self) -> bool {
        !["Const", "List", "Map"].contains(&self.kind)
    }
}

/// Lists what a part of the tree holds, but for the names that it assigns to.
fn children(json: &Json) -> Vec<&Json> {
    match json {
        Json::Array(items) => items.iter().collect(),
        Json::Object(fields) => {
            fields.iter().filter(|it| it.0 != "target").map(|it| it.1).collect()
        }
        _ => Vec::new(),
    }
}

/// Finds the nearest nodes below a part of the tree.
fn nodes_in(json: &Json) -> Vec<Node<'_>> {
    let nearest = |child| Node::of(child).map_or_else(|| nodes_in(child), |node| vec![node]);
    children(json).into_iter().flat_map(nearest).collect()
}

/// Counts the bytes of literal text below a part of the tree.
fn literal_bytes(json: &Json) -> usize {
    let own = json["raw"].as_str().map_or(0, str::len);
    own + children(json).into_iter().map(literal_bytes).sum::<usize>()
}

/// Measures the terms of a sum with `filter`, and then the length of the sum. The first term is not
/// looked into, or appending to a list would take time by the square of its length.
fn visit_sum(sum: &Node, filter: &str, source: &str, insertions: &mut Insertions) {
    // The parser allows few nested brackets, so a long sum gets them only once.
    insertions.push((sum.start, "(".into()));
    let (mut fields, mut end) = (sum.fields, sum.end);
    loop {
        visit(&fields["right"], source, insertions);
        insertions.push((end, filter.into()));
        match Node::of(&fields["left"]).filter(Node::is_sum) {
            Some(left) => (fields, end) = (left.fields, left.end),
            None => break visit(&fields["left"], source, insertions),
        }
    }
    insertions.push((sum.end, ")|_summed".into()));
}

fn visit(json: &Json, source: &str, insertions: &mut Insertions) {
    let Some(node) = Node::of(json) else {
        return children(json).into_iter().for_each(|it| visit(it, source, insertions));
    };
    let Node { kind, fields, start, end } = node;
    // Only what is assigned to a namespace outlives a turn of a loop.
    let target = (kind == "Set").then(|| source[start..end].split('=').next()).flatten();
    let target = target.filter(|target| target.contains('.'));
    if node.is_sum() {
        return visit_sum(&node, "|_built", source, insertions);
    } else if let Some(sum) = target.and(Node::of(&fields["expr"])).filter(Node::is_sum) {
        return visit_sum(&sum, "|_stored", source, insertions);
    } else if kind == "WithBlock" {
        children(&fields["assignments"]).iter().for_each(|it| visit(&it[1], source, insertions));
        visit(&fields["body"], source, insertions);
    } else {
        visit(fields, source, insertions);
    }

    let mut insert = |at: usize, text: &str| insertions.push((at, text.into()));
    if let Some(target) = target {
        insert(start + target.len() + 1, "(");
        insert(end, ")|_stored");
    }
    match kind {
        "BinOp" if fields["op"] == "Mul" => {
            // The inner filter keeps a product of constants from being built at loading.
            insert(start, "(");
            insert(end, "|_built)|_built");
        }
        "Filter" => insert(end, "|_built"),
        "List" | "Map" | "Call" => {
            let items = nodes_in(if kind == "Call" { &fields["args"] } else { fields });
            items.iter().filter(|it| it.takes_filter()).for_each(|it| insert(it.end, "|_built"));
        }
        "ForLoop" => {
            if let Some(items) = Node::of(&fields["iter"]).filter(Node::takes_filter) {
                insert(items.end, &format!("|_repeating({})", literal_bytes(&fields["body"])));
            }
        }
        _ => {}
    }
}
