//! The async Rust client for Sillage. It runs on tokio.
//!
//! A [`Client`] knows several nodes and talks to one. When that node fails, freezes or loses its
//! leader, the call goes on at the next. Every write carries a request id, so a retry takes effect
//! once, and every stream resumes from its last position, so it skips and repeats nothing.
//! [SQL](Client::sql) is the exception: it is retried only if it is given a request id.
//!
//! ```no_run
//! use sillage_client::{Client, Read, Transaction, row, v1::{Column, Start, TypeKind}};
//!
//! # async fn example() -> sillage_client::Result<()> {
//! let client = Client::new(["127.0.0.1:7400"])?;
//! let columns = [Column::new("id", TypeKind::Int64), Column::new("total", TypeKind::Decimal)];
//! let setup = Transaction::new()
//!     .create_table("orders", columns, ["id"])
//!     .enable_database_capture()
//!     .enable_capture("orders");
//! client.write(setup).await?;
//! client.write(Transaction::new().insert("orders", [row![1, "19.90"]])).await?;
//!
//! let mut changes = client.subscribe(Read::new(["dbo_orders"], Start::oldest())).await?.changes();
//! while let Some(event) = changes.try_next().await? {
//!     println!("{} {:?} {:?}", event.change.lsn, event.change.kind(), event.after("total"));
//! }
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

/// Gives a builder the setters of the `PageLimits` in its `request`.
macro_rules! page_limits {
    () => {
        /// The most rows or changes in a page, from 1. By default only bytes limit a page.
        pub fn max_rows(mut self, rows: u32) -> Self {
            self.request.limits.get_or_insert_default().max_rows = Some(rows);
            self
        }

        /// The most bytes in a page, 1 MiB by default. A larger row gets a page to itself.
        pub fn max_bytes(mut self, bytes: u32) -> Self {
            self.request.limits.get_or_insert_default().max_bytes = Some(bytes);
            self
        }
    };
}

mod access;
mod backup;
mod catalog;
mod changes;
mod client;
mod cluster;
mod consumer;
mod in_place;
mod jobs;
mod login;
mod rows;
mod sql;
mod streaming;
mod subscription;
mod transaction;
mod transport;
mod write;

pub use changes::{Bounds, Read};
pub use client::{Builder, Client};
pub use consumer::{HeldConsumer, NewConsumer, Pull};
pub use in_place::{ChangeRef, PageBytes, RowRef, ValueRef};
pub use rows::{Scan, SnapshotRead};
pub use sillage_proto::{Error, Lsn, Reason, Result, Timestamp, mask, row, v1};
pub use sql::{Canceller, Running, Session, Sql, SqlPart, StatementResult};
pub use streaming::{Event, Streaming};
pub use transaction::Transaction;
pub use write::{Commit, WriteStream, new_request_id};

fn names(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

/// A field that the API always sets in an answer.
fn required<T>(field: Option<T>) -> Result<T> {
    field.ok_or_else(|| {
        let message = "an answer lacks a required field; check that the endpoint is a Sillage node";
        Error::new(Reason::Internal, message)
    })
}

/// A duration too long for the wire is past every limit, so the node refuses the longest alike.
fn wire_duration(duration: std::time::Duration) -> sillage_proto::Duration {
    duration.try_into().unwrap_or(sillage_proto::Duration { seconds: i64::MAX, nanos: 0 })
}
