//! Which rows a step of a cascade is about. The node and the source must agree on that.

use crate::v1::{ReferentialAction, Row, Value, cascade::Link};

impl Link {
    /// What becomes of the rows whose parent has got the key `new`, or with none is deleted.
    pub fn action(&self, new: &Option<Row>) -> ReferentialAction {
        if new.is_some() { self.on_update() } else { self.on_delete() }
    }

    /// Whether a row with `values` in the link's columns surely refers to the parent with `key`.
    pub fn refers<'a>(&self, values: impl Iterator<Item = &'a Value>, key: &Row) -> bool {
        values.zip(&key.values).all(|(own, theirs)| match own.as_text().zip(theirs.as_text()) {
            Some((own, theirs)) if self.ignores_case => own.eq_ignore_ascii_case(theirs),
            _ => own == theirs && !own.is_null(),
        })
    }
}
