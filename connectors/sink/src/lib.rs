//! The sync engine. A sync is a named consumer that keeps tables of another database, its *target*,
//! equal to tables of this cluster as of one commit. Throughout the crate, "ours" means this
//! cluster's side and "theirs" the target's.
//!
//! The target holds the only record of progress. Each target transaction checks the sync's lease,
//! which is a fencing token, applies whole transactions of ours, and stores the position that they
//! reach. A run can therefore end at any moment, and the next run reads where to go on. The
//! consumer only holds back cleanup and issues the leases. After any error the connection is
//! dropped, which rolls back its transaction.
//!
//! A first load, a recopy and a repair share one procedure, in `reconcile`, which makes the
//! target's tables equal to a snapshot.
//!
//! This crate knows no particular database. A connector implements [`Target`], describes its
//! database with a [`Dialect`], and hands its way of connecting to a [`SyncDriver`].

#![deny(missing_docs)]

mod apply;
mod batch;
mod check;
mod dialect;
mod drain;
mod driver;
mod dropped;
mod evolve;
mod exchange;
mod follow;
mod load;
mod loops;
mod mapping;
mod plan;
mod reconcile;
mod repair;
mod session;
mod spool;
mod start;
mod state;
mod target;
pub mod value;

pub use dialect::Dialect;
pub use driver::SyncDriver;
pub use loops::cluster_identity;
pub use target::*;
pub use value::DataType;
