//! The stream of a slot. It is read only as fast as its messages are taken. A task of its own tells
//! the server what is durable, so the server hears from us however long the mirrors make us wait.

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
    link::{Inbox, Link},
    pgoutput::{self, Message},
};
use crate::{
    error::{broken, malformed},
    stored::{Wal, show},
};

/// Short enough for any `wal_sender_timeout` in use, so no request for a reply needs an answer of
/// its own.
const REPORT: Duration = Duration::from_millis(250);
/// Each report asks for a reply. A server that decodes what is not ours can put that off for half
/// of its `wal_sender_timeout`.
const SILENCE: Duration = Duration::from_secs(120);

pub enum Event {
    Message(Message),
    /// Every commit that starts before this place has been sent, unless a transaction is open.
    Passed(Wal),
}

pub struct Feed {
    inbox: Inbox,
    heard: Instant,
    _reports: JoinSet<std::io::Result<()>>,
}

impl Feed {
    /// Streams the commits from `position` on. The slot and the publication are both called `name`.
    pub async fn start(
        mut link: Link,
        name: &str,
        position: Wal,
        durable: impl Fn() -> Wal + Send + 'static,
    ) -> Result<Feed> {
        let command = format!(
            "START_REPLICATION SLOT \"{name}\" LOGICAL {} (proto_version '1', \
             publication_names '{name}')",
            show(position)
        );
        link.send(|out| frontend::query(&command, out)).await?;
        while link.inbox.next().await?.0 != b'W' {}
        let mut reports = JoinSet::new();
        reports.spawn(report(link.outbox, durable));
        Ok(Feed { inbox: link.inbox, heard: Instant::now(), _reports: reports })
    }

    /// Nothing is lost if this is dropped.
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
                    b'k' => return Ok(Event::Passed(body.try_get_u64().map_err(short)?)),
                    b'w' => {
                        // Two places and a time, none of which says anything of commits.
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
    durable: impl Fn() -> Wal,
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
