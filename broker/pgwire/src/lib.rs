//! The PostgreSQL wire protocol in front of a SQL session.

#![deny(missing_docs)]

mod backend;

pub use backend::*;
