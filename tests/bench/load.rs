//! The load generator: a closed loop, in which each client sends its next transaction as soon as
//! its last one is acknowledged.

use std::{ops::Range, sync::Arc};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::{
    digest::Digest,
    options::Options,
    rows,
    system::{Batch, Session, System},
};

/// The rows in a transaction, wherever there is more than one.
pub const BATCH_ROWS: u64 = 100;

/// A step that visits each of `keys` keys once, with no two near steps on near keys.
pub fn stride(keys: u64) -> u64 {
    let shares_a_factor =
        |step: u64| (2..=step).any(|n| step.is_multiple_of(n) && keys.is_multiple_of(n));
    let golden = (keys as f64 * 0.618_034) as u64;
    (golden.max(1)..).find(|&step| !shares_a_factor(step)).unwrap_or(1)
}

/// Cuts the keys below `keys` into runs of `length`.
pub fn runs(keys: u64, length: u64) -> impl Iterator<Item = Range<u64>> + Send {
    (0..keys.div_ceil(length)).map(move |run| run * length..keys.min((run + 1) * length))
}

/// Transactions of `length` new rows each, `rows` in all, made as they are asked for.
pub fn inserts<C: Session>(rows: u64, length: u64) -> impl Iterator<Item = Batch<C>> + Send {
    runs(rows, length).map(|keys| C::prepare(rows::orders(keys, 0)))
}

/// Concurrent writers.
pub struct Clients<C>(Vec<C>);

impl<C: Session> Clients<C> {
    /// Spreads the clients over connections to the node `leader`.
    pub async fn connect(
        system: &impl System<Session = C>,
        leader: usize,
        options: &Options,
    ) -> Result<Clients<C>> {
        Clients::connect_through(options.connections, system, leader, options).await
    }

    pub async fn connect_through(
        count: usize,
        system: &impl System<Session = C>,
        leader: usize,
        options: &Options,
    ) -> Result<Clients<C>> {
        let mut connections = Vec::new();
        for _ in 0..count {
            connections.push(system.connect(leader).await?);
        }
        Ok(Clients(connections.into_iter().cycle().take(options.clients).collect()))
    }

    /// All on the connection of `session`.
    pub fn sharing(session: C, options: &Options) -> Clients<C> {
        Clients(vec![session; options.clients])
    }

    pub fn first(&self) -> &C {
        &self.0[0]
    }

    /// Commits all `batches`, and gives the digest of their rows.
    pub async fn write(
        &self,
        batches: impl Iterator<Item = Batch<C>> + Send + 'static,
    ) -> Result<Digest> {
        let batches = Arc::new(Mutex::new(batches));
        let mut tasks = JoinSet::new();
        for session in &self.0 {
            let (session, batches) = (session.clone(), batches.clone());
            let next = move || batches.lock().next();
            tasks.spawn(async move {
                let mut written = Digest::default();
                while let Some(batch) = next() {
                    session.write(&batch.request).await?;
                    written += batch.digest;
                }
                anyhow::Ok(written)
            });
        }
        let mut written = Digest::default();
        while let Some(task) = tasks.join_next().await {
            written += task??;
        }
        Ok(written)
    }
}
