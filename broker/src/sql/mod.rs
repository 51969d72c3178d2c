//! Runs SQL sessions on a node, for both gRPC and PostgreSQL's protocol.
//!
//! A session is synchronous, so each text runs on a blocking thread, and its results reach the
//! async side through a short queue that gives backpressure. An idle session holds no thread.

mod cluster;
mod postgres;
mod session;

pub use postgres::serve;
pub use session::{Canceler, SqlSession};
