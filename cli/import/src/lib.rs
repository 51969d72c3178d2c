//! Reads CSV, TSV, JSON Lines and Parquet into typed rows. The crate is synchronous, and does not talk to a
//! cluster.
//!
//! An [`Input`] is a file that can be reread, and all work is done in passes over it:
//! [`Load::infer`] proposes a table, [`Load::parts`] turns the rows into operations, and
//! [`Load::line_of`] finds the line of a row that the cluster refused. No pass holds more than one
//! [`Part`], so memory does not grow with the file.
//!
//! Nothing is guessed that could change a value. A convention that any row proves, such as a
//! decimal comma, holds for the whole file. Where a file is still ambiguous, an [`Error`] or a note
//! names the line and the option that settles it.

#![deny(missing_docs)]

mod advice;
mod bind;
mod convert;
mod error;
mod infer;
mod load;
mod notation;
mod options;
mod proof;
mod read;

pub use error::{Error, Result};
pub use infer::TypeOverride;
pub use load::{Load, Mode, Part, Parts};
pub use options::{
    Backslashes, DateOrder, DecimalMark, EmptyRows, InputFormat, Options, parse_encoding,
};
pub use read::{Input, Rereadable, read_text};

#[cfg(test)]
mod tests;
