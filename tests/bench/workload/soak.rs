//! Whether a node's needs level off. A fixed set of rows is updated at a steady rate under a short
//! retention, while a subscriber checks every change. After each sample one follower is killed and
//! timed until it has caught up again. It is always the same one, so that the other two show what
//! a long life does to a process.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use sillage_client::{
    Client, Transaction,
    v1::{Retention, SetRetention, operation::Kind},
};
use tokio::time::{sleep, sleep_until};

use super::cpu::roles;
use crate::{
    digest::Digest,
    load::{self, BATCH_ROWS, Clients},
    options::Options,
    process, rows,
    system::{
        Feed, NODES, Session, Sillage, System, eventually,
        sillage::{INSTANCE, upsert},
    },
};

/// How often the writers make up what the rate asks for.
const TICK: Duration = Duration::from_millis(20);

/// Prints its samples as it goes.
pub async fn run(options: &Options) -> Result<()> {
    let mut system = Sillage::start(options).await?;
    let leader = system.leadership().await?.leader;
    let clients = Clients::connect(&system, leader, options).await?;
    clients.first().write(retention(options.soak_retention)?).await?;
    let mut feed = system.connect(leader).await?.follow().await?;

    let read = Cell::new(Digest::default());
    let follow = async {
        loop {
            let mut total = feed.next().await?;
            total += read.get();
            read.set(total);
        }
    };
    let work = async {
        let start = Instant::now();
        let (written, ()) = tokio::try_join!(
            update(&clients, start, options),
            sample(&mut system, leader, start, options)
        )?;
        let rate = written.rows as f64 / start.elapsed().as_secs_f64();
        eventually("the subscriber has every change", async || {
            ensure!(read.get().rows >= written.rows, "it has {}", read.get().rows);
            Ok(())
        })
        .await?;
        read.get().check("the changes", written)?;
        println!("  {} changes, {rate:.0} a second, all delivered.", written.rows);
        Ok(())
    };
    tokio::select! {
        failure = follow => failure,
        outcome = work => outcome,
    }
}

fn retention(max_age: Duration) -> Result<Transaction> {
    let retention = Some(Retention { max_age: Some(max_age.try_into()?), ..Default::default() });
    let set = SetRetention { retention, ..Default::default() };
    Ok(Transaction::new().operation(Kind::SetRetention(set)))
}

/// Goes round the keys, and gives each row new values each time.
async fn update(clients: &Clients<Client>, start: Instant, options: &Options) -> Result<Digest> {
    let pass = |version| load::runs(options.soak_keys, BATCH_ROWS).map(move |keys| (keys, version));
    let mut batches = (0..).flat_map(pass).map(|(keys, pass)| upsert(rows::orders(keys, pass)));
    let mut written = Digest::default();
    while start.elapsed() < options.soak_for {
        let due = (start.elapsed().as_secs_f64() * options.soak_rate as f64) as u64;
        // A cluster that falls behind gets at most a second's rows at once.
        let owed = due.saturating_sub(written.rows).min(options.soak_rate);
        let round = Vec::from_iter(batches.by_ref().take(owed.div_ceil(BATCH_ROWS) as usize));
        written += clients.write(round.into_iter()).await?;
        sleep(TICK).await;
    }
    Ok(written)
}

async fn sample(
    system: &mut Sillage,
    leader: usize,
    start: Instant,
    options: &Options,
) -> Result<()> {
    let nodes = Vec::from_iter(roles(leader).map(|(_, node)| node));
    let restarted = nodes[NODES - 1];
    let client = system.connect(leader).await?;
    println!("  Each group is the first leader, a follower, and the follower that restarts.");
    let line = |[time, kept, disk, memory, files, restart]: [&str; 6]| {
        println!("  {time:>7} {kept:>14} {disk:>21} {memory:>21} {files:>21} {restart:>12}");
    };
    line(["seconds", "changes kept", "disk MiB", "RSS MiB", "open files", "restart ms"]);

    let times = (1..).map(|count| options.soak_interval * count);
    for time in times.take_while(|time| *time <= options.soak_for) {
        sleep_until((start + time).into()).await;
        let time = start.elapsed().as_secs().to_string();
        let kept = client.list_instances().await?[0].changes.to_string();
        let each = |measure: &dyn Fn(usize) -> Result<f64>| -> Result<String> {
            nodes.iter().map(|&node| Ok(format!("{:>6.0}", measure(node)?))).collect()
        };
        let disk = each(&|node| process::disk_mib(&system.cluster[node].data))?;
        let memory = each(&|node| process::resident_mib(system.pid(node)))?;
        let files = each(&|node| Ok(process::open_files(system.pid(node))? as f64))?;
        let restart = restart(system, restarted).await?.as_millis().to_string();
        line([&time, &kept, &disk, &memory, &files, &restart]);
    }
    Ok(())
}

/// The time from the start of the new process until it serves the latest changes.
async fn restart(system: &mut Sillage, node: usize) -> Result<Duration> {
    let node = &mut system.cluster[node];
    node.kill();
    let start = Instant::now();
    node.spawn();
    let serves = async || Ok(node.impatient_client().bounds([INSTANCE]).await?);
    eventually("the node is back", serves).await?;
    Ok(start.elapsed())
}
