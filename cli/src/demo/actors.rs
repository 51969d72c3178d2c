//! The demo's clients: clerks that write until told to stop, and consumers that build copies of the
//! tables. They use the client as any program would, with no failover code of their own.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use sillage_client::{
    Client, HeldConsumer, Lsn, Pull,
    v1::{End, ReadMode, Start},
};
use tokio::{sync::watch, time::Instant};

use super::{
    copy::TableCopy,
    shop::{Clerk, TABLES},
};

/// The writes that the cluster has acknowledged.
#[derive(Default)]
pub struct Ledger {
    /// How many rows each commit was meant to change.
    pub commits: BTreeMap<Lsn, u64>,
    pub slowest_write: Duration,
    /// The clerks stop once there are this many commits.
    pub goal: usize,
}

/// Lets all clerks write at once, until the ledger has reached its goal.
pub async fn write(
    client: &Client,
    clerks: &mut [Clerk],
    ledger: &watch::Sender<Ledger>,
) -> Result<()> {
    let work = async |clerk: &mut Clerk| {
        while !is_done(ledger) {
            let ((transaction, changes), started) = (clerk.next(), Instant::now());
            let lsn = client.write(transaction).await?.lsn;
            ensure!(!ledger.borrow().commits.contains_key(&lsn), "two writes got the LSN {lsn}");
            ledger.send_modify(|ledger| {
                ledger.commits.insert(lsn, changes);
                ledger.slowest_write = ledger.slowest_write.max(started.elapsed());
            });
        }
        Ok(())
    };
    try_join_all(clerks.iter_mut().map(work)).await.map(drop)
}

fn is_done(ledger: &watch::Sender<Ledger>) -> bool {
    let ledger = ledger.borrow();
    ledger.commits.len() >= ledger.goal
}

/// A named consumer of both tables, and the copy that it builds from their changes.
pub struct CopyingConsumer {
    held: HeldConsumer,
    mode: ReadMode,
    pub copy: TableCopy,
}

impl CopyingConsumer {
    pub async fn create(client: &Client, name: &str, mode: ReadMode) -> Result<CopyingConsumer> {
        client.create_consumer(name, TABLES.map(|table| table.1), Start::oldest()).await?;
        let copy = if mode == ReadMode::All { TableCopy::default() } else { TableCopy::net() };
        Ok(CopyingConsumer { held: client.acquire_consumer(name).await?, mode, copy })
    }

    /// Reads up to and including the commit `end`.
    pub async fn read_to(&mut self, end: Lsn) -> Result<()> {
        while self.step(Pull::new().to(End::lsn(end))).await? {}
        Ok(())
    }

    /// Keeps up with the clerks for as long as they write.
    pub async fn follow(&mut self, ledger: &watch::Sender<Ledger>) -> Result<()> {
        while !is_done(ledger) {
            self.step(Pull::new().wait(Duration::from_millis(100))).await?;
        }
        Ok(())
    }

    /// Applies and commits one page, and says whether there is more.
    async fn step(&mut self, pull: Pull) -> Result<bool> {
        let page = self.held.pull(pull.mode(self.mode).max_rows(500)).await?;
        self.copy.apply(&page)?;
        self.held.commit(&page.position).await?;
        Ok(page.more)
    }
}
