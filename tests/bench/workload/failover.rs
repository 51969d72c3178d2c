//! The gap that the loss of a leader leaves. One client writes row after row and another follows the
//! changes. Both start at the leader, so both must also find another node. A gap is the longest
//! time between two acknowledgements, or two deliveries, from the signal until well after the
//! leader's process has ended.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::time::{sleep, timeout};

use super::Workload;
use crate::{
    digest::Digest,
    options::Options,
    report::Figure,
    rows,
    system::{Feed, PATIENCE, Session, Stop, System},
};

const WARM_UP: Duration = Duration::from_millis(500);
/// How many rows are written after the leader's process has ended.
const ROWS_AFTER: u64 = 100;

pub struct Failover(pub Stop);

impl Workload for Failover {
    async fn run(&self, mut system: impl System, _: &Options) -> Result<Vec<Figure>> {
        let before = system.leadership().await?;
        let session = system.connect(before.leader).await?;
        let feed = system.connect(before.leader).await?.eager().follow().await?;
        let end = Arc::new(End { leader_gone: false.into(), rows: u64::MAX.into() });
        let writer = tokio::spawn(write(session.clone().eager(), end.clone()));
        let reader = tokio::spawn(read(feed, end.clone()));

        // The signal must not always fall at the same point between two heartbeats.
        sleep(WARM_UP.mul_f64(1.0 + fastrand::f64())).await;
        ensure!(system.leadership().await? == before, "the leader changed before it was stopped");
        let signal = Instant::now();
        system.stop(before.leader, self.0).await?;
        end.leader_gone.store(true, SeqCst);

        let written = writer.await??;
        let read = timeout(PATIENCE, reader).await.context("some changes never came")???;
        read.digest.check("the changes", written.digest)?;
        session.read_back().await?.check("the rows", written.digest)?;
        Ok(vec![
            Figure::millis("gap in writes", written.longest_gap(signal)),
            Figure::millis("gap in changes", read.longest_gap(signal)),
        ])
    }
}

struct End {
    leader_gone: AtomicBool,
    /// How many rows there are in all. The writer settles it before it writes the last ones.
    rows: AtomicU64,
}

/// The rows that a client saw, and when it started and saw them.
struct Trace {
    digest: Digest,
    times: Vec<Instant>,
}

impl Trace {
    fn start() -> Trace {
        Trace { digest: Digest::default(), times: vec![Instant::now()] }
    }

    fn add(&mut self, rows: Digest) {
        if rows.rows > 0 {
            self.digest += rows;
            self.times.push(Instant::now());
        }
    }

    fn longest_gap(&self, since: Instant) -> Duration {
        let gaps = self.times.windows(2).filter(|pair| pair[1] >= since);
        gaps.map(|pair| pair[1] - pair[0]).max().expect("rows come after the signal")
    }
}

async fn write<C: Session>(session: C, end: Arc<End>) -> Result<Trace> {
    let mut trace = Trace::start();
    while trace.digest.rows < end.rows.load(SeqCst) {
        let key = trace.digest.rows;
        if end.leader_gone.load(SeqCst) {
            end.rows.fetch_min(key + ROWS_AFTER, SeqCst);
        }
        let batch = C::prepare(vec![rows::order(key, 0)]);
        session.write(&batch.request).await?;
        trace.add(batch.digest);
    }
    Ok(trace)
}

async fn read(mut feed: impl Feed, end: Arc<End>) -> Result<Trace> {
    let mut trace = Trace::start();
    while trace.digest.rows < end.rows.load(SeqCst) {
        trace.add(feed.next().await?);
    }
    Ok(trace)
}
