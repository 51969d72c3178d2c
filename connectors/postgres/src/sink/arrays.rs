//! Turns rows into one array parameter for each column.
//!
//! A column is sent in its binary type if that is exact for all of its values, which saves printing
//! them here and parsing them in the server. Any other column is sent as text.

use std::{
    borrow::Cow,
    time::{Duration, SystemTime},
};

use jiff::civil::{DateTime, date};
use sillage_proto::{
    types::parse_timestamp,
    v1::{Row, Value, value::Kind},
};
use sillage_sink::{ColumnDef, DataType};
use tokio_postgres::types::{ToSql, Type};
use uuid::Uuid;

type Array<'a> = (Box<dyn ToSql + Send + Sync + 'a>, Type);

#[derive(Default)]
pub struct Arrays<'a>(Vec<Array<'a>>);

impl<'a> Arrays<'a> {
    /// Adds the columns of `rows`.
    pub fn with(mut self, columns: &[&ColumnDef], rows: &'a [Row]) -> Arrays<'a> {
        self.0.extend(columns.iter().enumerate().map(|(at, column)| {
            let values = rows.iter().map(move |row| row.values.get(at).unwrap_or(&Value::NULL));
            typed(&column.data_type, values.clone())
                .unwrap_or_else(|| (Box::new(Vec::from_iter(values.map(text))), Type::TEXT_ARRAY))
        }));
        self
    }

    pub fn parameters(&self) -> Vec<(&(dyn ToSql + Sync), Type)> {
        self.0.iter().map(|(array, of)| (&**array as _, of.clone())).collect()
    }
}

/// A value as PostgreSQL parses it from text. `None` is NULL.
pub fn text(value: &Value) -> Option<Cow<'_, str>> {
    Some(match value.kind.as_ref()? {
        Kind::TextValue(text) => text.into(),
        Kind::BytesValue(bytes) => format!("\\x{}", hex::encode(bytes)).into(),
        _ => value.to_string().into(),
    })
}

fn typed<'a>(data_type: &DataType, values: impl Iterator<Item = &'a Value>) -> Option<Array<'a>> {
    match data_type {
        DataType::Integer(..) => array(Type::INT8_ARRAY, values, Value::as_integer),
        DataType::Bool => array(Type::BOOL_ARRAY, values, |value| match value.kind {
            Some(Kind::BoolValue(bit)) => Some(bit),
            _ => None,
        }),
        DataType::Float64 => array(Type::FLOAT8_ARRAY, values, |value| match value.kind {
            Some(Kind::DoubleValue(double)) => Some(double),
            _ => None,
        }),
        DataType::Bytes { .. } => array(Type::BYTEA_ARRAY, values, |value| match &value.kind {
            Some(Kind::BytesValue(bytes)) => Some(&bytes[..]),
            _ => None,
        }),
        DataType::Uuid => {
            array(Type::UUID_ARRAY, values, |value| Uuid::try_parse(value.as_text()?).ok())
        }
        DataType::Timestamp(_) => array(Type::TIMESTAMP_ARRAY, values, |value| {
            moment(parse_timestamp(value.as_text()?).ok()?)
        }),
        DataType::Instant(_) => array(Type::TIMESTAMPTZ_ARRAY, values, |value| {
            moment(parse_timestamp(value.as_text()?.strip_suffix('Z')?).ok()?)
        }),
        _ => None,
    }
}

/// An array of type `of`, or `None` if `read` fails for any value that is not NULL.
fn array<'a, T: ToSql + Send + Sync + 'a>(
    of: Type,
    values: impl Iterator<Item = &'a Value>,
    read: impl Fn(&'a Value) -> Option<T>,
) -> Option<Array<'a>> {
    let element =
        |value: &'a Value| if value.is_null() { Some(None) } else { read(value).map(Some) };
    Some((Box::new(values.map(element).collect::<Option<Vec<_>>>()?), of))
}

/// `None` for a time before 1970, which not every system's clock has, and for a time with
/// nanoseconds, which the driver would cut off.
fn moment(time: DateTime) -> Option<SystemTime> {
    let since = Duration::try_from(time.duration_since(date(1970, 1, 1).into())).ok()?;
    SystemTime::UNIX_EPOCH.checked_add(since).filter(|_| since.subsec_nanos() % 1000 == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_value_with_no_exact_form_makes_its_column_text() {
        let kind = |data_type: &DataType, values: &[Value]| {
            typed(data_type, values.iter()).map(|(_, of)| of)
        };
        let (plain, zoned) = (DataType::Timestamp(6), DataType::Instant(6));
        let usual = [Value::NULL, "2020-01-01T00:00:00.000001".into()];
        assert_eq!(kind(&plain, &usual), Some(Type::TIMESTAMP_ARRAY));
        assert_eq!(kind(&zoned, &["2020-01-01T00:00:00Z".into()]), Some(Type::TIMESTAMPTZ_ARRAY));
        assert_eq!(kind(&zoned, &usual), None);
        for odd in [
            "infinity",
            "0044-03-15 00:00:00 BC",
            "1969-12-31T23:59:59",
            "2020-01-01T00:00:00.0000001",
            "2020-01-01T00:00:00Z",
        ] {
            assert_eq!(kind(&plain, &[usual[1].clone(), odd.into()]), None, "{odd}");
        }
        assert_eq!(kind(&DataType::Float32, &[0.1.into()]), None);
    }
}
