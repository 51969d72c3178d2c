//! Small conversions between the crate's arguments and the API's protobuf messages.

use crate::{Error, Reason, Result};

/// Defines `max_rows` and `max_bytes` for a builder whose `request` has a `limits` field.
macro_rules! page_limits {
    () => {
        /// Limits a page to this many rows or changes, at least 1. By default only
        /// [`Self::max_bytes`] limits a page.
        pub fn max_rows(mut self, rows: u32) -> Self {
            self.request.limits.get_or_insert_default().max_rows = Some(rows);
            self
        }

        /// Limits a page to this many bytes, 1 MiB by default. A row that is larger gets a page to
        /// itself.
        pub fn max_bytes(mut self, bytes: u32) -> Self {
            self.request.limits.get_or_insert_default().max_bytes = Some(bytes);
            self
        }
    };
}
pub(crate) use page_limits;

pub(crate) fn names(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

/// Unwraps a response field that is optional in protobuf, but that a node always sets.
pub(crate) fn required<T>(field: Option<T>) -> Result<T> {
    field.ok_or_else(|| {
        let message = "an answer lacks a required field; check that the endpoint is a Sillage node";
        Error::new(Reason::Internal, message)
    })
}

/// Converts a duration, saturating. One that overflows is past every limit of the API, so the node
/// refuses the saturated value just the same.
pub(crate) fn wire_duration(duration: std::time::Duration) -> sillage_proto::Duration {
    duration.try_into().unwrap_or(sillage_proto::Duration { seconds: i64::MAX, nanos: 0 })
}
