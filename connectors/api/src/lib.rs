//! What a node and the jobs that it runs know of each other. A kind of job is a [`Driver`]. It reads
//! the cluster through the public client, and a source writes through a [`Mirror`]. So nothing that is
//! particular to another database lies outside its own crate.
//!
//! An error that [is retryable](sillage_proto::Error::is_retryable) has the node run the job again
//! after a pause. Any other stops the job until a person resumes it.

#![deny(missing_docs)]

mod address;
mod compare;
mod driver;
mod mirror;
pub mod postgres;

pub use address::Address;
pub use compare::{Comparison, Difference, Side};
pub use driver::*;
pub use mirror::*;
