//! Follows the replication stream. Each PostgreSQL transaction becomes one commit.
//!
//! All other work waits for the position to reach a given LSN, and then happens between two
//! transactions: a hidden mirror is revealed, the result of a catalog poll takes effect, or the
//! mirrors are compared with a snapshot.

mod replay;
mod rows;
mod transaction;
mod verify;
mod watch;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use sillage_connector::Verification;
use sillage_proto::{Result, v1::JobState};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval, timeout},
};

use crate::source::{
    error::{broken, malformed, refused},
    replication::{
        Event, WalStream, Walsender,
        pgoutput::{Begin, Message, Relation},
    },
    run::SourceRun,
    stored::{WalLsn, show},
};

const TICK: Duration = Duration::from_millis(100);
/// The least time between two polls of the catalog, and between two commits that only move the
/// position.
const POLL: Duration = Duration::from_secs(1);
const POLL_PATIENCE: Duration = Duration::from_secs(120);
/// After a poll, the next waits at least this many times as long as that poll took.
const POLL_SHARE: u32 = 20;

struct Follower {
    source: SourceRun,
    stream: WalStream,
    /// Each table's index in the state, by OID.
    indexes: HashMap<u32, usize>,
    /// The Relation messages that no row of their table has followed yet, by OID.
    described: HashMap<u32, Relation>,
    cell_maps: HashMap<u32, rows::CellMap>,
    /// A poll's result, until the stream reaches the LSN at which it was read.
    polled: Option<watch::CatalogPoll>,
    /// A comparison that waits for the stream to reach its snapshot.
    pending: Option<verify::PendingComparison>,
    /// The read-only comparison that runs beside the stream, if there is one.
    comparing: JoinSet<()>,
    /// Whether any mirror is hidden.
    is_hiding: bool,
    /// The end of PostgreSQL's WAL, as last heard.
    end: WalLsn,
    /// The number of changes that the status has yet to count.
    rows: u64,
    next_poll: Instant,
}

/// Streams from the slot's confirmed LSN until an error.
pub async fn follow(
    source: SourceRun,
    confirmed: WalLsn,
    verifications: &mut mpsc::Receiver<Verification>,
) -> Result<Infallible> {
    let walsender = Walsender::connect(&source.server).await?;
    let durable = source.writer.durable.clone();
    // A slot that moved before the replay was checked would take the evidence with it.
    let is_checked = Arc::new(AtomicBool::new(false));
    let may_move = is_checked.clone();
    let durable =
        move || if may_move.load(Relaxed) { durable.borrow().position } else { confirmed };
    let stream = WalStream::start(walsender, &source.catalog.own_name, confirmed, durable).await?;
    let tables = &source.state.tables;
    let mut follower = Follower {
        stream,
        indexes: tables.iter().enumerate().map(|(index, tracked)| (tracked.oid, index)).collect(),
        described: HashMap::new(),
        cell_maps: HashMap::new(),
        polled: None,
        pending: None,
        comparing: JoinSet::new(),
        is_hiding: tables.iter().any(|tracked| tracked.hidden_until.is_some()),
        end: source.position,
        rows: 0,
        next_poll: Instant::now(),
        source,
    };
    let first = follower.replay(confirmed).await?;
    is_checked.store(true, Relaxed);
    follower.run(first, verifications).await.map_err(refused)
}

impl Follower {
    async fn run(
        &mut self,
        first: Option<Begin>,
        verifications: &mut mpsc::Receiver<Verification>,
    ) -> Result<Infallible> {
        if let Some(begin) = first {
            self.transaction(begin).await?;
        }
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let is_free = self.pending.is_none() && self.comparing.is_empty() && !self.is_hiding;
            tokio::select! {
                biased;
                _ = ticks.tick() => self.tick().await?,
                Some(_) = self.comparing.join_next() => {}
                Some(asked) = verifications.recv(), if is_free => {
                    self.begin_comparison(Some(asked)).await?
                }
                event = self.stream.next() => match event? {
                    Event::Keepalive(lsn) => self.reach(lsn).await?,
                    Event::Message(Message::Begin(begin)) => self.transaction(begin).await?,
                    Event::Message(Message::Other) => {}
                    Event::Message(_) => return Err(malformed("a change outside a transaction")),
                },
            }
        }
    }

    /// Advances the position to `lsn`, as no commit starts in between, and does the work that
    /// waited for it.
    async fn reach(&mut self, lsn: WalLsn) -> Result<()> {
        let position = self.source.position.max(lsn);
        (self.source.position, self.end) = (position, self.end.max(position));
        if self.is_hiding {
            self.reveal().await?;
        }
        if let Some(polled) = self.polled.take_if(|polled| polled.lsn <= position) {
            self.accept(&polled.entries).await?;
        }
        match self.pending.take_if(|pending| pending.snapshot.position <= position) {
            Some(pending) => self.finish_comparison(pending).await,
            None => Ok(()),
        }
    }

    /// Reveals the hidden mirrors whose copies the position has reached.
    async fn reveal(&mut self) -> Result<()> {
        let source = &mut self.source;
        for table in 0..source.state.tables.len() {
            if source.state.tables[table].hidden_until.is_some_and(|copy| copy <= source.position) {
                source.reveal(table)?;
            }
        }
        self.is_hiding = source.state.tables.iter().any(|tracked| tracked.hidden_until.is_some());
        if source.is_dirty { source.commit_durably(None).await } else { Ok(()) }
    }

    async fn tick(&mut self) -> Result<()> {
        self.source.writer.check()?;
        if Instant::now() >= self.next_poll {
            let start = Instant::now();
            let polled = timeout(POLL_PATIENCE, self.poll()).await;
            polled.map_err(|_| broken("it does not answer"))??;
            self.next_poll = Instant::now() + POLL.max(start.elapsed() * POLL_SHARE);
            // An idle slot frees its WAL only for a position that is stored.
            if self.source.position > self.source.writer.durable.borrow().position {
                self.source.commit(None).await?;
            }
        }
        let is_suspect = self.source.state.tables.iter().any(|tracked| tracked.is_suspect);
        if is_suspect && self.pending.is_none() && !self.is_hiding {
            self.begin_comparison(None).await?;
        }
        self.report();
        Ok(())
    }

    fn report(&mut self) {
        let durable = self.source.writer.durable.borrow().clone();
        let is_behind = self.end > self.source.position || self.source.writer.is_busy();
        let time =
            durable.time.filter(|_| is_behind).and_then(|time| SystemTime::try_from(time).ok());
        let lag = time.and_then(|time| time.elapsed().ok()).unwrap_or_default();
        self.source.status.send_modify(|status| {
            status.set_state(if self.is_hiding { JobState::Copying } else { JobState::Following });
            status.position = show(durable.position);
            status.lag_bytes = Some(self.end.saturating_sub(durable.position));
            status.lag_time = lag.try_into().ok();
            status.rows += std::mem::take(&mut self.rows);
            status.copy_table.clear();
        });
    }
}
