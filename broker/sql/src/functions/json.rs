//! Functions of JSON. They are typed in `bind::json`. A member of a `json` document keeps its own text.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use sillage_proto::{Error, Result, types::array::Element, v1::TypeKind};

use super::{
    Builtin, Call,
    Shape::{Is, Output},
    TEXT, builtin,
    text::check_size,
};
use crate::{Datum, error::bad_value};

const JSON: super::Shape = Is(TypeKind::Json);

pub fn find(name: &str) -> Option<Builtin> {
    Some(match name {
        "json ->" => builtin(&[JSON, Output], JSON, |c| {
            Ok(member(c)?.map(|text| c.values[0].member(text)).into())
        }),
        "json ->>" => builtin(&[JSON, Output], TEXT, |c| match member(c)? {
            None | Some("null") => Ok(Datum::Null),
            Some(text) if text.starts_with('"') => {
                match serde_json::from_str::<String>(text).map_err(unreadable)? {
                    text if text.contains('\0') => Err(unreadable("it has \\u0000")),
                    text => Ok(text.into()),
                }
            }
            Some(text) => Ok(text.into()),
        }),
        "json of" => builtin(&[Output], JSON, |c| encoded(&c.values[0]).map(Datum::from)),
        "json object" => builtin(&[Output], JSON, |c| {
            let mut members = Vec::new();
            for [key, value] in c.values.as_chunks().0 {
                let null = || bad_value("22004", "a key of a JSON object is NULL; give it a name");
                let key = encoded(
                    &Some(key).filter(|key| !key.is_null()).ok_or_else(null)?.to_string().into(),
                )?;
                members.push(format!("{key} : {}", value.as_text().unwrap_or("null")));
            }
            check_size(members.iter().map(String::len).sum())?;
            Ok(format!("{{{}}}", members.join(", ")).into())
        })
        .variadic(),
        _ => return None,
    })
}

fn unreadable(why: impl std::fmt::Display) -> Error {
    bad_value("22P05", format!("a JSON value has no text: {why}; leave such rows out with WHERE"))
}

/// The text of the member with a key, or of the item at a place. A negative place counts from the end.
fn member<'a>(call: Call<'a>) -> Result<Option<&'a str>> {
    let text = call.text(0).trim_ascii();
    let found = match (call.int(1), text.as_bytes().first()) {
        (None, Some(b'{')) => {
            let mut members: BTreeMap<String, &RawValue> =
                serde_json::from_str(text).map_err(unreadable)?;
            members.remove(call.text(1))
        }
        (Some(at), Some(b'[')) => {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(unreadable)?;
            let at = if at < 0 { at + items.len() as i64 } else { at };
            usize::try_from(at).ok().and_then(|at| items.get(at)).copied()
        }
        // To PostgreSQL, a `jsonb` scalar is an array of itself.
        (Some(0 | -1), Some(first))
            if *first != b'{' && matches!(call.values[0], Datum::Jsonb(_)) =>
        {
            return Ok(Some(text));
        }
        _ => None,
    };
    Ok(found.map(RawValue::get))
}

/// A value that is not JSON itself, as JSON.
fn encoded(value: &Datum) -> Result<String> {
    let text = match value {
        Datum::Null => return Ok("null".into()),
        Datum::Bool(_) | Datum::Int(_) | Datum::Decimal(_) => return Ok(value.to_string()),
        Datum::Float(_) | Datum::Real(_) if value.approximate().is_finite() => {
            return Ok(value.to_string());
        }
        Datum::Array(array) => {
            let is_json = matches!(array.of, Element::Json | Element::Jsonb);
            let each = |item: &Datum| {
                item.as_text()
                    .filter(|_| is_json)
                    .map_or_else(|| encoded(item), |text| Ok(text.into()))
            };
            return Ok(format!(
                "[{}]",
                array.items.iter().map(each).collect::<Result<Vec<_>>>()?.join(",")
            ));
        }
        _ => match value.moment().filter(|at| at.is_finite()).map(|at| at.kind) {
            Some(TypeKind::Timestamp) => value.to_string().replacen(' ', "T", 1),
            Some(TypeKind::TimestampTz) => {
                value.to_string().replacen(' ', "T", 1).replace("+00", "+00:00")
            }
            _ => value.output().unwrap_or_default(),
        },
    };
    serde_json::to_string(&text).map_err(unreadable)
}
