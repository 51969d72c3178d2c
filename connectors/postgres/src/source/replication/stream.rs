//! The stream of a logical slot. It is read only as fast as its messages are taken, which gives
//! backpressure. A separate task sends the standby status updates, so the server keeps hearing from
//! us however long the mirrors make us wait.

use std::time::Duration;

use bytes::{Buf, BufMut};
use postgres_protocol::message::frontend;
use sillage_proto::Result;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};

use super::{
    pgoutput::{self, Message},
    walsender::{Inbox, Walsender},
};
use crate::source::{
    error::{broken, malformed},
    stored::{WalLsn, show},
};

/// The time between status updates. It is shorter than any `wal_sender_timeout` in use, so the
/// server's requests for a reply need no answer of their own.
const REPORT: Duration = Duration::from_millis(250);
/// How long the server may be silent. Each status update asks for a reply, but a server that is
/// decoding other tables' changes can delay that by half of its `wal_sender_timeout`.
const SILENCE: Duration = Duration::from_secs(120);

pub enum Event {
    Message(Message),
    /// Every commit that starts before this LSN has been sent, unless a transaction is open.
    Keepalive(WalLsn),
}

pub struct WalStream {
    inbox: Inbox,
    heard: Instant,
    _reports: JoinSet<std::io::Result<()>>,
}

impl WalStream {
    /// Streams the commits from `position` on. The slot and the publication are both called `name`.
    pub async fn start(
        mut walsender: Walsender,
        name: &str,
        position: WalLsn,
        durable: impl Fn() -> WalLsn + Send + 'static,
    ) -> Result<WalStream> {
        let command = format!(
            "START_REPLICATION SLOT \"{name}\" LOGICAL {} (proto_version '1', \
             publication_names '{name}')",
            show(position)
        );
        walsender.send(|out| frontend::query(&command, out)).await?;
        while walsender.inbox.next().await?.0 != b'W' {}
        let mut reports = JoinSet::new();
        reports.spawn(report(walsender.outbox, durable));
        Ok(WalStream { inbox: walsender.inbox, heard: Instant::now(), _reports: reports })
    }

    /// The next event. Cancel safe.
    pub async fn next(&mut self) -> Result<Event> {
        let short = |_| malformed("a replication message that is cut short");
        loop {
            match self.inbox.buffered()? {
                None => {
                    let filled = timeout_at(self.heard + SILENCE, self.inbox.fill()).await;
                    filled.map_err(|_| broken("it has been silent for two minutes"))??;
                    self.heard = Instant::now();
                }
                Some((b'd', mut body)) => match body.try_get_u8().map_err(short)? {
                    b'k' => return Ok(Event::Keepalive(body.try_get_u64().map_err(short)?)),
                    b'w' => {
                        // Two LSNs and a time, none of which says anything of commits.
                        body.try_copy_to_slice(&mut [0; 24]).map_err(short)?;
                        return pgoutput::decode(body).map(Event::Message);
                    }
                    _ => {}
                },
                Some((b'c' | b'C', _)) => return Err(broken("the server is shutting down")),
                Some(_) => {}
            }
        }
    }
}

async fn report(
    mut outbox: impl AsyncWrite + Unpin,
    durable: impl Fn() -> WalLsn,
) -> std::io::Result<()> {
    loop {
        let (mut message, durable) = (vec![b'd', 0, 0, 0, 38, b'r'], durable());
        // Written, flushed and applied.
        (0..3).for_each(|_| message.put_u64(durable));
        message.put_i64(jiff::Timestamp::now().as_microsecond() - pgoutput::EPOCH_MICROS);
        message.put_u8(1);
        outbox.write_all(&message).await?;
        outbox.flush().await?;
        sleep(REPORT).await;
    }
}
