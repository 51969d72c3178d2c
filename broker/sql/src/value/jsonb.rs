//! `jsonb` documents, and their normal form as PostgreSQL prints it: one space after each colon and
//! comma, keys sorted by length and then by bytes, only the last of duplicate keys, numbers with no
//! exponent, and the fewest escapes.
//!
//! Two documents are equal if their normal forms differ at most in trailing zeros, as `1.0` and
//! `1`.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use serde_json::value::RawValue;
use sillage_proto::{Error, Result, limits, types::Decimal};

use crate::error::bad_value;

/// A `jsonb` value. Its text may not be in normal form, as a gRPC write stores text unchanged.
#[derive(Debug)]
pub struct Document {
    pub(super) text: Arc<str>,
    comparison_key: OnceLock<Option<String>>,
}

impl Document {
    pub(super) fn new(text: impl Into<Arc<str>>) -> Arc<Document> {
        Arc::new(Document { text: text.into(), comparison_key: OnceLock::new() })
    }

    /// A text that exactly the equal documents share, computed on first use. A document that SQL
    /// could not have written, as it is too deep or has `\u0000`, equals only the same text.
    pub(super) fn comparison_key(&self) -> &str {
        let comparison_key = self.comparison_key.get_or_init(|| print(&self.text, shortest).ok());
        comparison_key.as_deref().unwrap_or(&self.text)
    }
}

type PrintNumber = fn(&str) -> Result<String>;

/// Parses a document into its normal form. `number` prints each number.
pub fn normal(text: &str, number: PrintNumber) -> Result<Arc<Document>> {
    print(text, number).map(Document::new)
}

fn shortest(number: &str) -> Result<String> {
    let number = Decimal::parse(number).ok_or_else(|| refused("a number is too large"))?;
    let (digits, point) = number.significant();
    Ok(format!("{}0.{digits}0e{point}", if number.negative { "-" } else { "" }))
}

fn print(text: &str, number: PrintNumber) -> Result<String> {
    let mut out = String::with_capacity(text.len());
    write(serde_json::from_str(text).map_err(refused)?, 0, number, &mut out).map(|()| out)
}

fn refused(why: impl std::fmt::Display) -> Error {
    bad_value("22P02", format!("the text does not fit jsonb: {why}; mend it, or use json"))
}

fn write_string(text: &str, out: &mut String) -> Result<()> {
    if text.contains('\0') {
        return Err(refused("it has \\u0000"));
    }
    out.push_str(&serde_json::to_string(text).map_err(refused)?);
    Ok(())
}

fn write(value: &RawValue, depth: usize, number: PrintNumber, out: &mut String) -> Result<()> {
    if depth > limits::SQL_NESTING || out.len() > limits::ROW_BYTES {
        return Err(refused("it is too deep or too large"));
    }
    let text = value.get();
    match text.as_bytes().first() {
        Some(b'{') => {
            let members: BTreeMap<String, &RawValue> =
                serde_json::from_str(text).map_err(refused)?;
            let mut members = Vec::from_iter(members);
            members.sort_by_key(|(key, _)| key.len());
            out.push('{');
            for (n, (key, member)) in members.into_iter().enumerate() {
                out.push_str(if n > 0 { ", " } else { "" });
                write_string(&key, out)?;
                out.push_str(": ");
                write(member, depth + 1, number, out)?;
            }
            out.push('}');
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(refused)?;
            out.push('[');
            for (n, item) in items.into_iter().enumerate() {
                out.push_str(if n > 0 { ", " } else { "" });
                write(item, depth + 1, number, out)?;
            }
            out.push(']');
        }
        Some(b'"') => write_string(&serde_json::from_str::<String>(text).map_err(refused)?, out)?,
        Some(b't' | b'f' | b'n') => out.push_str(text),
        _ => out.push_str(&number(text)?),
    }
    Ok(())
}
