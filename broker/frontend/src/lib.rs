//! The types that a node shares with its front ends, gRPC and PostgreSQL's protocol: what a login
//! is checked against, and what a SQL session returns.
//!
//! They belong to neither protocol, and have a crate of their own so that a front end can use them
//! without depending on the core.

#![deny(missing_docs)]

pub mod postgres;

use std::net::IpAddr;

use sillage_proto::v1::{Column, Ready, TypeKind, sql_result};

/// The remote end of a connection, as far as the transport identifies it before any login.
#[derive(Clone, Copy, Debug)]
pub struct Visitor {
    /// The client's IP address.
    pub address: IpAddr,
    /// Whether the connection is encrypted.
    pub has_tls: bool,
    /// Whether the client has presented a certificate that the server accepts.
    pub has_certificate: bool,
}

/// A SCRAM-SHA-256 verifier: the stored form of a password. The names are those of RFC 5802.
#[derive(Clone)]
pub struct Verifier {
    /// The iteration count of PBKDF2.
    pub iterations: u32,
    /// The salt of PBKDF2.
    pub salt: Vec<u8>,
    /// Checks the client's proof.
    pub stored_key: Vec<u8>,
    /// Signs the server's answer.
    pub server_key: Vec<u8>,
}

/// The outcome of applying the settings that a client connected with.
#[derive(Clone, Debug, Default)]
pub struct Configured {
    /// A warning for each setting that has no effect.
    pub warnings: Vec<String>,
    /// Whether the session refuses writes.
    pub is_read_only: bool,
}

/// The parameters and result columns of a SQL text, found without running it.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// The types of `$1`, `$2` and so on, which are never `Unspecified`.
    pub parameters: Vec<TypeKind>,
    /// The columns of the first statement that returns rows.
    pub columns: Option<Vec<Column>>,
}

/// One item in the output of a running SQL text.
#[derive(Debug)]
pub enum Event {
    /// Columns, rows, a notice or the end of a statement, as `SqlResult` documents them.
    Result(sql_result::Kind),
    /// `COPY ... FROM STDIN` is waiting for rows. A `Done` result follows the last row.
    CopyIn(Copying),
    /// `COPY ... TO STDOUT` has begun. Its rows follow with no columns before them, and then a `Done`.
    CopyOut(Copying),
    /// The text has ended. This is always the last event.
    Ready(Ready),
}

/// The data of a COPY.
#[derive(Clone, Debug)]
pub struct Copying {
    /// The columns of each row.
    pub columns: Vec<Column>,
    /// The statement's options, unchecked: each name in lower case, with its value if it has one.
    /// The older syntax is normalized, so `CSV HEADER` arrives as `format` `csv`, and `header`.
    pub options: Vec<(String, Option<String>)>,
}
