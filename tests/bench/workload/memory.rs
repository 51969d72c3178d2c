//! The peak memory of each node under work far larger than its memory should be. A peak is the
//! kernel's high-water mark over the node's whole life, so a later one includes the earlier.

use std::time::Instant;

use anyhow::{Result, ensure};
use sillage_client::{
    Client, Read, Scan, Transaction,
    v1::{ReadMode, Start},
};

use super::cpu::{CpuMeter, roles};
use crate::{
    digest::Digest,
    load::{self, BATCH_ROWS, Clients},
    options::Options,
    process,
    report::Figure,
    rows,
    system::{
        Session, Sillage, System,
        sillage::{INSTANCE, TABLE, digest_of, read_images, upsert},
    },
};

/// About 1 MiB.
const PART_ROWS: u64 = 5000;

/// One streamed transaction, up to its capture on every node.
pub async fn transaction(options: &Options) -> Result<Vec<Figure>> {
    let system = Sillage::start(options).await?;
    let leader = system.leadership().await?.leader;
    let client = system.connect(leader).await?;

    let (cpu, start) = (CpuMeter::start(&system, leader)?, Instant::now());
    let mut stream = client.write_stream(Transaction::new()).await?;
    let mut written = Digest::default();
    for part in load::inserts::<Client>(options.transaction_rows, PART_ROWS) {
        written += part.digest;
        stream.send(part.request).await?;
    }
    stream.commit().await?;
    system.catch_up().await?;
    let mut figures = peaks(&system, leader, "")?;
    figures.push(Figure::rate("rows", written.rows, start.elapsed()));
    figures.extend(cpu.stop()?);

    client.read_back().await?.check("the changes", written)?;
    let (mut pages, mut table) = (client.scan(Scan::new(TABLE)), Digest::default());
    while let Some(page) = pages.try_next().await? {
        table += digest_of(page.rows.iter().filter_map(|stored| stored.row.as_ref()));
    }
    table.check("the table", written)?;
    Ok(figures)
}

/// Net changes from the leader, over passes that each write every key anew. So the changes of one
/// key lie far apart, and no small window can fold them.
pub async fn net_changes(options: &Options) -> Result<Vec<Figure>> {
    let system = Sillage::start(options).await?;
    let leader = system.leadership().await?.leader;
    let clients = Clients::connect(&system, leader, options).await?;
    let (changes, keys) = (options.net_changes, options.net_keys.min(options.net_changes));
    for pass in 0..changes.div_ceil(keys) {
        let runs = load::runs(keys.min(changes - pass * keys), BATCH_ROWS);
        clients.write(runs.map(move |keys| upsert(rows::orders(keys, pass)))).await?;
    }
    system.catch_up().await?;
    let kept = clients.first().list_instances().await?[0].changes;
    ensure!(kept == changes, "the range has {kept} changes, not {changes}");
    let while_writing = peaks(&system, leader, " before the read")?;

    let (cpu, start) = (CpuMeter::start(&system, leader)?, Instant::now());
    let read = Read::new([INSTANCE], Start::oldest()).mode(ReadMode::Net);
    let net = read_images(clients.first(), read).await?;
    let mut figures = peaks(&system, leader, "")?;
    figures.extend(while_writing);
    figures.push(Figure::rate("changes folded", changes, start.elapsed()));
    figures.extend(cpu.stop()?);

    let mut last_versions = Digest::default();
    for key in 0..keys {
        last_versions += digest_of([&rows::order(key, (changes - 1 - key) / keys)]);
    }
    net.check("the net changes", last_versions)?;
    Ok(figures)
}

fn peaks(system: &Sillage, leader: usize, when: &str) -> Result<Vec<Figure>> {
    let peak = |(role, node)| {
        let mib = process::peak_resident_mib(system.pid(node))?;
        Ok(Figure::detail(format!("peak RSS MiB{when}, {role}"), mib, 0))
    };
    roles(leader).map(peak).collect()
}
