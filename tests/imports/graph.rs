//! Which top-level modules of a crate name which others, outside its test-only code.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::tokens::Token::{self, Group, Word};
use crate::tokens::tokens;

/// For each top-level module, the others that it names, each with a file that does so.
pub type Graph = BTreeMap<String, BTreeMap<String, PathBuf>>;

/// Reads the crate whose `lib.rs` is in `src`.
pub fn read(src: &Path) -> Graph {
    let mut reader = Reader { src, named: Graph::new(), exported: BTreeMap::new() };
    reader.file(&src.join("lib.rs"), &[]);
    let Reader { named, exported, .. } = reader;
    let module_of = |name: &String| named.get_key_value(name).map(|it| it.0).or(exported.get(name));
    let mut graph = Graph::new();
    for (module, names) in &named {
        let all =
            names.iter().filter_map(|(name, file)| Some((module_of(name)?.clone(), file.clone())));
        graph.insert(module.clone(), all.filter(|(other, _)| other != module).collect());
    }
    graph
}

struct Reader<'a> {
    src: &'a Path,
    /// As the graph, but with any name from the crate's root, whether it is a module or not.
    named: Graph,
    /// For each name that `lib.rs` imports, the module that it comes from.
    exported: BTreeMap<String, String>,
}

impl Reader<'_> {
    fn file(&mut self, file: &Path, module: &[&str]) {
        let source =
            fs::read_to_string(file).unwrap_or_else(|it| panic!("{}: {it}", file.display()));
        let mut rest = &*source;
        let all = tokens(&mut rest);
        assert!(rest.is_empty(), "the brackets of {} were misread", file.display());
        self.code(&all, file, module);
    }

    fn code(&mut self, mut code: &[Token], file: &Path, module: &[&str]) {
        loop {
            code = match code {
                [] => return,
                [Word("#"), Word("!"), Group('[', it), ..] if is_test_only(it) => return,
                [Word("#"), Group('[', it), rest @ ..] if is_test_only(it) => after_item(rest),
                [Word("mod"), Word(name), body, rest @ ..] => {
                    self.module(body, file, &[module, &[name]].concat());
                    rest
                }
                [Word("use"), rest @ ..] if module.is_empty() => {
                    let after = after_item(rest);
                    let words = words(&rest[..rest.len() - after.len()]);
                    let from =
                        words.iter().find(|it| !["crate", "self", "::"].contains(it)).unwrap();
                    self.exported.extend(words.iter().map(|it| (it.to_string(), from.to_string())));
                    after
                }
                [Word("crate"), Word("::"), rest @ ..] => self.path(rest, 0, file, module),
                [Word("super"), Word("::"), ..] => self.path(code, module.len(), file, module),
                [Group(_, inner), rest @ ..] => {
                    self.code(inner, file, module);
                    rest
                }
                [_, rest @ ..] => rest,
            };
        }
    }

    /// `body` is what follows the module's name: its code in braces, or a semicolon.
    fn module(&mut self, body: &Token, file: &Path, module: &[&str]) {
        self.named.entry(module[0].into()).or_default();
        if let Group(_, inner) = body {
            return self.code(inner, file, module);
        }
        let path = self.src.join(module.join("/"));
        let alone = path.with_extension("rs");
        self.file(&if alone.exists() { alone } else { path.join("mod.rs") }, module);
    }

    /// Follows a path from `depth` modules below the root, and gives the code after its start.
    fn path<'c, 't>(
        &mut self,
        path: &'c [Token<'t>],
        depth: usize,
        file: &Path,
        module: &[&str],
    ) -> &'c [Token<'t>] {
        match path {
            [Word("super"), Word("::"), rest @ ..] => {
                return self.path(rest, depth - 1, file, module);
            }
            [Group('{', branches), rest @ ..] => {
                for branch in branches.split(|it| *it == Word(",")) {
                    self.path(branch, depth, file, module);
                }
                return rest;
            }
            [Word(name), ..] if depth == 0 && !module.is_empty() => {
                assert!(*name != "*", "{} imports the whole crate", file.display());
                let file = file.strip_prefix(self.src).unwrap().into();
                self.named.get_mut(module[0]).unwrap().insert(name.to_string(), file);
            }
            _ => {}
        }
        path
    }
}

/// Whether an attribute is `cfg(test)` or `cfg(all(test, …))`.
fn is_test_only(attribute: &[Token]) -> bool {
    let [Word("cfg"), Group(_, condition)] = attribute else { return false };
    match &condition[..] {
        [Word("all"), Group(_, parts)] => parts.contains(&Word("test")),
        condition => condition == [Word("test")],
    }
}

/// The code after the item, statement or field that `code` starts with.
fn after_item<'c, 't>(code: &'c [Token<'t>]) -> &'c [Token<'t>] {
    // A comma ends a field, but in these items it may only part two type parameters.
    let mut is_item = false;
    let end = code.iter().position(|token| {
        is_item |= matches!(
            token,
            Word("fn" | "impl" | "struct" | "enum" | "trait" | "type" | "const" | "static")
        );
        matches!(token, Word(";") | Group('{', _)) || (*token == Word(",") && !is_item)
    });
    end.map_or(&[], |end| &code[end + 1..])
}

fn words<'t>(code: &[Token<'t>]) -> Vec<&'t str> {
    let of = |token: &Token<'t>| match token {
        Word(word) => vec![*word],
        Group(_, inner) => words(inner),
    };
    code.iter().flat_map(of).collect()
}
