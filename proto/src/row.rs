//! Conversions, accessors and printing for [`Value`] and [`Row`].

use std::fmt;

use crate::v1::{Row, Value, value::Kind};

/// Builds a [`Row`](crate::v1::Row) from anything that converts to a [`Value`](crate::v1::Value).
///
/// ```
/// let row = sillage_proto::row![43670, "2011-06-20", None::<i64>];
/// assert!(row.values[2].is_null());
/// ```
#[macro_export]
macro_rules! row {
    ($($value:expr),* $(,)?) => {
        $crate::v1::Row { values: vec![$($crate::v1::Value::from($value)),*] }
    };
}

impl Value {
    /// NULL.
    pub const NULL: Value = Value { kind: None };

    /// Whether the value is NULL.
    pub fn is_null(&self) -> bool {
        self.kind.is_none()
    }

    /// The integer, if the value is an integer.
    pub fn as_integer(&self) -> Option<i64> {
        match self.kind {
            Some(Kind::IntegerValue(integer)) => Some(integer),
            _ => None,
        }
    }

    /// The text, if the value is sent as text, as decimals, dates and times also are.
    pub fn as_text(&self) -> Option<&str> {
        match &self.kind {
            Some(Kind::TextValue(text)) => Some(text),
            _ => None,
        }
    }
}

/// Exact JSON: a value that no JSON number holds is its text.
impl serde::Serialize for Value {
    fn serialize<S: serde::Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        match &self.kind {
            None => out.serialize_none(),
            Some(Kind::BoolValue(value)) => out.serialize_bool(*value),
            Some(Kind::IntegerValue(value)) => out.serialize_i64(*value),
            Some(Kind::DoubleValue(value)) if value.is_finite() => out.serialize_f64(*value),
            Some(Kind::TextValue(text)) => out.serialize_str(text),
            Some(Kind::DoubleValue(_) | Kind::BytesValue(_)) => out.collect_str(self),
        }
    }
}

/// Prints the text that a column of the value's type reads back as the same value, or `NULL`.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            None => f.write_str("NULL"),
            Some(Kind::BoolValue(value)) => write!(f, "{value}"),
            Some(Kind::IntegerValue(value)) => write!(f, "{value}"),
            Some(Kind::DoubleValue(value)) if value.is_infinite() => {
                f.write_str(if *value > 0.0 { "Infinity" } else { "-Infinity" })
            }
            Some(Kind::DoubleValue(value)) => write!(f, "{value:?}"),
            Some(Kind::TextValue(value)) => f.write_str(value),
            Some(Kind::BytesValue(value)) => {
                f.write_str("0x")?;
                value.iter().try_for_each(|byte| write!(f, "{byte:02X}"))
            }
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $kind:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Value {
                Value { kind: Some(Kind::$kind(value.into())) }
            }
        }
    )*};
}

value_from!(
    bool => BoolValue, i32 => IntegerValue, u32 => IntegerValue, i64 => IntegerValue,
    f64 => DoubleValue, &str => TextValue, String => TextValue, &[u8] => BytesValue,
    Vec<u8> => BytesValue
);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::NULL, Into::into)
    }
}

impl FromIterator<Value> for Row {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Row {
        Row { values: values.into_iter().collect() }
    }
}
