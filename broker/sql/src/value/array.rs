//! Arrays as values. They have one dimension, and count from 1, but for the vectors of `pg_catalog`.

use std::{fmt, sync::Arc};

use sillage_proto::types::array::{self, Element};

use super::Datum;

#[derive(Debug)]
pub struct Array {
    pub of: Element,
    pub items: Vec<Datum>,
}

impl Array {
    /// The subscript of the first item.
    pub fn lower(&self) -> i64 {
        i64::from(self.of != Element::Vector)
    }

    pub fn get(&self, subscript: i64) -> Option<&Datum> {
        self.items.get(usize::try_from(subscript.checked_sub(self.lower())?).ok()?)
    }
}

impl Datum {
    pub fn array(of: Element, items: impl IntoIterator<Item = impl Into<Datum>>) -> Datum {
        Datum::Array(Arc::new(Array { of, items: items.into_iter().map(Into::into).collect() }))
    }

    pub fn as_array(&self) -> Option<&Array> {
        if let Datum::Array(array) = self { Some(array) } else { None }
    }

    /// The value as PostgreSQL sends it to a client, which differs from a cast in a boolean and in padding.
    pub(crate) fn output(&self) -> Option<String> {
        match self {
            Datum::Null => None,
            Datum::Bool(truth) => Some(if *truth { "t" } else { "f" }.into()),
            Datum::Bytes(_) => Some(format!("\\x{}", self.to_string()[2..].to_lowercase())),
            other => Some(other.to_string()),
        }
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items = self.items.iter().map(Datum::output);
        let bare = |by| Vec::from_iter(items.clone().map(Option::unwrap_or_default)).join(by);
        match self.of {
            Element::Vector => f.write_str(&bare(" ")),
            Element::Pair => write!(f, "({})", bare(",")),
            _ => f.write_str(&array::join(items)),
        }
    }
}
