//! The peak memory of each node under work far larger than its memory should be. A peak is the
//! kernel's high-water mark over the node's whole life, so a later one includes the earlier.

use std::time::Instant;

use anyhow::{Result, ensure};
use sillage_client::{
    Client, Read, Transaction,
    v1::{ReadMode, Start},
};

use super::{
    cpu::{CpuMeter, roles},
    own::write_passes,
};
use crate::{
    digest::Digest,
    load::{self, Clients},
    options::Options,
    process,
    report::Figure,
    system::{
        Session, Sillage, System,
        sillage::{INSTANCE, read_images, read_table},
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
    read_table(&client).await?.check("the table", written)?;
    Ok(figures)
}

/// Net changes from the leader.
pub async fn net_changes(options: &Options) -> Result<Vec<Figure>> {
    let system = Sillage::start(options).await?;
    let leader = system.leadership().await?.leader;
    let clients = Clients::connect(&system, leader, options).await?;
    let changes = options.net_changes;
    let [_, last_versions] = write_passes(&clients, changes, options.net_keys).await?;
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
