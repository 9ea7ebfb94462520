//! The top-level modules of `src/` import each other in no circle.
//!
//! So they can be read, and moved into crates, one after the other. Any path counts as an import,
//! under any feature. Test-only code, comments and the links in documentation do not count.

mod graph;
mod tokens;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use graph::Graph;

/// Describes the imports of one circle, if the graph has any.
fn circle(graph: &Graph) -> Option<Vec<String>> {
    // A module that imports none of the remaining ones is in no circle.
    let mut left: BTreeSet<_> = graph.keys().collect();
    let next =
        |module: &String, left: &BTreeSet<_>| graph[module].keys().find(|it| left.contains(it));
    while let Some(&module) = left.iter().find(|it| next(it, &left).is_none()) {
        left.remove(module);
    }
    // Each of the others imports one of them, so a walk along imports must come back on itself.
    let mut walk = vec![*left.first()?];
    loop {
        let module = next(walk.last()?, &left)?;
        let start = walk.iter().position(|it| *it == module);
        walk.push(module);
        if let Some(start) = start {
            let step =
                |it: &[&String]| format!("{} imports {}", graph[it[0]][it[1]].display(), it[1]);
            return Some(walk[start..].windows(2).map(step).collect());
        }
    }
}

#[test]
fn modules_import_each_other_in_no_circle() {
    let graph = graph::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    assert!(graph["engine"].contains_key("plan"), "the imports were not found");
    if let Some(steps) = circle(&graph) {
        panic!("these imports make a circle:\n{}", steps.join("\n"));
    }
}

/// The circle in a crate where `a` imports `b`, `b` imports `c`, and `c::inner` is this source.
fn circle_with(source: &str) -> Option<Vec<String>> {
    let src = tempfile::tempdir().unwrap();
    fs::create_dir(src.path().join("c")).unwrap();
    for (name, source) in [
        ("lib.rs", "mod a; mod b; mod c; mod d {} pub use a::{A, Other};"),
        ("a.rs", "use crate::b::B;"),
        ("b.rs", "use super::c::C;"),
        ("c/mod.rs", "mod inner; #[cfg(test)] mod tests;"),
        ("c/inner.rs", source),
    ] {
        fs::write(src.path().join(name), source).unwrap();
    }
    circle(&graph::read(src.path()))
}

#[test]
fn every_form_of_import_closes_a_circle() {
    for source in [
        "use crate::a::A;",
        "use crate::{d::{D, E}, a};",
        "use crate::Other;",
        "use super::super::a::A;",
        "use super::{C, super::a};",
        "mod deeper { use super::super::super::a; }",
        "fn f<'a>(_: &'a str) { g('\"', '\\'', '}', \"\\\"//\", r#\"\"\"#, crate::a::f()) }",
        "macro_rules! m { () => { $crate::a::f() } }",
        "#[cfg(any(test, feature = \"cli\"))] use crate::a;",
        "#[cfg(not(test))] use crate::a;",
        "#[cfg(test)] fn f() {} use crate::a;",
        "struct S { #[cfg(test)] x: u8, y: crate::a::A }",
    ] {
        let steps = ["a.rs imports b", "b.rs imports c", "c/inner.rs imports a"];
        assert_eq!(circle_with(source).expect(source), steps);
    }
}

#[test]
fn tests_comments_and_text_close_no_circle() {
    for source in [
        "use crate::{c::C, d::a};",
        "use super::a;",
        "mod deeper { use super::super::a; }",
        "/// See [`crate::a`].\nfn f() { /* crate::a */ g(\"crate::a\", r#\"\" crate::a\"#) }",
        "#[cfg(test)] mod tests { use crate::a; }",
        "#[cfg(all(test, unix))] impl<X, Y> From<crate::a::A> for Z<X, Y> {}",
        "#![cfg(test)] use crate::a;",
    ] {
        assert_eq!(circle_with(source), None, "{source}");
    }
}
