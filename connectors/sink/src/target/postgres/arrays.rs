//! Rows as an array for each column. A column goes in its own type where that is exact for all of its
//! values, which saves printing them here and parsing them there. Any other goes as text.

use std::{
    borrow::Cow,
    fmt::Write,
    time::{Duration, SystemTime},
};

use jiff::civil::{DateTime, date};
use sillage_proto::{
    types::parse_timestamp,
    v1::{Row, Value, value::Kind},
};
use tokio_postgres::types::{ToSql, Type};
use uuid::Uuid;

use crate::{target::Slot, value::Holds};

type Array<'a> = (Box<dyn ToSql + Send + Sync + 'a>, Type);

#[derive(Default)]
pub struct Arrays<'a>(Vec<Array<'a>>);

impl<'a> Arrays<'a> {
    /// Adds the columns of `rows`.
    pub fn with(mut self, slots: &[&Slot], rows: &'a [Row]) -> Arrays<'a> {
        self.0.extend(slots.iter().enumerate().map(|(at, slot)| {
            let values = rows.iter().map(move |row| row.values.get(at).unwrap_or(&Value::NULL));
            typed(&slot.holds, values.clone())
                .unwrap_or_else(|| (Box::new(Vec::from_iter(values.map(text))), Type::TEXT_ARRAY))
        }));
        self
    }

    pub fn parameters(&self) -> Vec<(&(dyn ToSql + Sync), Type)> {
        self.0.iter().map(|(array, of)| (&**array as _, of.clone())).collect()
    }
}

pub fn text(value: &Value) -> Option<Cow<'_, str>> {
    Some(match value.kind.as_ref()? {
        Kind::TextValue(text) => text.into(),
        Kind::BytesValue(bytes) => {
            Cow::Owned(bytes.iter().fold("\\x".to_owned(), |mut hex, byte| {
                let _ = write!(hex, "{byte:02x}");
                hex
            }))
        }
        _ => value.to_string().into(),
    })
}

fn typed<'a>(holds: &Holds, values: impl Iterator<Item = &'a Value>) -> Option<Array<'a>> {
    match holds {
        Holds::Integer(..) => array(Type::INT8_ARRAY, values, Value::as_integer),
        Holds::Bool => array(Type::BOOL_ARRAY, values, |value| match value.kind {
            Some(Kind::BoolValue(bit)) => Some(bit),
            _ => None,
        }),
        Holds::Float { single: false } => {
            array(Type::FLOAT8_ARRAY, values, |value| match value.kind {
                Some(Kind::DoubleValue(double)) => Some(double),
                _ => None,
            })
        }
        Holds::Bytes { .. } => array(Type::BYTEA_ARRAY, values, |value| match &value.kind {
            Some(Kind::BytesValue(bytes)) => Some(&bytes[..]),
            _ => None,
        }),
        Holds::Uuid => {
            array(Type::UUID_ARRAY, values, |value| Uuid::try_parse(value.as_text()?).ok())
        }
        Holds::Timestamp(_) => array(Type::TIMESTAMP_ARRAY, values, |value| {
            moment(parse_timestamp(value.as_text()?).ok()?)
        }),
        Holds::Instant(_) => array(Type::TIMESTAMPTZ_ARRAY, values, |value| {
            moment(parse_timestamp(value.as_text()?.strip_suffix('Z')?).ok()?)
        }),
        _ => None,
    }
}

/// `None` unless `read` takes every value but NULL.
fn array<'a, T: ToSql + Send + Sync + 'a>(
    of: Type,
    values: impl Iterator<Item = &'a Value>,
    read: impl Fn(&'a Value) -> Option<T>,
) -> Option<Array<'a>> {
    let element =
        |value: &'a Value| if value.is_null() { Some(None) } else { read(value).map(Some) };
    Some((Box::new(values.map(element).collect::<Option<Vec<_>>>()?), of))
}

/// Not every system's clock goes back before 1970, and the driver would cut off nanoseconds.
fn moment(time: DateTime) -> Option<SystemTime> {
    let since = Duration::try_from(time.duration_since(date(1970, 1, 1).into())).ok()?;
    SystemTime::UNIX_EPOCH.checked_add(since).filter(|_| since.subsec_nanos() % 1000 == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_value_with_no_exact_form_makes_its_column_text() {
        let kind = |holds: &Holds, values: &[Value]| typed(holds, values.iter()).map(|(_, of)| of);
        let (plain, zoned) = (Holds::Timestamp(6), Holds::Instant(6));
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
        assert_eq!(kind(&Holds::Float { single: true }, &[0.1.into()]), None);
    }
}
