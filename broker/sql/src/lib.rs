//! Sillage's SQL: a parser, a binder and an executor. The crate has no storage, session or clock of
//! its own, and reaches all three through a [`Host`].
//!
//! ```text
//! text -> Script -> Statement -> Binder -> Plan -> Executor -> rows
//! ```
//!
//! [`syntax`] parses, `bind` resolves names and types into a [`plan`], and `run` executes the plan
//! over the values of [`value`]. Built-in functions are in `functions`, whose header says how to
//! add one. [`interpret()`] runs the variables and control flow of a script.
//!
//! The dialect is a union of T-SQL and PostgreSQL. Where the two spell a thing differently, both
//! spellings are accepted. Where one spelling means two things, it has PostgreSQL's meaning. An
//! unsupported clause is refused by name, never ignored. Every recursion is bounded by a stated
//! limit, and grows its stack on demand.

mod bind;
pub mod error;
mod functions;
mod host;
mod interpret;
mod keys;
pub mod plan;
mod run;
pub mod syntax;
#[cfg(test)]
mod tests;
pub mod value;

pub use bind::{Binder, POSTGRES, ZONE, wider};
pub use host::*;
pub use interpret::{Stage, Variables, evaluate, interpret};
pub use run::Executor;
pub use sillage_storage::fault::Result;
pub use value::Datum;
