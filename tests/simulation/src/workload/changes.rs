//! Clients that read changes, by themselves or as named consumers. Each page may come from another
//! node, and with other limits.

use fastrand::Rng;
use sillage_capture::Position;
use sillage_core::{Command, ConsumerCommand};
use sillage_proto::{
    Lsn,
    v1::{Freshness, ReadMode, Start},
};

use super::{Side, limits, some_instances};
use crate::{
    check::{self, PageRead},
    cluster::Cluster,
    env::{MILLI, SECOND},
    paths::Path,
    sim::Sim,
    verdict::{Checker, Verdict},
};

const NET_MODES: [ReadMode; 3] = [ReadMode::Net, ReadMode::NetWithMask, ReadMode::NetWithMerge];

fn freshness(random: &mut Rng) -> Freshness {
    if random.u32(..3) == 0 { Freshness::Latest } else { Freshness::Local }
}

/// A read of some instances from their start, of net changes if `net` is set.
pub fn follower(sim: &Sim, net: bool, random: &mut Rng) -> PageRead {
    let instances = some_instances(sim, net, random);
    let mode = if net { NET_MODES[random.usize(..3)] } else { ReadMode::All };
    let start = instances[0].start;
    PageRead { mode, ..PageRead::after(instances, start) }
}

/// Reads to the end of the range, or of what a node has captured, and returns each page's position.
/// If the range has expired, returns no positions and moves `ask` to the lowest valid LSN.
pub async fn read_on(sim: &Sim, ask: &mut PageRead, random: &mut Rng) -> Verdict<Vec<Position>> {
    let (start, mut pages) = (ask.clone(), Vec::new());
    loop {
        ask.limits = limits(random);
        let page = match sim.page(ask, freshness(random)).await? {
            Ok(page) => page,
            Err(min_lsn) => {
                ask.start_at(min_lsn);
                return Ok(Vec::new());
            }
        };
        ask.go_on_from(&page.position);
        let more = page.wire.more;
        pages.push((ask.limits, page));
        if !more {
            break;
        }
        sim.sleep(random.i64(1..20 * MILLI)).await;
    }
    if ask.mode != ReadMode::All {
        sim.reach(if pages.len() > 1 { Path::NetRangePaged } else { Path::NetRange });
        sim.with(|cluster| check::net(&cluster.ledger, &start, &pages))?;
    }
    Ok(pages.into_iter().map(|(_, page)| page.position).collect())
}

/// Reads a closed range, and later its first page again.
pub async fn reread(sim: &Sim, random: &mut Rng) -> Verdict {
    let mut ask = follower(sim, random.bool(), random);
    let (after, to) = sim.with(|cluster| {
        let timeline = &cluster.ledger.timeline;
        let from = random.usize(..timeline.len());
        let to = random.usize(from..timeline.len().min(from + 25));
        // The ends need not be the LSNs of commits.
        let to = Lsn::new(timeline[to].0.index(), timeline[to].0.place() + random.u16(..2));
        (timeline[from].0, to)
    });
    ask.start_at(after);
    ask.to = Some(to);
    ask.limits = limits(random);
    let Ok(first) = sim.page(&ask, freshness(random)).await? else { return Ok(()) };
    if ask.mode != ReadMode::All {
        read_on(sim, &mut ask.clone(), random).await?;
    }
    sim.sleep(random.i64(1..SECOND)).await;
    let Ok(again) = sim.page(&ask, freshness(random)).await? else { return Ok(()) };
    sim.reach(Path::RangeRepeated);
    check::repeatable(&first, &again)
}

pub async fn map_times(sim: &Sim, random: &mut Rng) -> Verdict {
    let n = sim.fresh_node(Side::Changes).await?;
    let choice = random.u32(..) as usize;
    sim.on(n, |ledger, process| check::times_map_to_lsns(ledger, process.changes(), choice))
}

/// Creates a consumer that reads what `ask` reads, from the same place.
pub async fn create_consumer(sim: &Sim, name: &str, ask: &PageRead) -> Verdict {
    let n = sim.fresh_node(Side::Changes).await?;
    let position =
        sim.on(n, |_, process| process.changes().resolve(&ask.selection(), &ask.from, 0))?;
    let command =
        ConsumerCommand { name: name.into(), position: Some(position), ..Default::default() };
    sim.submit(Command::CreateConsumer(command)).await.map(drop)
}

/// Moves a consumer to the oldest change, or to the present. Checks that no cleanup has removed the
/// new position between its lookup and its commit.
async fn seek(sim: &Sim, name: &str, ask: &PageRead, random: &mut Rng) -> Verdict {
    let to = if random.u32(..4) > 0 { Start::oldest() } else { Start::now() };
    let (position, resolved_at) = sim.on(sim.fresh_node(Side::Changes).await?, |_, process| {
        let changes = process.changes();
        changes.resolve(&ask.selection(), &to, 0).map(|at| (at, Some(changes.frontier().index())))
    })?;
    let (after, position) = (position.after, Some(position));
    let command =
        ConsumerCommand { name: name.into(), position, resolved_at, ..Default::default() };
    let Some(at) = sim.submit_for_mark(Command::SeekConsumer(command)).await? else {
        return Ok(());
    };
    let removed = sim
        .with(|Cluster { ledger, .. }| ledger.last_removed(&ledger.at(at.lsn()), &ask.instances));
    Checker::Resumable
        .requires(removed <= Some(after), || format!("a seek to {after:?} had expired"))
}

/// Acquires a consumer, and reads and commits for a while, or until another client fences it off.
pub async fn consume(sim: &Sim, name: &str, mut ask: PageRead, random: &mut Rng) -> Verdict {
    let named = ConsumerCommand { name: name.into(), ..ConsumerCommand::default() };
    let Some(acquired) = sim.submit(Command::AcquireConsumer(named.clone())).await? else {
        return Ok(());
    };
    let (lease, held) = (acquired.commit, acquired.consumer.unwrap_or_default());
    let stored = sim
        .with(|cluster| cluster.ledger.at(lease.unwrap_or_default().lsn()).consumers[name].clone());
    Checker::Durable.expects("a consumer's position", &held.position, &stored.position)?;
    Checker::Independent.expects("a lease", held.lease, lease)?;

    // A net range that the last holder left half read is checked from its start.
    ask.go_on_from(&Position { net: None, ..held.position.clone() });
    for _ in 0..random.u32(1..4) {
        let mut positions = read_on(sim, &mut ask, random).await?;
        if positions.is_empty() {
            sim.reach(Path::ConsumerExpired);
            return seek(sim, name, &ask, random).await;
        }
        positions.drain(..positions.len() - 1 - random.usize(..positions.len().min(2)));
        positions.retain(|position| position.after > held.position.after);
        // An earlier position, such as a late retry brings, must change nothing.
        if !positions.is_empty() && random.u32(..6) == 0 {
            positions.push(held.position.clone());
        }
        for position in positions {
            let command = ConsumerCommand { position: Some(position), lease, ..named.clone() };
            if sim.submit(Command::CommitPosition(command)).await?.is_none() {
                sim.reach(Path::ConsumerFenced);
                return Ok(());
            }
            sim.reach(Path::PositionCommitted);
        }
        sim.sleep(random.i64(1..SECOND)).await;
    }
    Ok(())
}
