//! One value of Parquet as JSON.

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::data_type::Decimal;
use parquet::record::Field;
use parquet::schema::types::Type;
use serde_json::value::RawValue;
use serde_json::{Value, json};

const NANOSECONDS_A_DAY: i128 = 86_400 * 1_000_000_000;

/// Writes a value. Its `schema` says what the value alone does not, such as that it is a time.
pub(crate) fn json(field: &Field, schema: Option<&Type>) -> String {
    let info = schema.map(Type::get_basic_info);
    let logical = info.and_then(|info| info.logical_type_ref());
    let is_json = info.is_some_and(|info| info.converted_type() == ConvertedType::JSON);
    let is_local = matches!(logical, Some(LogicalType::Timestamp(it)) if !it.is_adjusted_to_u_t_c);
    let is_nanoseconds =
        matches!(logical, Some(LogicalType::Timestamp(it)) if it.unit == TimeUnit::NANOS);
    match field {
        Field::Null => "null".into(),
        Field::Str(text) if is_json && serde_json::from_str::<&RawValue>(text).is_ok() => {
            text.clone()
        }
        Field::Str(text) => quoted(text),
        Field::Bytes(bytes) => match str::from_utf8(bytes.data()) {
            Ok(text) if logical != Some(&LogicalType::Uuid) => quoted(text),
            _ => quoted(&bytes.data().iter().map(|byte| format!("{byte:02x}")).collect::<String>()),
        },
        Field::Float16(value) => real(value.to_f32().into(), || format!("{:?}", value.to_f32())),
        Field::Float(value) => real((*value).into(), || format!("{value:?}")),
        Field::Double(value) => real(*value, || json!(value).to_string()),
        Field::Decimal(value) => decimal(value),
        Field::Date(days) => {
            time(i128::from(*days) * NANOSECONDS_A_DAY, |it| it.date().to_string())
        }
        Field::TimestampMillis(count) => timestamp(i128::from(*count) * 1_000_000, is_local),
        Field::TimestampMicros(count) => timestamp(i128::from(*count) * 1_000, is_local),
        Field::Long(count) if is_nanoseconds => timestamp((*count).into(), is_local),
        Field::TimeMillis(_) | Field::TimeMicros(_) => quoted(&field.to_string()),
        Field::ListInternal(list) => {
            let element = schema.and_then(element);
            let members: Vec<_> = list.elements().iter().map(|it| json(it, element)).collect();
            format!("[{}]", members.join(","))
        }
        Field::Group(row) => {
            let fields = row.get_column_iter().enumerate();
            // A struct has the fields of all rows, and null for those that this row lacks. Only a
            // message's `content` means something by null.
            let given =
                fields.filter(|(_, (name, field))| **field != Field::Null || *name == "content");
            object(given.map(|(at, (name, field))| {
                (quoted(name), json(field, schema.and_then(|it| child(it, at))))
            }))
        }
        Field::MapInternal(map) => {
            let value_schema = schema.and_then(|it| child(child(it, 0)?, 1));
            object(map.entries().iter().map(|(key, value)| {
                let key = json(key, None);
                (if key.starts_with('"') { key } else { quoted(&key) }, json(value, value_schema))
            }))
        }
        // Booleans and integers are printed as JSON has them.
        _ => field.to_string(),
    }
}

fn child(group: &Type, index: usize) -> Option<&Type> {
    group.is_group().then(|| group.get_fields().get(index).map(|child| &**child))?
}

/// Gives the schema of a list's members, if the list has the standard three levels.
fn element(list: &Type) -> Option<&Type> {
    child(child(list, 0).filter(|repeated| repeated.name() == "list")?, 0)
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

fn object(pairs: impl Iterator<Item = (String, String)>) -> String {
    let pairs: Vec<_> = pairs.map(|(key, value)| format!("{key}:{value}")).collect();
    format!("{{{}}}", pairs.join(","))
}

/// Writes a float. pandas means a missing value by NaN, and JSON has no infinity but as a word.
fn real(value: f64, digits: impl FnOnce() -> String) -> String {
    match value {
        _ if value.is_nan() => "null".into(),
        _ if value.is_infinite() => quoted(&value.to_string()),
        _ => digits(),
    }
}

fn decimal(value: &Decimal) -> String {
    // The `parquet` crate prints a decimal only if it has room for a digit before its point.
    let roomy = Decimal::from_bytes(value.data().into(), value.scale() + 1, value.scale());
    Field::Decimal(roomy).to_string().trim_end_matches('.').into()
}

/// Writes a timestamp as ISO 8601 has it, which ends in `Z` unless it is in no time zone.
fn timestamp(nanoseconds: i128, is_local: bool) -> String {
    time(nanoseconds, |time| format!("{time}{}", if is_local { "" } else { "Z" }))
}

/// Writes a time with `show`, or as its nanoseconds since 1970 if it is past the calendar's end.
fn time(nanoseconds: i128, show: impl FnOnce(DateTime) -> String) -> String {
    let since = SignedDuration::try_from_nanos_i128(nanoseconds);
    let time = since.and_then(|since| datetime(1970, 1, 1, 0, 0, 0, 0).checked_add(since).ok());
    time.map_or_else(|| nanoseconds.to_string(), |time| quoted(&show(time)))
}
