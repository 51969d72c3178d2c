//! Gives each system its turns at a piece of work, and prints the table of their runs.

use anyhow::{Context, Result};

use crate::{
    options::{Options, Peer},
    report::{Figure, Table},
    system::{Etcd, JetStream, Sillage, System},
};

/// Work that any system can do.
pub trait Workload {
    /// Whether JetStream does it too, as etcd always does.
    fn suits_jetstream(&self) -> bool {
        false
    }

    /// Makes one run on a fresh cluster, and checks its outcome.
    async fn run(&self, system: impl System, options: &Options) -> Result<Vec<Figure>>;
}

pub async fn compare(
    title: &str,
    workload: impl Workload,
    runs: usize,
    options: &Options,
) -> Result<Table> {
    let round = async |table: &mut Table| {
        turn::<Sillage>(&workload, table, options).await?;
        if options.has(Peer::Etcd) {
            turn::<Etcd>(&workload, table, options).await?;
        }
        if options.has(Peer::Jetstream) && workload.suits_jetstream() {
            turn::<JetStream>(&workload, table, options).await?;
        }
        Ok(())
    };
    rounds(title, runs, round).await
}

/// Each round adds one run of every system.
pub async fn rounds(
    title: &str,
    runs: usize,
    round: impl AsyncFn(&mut Table) -> Result<()>,
) -> Result<Table> {
    let mut table = Table::default();
    for _ in 0..runs {
        round(&mut table).await?;
    }
    table.print(title);
    Ok(table)
}

pub fn alone(title: &str, figures: Vec<Figure>) {
    let mut table = Table::default();
    table.add(Sillage::NAME, figures);
    table.print(title);
}

async fn turn<S: System>(work: &impl Workload, table: &mut Table, options: &Options) -> Result<()> {
    let run = async { work.run(S::start(options).await?, options).await };
    table.add(S::NAME, run.await.with_context(|| format!("in a run of {}", S::NAME))?);
    Ok(())
}
