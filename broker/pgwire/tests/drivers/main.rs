//! The protocol as clients see it: through tokio-postgres, and through bare messages where a driver
//! would not send or show them.

mod copy;
mod fake;
mod login;
mod portals;
mod queries;
mod raw;
mod server;
mod values;
