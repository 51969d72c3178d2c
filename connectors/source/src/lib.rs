//! The source engine. It keeps mirrors equal to the tables of an [`Upstream`], whatever database
//! that is.
//!
//! The engine follows the upstream's stream of transactions, and makes one commit of each. Beside the
//! stream it *surveys* the upstream's catalog, and *walks* tables: it reads a table by ranges of
//! keys, in short transactions, and commits the differences from its mirror. A first copy, a heal, a
//! verification and the search for drift are all walks.
//!
//! Invariants:
//!
//! - The *position* is committed with the rows, and only a durable position is confirmed upstream.
//! - What a survey or a walk has read takes effect only once the stream has reached its
//!   [`Watermark`], and never for a row that a transaction it did not see has changed.
//! - A table is *following* only while nothing says that its mirror may differ. Whatever is not
//!   proven harmless starts a heal of that table alone.
//! - A change that the stream has, or should have had, reaches the mirror, or a gap is noted.
//!
//! `plan` has the decisions, as plain functions. `engine` carries them out, and `writer` commits.

#![deny(missing_docs)]

mod batch;
mod check;
mod engine;
#[cfg(test)]
mod model;
mod plan;
mod stored;
mod upstream;
mod writer;

pub use check::{Examination, Examiner, check};
pub use engine::run;
pub use plan::selection::{Selection, settings_of};
pub use stored::{Coverage, Field, Heal, LeftOut, MirrorColumn, Position, Record, decode};
pub use upstream::*;
