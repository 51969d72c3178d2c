//! When two values are the same. A verification brings our values and the target's to one form that
//! depends only on *our* column. It uses none of the conversions by which values are written, so a
//! fault in one of those shows as a difference.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use sillage_proto::{
    types::{Variant, parse_timestamp, parse_timestamp_tz, real_from_stored, real_to_stored},
    v1::{Column, ColumnType, Row, TypeKind as T, Value, value::Kind},
};

use crate::sink::Form;

/// The deepest JSON that is compared by its meaning.
const JSON_DEPTH: usize = 128;

/// A row with each value [`canonical`].
pub fn canonical_row(columns: &[(Column, Form)], row: Row) -> Row {
    let pairs = columns.iter().zip(row.values);
    pairs.map(|((column, form), value)| canonical(column, *form, value)).collect()
}

/// The one form of all that stand for the same value of `column`. What is no such value stays as it is.
pub fn canonical(column: &Column, form: Form, value: Value) -> Value {
    let of = column.column_type();
    let text = match &value.kind {
        None | Some(Kind::BytesValue(_)) => return value,
        Some(Kind::TextValue(text)) => text.clone(),
        Some(_) => value.to_string(),
    };
    let admitted = |of: ColumnType, text: &str| {
        let mut value = Value::from(text);
        of.admit(&mut value).ok().map(|()| value)
    };
    let same = match of.kind() {
        T::Bool => admitted(of, &number(&text).unwrap_or(text)),
        T::Int16 | T::Int32 | T::Int64 | T::Decimal => {
            number(&text).map(|text| text.parse::<i64>().map_or(text.into(), Value::from))
        }
        T::Float64 => text.parse::<f64>().ok().map(|double| {
            let double = if of.variant == Variant::Real || form == Form::Real {
                real_to_stored(real_from_stored(double))
            } else {
                double
            };
            // Adding zero makes -0.0 into 0.0, which not every target tells apart.
            (double + 0.0).to_string().into()
        }),
        T::TimestampTz => match parse_timestamp_tz(&text) {
            Ok((local, offset)) => offset.to_timestamp(local).ok().map(|at| at.to_string().into()),
            Err(_) => parse_timestamp(&text).ok().map(|utc| format!("{utc}Z").into()),
        },
        _ if form == Form::Json => json(&text, JSON_DEPTH).map(Value::from),
        T::Text if form == Form::Padded => Some(text.trim_end_matches(' ').into()),
        T::Text | T::Json => Some(text.into()),
        kind => admitted(kind.into(), &text),
    };
    let is_timed = matches!(of.kind(), T::Time | T::Timestamp | T::TimestampTz);
    match (same, value.as_text().and_then(|text| text.split_once('.'))) {
        (None, Some((whole, fraction))) if is_timed => {
            format!("{whole}.{}", fraction.trim_end_matches('0')).trim_end_matches('.').into()
        }
        (same, _) => same.unwrap_or(value),
    }
}

/// A decimal without the zeros that do not count.
fn number(text: &str) -> Option<String> {
    let mut value = Value::from(text);
    ColumnType::from(T::Decimal).admit(&mut value).ok()?;
    let text = value.as_text()?;
    Some(
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
            .into(),
    )
}

fn json(text: &str, depth: usize) -> Option<String> {
    let inner = |raw: &RawValue| json(raw.get(), depth.checked_sub(1)?);
    let text = text.trim();
    match text.as_bytes().first()? {
        b'{' => {
            let members = serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok()?;
            let member = |(name, raw)| Some(format!("{name:?}:{},", inner(raw)?));
            Some(format!("{{{}}}", members.into_iter().map(member).collect::<Option<String>>()?))
        }
        b'[' => {
            let items = serde_json::from_str::<Vec<&RawValue>>(text).ok()?;
            let item = |raw| Some(inner(raw)? + ",");
            Some(format!("[{}]", items.into_iter().map(item).collect::<Option<String>>()?))
        }
        b'"' => Some(format!("{:?}", serde_json::from_str::<String>(text).ok()?)),
        _ => number(text).or(Some(text.into())),
    }
}

/// Whether the target's `value` of the column `from` is a value of `to` as well, so that nothing of it
/// is lost by the new type.
pub fn survives(from: &Column, to: &Column, value: &Value) -> bool {
    let (old, new) = (from.column_type().kind(), to.column_type().kind());
    match (old, new) {
        _ if value.is_null() => return true,
        (T::Date | T::Timestamp, T::Timestamp | T::TimestampTz) => return true,
        // A local time is no instant, though some targets store both alike.
        (T::TimestampTz, T::Date | T::Time | T::Timestamp) => return false,
        _ => {}
    }
    let mut cast = Value::from(value.as_text().map_or_else(|| value.to_string(), String::from));
    let same = |value: &Value| canonical(from, Form::Exact, value.clone());
    to.column_type().admit(&mut cast).is_ok() && same(&cast) == same(value)
}
