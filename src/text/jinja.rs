//! The dialect of Jinja in which transformers renders chat templates.

use minijinja::value::{Kwargs, Value, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State};

use super::budget;
use super::python::{self, Json};

/// What templates take for today, so that scores do not change overnight.
const TODAY: jiff::civil::DateTime = jiff::civil::datetime(2024, 7, 26, 0, 0, 0, 0);

pub(super) fn environment() -> Environment<'static> {
    let mut env = Environment::new();
    env.set_trim_blocks(true);
    env.set_lstrip_blocks(true);
    env.set_auto_escape_callback(|_| AutoEscape::None);
    env.set_formatter(|out, state, value| {
        Ok(out.write_str(&python::str(&budget::built(state, value.clone())?))?)
    });
    env.set_unknown_method_callback(method);

    env.add_global("date_string", TODAY.strftime("%d %b %Y").to_string());
    env.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, TODAY).map_err(|error| invalid(error.to_string()))
    });
    env.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));

    budget::add_filters(&mut env);
    budget::add_growing(&mut env, "tojson", Value::from_function(tojson));
    env.add_filter("string", |value: &Value| python::str(value));
    env.add_filter("trim", |value: &Value, chars: Option<&str>| {
        let strips = |c| chars.map_or(python::is_space(c), |chars| chars.contains(c));
        python::str(value).trim_matches(strips).to_owned()
    });
    env.add_filter("length", |value: &Value| {
        if value.is_undefined() { Ok(0) } else { minijinja::filters::length(value) }
    });
    env.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    env.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
    env
}

/// The source with what only Python's Jinja reads turned into what minijinja does: any line end
/// into `\n`, and `generation` blocks, which mark the text to train on, into plain scopes.
pub(super) fn translate(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let translate_tag = |piece: &str| {
        let tag = piece.split_once("%}").map_or("", |(tag, _)| tag);
        match tag.trim_matches(|c: char| c.is_whitespace() || c == '-' || c == '+') {
            "generation" | "endgeneration" => piece.replacen("generation", "with", 1),
            _ => piece.to_owned(),
        }
    };
    source.split("{%").map(translate_tag).collect::<Vec<_>>().join("{%")
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

fn method(state: &State, value: &Value, name: &str, args: &[Value]) -> Result<Value, Error> {
    match (value.as_str(), name, args) {
        (Some(text), "strip", []) => Ok(text.trim_matches(python::is_space).into()),
        (Some(text), "lstrip", []) => Ok(text.trim_start_matches(python::is_space).into()),
        (Some(text), "rstrip", []) => Ok(text.trim_end_matches(python::is_space).into()),
        _ => {
            budget::expect(state, name, &[std::slice::from_ref(value), args].concat())?;
            minijinja_contrib::pycompat::unknown_method_callback(state, value, name, args)
        }
    }
}

fn tojson(value: &Value, ensure_ascii: Option<bool>, options: Kwargs) -> Result<String, Error> {
    let indent = match options.get::<Option<Value>>("indent")? {
        Some(width) if width.kind() == ValueKind::Number => {
            Some(" ".repeat(u8::try_from(width)?.into()))
        }
        text => text.and_then(|text| text.as_str().map(str::to_owned)),
    };
    let [item_separator, key_separator] = match options.get::<Option<Vec<String>>>("separators")? {
        Some(pair) => pair.try_into().map_err(|_| invalid("separators must be a pair".into()))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let json = Json {
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")?.or(ensure_ascii) == Some(true),
        sort_keys: options.get::<Option<bool>>("sort_keys")? == Some(true),
        indent,
        item_separator,
        key_separator,
    };
    options.assert_all_used()?;
    json.dumps(value, 0)
}
