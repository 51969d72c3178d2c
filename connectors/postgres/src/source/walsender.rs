//! A replication connection to a walsender process, and its commands.

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use sillage_proto::Result;
use tokio_postgres::types::PgLsn;

use crate::connection::{Inbox, Outbox, Server, Wire, malformed, send};

pub struct Walsender {
    pub inbox: Inbox,
    pub outbox: Outbox,
}

/// The answer to `IDENTIFY_SYSTEM`: which server this is, and on which timeline.
pub struct SystemIdentity {
    pub id: String,
    pub timeline: String,
    /// The end of the server's WAL.
    pub end: u64,
}

impl Walsender {
    /// Connects with the settings of every other connection, so that values print alike.
    pub async fn connect(server: &Server) -> Result<Walsender> {
        let Wire { inbox, outbox } = server.connect_for_replication().await?;
        Ok(Walsender { inbox, outbox })
    }

    pub async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>,
    ) -> Result<()> {
        send(&mut self.outbox, write).await
    }

    /// Runs a command, and gives the first `N` values of its row. NULL is the empty string.
    pub async fn run<const N: usize>(&mut self, command: &str) -> Result<[String; N]> {
        self.send(|out| frontend::query(command, out)).await?;
        self.inbox.answer().await
    }

    pub async fn system(&mut self) -> Result<SystemIdentity> {
        let [id, timeline, end] = self.run("IDENTIFY_SYSTEM").await?;
        Ok(SystemIdentity { id, timeline, end: lsn(&end)? })
    }

    /// Where the timeline `old` ended, if it is an ancestor of the present one, `now`.
    pub async fn end_of_timeline(&mut self, old: &str, now: &str) -> Result<Option<u64>> {
        if now == "1" {
            return Ok(None);
        }
        let [_, history] = self.run(&format!("TIMELINE_HISTORY {now}")).await?;
        let mut lines = history.lines().map(|line| line.split('\t'));
        let end = lines.find_map(|mut line| (line.next() == Some(old)).then(|| line.next())?);
        end.map(lsn).transpose()
    }
}

pub fn lsn(text: &str) -> Result<u64> {
    text.parse::<PgLsn>().map(u64::from).map_err(|_| malformed("an LSN that does not read"))
}
