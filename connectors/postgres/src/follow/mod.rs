//! Follows the stream. Each transaction becomes one commit. All else happens between transactions,
//! when the position reaches the place that it waits for: a hidden mirror is revealed, what the
//! catalog said takes effect, or the mirrors are compared with a snapshot.

mod look;
mod replay;
mod rows;
mod transaction;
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
pub use watch::inspect;

use crate::{
    error::{broken, malformed, refused},
    replication::{
        Event, Feed, Link,
        pgoutput::{Begin, Message, Relation},
    },
    source::Source,
    stored::{Wal, show},
};

const TICK: Duration = Duration::from_millis(100);
/// The least time between two looks at the catalog, and between two commits that only move the
/// position.
const POLL: Duration = Duration::from_secs(1);
const POLL_PATIENCE: Duration = Duration::from_secs(120);
/// The catalog gets no more than one part in this many of the time.
const POLL_SHARE: u32 = 20;

struct Follower {
    source: Source,
    feed: Feed,
    /// Each table's place in the state, by OID.
    places: HashMap<u32, usize>,
    /// What the stream has said of tables since their last row.
    described: HashMap<u32, Relation>,
    layouts: HashMap<u32, rows::Layout>,
    /// What the catalog said, until the stream has come as far.
    sighting: Option<watch::Sighting>,
    look: Option<look::Look>,
    /// The comparison that runs beside the stream, if one does.
    comparing: JoinSet<()>,
    /// Whether a mirror is hidden.
    is_hiding: bool,
    /// The end of the WAL, as last heard.
    end: Wal,
    /// The changes that the status has yet to count.
    rows: u64,
    next_poll: Instant,
}

/// `confirmed` is the place that the slot is at.
pub async fn follow(
    source: Source,
    confirmed: Wal,
    verifications: &mut mpsc::Receiver<Verification>,
) -> Result<Infallible> {
    let (link, durable) = (Link::connect(&source.server).await?, source.writer.durable.clone());
    // A slot that moved before the replay was checked would take the evidence with it.
    let is_checked = Arc::new(AtomicBool::new(false));
    let may_move = is_checked.clone();
    let durable =
        move || if may_move.load(Relaxed) { durable.borrow().position } else { confirmed };
    let feed = Feed::start(link, &source.catalog.own_name, confirmed, durable).await?;
    let tables = &source.state.tables;
    let mut follower = Follower {
        feed,
        places: tables.iter().enumerate().map(|(place, shape)| (shape.oid, place)).collect(),
        described: HashMap::new(),
        layouts: HashMap::new(),
        sighting: None,
        look: None,
        comparing: JoinSet::new(),
        is_hiding: tables.iter().any(|shape| shape.hidden_until.is_some()),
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
            let is_free = self.look.is_none() && self.comparing.is_empty() && !self.is_hiding;
            tokio::select! {
                biased;
                _ = ticks.tick() => self.tick().await?,
                Some(_) = self.comparing.join_next() => {}
                Some(asked) = verifications.recv(), if is_free => self.begin_look(Some(asked)).await?,
                event = self.feed.next() => match event? {
                    Event::Passed(place) => self.reach(place).await?,
                    Event::Message(Message::Begin(begin)) => self.transaction(begin).await?,
                    Event::Message(Message::Other) => {}
                    Event::Message(_) => return Err(malformed("a change outside a transaction")),
                },
            }
        }
    }

    /// Moves the position, as no commit lies between it and `place`, and does what waits for that.
    async fn reach(&mut self, place: Wal) -> Result<()> {
        let position = self.source.position.max(place);
        (self.source.position, self.end) = (position, self.end.max(position));
        if self.is_hiding {
            self.reveal().await?;
        }
        if let Some(sighting) = self.sighting.take_if(|sighting| sighting.place <= position) {
            self.accept(&sighting.entries).await?;
        }
        match self.look.take_if(|look| look.snapshot.position <= position) {
            Some(look) => self.finish_look(look).await,
            None => Ok(()),
        }
    }

    async fn reveal(&mut self) -> Result<()> {
        let source = &mut self.source;
        for table in 0..source.state.tables.len() {
            if source.state.tables[table].hidden_until.is_some_and(|copy| copy <= source.position) {
                source.reveal(table)?;
            }
        }
        self.is_hiding = source.state.tables.iter().any(|shape| shape.hidden_until.is_some());
        if source.is_dirty { source.commit_durably(None).await } else { Ok(()) }
    }

    async fn tick(&mut self) -> Result<()> {
        self.source.writer.check()?;
        if Instant::now() >= self.next_poll {
            let start = Instant::now();
            timeout(POLL_PATIENCE, self.poll())
                .await
                .map_err(|_| broken("it does not answer"))??;
            self.next_poll = Instant::now() + POLL.max(start.elapsed() * POLL_SHARE);
            // An idle slot frees its WAL only for a position that is stored.
            if self.source.position > self.source.writer.durable.borrow().position {
                self.source.commit(None).await?;
            }
        }
        let is_doubted = self.source.state.tables.iter().any(|shape| shape.doubted);
        if is_doubted && self.look.is_none() && !self.is_hiding {
            self.begin_look(None).await?;
        }
        self.report();
        Ok(())
    }

    fn report(&mut self) {
        let (durable, rows) =
            (self.source.writer.durable.borrow().clone(), std::mem::take(&mut self.rows));
        let is_behind = self.end > self.source.position || self.source.writer.is_busy();
        let time =
            durable.time.filter(|_| is_behind).and_then(|time| SystemTime::try_from(time).ok());
        let lag = time.and_then(|time| time.elapsed().ok()).unwrap_or_default();
        self.source.status.send_modify(|status| {
            status.set_state(if self.is_hiding { JobState::Copying } else { JobState::Following });
            status.position = show(durable.position);
            status.lag_bytes = Some(self.end.saturating_sub(durable.position));
            status.lag_time = lag.try_into().ok();
            status.rows += rows;
            status.copy_table.clear();
        });
    }
}
