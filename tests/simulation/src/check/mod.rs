//! The checks of what nodes return. Each compares an answer, a page or a node's whole state with
//! the [`Ledger`](crate::ledger::Ledger). Most are named after the promise that they check. The
//! ledger itself checks the promises about the log, as each entry commits.

mod cleanup;
mod pages;
mod replicas;
mod sources;
mod times;
mod writes;

pub use cleanup::*;
pub use pages::*;
pub use replicas::*;
pub use sources::*;
pub use times::*;
pub use writes::*;
