//! Reads the layouts of plain structs, and the values of enums, from Rust source that rustfmt has
//! laid out. The structs are private to the library, so a test cannot ask the compiler.

use regex::Regex;

pub struct Field {
    pub name: String,
    pub type_name: String,
}

/// The first group of each match, and the second.
fn pairs<'a>(pattern: &str, text: &'a str) -> Vec<(&'a str, &'a str)> {
    let found = Regex::new(pattern).unwrap();
    found.captures_iter(text).map(|groups| groups.extract::<2>().1.into()).collect()
}

/// The names of the structs that are `Pod`, as all that reaches a kernel must be.
pub fn plain_structs(source: &str) -> Vec<&str> {
    let derived = pairs(r"(?s)derive\([^)]*\b(Pod)\b.*?\bstruct (\w+)", source);
    let by_hand = pairs(r"\b(Pod) for (\w+)", source);
    derived.into_iter().chain(by_hand).map(|(_, name)| name).collect()
}

/// The lines between the braces of `head { ... }`, without comments and attributes.
fn body<'a>(source: &'a str, head: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let (_, rest) =
        source.split_once(&format!("{head} {{\n")).unwrap_or_else(|| panic!("no {head}"));
    let lines = rest.lines().take_while(|line| *line != "}").map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with(['/', '#']))
}

/// In the order of memory. `Pod` allows no padding, so each starts where the one before it ends.
pub fn fields(source: &str, name: &str) -> Vec<Field> {
    let field = |line: &str| {
        let (name, type_name) = line.strip_suffix(',')?.split_once(": ")?;
        Some(Field { name: name.rsplit(' ').next()?.into(), type_name: type_name.into() })
    };
    let lines = body(source, &format!("struct {name}"));
    lines.map(|line| field(line).unwrap_or_else(|| panic!("{line:?} is no field"))).collect()
}

/// An enum's variants in capitals, or else a struct's `u32` constants, with their values.
pub fn constants(source: &str, name: &str) -> Vec<(String, u32)> {
    if !source.contains(&format!("enum {name} {{")) {
        let block = body(source, &format!("impl {name}")).collect::<String>();
        let found = pairs(r"const (\w+): u32 = (\d+);", &block);
        return found
            .iter()
            .map(|(name, value)| (name.to_string(), value.parse().unwrap()))
            .collect();
    }
    let mut next = 0;
    let variant = |line: &str| {
        let line = line.trim_end_matches(',');
        let (name, value) =
            line.split_once(" = ").map_or((line, next), |(name, it)| (name, it.parse().unwrap()));
        next = value + 1;
        (name.to_uppercase(), value)
    };
    body(source, &format!("enum {name}")).map(variant).collect()
}
