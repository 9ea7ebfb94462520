//! Finds the narrowest type of Parquet that holds all the values of a column.

use std::sync::Arc;

use indexmap::IndexMap;
use parquet::basic::{ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::Type;
use serde_json::value::RawValue;

/// An object with more fields than this is no struct.
const MOST_FIELDS: usize = 32;
/// Lists inside more lists than this are kept as JSON.
const DEEPEST: usize = 4;

/// A kind is the type of a column, or of a part of one. Any value may also be null.
#[derive(Default)]
pub enum Kind {
    /// There has been no value so far.
    #[default]
    Null,
    Boolean,
    Integer,
    Real,
    /// This holds strings, and any numbers among them as they were written.
    Text,
    List(Box<Kind>),
    Struct(IndexMap<String, Kind>),
    /// This holds any value, as a string that the schema marks as JSON.
    Json,
}

pub(crate) fn members(list: &str) -> Vec<&RawValue> {
    serde_json::from_str(list).unwrap_or_default()
}

pub(crate) fn fields(object: &str) -> IndexMap<String, &RawValue> {
    serde_json::from_str(object).unwrap_or_default()
}

impl Kind {
    /// Makes room for one more value. Where the column `is_text`, a number with a fraction keeps its
    /// digits. Where it `has_structs`, its outermost objects become structs, and not JSON.
    pub fn widen(&mut self, json: &str, is_text: bool, has_structs: bool) {
        self.widen_at(0, json, is_text, has_structs);
    }

    fn widen_at(&mut self, depth: usize, json: &str, is_text: bool, has_structs: bool) {
        use Kind::*;
        let own = match json.as_bytes()[0] {
            b'n' => return,
            b't' | b'f' => Boolean,
            // Half of a surrogate pair is no text.
            b'"' if json.contains("\\u") && serde_json::from_str::<String>(json).is_err() => Json,
            b'"' => Text,
            b'[' if depth < DEEPEST => List(Box::default()),
            b'{' if has_structs => Struct(IndexMap::new()),
            b'[' | b'{' => Json,
            _ if json.parse::<i64>().is_ok() => Integer,
            _ if is_text || !json.contains(['.', 'e', 'E']) => Text,
            _ if json.parse().is_ok_and(f64::is_finite) => Real,
            _ => Text,
        };
        match (&*self, own) {
            (Null, own) => *self = own,
            (Boolean, Boolean)
            | (Integer, Integer)
            | (List(_), List(_))
            | (Struct(_), Struct(_)) => {}
            (Integer | Real, Integer | Real) => *self = Real,
            (Integer | Real | Text, Integer | Real | Text) => *self = Text,
            _ => *self = Json,
        }
        match self {
            List(kind) => {
                for member in members(json) {
                    kind.widen_at(depth + 1, member.get(), is_text, has_structs);
                }
            }
            Struct(kinds) => {
                for (name, value) in fields(json) {
                    kinds.entry(name).or_default().widen_at(depth + 1, value.get(), false, false);
                }
                if kinds.is_empty() || kinds.len() > MOST_FIELDS {
                    *self = Json;
                }
            }
            _ => {}
        }
    }

    /// Counts the columns of plain values in which Parquet stores it.
    pub(crate) fn leaves(&self) -> usize {
        match self {
            Self::List(kind) => kind.leaves(),
            Self::Struct(kinds) => kinds.values().map(Self::leaves).sum(),
            _ => 1,
        }
    }

    pub(crate) fn schema(&self, name: &str) -> Result<Arc<Type>> {
        let leaf = |physical| {
            Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL)
        };
        let group = || Type::group_type_builder(name).with_repetition(Repetition::OPTIONAL);
        let schema = match self {
            Self::Boolean => leaf(Physical::BOOLEAN).build(),
            Self::Integer => leaf(Physical::INT64).build(),
            Self::Real => leaf(Physical::DOUBLE).build(),
            Self::Null | Self::Text => {
                leaf(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String)).build()
            }
            Self::Json => {
                leaf(Physical::BYTE_ARRAY).with_converted_type(ConvertedType::JSON).build()
            }
            Self::List(kind) => {
                let repeated =
                    Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
                let repeated = repeated.with_fields(vec![kind.schema("element")?]).build()?;
                group()
                    .with_logical_type(Some(LogicalType::List))
                    .with_fields(vec![repeated.into()])
                    .build()
            }
            Self::Struct(kinds) => {
                let fields = kinds.iter().map(|(name, kind)| kind.schema(name));
                group().with_fields(fields.collect::<Result<_>>()?).build()
            }
        };
        schema.map(Arc::new)
    }
}
