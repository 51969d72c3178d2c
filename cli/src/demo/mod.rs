//! `sillage demo`: starts three real nodes, writes generated orders, reads them with two consumers,
//! and kills the leader.
//!
//! It ends by comparing four independent accounts of the tables: the writers', the cluster's, and
//! each consumer's. However the demo ends, it leaves no process and no file behind.

mod actors;
mod cluster;
mod copy;
mod live;
mod shop;

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sillage_client::{
    Client, Lsn, Read, SnapshotRead,
    v1::{ReadMode, Start},
};
use tokio::sync::watch;

use self::{
    actors::{CopyingConsumer, Ledger},
    cluster::Cluster,
    shop::{Clerk, Rows, TABLES},
};
use crate::{
    output::{self, ChangePrinter, CsvOptions, Format, count},
    signals,
};

const CLERKS: i64 = 4;
/// How many transactions are written in the first round, then before the kill, and then after it.
const ROUND: usize = 500;

macro_rules! say {
    ($($words:tt)*) => { writeln!(io::stdout(), $($words)*)? };
}

#[derive(clap::Args)]
pub struct Args {
    /// Then leave the nodes running with live traffic, for the console, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

pub async fn run(Args { keep }: Args) -> Result<()> {
    let signal = signals::catch()?;
    let mut cluster = Cluster::new()?;
    let mut signal = std::pin::pin!(signal);
    let result = async {
        let demo = tokio::select! {
            biased;
            interrupted = &mut signal => return Err(interrupted.into()),
            demo = scenario(&mut cluster) => demo?,
        };
        tokio::select! {
            biased;
            _ = signal, if keep => Ok(()),
            result = live::run(&mut cluster, demo), if keep => result,
            else => Ok(()),
        }
    };
    let result: Result<()> = result.await;
    if result.as_ref().is_err_and(|e| !e.is::<signals::Interrupted>() && !output::is_closed_pipe(e))
    {
        output::note(cluster.log_tails());
    }
    result.and(cluster.stop().await)?;
    say!(
        "\nThe nodes and their files are gone. To run a node of your own: sillage serve --data DIR"
    );
    Ok(())
}

struct Demo {
    client: Client,
    clerks: Vec<Clerk>,
    ledger: watch::Sender<Ledger>,
    /// Reads every change.
    audit: CopyingConsumer,
    /// Reads net changes.
    warehouse: CopyingConsumer,
}

async fn scenario(cluster: &mut Cluster) -> Result<Demo> {
    say!("1. Start three nodes, with their data in {}", cluster.folder().display());
    cluster.start()?;
    for node in &cluster.nodes {
        let process = node.process.id().unwrap_or_default();
        say!("   {} listens on {} (process {process})", node.name, node.address);
    }
    let leader = cluster.leader().await?;
    say!("   They elect {leader}.");

    // Calls go to the leader, so that killing it breaks the clients' connection too.
    let mut demo = Demo::open(cluster.client(leader)?).await?;
    demo.write_orders().await?;
    demo.consume().await?;
    demo.kill_leader(cluster).await?;
    demo.check().await.map(|()| demo)
}

impl Demo {
    async fn open(client: Client) -> Result<Demo> {
        client.write(shop::setup()).await?;
        Ok(Demo {
            clerks: (0..CLERKS).map(|number| Clerk::new(number, CLERKS)).collect(),
            ledger: watch::Sender::new(Ledger { goal: ROUND, ..Ledger::default() }),
            audit: CopyingConsumer::create(&client, "audit", ReadMode::All).await?,
            warehouse: CopyingConsumer::create(&client, "warehouse", ReadMode::Net).await?,
            client,
        })
    }

    /// The LSNs of the acknowledged commits, in order.
    fn commits(&self) -> Vec<Lsn> {
        self.ledger.borrow().commits.keys().copied().collect()
    }

    async fn write_orders(&mut self) -> Result<()> {
        say!("\n2. Capture the tables orders and lines, and let {CLERKS} clerks write to them");
        actors::write(&self.client, &mut self.clerks, &self.ledger).await?;
        let commits = self.commits();
        let written = count(commits.len() as u64, "transaction");
        say!("   {written} place, pay, ship and cancel orders. Some of the changes:\n");
        let read = Read::new([TABLES[0].1], Start::lsn(commits[ROUND / 2])).max_rows(6);
        let page = self.client.read_changes(read).await?;
        ChangePrinter::new(io::stdout(), Format::Table, CsvOptions::default(), false).page(&page)
    }

    async fn consume(&mut self) -> Result<()> {
        say!("\n3. Two consumers read them, each at its own pace");
        let commits = self.commits();
        self.audit.read_to(commits[commits.len() - 1]).await?;
        let changes = count(self.audit.copy.changes(), "change");
        say!("   audit takes every change, and is up to date after {changes}.");

        let half = commits[ROUND / 2];
        self.warehouse.read_to(half).await?;
        let all: u64 = self.audit.copy.commits.range(..=half).map(|(_, count)| count).sum();
        let net = self.warehouse.copy.changes();
        say!("   warehouse takes net changes, and stops half-way: {net} stand for {all}.\n");

        let consumers = self.client.list_consumers().await?;
        let records = consumers.iter().map(|c| json!([c.name, c.through_lsn, c.lag_changes]));
        Ok(output::records(Format::Table, &["consumer", "position", "changes behind"], records)?)
    }

    async fn kill_leader(&mut self, cluster: &mut Cluster) -> Result<()> {
        say!("\n4. Kill the leader, while the clerks write and audit reads");
        let Demo { client, clerks, ledger, audit, .. } = self;
        ledger.send_modify(|ledger| ledger.goal = usize::MAX);
        let kill = async {
            ledger.subscribe().wait_for(|ledger| ledger.commits.len() >= 2 * ROUND).await?;
            let leader = cluster.leader().await?;
            cluster.kill(leader).await?;
            let before = ledger.borrow().commits.len();
            ledger.send_modify(|ledger| ledger.goal = before + ROUND);
            say!("   {leader} gets SIGKILL after {}.", count(before as u64, "transaction"));
            say!("   {} takes over.", cluster.leader().await?);
            Ok(before)
        };
        let (before, (), ()) =
            tokio::try_join!(kill, actors::write(client, clerks, ledger), audit.follow(ledger))?;
        let ledger = ledger.borrow();
        let (more, slowest) = (ledger.commits.len() - before, ledger.slowest_write.as_secs_f64());
        say!("   {more} more commit. No write failed, and the slowest took {slowest:.2} s.");
        Ok(())
    }

    async fn check(&mut self) -> Result<()> {
        say!("\n5. Check that nothing was lost or doubled");
        let (lsn, tables) = self.read_tables().await?;
        self.audit.read_to(lsn).await.context("audit")?;
        self.warehouse.read_to(lsn).await.context("warehouse")?;

        let written = Rows::from_iter(self.clerks.iter().flat_map(|clerk| clerk.rows.clone()));
        ensure!(tables == written, "the tables differ from what the clerks wrote");
        let rows = count(tables.len() as u64, "row");
        say!("   ok  The tables hold exactly the {rows} that the clerks wrote.");

        let (audit, warehouse) = (&self.audit.copy, &self.warehouse.copy);
        let once = audit.commits == self.ledger.borrow().commits;
        ensure!(once, "audit's changes differ from the acknowledged transactions");
        let commits = count(audit.commits.len() as u64, "acknowledged transaction");
        say!("   ok  audit got each of the {commits} once, whole and in order.");

        let copies = [("audit", audit, "change"), ("warehouse", warehouse, "net change")];
        for (name, copy, noun) in copies {
            ensure!(copy.rows == tables, "{name}'s changes do not rebuild the tables");
            say!("   ok  {name} rebuilt both tables from {}.", count(copy.changes(), noun));
        }
        Ok(())
    }

    async fn read_tables(&self) -> Result<(Lsn, Rows)> {
        let snapshot = self.client.create_snapshot(TABLES.map(|table| table.0)).await?;
        let mut rows = Rows::new();
        for (table, (name, ..)) in TABLES.into_iter().enumerate() {
            let mut pages = self.client.read_snapshot(SnapshotRead::new(&snapshot.id, name));
            while let Some(page) = pages.try_next().await? {
                for row in page.rows {
                    let twice = rows.insert(shop::key(table, &row), row).is_some();
                    ensure!(!twice, "the table {name} has a key twice");
                }
            }
        }
        self.client.release_snapshot(&snapshot.id).await?;
        Ok((snapshot.lsn.parse()?, rows))
    }
}
