//! The messages of a logical slot. They are read only as fast as they are taken, which gives
//! backpressure. A separate task sends the standby status updates, so the server keeps hearing from us
//! however long the mirrors make us wait.
//!
//! With `synchronous_standby_names = '*'`, any client that reports a flushed LSN can be the standby
//! that commits wait for. So we report none, but for a confirmation, which is taken back in the same
//! packet. It releases no commit early, as only visible commits are confirmed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::{Buf, BufMut};
use postgres_protocol::message::frontend;
use sillage_connector::{join, retry, string_literal};
use sillage_proto::{Error, Result, name::quote};
use sillage_source::lost;
use tokio::{
    io::AsyncWriteExt,
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};

use super::pgoutput::{self, Message};
use crate::{
    connection::{Inbox, Outbox, malformed},
    source::{
        session::{PATIENCE, Site},
        stored::show,
        walsender::Walsender,
    },
};

/// The time between status updates. Each asks for a reply.
const REPORT: Duration = Duration::from_millis(250);
const REPORTS_IN_A_CONFIRMATION: usize = 4;
/// A server that decodes other tables' changes can delay its reply by half of this.
const SENDER_TIMEOUT: &str = "SET wal_sender_timeout = '20s'";

pub enum Frame {
    Message(Message),
    /// Every commit that starts before this LSN has been sent, unless a transaction is open.
    Keepalive(u64),
}

#[derive(Default)]
struct Progress {
    received: AtomicU64,
    confirmed: AtomicU64,
}

pub struct WalStream {
    inbox: Inbox,
    progress: Arc<Progress>,
    /// Since when we have waited for the server, and how long it may stay silent.
    silence: (Option<Instant>, Duration),
    _reports: JoinSet<std::io::Result<()>>,
}

/// A publication that is gone, or a slot that has been invalidated, can never be read past.
fn or_lost(error: Error) -> Error {
    if matches!(error.sqlstate(), "42704" | "55000" | "58P01") {
        lost(error.message)
    } else {
        error
    }
}

impl WalStream {
    /// Streams the commits from `start` on.
    pub async fn start(
        mut walsender: Walsender,
        site: &Site,
        publications: &[String],
        start: u64,
    ) -> Result<WalStream> {
        let [] = walsender.run(SENDER_TIMEOUT).await?;
        let command = format!(
            "START_REPLICATION SLOT \"{}\" LOGICAL {} (proto_version '1', messages 'true', publication_names {})",
            site.name,
            show(start),
            string_literal(&join(publications, ",", |name| quote(name)))
        );
        walsender.send(|out| frontend::query(&command, out)).await?;
        while walsender.inbox.next().await.map_err(or_lost)?.0 != b'W' {}
        let (progress, mut reports) = (Arc::new(Progress::default()), JoinSet::new());
        progress.confirmed.store(start, Relaxed);
        reports.spawn(report(walsender.outbox, progress.clone()));
        Ok(WalStream {
            inbox: walsender.inbox,
            progress,
            silence: (None, site.patience),
            _reports: reports,
        })
    }

    pub fn confirm(&self, lsn: u64) {
        self.progress.confirmed.fetch_max(lsn, Relaxed);
    }

    /// The next frame, if it has arrived.
    pub fn next(&mut self) -> Result<Option<Frame>> {
        let short = |_| malformed("a replication message that is cut short");
        while let Some((tag, mut body)) = self.inbox.buffered().map_err(or_lost)? {
            match (tag, body.try_get_u8()) {
                (b'd', Ok(b'k')) => {
                    let lsn = body.try_get_u64().map_err(short)?;
                    if self.progress.received.fetch_max(lsn, Relaxed) < lsn
                        && lsn > self.progress.confirmed.load(Relaxed)
                    {
                        self.silence.1 = PATIENCE;
                    }
                    return Ok(Some(Frame::Keepalive(lsn)));
                }
                (b'd', Ok(b'w')) => {
                    // Two LSNs and a time, none of which says anything of commits.
                    body.try_copy_to_slice(&mut [0; 24]).map_err(short)?;
                    return pgoutput::decode(body).map(|message| Some(Frame::Message(message)));
                }
                (b'c' | b'C', _) => {
                    return Err(retry("PostgreSQL is shutting down; start it again"));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// Waits for more bytes. Cancel safe.
    pub async fn fill(&mut self) -> Result<()> {
        let deadline = *self.silence.0.get_or_insert_with(Instant::now) + self.silence.1;
        let silent =
            |_| retry("PostgreSQL's stream has gone silent; check that it runs, and the way to it");
        timeout_at(deadline, self.inbox.fill()).await.map_err(silent)??;
        self.silence.0 = None;
        Ok(())
    }
}

async fn report(mut outbox: Outbox, progress: Arc<Progress>) -> std::io::Result<()> {
    let put = |packet: &mut Vec<u8>, written: u64, flushed: u64| {
        packet.put_slice(&[b'd', 0, 0, 0, 38, b'r']);
        [written, flushed, flushed].into_iter().for_each(|lsn| packet.put_u64(lsn));
        packet.put_i64(jiff::Timestamp::now().as_microsecond() - pgoutput::EPOCH_MICROS);
        packet.put_u8((flushed == 0).into());
    };
    let mut reported = progress.confirmed.load(Relaxed);
    for count in (0..REPORTS_IN_A_CONFIRMATION).cycle() {
        let (mut packet, confirmed) = (Vec::new(), progress.confirmed.load(Relaxed));
        if count == 0 && std::mem::replace(&mut reported, confirmed) < confirmed {
            put(&mut packet, confirmed, confirmed);
        }
        // A server that is shutting down waits until this is all that it has sent.
        put(&mut packet, progress.received.load(Relaxed), 0);
        outbox.write_all(&packet).await?;
        outbox.flush().await?;
        sleep(REPORT).await;
    }
    Ok(())
}
