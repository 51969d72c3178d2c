//! The workloads by name, and the loop that gives each system its turns at one.

mod backlog;
mod cpu;
mod elections;
mod failover;
mod latency;
mod memory;
mod own;
mod replay;
mod soak;
mod subscribers;
mod writes;

use anyhow::{Context, Result};

use self::{
    elections::Elections,
    failover::Failover,
    latency::Latency,
    replay::Replay,
    subscribers::{Delivery, Subscribers},
    writes::Writes,
};
use crate::{
    load::BATCH_ROWS,
    options::Options,
    report::{self, Figure, Series},
    system::{Etcd, Sillage, Stop, System},
};

/// Work that any system can do.
pub trait Workload {
    /// Makes one run on a fresh cluster, and checks its outcome.
    async fn run(&self, system: impl System, options: &Options) -> Result<Vec<Figure>>;
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Name {
    /// Single-row writes from many clients
    Single,
    /// 100-row transactions from many clients
    Batch,
    /// One subscriber reads a backlog
    Replay,
    /// The time to commit, and to reach a subscriber, for one client
    Latency,
    /// Many live subscribers
    Subscribers,
    /// Writes with capture, beside writes without
    Capture,
    /// Net changes, beside a replay of the same range
    Net,
    /// A backlog of PostgreSQL: captured, and synced beside its own logical replication
    Postgres,
    /// The gaps after kill -9 and SIGTERM of the leader, and elections under full load
    Failover,
    /// Peak memory in a huge transaction and a huge net range (Sillage only)
    Memory,
    /// Disk, memory, open files and restart time under steady updates (Sillage only)
    Soak,
}

impl Name {
    pub fn is_comparison(self) -> bool {
        !matches!(self, Name::Memory | Name::Soak)
    }

    pub fn needs_etcd(self) -> bool {
        self.is_comparison() && !matches!(self, Name::Capture | Name::Net | Name::Postgres)
    }

    pub async fn run(self, options: &Options) -> Result<()> {
        let Options { clients, runs, .. } = *options;
        match self {
            Name::Single => {
                let rows = options.single_rows;
                let title = format!("single: {rows} single-row writes from {clients} clients");
                compare(&title, Writes { rows, rows_per_transaction: 1 }, runs, options).await
            }
            Name::Batch => {
                let (rows, rows_per_transaction) = (options.batch_rows, BATCH_ROWS);
                let title = format!(
                    "batch: {rows} rows, {BATCH_ROWS} a transaction, from {clients} clients"
                );
                compare(&title, Writes { rows, rows_per_transaction }, runs, options).await
            }
            Name::Replay => {
                let rows = options.replay_rows;
                let title = format!("replay: {rows} changes, {BATCH_ROWS} a transaction");
                compare(&title, Replay, runs, options).await
            }
            Name::Latency => {
                let rows = options.latency_rows;
                let title = format!("latency: {rows} single-row writes from one client");
                compare(&title, Latency, runs, options).await?;
                compare(
                    "latency: from sending such a write to a subscriber's having it",
                    Delivery,
                    runs,
                    options,
                )
                .await
            }
            Name::Subscribers => {
                let Options { subscribers, subscriber_rows, .. } = *options;
                let title =
                    format!("subscribers: {subscribers} get {subscriber_rows} single-row writes");
                compare(&title, Subscribers, runs, options).await
            }
            Name::Capture => {
                let run = async || {
                    Ok([own::writes(true, options).await?, own::writes(false, options).await?])
                };
                pair("capture: its cost to writers", ["with", "without"], runs, run).await
            }
            Name::Net => {
                let title =
                    format!("net: {} changes of {} keys", options.fold_changes, options.fold_keys);
                pair(&title, ["net", "replay"], runs, async || own::net_and_replay(options).await)
                    .await
            }
            Name::Postgres => {
                let title =
                    format!("postgres: a backlog of {} rows", 100 * options.backlog_transactions);
                let run = async || {
                    Ok([backlog::capture(3, options).await?, backlog::capture(1, options).await?])
                };
                pair(&format!("{title}, captured"), ["3 nodes", "1 node"], runs, run).await?;
                let run = async || {
                    Ok([
                        backlog::through_sillage(options).await?,
                        backlog::built_in(options).await?,
                    ])
                };
                pair(&format!("{title}, to PostgreSQL"), [Sillage::NAME, "built-in"], runs, run)
                    .await
            }
            Name::Failover => {
                for (signal, how) in [("kill -9", Stop::Kill), ("SIGTERM", Stop::Terminate)] {
                    let title = format!("failover: {signal} of the leader");
                    compare(&title, Failover(how), options.failovers, options).await?;
                }
                let title = format!("failover: {:?} of full load, and no fault", options.load_for);
                compare(&title, Elections, 1, options).await
            }
            Name::Memory => {
                let Options { transaction_rows, net_changes, net_keys, .. } = *options;
                let title = format!("memory: one streamed transaction of {transaction_rows} rows");
                alone(&title, memory::transaction(options).await?);
                let keys = net_keys.min(net_changes);
                let title =
                    format!("memory: net changes over {net_changes} changes of {keys} keys");
                alone(&title, memory::net_changes(options).await?);
                Ok(())
            }
            Name::Soak => {
                let Options { soak_rate, soak_keys, soak_for, soak_retention, .. } = *options;
                println!(
                    "\nsoak: {soak_rate} updates/s over {soak_keys} keys for {soak_for:?}, \
                     each kept {soak_retention:?}"
                );
                soak::run(options).await
            }
        }
    }
}

async fn compare(
    title: &str,
    workload: impl Workload,
    runs: usize,
    options: &Options,
) -> Result<()> {
    let mut ours = Series { system: Sillage::NAME, runs: Vec::new() };
    let mut etcd = Series { system: Etcd::NAME, runs: Vec::new() };
    for _ in 0..runs {
        ours.runs.push(turn::<Sillage>(&workload, options).await?);
        if !options.no_peers {
            etcd.runs.push(turn::<Etcd>(&workload, options).await?);
        }
    }
    let peers = Vec::from_iter([etcd].into_iter().filter(|peer| !peer.runs.is_empty()));
    report::print(title, &ours, &peers);
    Ok(())
}

/// For work that is not a [`Workload`]. Each run gives the figures of both sides.
async fn pair(
    title: &str,
    names: [&'static str; 2],
    runs: usize,
    run: impl AsyncFn() -> Result<[Vec<Figure>; 2]>,
) -> Result<()> {
    let mut both = names.map(|system| Series { system, runs: Vec::new() });
    for _ in 0..runs {
        both.iter_mut().zip(run().await?).for_each(|(series, figures)| series.runs.push(figures));
    }
    report::print(title, &both[0], &both[1..]);
    Ok(())
}

async fn turn<S: System>(workload: &impl Workload, options: &Options) -> Result<Vec<Figure>> {
    let run = async { workload.run(S::start(options).await?, options).await };
    run.await.with_context(|| format!("in a run of {}", S::NAME))
}

fn alone(title: &str, figures: Vec<Figure>) {
    report::print(title, &Series { system: Sillage::NAME, runs: vec![figures] }, &[]);
}
