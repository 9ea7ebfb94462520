//! What one rendering of a template may spend. A template comes with a model, and can loop or grow
//! without bound. The limits grow with the conversation, so that a long one does not meet them.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use minijinja::value::{Object, Rest, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters};
use regex::Regex;

/// Each limit has a base, a further allowance for each byte of the conversation, and a ceiling.
const STEPS: [usize; 3] = [500_000, 200, 200_000_000];
const VALUE_BYTES: [usize; 3] = [4 << 20, 16, 64 << 20];
const TOTAL_BYTES: [usize; 3] = [256 << 20, 1024, 1 << 30];
/// A value takes so many bytes, beside those of its text.
const OVERHEAD: usize = 32;
/// Values are printed and dropped by recursion, so they may nest only so deep.
const DEPTH: usize = 200;
/// The budget is a variable of this name, which no template can spell.
const BUDGET: &str = "the budget";

#[derive(Debug)]
struct Budget {
    /// One value may take so many bytes.
    value: usize,
    /// All values together may take so many bytes, whether or not they are still in use.
    total: usize,
    spent: AtomicUsize,
}

impl Object for Budget {}

/// Renders one of the environment's templates, which must have been [metered](super::meter).
pub(super) fn render<'a>(
    env: &Environment<'static>,
    name: &str,
    variables: impl IntoIterator<Item = (&'a str, Value)>,
) -> Result<String, Error> {
    let mut variables = Vec::from_iter(variables);
    let bytes: usize =
        variables.iter().map(|(_, it)| size(it, usize::MAX, false, 0).unwrap_or(0)).sum();
    let [steps, value, total] =
        [STEPS, VALUE_BYTES, TOTAL_BYTES].map(|[base, each, most]| most.min(base + each * bytes));
    variables.push((BUDGET, Value::from_object(Budget { value, total, spent: 0.into() })));
    let mut env = env.clone();
    env.set_fuel(Some(steps as u64));
    match env.get_template(name)?.render(Value::from_iter(variables)) {
        Ok(text) if text.len() > value => Err(past("writes more text", value >> 20, "MiB")),
        Err(error) if error.kind() == ErrorKind::OutOfFuel => {
            Err(past("takes more steps", steps, "steps"))
        }
        result => result,
    }
}

fn past(excess: &str, limit: usize, unit: &str) -> Error {
    let message = format!("it {excess} than the limit of {limit} {unit}: mend the template");
    Error::new(ErrorKind::InvalidOperation, message)
}

/// Gives a value's bytes, or any number above `most` if it has more. If it is to be `stored` in a
/// namespace it may hold none, or it could come to hold itself.
fn size(value: &Value, most: usize, stored: bool, depth: usize) -> Result<usize, Error> {
    let mut bytes = OVERHEAD + value.as_str().map_or(0, str::len);
    let Some(object) = value.as_object() else { return Ok(bytes) };
    if depth == DEPTH {
        return Err(past("nests values deeper", DEPTH, "levels"));
    }
    if stored && object.type_name().ends_with("::Namespace") {
        return Err(Error::new(
            ErrorKind::InvalidOperation,
            "it puts a namespace into a namespace",
        ));
    }
    let is_map = value.kind() == ValueKind::Map;
    for item in object.try_iter().into_iter().flatten() {
        let entry = is_map.then(|| object.get_value(&item)).flatten();
        for part in [&item].into_iter().chain(&entry) {
            bytes += size(part, most.saturating_sub(bytes), stored, depth + 1)?;
        }
        if bytes > most {
            break;
        }
    }
    Ok(bytes)
}

/// Pays for a value. `bytes` is given the limit, past which it need not count.
fn pay(state: &State, bytes: impl FnOnce(usize) -> Result<usize, Error>) -> Result<(), Error> {
    let Some(budget) = state.lookup(BUDGET).and_then(|it| it.downcast_object::<Budget>()) else {
        return Ok(());
    };
    let bytes = bytes(budget.value)?;
    if bytes > budget.value {
        Err(past("builds a larger value", budget.value >> 20, "MiB"))
    } else if budget.spent.fetch_add(bytes, Ordering::Relaxed) + bytes > budget.total {
        Err(past("builds more values", budget.total >> 20, "MiB"))
    } else {
        Ok(())
    }
}

/// Pays for a value that has been built, and hands it on.
pub(super) fn built(state: &State, value: Value) -> Result<Value, Error> {
    pay(state, |most| size(&value, most, false, 0)).map(|()| value)
}

fn stored(state: &State, value: Value) -> Result<Value, Error> {
    pay(state, |most| size(&value, most, true, 0))?;
    eager(value)
}

/// Pays for a sum, which copies its terms' text but only refers to their items.
fn summed(state: &State, value: Value) -> Result<Value, Error> {
    let items = || value.len().unwrap_or(0).saturating_mul(OVERHEAD);
    pay(state, |_| Ok(value.as_str().map_or_else(items, str::len)))?;
    eager(value)
}

/// A lazy list refers to those that it was made from, in a chain that a loop would make too deep.
fn eager(value: Value) -> Result<Value, Error> {
    Ok(if value.kind() == ValueKind::Iterable { value.try_iter()?.collect() } else { value })
}

/// Pays for the literal text that a loop may write for each of its items.
fn repeating(state: &State, items: Value, bytes: usize) -> Result<Value, Error> {
    // Most of that text stands under conditions, so only the total is held against it.
    if let Some(budget) = state.lookup(BUDGET).and_then(|it| it.downcast_object::<Budget>()) {
        budget.spent.fetch_add(items.len().unwrap_or(0) * bytes, Ordering::Relaxed);
    }
    pay(state, |_| Ok(0)).map(|()| items)
}

/// Pays in advance for a filter or a method whose result can be many times as large as its
/// arguments. A method's arguments begin with its object, as a filter's do.
pub(super) fn expect(state: &State, name: &str, arguments: &[Value]) -> Result<(), Error> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"%(?:\(\w*\))?[-+ #.0-9]*|\{[^{}]*\}").expect("the pattern is a constant")
    });
    let [subject, rest @ ..] = arguments else { return Ok(()) };
    let text = |at: usize| arguments.get(at).and_then(Value::as_str).unwrap_or_default();
    let count = |at: usize| arguments.get(at).and_then(Value::len).unwrap_or(0);
    // The largest argument, as a number or by its length, whether or not it is given by name.
    let largest = || {
        let named = rest.iter().filter(|it| it.is_kwargs()).filter_map(Value::as_object);
        let named = named.filter_map(|it| it.try_iter_pairs()).flatten().map(|(_, value)| value);
        let magnitude = |it: Value| it.as_usize().unwrap_or_else(|| it.to_string().len());
        rest.iter()
            .filter(|it| !it.is_kwargs())
            .cloned()
            .chain(named)
            .map(magnitude)
            .max()
            .unwrap_or(0)
    };
    pay(state, |most| {
        Ok(match name {
            "replace" => text(0).matches(text(1)).count().saturating_mul(text(2).len()),
            // The filter has the separator second, and the method has it first.
            "join" => {
                (count(0).saturating_mul(text(1).len())).max(count(1).saturating_mul(text(0).len()))
            }
            "indent" => (text(0).lines().count() + 1).saturating_mul(largest()),
            "batch" | "slice" => largest().saturating_mul(OVERHEAD),
            "tojson" => (size(subject, most, false, 0)? / OVERHEAD).saturating_mul(largest()),
            "format" => {
                let filled = size(&rest.to_vec().into(), most, false, 0)?;
                let fields = FIELD.find_iter(text(0)).map(|field| {
                    let numbers = field.as_str().split(|c: char| !c.is_ascii_digit());
                    numbers
                        .filter_map(|width| width.parse().ok())
                        .fold(filled, usize::saturating_add)
                });
                fields.fold(0, usize::saturating_add)
            }
            _ => 0,
        })
    })
}

/// Adds a filter that [pays in advance](expect).
pub(super) fn add_growing(env: &mut Environment<'static>, name: &'static str, filter: Value) {
    env.add_filter(name, move |state: &State, arguments: Rest<Value>| {
        expect(state, name, &arguments)?;
        filter.call(state, &arguments)
    });
}

/// Adds the filters that metered templates call, and bounds those of minijinja that can grow.
pub(super) fn add_filters(env: &mut Environment<'static>) {
    env.add_filter("_built", built);
    env.add_filter("_stored", stored);
    env.add_filter("_summed", summed);
    env.add_filter("_repeating", repeating);
    add_growing(env, "batch", Value::from_function(filters::batch));
    add_growing(env, "format", Value::from_function(filters::format));
    add_growing(env, "indent", Value::from_function(filters::indent));
    add_growing(env, "join", Value::from_function(filters::join));
    add_growing(env, "replace", Value::from_function(filters::replace));
    add_growing(env, "slice", Value::from_function(filters::slice));
}
