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
fn put(out: &mut Vec<u8>, json: &(impl serde::Serialize + ?Sized)) {
    let _ = serde_json::to_writer(out, json);
}

/// Most text needs no escape, and this finds that out many bytes at a time.
fn put_text(out: &mut Vec<u8>, text: &str) {
    if text.bytes().fold(false, |any, byte| any | (byte < b' ') | (byte == b'"') | (byte == b'\\'))
    {
        return put(out, text);
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}
