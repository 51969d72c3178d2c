//! Rows and changes in Debezium's JSON format, as Kafka's JSON converter writes it.
//!
//! An [`Encoder`] is made for one version of a table's schema. It reads rows as encoded images, and writes keys
//! and values as bytes. What it writes depends only on its input, so a record is the same on every node.
//!
//! A topic's partitions and offsets depend on the bytes of its keys. So no release may change those.

#![deny(missing_docs)]

mod encoder;
mod form;
mod schema;
mod source;

pub use encoder::{CommitEncoder, Encoder, Event, Image, Lost, Op};
pub use form::{Loss, Unfit};
pub use source::{Commit, Subject, Upstream};

/// Appends JSON. Neither a vector nor any of our values can fail.
fn put(out: &mut Vec<u8>, json: &serde_json::Value) {
    let _ = serde_json::to_writer(out, json);
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    let _ = serde_json::to_writer(out, text);
}
