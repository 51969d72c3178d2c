//! What the protocol allows a client, beyond the limits of SQL.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// The open connections. More than there are sessions, to leave room for logins and cancels.
pub const CONNECTIONS: usize = 2 * sillage_proto::limits::SESSIONS;
/// The time from connecting to being logged in.
pub const LOGIN_TIME: Duration = Duration::from_secs(30);
/// The size of a message before login.
pub const LOGIN_MESSAGE_BYTES: usize = 10_000;
/// The size of a message after login.
pub const MESSAGE_BYTES: usize = sillage_proto::limits::REQUEST_BYTES;
/// The named statements of a connection.
pub const STATEMENTS: usize = 4096;
/// The named portals of a connection.
pub const PORTALS: usize = 256;
/// The size of a connection's named statements together. Its named portals, likewise.
pub const PREPARED_BYTES: usize = 128 * MIB;
/// The unread rows that a connection's portals keep so that other statements can run.
pub const UNREAD_BYTES: usize = 64 * MIB;
