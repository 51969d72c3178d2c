//! Clients of the change tables. Each page may come from another node, with other limits.

use fastrand::Rng;
use sillage_capture::{Mark, Position};
use sillage_core::{Command, ConsumerCommand};
use sillage_proto::{
    Lsn,
    v1::{Freshness, ReadMode, Start},
};

use super::{Side, limits, some_instances};
use crate::{
    check::{self, Ask, Checker, Verdict},
    paths::Path,
    sim::{MILLI, SECOND, Sim},
};

const NET_MODES: [ReadMode; 3] = [ReadMode::Net, ReadMode::NetWithMask, ReadMode::NetWithMerge];

fn freshness(random: &mut Rng) -> Freshness {
    if random.u32(..3) == 0 { Freshness::Latest } else { Freshness::Local }
}

/// A reader of some instances, from their start.
pub fn follower(sim: &Sim, net: bool, random: &mut Rng) -> Ask {
    let instances = some_instances(sim, net, random);
    let mode = if net { NET_MODES[random.usize(..3)] } else { ReadMode::All };
    let start = instances[0].start;
    Ask { mode, ..Ask::after(instances, start) }
}

/// Reads to the end of the range or of what a node has, and gives the position of each page.
pub async fn read_on(sim: &Sim, ask: &mut Ask, random: &mut Rng) -> Verdict<Vec<Position>> {
    let (start, mut pages) = (ask.clone(), Vec::new());
    loop {
        ask.limits = limits(random);
        let page = sim.page(ask, freshness(random)).await?;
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
    (ask.from, ask.after, ask.to) = (Start::lsn(after), Mark::end_of(after.previous()), Some(to));
    ask.limits = limits(random);
    let first = sim.page(&ask, freshness(random)).await?;
    if ask.mode != ReadMode::All {
        read_on(sim, &mut ask.clone(), random).await?;
    }
    sim.sleep(random.i64(1..SECOND)).await;
    sim.reach(Path::RangeRepeated);
    check::repeatable(&first, &sim.page(&ask, freshness(random)).await?)
}

pub async fn map_times(sim: &Sim, random: &mut Rng) -> Verdict {
    let n = sim.fresh_node(Side::Changes).await?;
    let choice = random.u32(..) as usize;
    sim.on(n, |ledger, process| check::times_map_to_lsns(ledger, process.changes(), choice))
}

/// Creates a consumer that reads what `ask` reads, from the same place.
pub async fn create_consumer(sim: &Sim, name: &str, ask: &Ask) -> Verdict {
    let n = sim.fresh_node(Side::Changes).await?;
    let position =
        sim.on(n, |_, process| process.changes().resolve(&ask.source(), &ask.from, 0))?;
    let command =
        ConsumerCommand { name: name.into(), position: Some(position), ..Default::default() };
    sim.submit(Command::CreateConsumer(command)).await.map(drop)
}

/// Takes a consumer over, and reads and commits for a while or until another takes it.
pub async fn consume(sim: &Sim, name: &str, mut ask: Ask, random: &mut Rng) -> Verdict {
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
