//! The protocol's limits on a client, in addition to those of SQL.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// The most open connections. It exceeds the most sessions, to leave room for logins and cancels.
pub const CONNECTIONS: usize = 2 * sillage_proto::limits::SESSIONS;
/// The longest time from connecting to being logged in.
pub const LOGIN_TIME: Duration = Duration::from_secs(30);
/// The largest message before login.
pub const LOGIN_MESSAGE_BYTES: usize = 10_000;
/// The largest message after login.
pub const MESSAGE_BYTES: usize = sillage_proto::limits::REQUEST_BYTES;
/// The most named statements on a connection.
pub const STATEMENTS: usize = 4096;
/// The most named portals on a connection.
pub const PORTALS: usize = 256;
/// The most bytes in a connection's named statements, and separately in its named portals.
pub const PREPARED_BYTES: usize = 128 * MIB;
/// The most bytes of unread rows that a connection's portals buffer so that other statements can
/// run.
pub const UNREAD_BYTES: usize = 64 * MIB;
