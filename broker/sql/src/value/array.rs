//! Arrays as values. They have one dimension, and count from 1, but for the vectors of `pg_catalog`.

use std::{fmt, sync::Arc};

use sillage_proto::{
    Result, excerpt,
    types::array::{self, Element},
    v1::TypeKind,
};

use super::{Casting, Datum, cast};
use crate::error::bad_value;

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
            Datum::Bytes(_) => {
                cast(self.clone(), TypeKind::Text.into(), Casting::Explicit).ok()?.output()
            }
            other => Some(other.to_string()),
        }
    }
}

/// Casts an array, or the text of one, to an array of `to`.
pub fn convert(datum: &Datum, to: Element) -> Result<Datum> {
    let items = match datum {
        Datum::Array(array) => array.items.clone(),
        other => {
            let text = other.to_string();
            let message = || {
                format!("{} is no array of one dimension; write it as '{{1,2}}'", excerpt(&text))
            };
            let items = array::split(&text).ok_or_else(|| bad_value("22P02", message()))?;
            items.into_iter().map(Datum::from).collect()
        }
    };
    let items = items.into_iter().map(|item| cast(item, to.column_type(), Casting::Explicit));
    Ok(Datum::array(to, items.collect::<Result<Vec<_>>>()?))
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
