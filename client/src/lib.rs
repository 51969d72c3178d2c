//! The async Rust client for Sillage. It runs on tokio.
//!
//! A [`Client`] is given the addresses of several nodes, and talks to one at a time. When that node
//! fails, freezes or loses its leader, the call fails over to the next node. Every write carries a
//! request id, so a retried write takes effect exactly once. Every stream of pages resumes from its
//! last position, so it skips and repeats nothing.
//!
//! Some calls cannot be retried for you. [SQL](Client::sql) is retried only if you give it a
//! request id, and a [`Session`], a [`WriteStream`] and a [backup](Client::backup) each stay on the
//! node where they began.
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

mod api;
mod changes;
mod client;
mod consumer;
mod encoded;
mod in_place;
mod login;
mod parts;
mod rows;
mod sql;
mod streaming;
mod subscription;
mod transaction;
mod transport;
mod wire;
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
