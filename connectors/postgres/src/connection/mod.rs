//! Connects to PostgreSQL, for sources and syncs alike. A URL means what it does to libpq, and an
//! option that cannot be honoured is refused by name. `docs/postgres-connections.md` lists where
//! the two differ.
//!
//! Every connection is made in one way, so that no kind of it is guarded less than another:
//! [`dial`] picks a host, opens a [`socket`], starts [`tls`], runs the [`login`] and prepares the
//! [`session`]. The result is a [`Wire`], which becomes an SQL [`Connection`] or carries
//! replication.
//!
//! What can come right with no change to the job is retryable: a host that is down, a password or a
//! certificate that is being rotated. Files are read again for each attempt.

mod dial;
mod error;
mod login;
mod parameters;
mod session;
mod socket;
mod sql;
mod tls;
mod wire;

use sillage_proto::{Error, Result};

pub use self::{
    error::{error, get, malformed},
    parameters::Server,
    session::SETTINGS,
    sql::Connection,
    wire::{Inbox, Outbox, Wire, send},
};
use self::{parameters::Wanted, session::Purpose};

impl Server {
    /// This server, pinned to the address of the first host that is not in recovery. All of its
    /// connections go there, and fail if that has become a standby. If only standbys answer, the
    /// error is retryable.
    pub async fn primary(&self) -> Result<Server> {
        let wanted = match self.wanted {
            Wanted::Any | Wanted::Primary | Wanted::PreferStandby => Wanted::Primary,
            Wanted::ReadWrite => Wanted::ReadWrite,
            Wanted::ReadOnly | Wanted::Standby => {
                return Err(Error::invalid(
                    "the URL's target_session_attrs asks for a server that takes no writes, and a \
                     source reads the primary; take that option out",
                ));
            }
        };
        let server = Server { wanted, ..self.clone() };
        let (wire, host) = dial::dial(&server, Purpose::Sql { role: "" }).await?;
        wire.close().await;
        Ok(Server { hosts: vec![host], ..server })
    }

    /// Connects with [`SETTINGS`](session::SETTINGS), and with the server's time limits off.
    pub async fn connect(&self) -> Result<Connection> {
        self.connect_as("").await
    }

    /// As [`Server::connect`], with `role` after the name in `application_name`.
    pub async fn connect_as(&self, role: &str) -> Result<Connection> {
        sql::adopt(dial::dial(self, Purpose::Sql { role }).await?.0).await
    }

    /// As [`Server::connect`], to a walsender process.
    pub async fn connect_for_replication(&self) -> Result<Wire> {
        Ok(dial::dial(self, Purpose::Replication).await?.0)
    }
}
