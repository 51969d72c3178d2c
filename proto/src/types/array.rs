//! Arrays, which a query can make but no column is declared with. An array has one dimension, and travels as
//! PostgreSQL's text for it, such as `{1,NULL,"a b"}`.

use super::Variant;
use crate::v1::{ColumnType, TypeKind as T};

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Element {
    Bool,
    Int16,
    Int32,
    Int64,
    Real,
    Float64,
    Decimal,
    Text,
    Varchar,
    Char,
    Bytes,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Uuid,
    Json,
    Jsonb,
    /// The integers of PostgreSQL's `int2vector` or `oidvector`, which counts from 0 and prints as `1 2`.
    Vector,
    /// The record `(x, n)` that `_pg_expandarray` gives.
    Pair,
}

const ALL: [(Element, &str, T, Variant); 20] = [
    (Element::Bool, "boolean", T::Bool, Variant::Plain),
    (Element::Int16, "smallint", T::Int16, Variant::Plain),
    (Element::Int32, "integer", T::Int32, Variant::Plain),
    (Element::Int64, "bigint", T::Int64, Variant::Plain),
    (Element::Real, "real", T::Float64, Variant::Real),
    (Element::Float64, "double precision", T::Float64, Variant::Plain),
    (Element::Decimal, "numeric", T::Decimal, Variant::Plain),
    (Element::Text, "text", T::Text, Variant::Plain),
    (Element::Varchar, "character varying", T::Text, Variant::Varchar),
    (Element::Char, "character", T::Text, Variant::Char),
    (Element::Bytes, "bytea", T::Bytes, Variant::Plain),
    (Element::Date, "date", T::Date, Variant::Plain),
    (Element::Time, "time", T::Time, Variant::Plain),
    (Element::Timestamp, "timestamp", T::Timestamp, Variant::Plain),
    (Element::TimestampTz, "timestamptz", T::TimestampTz, Variant::Plain),
    (Element::Uuid, "uuid", T::Uuid, Variant::Plain),
    (Element::Json, "json", T::Json, Variant::Plain),
    (Element::Jsonb, "jsonb", T::Json, Variant::Jsonb),
    (Element::Vector, "vector", T::Int32, Variant::Plain),
    (Element::Pair, "pair", T::Int32, Variant::Plain),
];

impl Element {
    /// The element that holds the values of a type, if one does. Sizes are not kept.
    pub fn of(of: ColumnType) -> Option<Element> {
        let variant = match of.variant {
            Variant::Digits(_) | Variant::Reg(_) => Variant::Plain,
            Variant::Plain if of.kind() == T::Text && of.max_length.is_some() => Variant::Varchar,
            other => other,
        };
        ALL.iter().find(|own| (own.2, own.3) == (of.kind(), variant)).map(|own| own.0)
    }

    /// The type of one element.
    pub fn column_type(self) -> ColumnType {
        let (.., kind, variant) = ALL[self as usize];
        ColumnType::from(kind).with(variant)
    }

    /// The type of an array of these.
    pub fn array(self) -> ColumnType {
        ColumnType::from(T::Text).with(Variant::Array(self))
    }

    pub(super) fn name(self) -> &'static str {
        ALL[self as usize].1
    }

    pub(super) fn named(name: &str) -> Option<Element> {
        ALL.iter().find(|own| own.1 == name).map(|own| own.0)
    }
}

/// The text of an array whose elements have these texts.
pub fn join<S: AsRef<str>>(elements: impl IntoIterator<Item = Option<S>>) -> String {
    let is_special = |c: char| c.is_ascii_whitespace() || "\x0B{},\"\\".contains(c);
    let each = elements.into_iter().map(|element| match element.as_ref().map(S::as_ref) {
        None => "NULL".into(),
        Some(text)
            if text.is_empty()
                || text.eq_ignore_ascii_case("null")
                || text.contains(is_special) =>
        {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        }
        Some(text) => text.to_owned(),
    });
    format!("{{{}}}", Vec::from_iter(each).join(","))
}

/// The texts of an array's elements. `None` unless `text` is an array of one dimension that counts from 1.
pub fn split(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.trim_ascii().strip_prefix('{')?.strip_suffix('}')?.trim_ascii();
    let mut elements = Vec::new();
    while !rest.is_empty() {
        let is_quoted = rest.starts_with('"');
        let (mut characters, mut element, mut kept) =
            (rest[is_quoted.into()..].chars(), String::new(), 0);
        let mut is_bare = !is_quoted;
        rest = loop {
            let before = characters.as_str();
            match characters.next() {
                Some('"') if is_quoted => break characters.as_str().trim_ascii_start(),
                None | Some(',') if !is_quoted && kept > 0 => break before,
                Some('{' | '}' | '"' | ',') if !is_quoted => return None,
                Some('\\') => {
                    element.push(characters.next()?);
                    (kept, is_bare) = (element.len(), false);
                }
                next => {
                    element.push(next?);
                    kept = if is_quoted || !next?.is_ascii_whitespace() {
                        element.len()
                    } else {
                        kept
                    };
                }
            }
        };
        element.truncate(kept);
        elements.push(Some(element).filter(|text| !is_bare || !text.eq_ignore_ascii_case("null")));
        if !rest.is_empty() {
            rest =
                Some(rest.strip_prefix(',')?.trim_ascii_start()).filter(|more| !more.is_empty())?;
        }
    }
    Some(elements)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_element_finds_its_own_row() {
        assert!(ALL.iter().enumerate().all(|(n, own)| own.0 as usize == n));
    }

    #[test]
    fn any_texts_are_split_as_they_were_joined() {
        let texts = ["", "null", " a ", "b\"\\", "{,}", "é"].map(|text| Some(text.to_owned()));
        let elements = [&texts[..], &[None]].concat();
        assert_eq!(split(&join(elements.clone())), Some(elements));
        assert_eq!(split(" { a b , NULL } "), Some(vec![Some("a b".into()), None]));
        for wrong in ["{a,}", "{,a}", "{{1}}", "{\"a}", "{\"a\"b}", "a", "[0:0]={1}"] {
            assert_eq!(split(wrong), None, "{wrong}");
        }
    }
}
