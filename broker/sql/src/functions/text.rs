//! Functions of text and bytes. Positions count characters from 1. A function that builds a large
//! value checks first that it is no larger than a row.

use sillage_proto::{Error, Result, limits, types::Foreign};

use super::{
    BIGINT, BOOL, Builtin, Call, INT,
    Shape::{Output, Padded, Printed, Sequence},
    TEXT, builtin,
};
use crate::{Datum, error::bad_value, syntax::quote_ident, value::comparable};

const PADDED: super::Shape = Padded { or_bytes: false };

pub fn find(name: &str) -> Option<Builtin> {
    Some(match name {
        "length" | "char_length" | "character_length" => builtin(&[Sequence], INT, |c| {
            count(c.values[0].as_bytes().map_or(c.text(0).chars().count(), <[u8]>::len))
        }),
        "len" => {
            builtin(&[Printed], INT, |c| count(c.text(0).trim_end_matches(' ').chars().count()))
        }
        "octet_length" | "datalength" => builtin(&[Padded { or_bytes: true }], INT, |c| {
            count(c.values[0].as_bytes().map_or(c.text(0).len(), <[u8]>::len))
        }),
        "upper" => builtin(&[TEXT], TEXT, |c| Ok(recased(c.text(0), char::to_uppercase).into())),
        "lower" => builtin(&[TEXT], TEXT, |c| Ok(lower(c.text(0)).into())),
        "reverse" => {
            builtin(&[TEXT], TEXT, |c| Ok(String::from_iter(c.text(0).chars().rev()).into()))
        }
        "substring" | "substr" => {
            builtin(&[Sequence, BIGINT, BIGINT], Sequence, substring).last_optional()
        }
        "left" => builtin(&[TEXT, BIGINT], TEXT, |c| {
            Ok(String::from_iter(c.text(0).chars().take(kept(c))).into())
        }),
        "right" => builtin(&[TEXT, BIGINT], TEXT, |c| {
            let skipped = c.text(0).chars().count().saturating_sub(kept(c));
            Ok(String::from_iter(c.text(0).chars().skip(skipped)).into())
        }),
        "repeat" | "replicate" => builtin(&[TEXT, BIGINT], TEXT, |c| {
            let times = c.int(1).unwrap_or(0).max(0) as usize;
            check_size(c.text(0).len().saturating_mul(times))?;
            Ok(c.text(0).repeat(times).into())
        }),
        "replace" => builtin(&[TEXT, TEXT, TEXT], TEXT, |c| {
            let (text, from, to) = (c.text(0), c.text(1), c.text(2));
            if from.is_empty() {
                return Ok(text.into());
            }
            let growth = to.len().saturating_sub(from.len());
            check_size(text.len() + text.matches(from).count() * growth)?;
            Ok(text.replace(from, to).into())
        })
        .comparing_text(),
        "strpos" => builtin(&[TEXT, TEXT], INT, |c| place(c.text(0), c.text(1))).comparing_text(),
        "charindex" => {
            builtin(&[TEXT, TEXT], INT, |c| place(c.text(1), c.text(0))).comparing_text()
        }
        "btrim" => builtin(&[TEXT, TEXT], TEXT, |c| Ok(c.text(0).trim_matches(trimmed(c)).into()))
            .last_optional(),
        "ltrim" => {
            builtin(&[TEXT, TEXT], TEXT, |c| Ok(c.text(0).trim_start_matches(trimmed(c)).into()))
                .last_optional()
        }
        "rtrim" => {
            builtin(&[TEXT, TEXT], TEXT, |c| Ok(c.text(0).trim_end_matches(trimmed(c)).into()))
                .last_optional()
        }
        "concat" => builtin(&[Output], TEXT, |c| join(c.values, "")).variadic(),
        "concat_ws" => builtin(&[TEXT, Output], TEXT, |c| match c.values[0].as_text() {
            Some(separator) => join(&c.values[1..], separator),
            None => Ok(Datum::Null),
        })
        .variadic(),
        "quote_ident" => builtin(&[TEXT], TEXT, |c| Ok(quote_ident(c.text(0)).into())),
        "text ||" => builtin(&[Printed, Printed], TEXT, |c| join(c.values, "")),
        "bytes ||" => builtin(&[Sequence, Sequence], Sequence, |c| {
            let parts: Vec<_> = c.values.iter().filter_map(Datum::as_bytes).collect();
            check_size(parts.iter().map(|part| part.len()).sum())?;
            Ok(parts.concat().into())
        }),
        "bytes text" => builtin(&[Sequence], TEXT, |c| Ok(c.values[0].to_string().into())),
        // To T-SQL's types of bytes, a backslash is no escape.
        "text escaped" => builtin(&[TEXT], TEXT, |c| match c.text(0) {
            hex if hex.starts_with("\\x") => Ok(hex.into()),
            text => Ok(text.replace('\\', "\\\\").into()),
        }),
        // A cast to text gives the mask that printing leaves out.
        "inet text" => builtin(&[TEXT], TEXT, |c| {
            let mask = if c.text(0).contains(':') { "/128" } else { "/32" };
            Ok([c.text(0), if c.text(0).contains('/') { "" } else { mask }].concat().into())
        }),
        // IS NULL of a row asks about its fields, and a type of unknown name may be a row.
        "no row" => builtin(&[Output], TEXT, |c| {
            let lacks_field = ["()", "(,", ",,", ",)"].iter().any(|gap| c.text(0).contains(gap));
            match c.text(0).starts_with('(') && lacks_field {
                true => Err(comparable::refusal("IS NULL of", Foreign::Other)),
                false => Ok(c.values[0].clone()),
            }
        }),
        "chr" => builtin(&[BIGINT], TEXT, |c| {
            let code = c.int(0).and_then(|code| u32::try_from(code).ok()).filter(|code| *code > 0);
            let none = || bad_value("22023", "no character has this number; give a code point");
            Ok(String::from(code.and_then(char::from_u32).ok_or_else(none)?).into())
        }),
        "char" | "nchar" => builtin(&[BIGINT], TEXT, |c| {
            let code = c.int(0).and_then(|code| u32::try_from(code).ok());
            Ok(code.and_then(char::from_u32).map(String::from).into())
        }),
        "text like" => {
            builtin(&[PADDED, TEXT, TEXT], BOOL, |c| like(c, c.text(0), c.text(1))).comparing_text()
        }
        "text ilike" => {
            builtin(&[PADDED, TEXT, TEXT], BOOL, |c| like(c, &lower(c.text(0)), &lower(c.text(1))))
                .comparing_text()
        }
        _ => return None,
    })
}

fn count(count: usize) -> Result<Datum> {
    Ok(Datum::Int(count as i64))
}

/// Changes case character by character. A character that would become several, as `ß` would, stays.
fn recased<I: ExactSizeIterator<Item = char>>(text: &str, change: fn(char) -> I) -> String {
    let one = |own| Some(change(own)).filter(|new| new.len() == 1).and_then(Iterator::last);
    text.chars().map(|own| one(own).unwrap_or(own)).collect()
}

fn lower(text: &str) -> String {
    // The full lower case of `İ` is two characters: `i` and a combining dot.
    recased(text, |own| if own == 'İ' { 'I' } else { own }.to_lowercase())
}

pub fn check_size(bytes: usize) -> Result<()> {
    if bytes > limits::ROW_BYTES {
        return Err(Error::limit(limits::ROW_BYTES, "a value is over 64 MiB; make a smaller one"));
    }
    Ok(())
}

fn join(values: &[Datum], separator: &str) -> Result<Datum> {
    let parts = values.iter().filter_map(|value| match value {
        Datum::Bool(truth) => Some(if *truth { "t" } else { "f" }),
        other => other.as_text(),
    });
    let parts = Vec::from_iter(parts);
    check_size(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    Ok(parts.join(separator).into())
}

/// How many characters LEFT or RIGHT keeps. A negative count says how many to drop.
fn kept(call: Call<'_>) -> usize {
    match call.int(1).unwrap_or(0) {
        count @ 0.. => count as usize,
        count => call.text(0).chars().count().saturating_sub(count.unsigned_abs() as usize),
    }
}

fn place(text: &str, wanted: &str) -> Result<Datum> {
    count(text.find(wanted).map_or(0, |at| text[..at].chars().count() + 1))
}

fn trimmed(call: Call<'_>) -> impl Fn(char) -> bool {
    let set = if call.values.len() > 1 { call.text(1) } else { " " };
    let set: std::collections::BTreeSet<char> = set.chars().collect();
    move |character| set.contains(&character)
}

fn substring(call: Call<'_>) -> Result<Datum> {
    let (start, length) = (call.int(1).unwrap_or(1), call.int(2));
    if length.is_some_and(|length| length < 0) {
        return Err(bad_value("22011", "a substring's length is below zero; give 0 or more"));
    }
    let end = length.map_or(i64::MAX, |length| start.saturating_add(length));
    let (skip, take) = (start.max(1) as usize - 1, (end.max(1) - start.max(1)).max(0) as usize);
    Ok(match call.values[0].as_bytes() {
        Some(bytes) => Vec::from_iter(bytes.iter().copied().skip(skip).take(take)).into(),
        None => String::from_iter(call.text(0).chars().skip(skip).take(take)).into(),
    })
}

/// LIKE. After a mismatch it backtracks only to the last `%`, so the work is never exponential.
fn like(call: Call<'_>, text: &str, pattern: &str) -> Result<Datum> {
    let mut escapes = call.text(2).chars();
    let (escape, None) = (escapes.next(), escapes.next()) else {
        return Err(bad_value("22025", "ESCAPE has over one character; give one"));
    };
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    let mut fallback: Option<(std::str::Chars, std::str::Chars)> = None;
    for step in 1u64.. {
        if step % 4096 == 0 {
            call.host.tick()?;
        }
        let is_match = match pattern.next() {
            Some(mark) if Some(mark) == escape => {
                let dangling = || bad_value("22025", "the pattern ends in its escape; double it");
                Some(pattern.next().ok_or_else(dangling)?) == text.next()
            }
            Some('%') => {
                fallback = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some(wanted) => text.next() == Some(wanted),
            None if text.as_str().is_empty() => return Ok(true.into()),
            None => false,
        };
        if !is_match {
            let Some((from, rest)) = &mut fallback else { break };
            if from.next().is_none() {
                break;
            }
            (text, pattern) = (from.clone(), rest.clone());
        }
    }
    Ok(false.into())
}
