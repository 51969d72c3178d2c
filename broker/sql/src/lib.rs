//! Sillage's SQL. It knows no storage, session or clock: all of those are behind a [`Host`].
//!
//! ```text
//! text -> Script -> Statement -> Binder -> Plan -> Run -> rows
//! ```
//!
//! Where T-SQL and PostgreSQL spell a thing differently, both spellings are taken. Where one
//! spelling means two things, it has PostgreSQL's meaning. A clause that is not run is refused by
//! its name. Every recursion is bounded by a stated limit, and grows its stack as it needs.

mod bind;
pub mod error;
mod functions;
mod host;
mod interpret;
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
