//! SQL sessions on a node, for both protocols. A session is synchronous, so each text runs on a
//! thread that may block, and its results come out through a short queue. An idle one has no thread.

mod cluster;
mod postgres;
mod session;

pub use postgres::serve;
pub use session::{Canceler, SqlSession};
