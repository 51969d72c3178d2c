//! Decides which types can be compared or ordered with the same result as in their source database,
//! and refuses the rest.
//!
//! A mirrored table holds a value of a type that Sillage lacks as the text that the source printed.
//! Comparing that text tells equality only if the type prints each value in one way, and only
//! against text in that canonical form. It never tells order.

use std::net::IpAddr;

use sillage_proto::{
    Error, Result, excerpt,
    types::{Collation, Foreign, Variant, array::Element},
    v1::ColumnType,
};

use crate::error::instead;

const BY_CODE_POINT: &str = "add COLLATE \"C\" to go by code point, as in x COLLATE \"C\"";

fn name(foreign: Foreign) -> &'static str {
    match foreign {
        Foreign::Enum => "enum",
        Foreign::Inet => "inet",
        Foreign::Cidr => "cidr",
        Foreign::Macaddr => "macaddr",
        Foreign::Bits => "bit string",
        Foreign::Oid => "oid",
        Foreign::IntegerArray | Foreign::TextArray | Foreign::Array => "array",
        Foreign::IntegerRange | Foreign::Range => "range",
        Foreign::Interval => "interval",
        Foreign::Jsonb => "jsonb",
        Foreign::Citext => "citext",
        Foreign::Other => "value of a type that Sillage lacks",
    }
}

/// Refuses `doing` something with a value of this type.
pub fn refusal(doing: &str, foreign: Foreign) -> Error {
    let what = format!("{doing} a source's {}", name(foreign));
    instead(what, "cast it to text, as in x::text, to work with what it prints")
}

/// Checks that this type supports equality, which `=`, GROUP BY and DISTINCT need.
pub fn check_equality(of: ColumnType) -> Result<()> {
    use Foreign::*;
    match of.variant {
        Variant::Foreign(foreign @ (Interval | Jsonb | Citext | Array | Range | Other)) => {
            Err(refusal("comparing", foreign))
        }
        Variant::Array(Element::Json) => {
            Err(instead("comparing arrays of json", "cast them to jsonb[]"))
        }
        _ if of.collation == Collation::Nondeterministic => {
            let what = "comparing text under its source's nondeterministic collation";
            Err(instead(what, BY_CODE_POINT))
        }
        _ => Ok(()),
    }
}

/// Checks that this type supports ordering.
pub fn check_order(of: ColumnType) -> Result<()> {
    match of.variant {
        Variant::Foreign(foreign) => Err(refusal("ordering", foreign)),
        Variant::Jsonb | Variant::Array(Element::Jsonb) => {
            Err(instead("ordering jsonb", "cast it to text, as in x::text"))
        }
        _ if of.collation == Collation::Locale => {
            Err(instead("ordering text under its source's collation", BY_CODE_POINT))
        }
        _ => check_equality(of),
    }
}

/// Checks that `text` is canonical: the source would print the value that it denotes the same way.
pub fn check_printed(foreign: Foreign, text: &str) -> Result<()> {
    if is_printed(foreign, text) {
        return Ok(());
    }
    Err(refusal(&format!("reading {} as", excerpt(&text[..text.floor_char_boundary(40)])), foreign))
}

fn is_printed(foreign: Foreign, text: &str) -> bool {
    let integer = |text: &str| text.parse::<i64>().ok().filter(|read| read.to_string() == text);
    let between = |open, close| text.strip_prefix(open).and_then(|rest| rest.strip_suffix(close));
    let items = |is_item: &dyn Fn(&str) -> bool| {
        between('{', '}').is_some_and(|list| list.is_empty() || list.split(',').all(is_item))
    };
    match foreign {
        Foreign::Enum => true,
        Foreign::Inet | Foreign::Cidr => {
            let (address, mask) = text.split_once('/').map_or((text, None), |(a, m)| (a, Some(m)));
            let Ok(read) = address.parse::<IpAddr>() else { return false };
            // PostgreSQL prints some addresses that start with zeros with a dotted end.
            let is_alike =
                read.to_string() == address && (!text.starts_with("::") || text == "::1");
            let most = if read.is_ipv4() { 32 } else { 128 } - i64::from(foreign == Foreign::Inet);
            let fits = |mask| integer(mask).is_some_and(|bits| (0..=most).contains(&bits));
            is_alike && mask.map_or(foreign == Foreign::Inet, fits)
        }
        Foreign::Macaddr => {
            let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let is_pair = |pair: &str| pair.len() == 2 && pair.bytes().all(is_digit);
            text.len() == 17 && text.split(':').all(is_pair)
        }
        Foreign::Bits => text.bytes().all(|byte| matches!(byte, b'0' | b'1')),
        Foreign::Oid => integer(text).is_some_and(|read| read >= 0),
        Foreign::IntegerArray => items(&|item| integer(item).is_some()),
        Foreign::TextArray => items(&|item| {
            let is_word = item.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
            is_word && !item.is_empty() && !item.eq_ignore_ascii_case("null")
        }),
        Foreign::IntegerRange => {
            let ends = between('[', ')').and_then(|ends| ends.split_once(','));
            let ends = ends.and_then(|(low, high)| integer(low).zip(integer(high)));
            text == "empty" || ends.is_some_and(|(low, high)| low < high)
        }
        _ => false,
    }
}
