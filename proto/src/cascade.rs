//! Which rows a step of a cascade is about. The node and the source must agree on that.

use crate::v1::{Row, Value, cascade::Link};

impl Link {
    /// Whether a row with `values` in the link's columns surely refers to the parent with `key`.
    pub fn refers<'a>(&self, values: impl Iterator<Item = &'a Value>, key: &Row) -> bool {
        values.zip(&key.values).all(|(own, theirs)| match own.as_text().zip(theirs.as_text()) {
            Some((own, theirs)) if self.ignores_case => own.eq_ignore_ascii_case(theirs),
            _ => own == theirs && !own.is_null(),
        })
    }
}
