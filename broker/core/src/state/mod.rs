//! The replicated state: tables, catalog, consumers and request ids, as of one entry of the log.
//!
//! All of it lies in one store, with the place in the log that it reflects, so the two are never
//! saved apart. Applying an entry is blind: it takes no decisions, and cannot fail but by the disk.
//! Readers use a [`View`], which is only ever taken at the end of an entry.

mod apply;
mod catalog;
mod consumer;
mod fingerprint;
mod garbage;
pub(crate) mod keys;
pub(crate) mod order;
mod pins;
mod receipts;
mod retention;
pub(crate) mod rows;
mod view;

pub use apply::State;
pub use catalog::{Catalog, Database, Table};
pub use consumer::ConsumerState;
pub use fingerprint::Fingerprint;
pub use pins::Pins;
pub use retention::CleanupClock;
pub use view::View;
