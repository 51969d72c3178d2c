//! Scripts in which a reader's node fails.

use sillage_capture::Position;
use sillage_core::{Command, ConsumerCommand};
use sillage_log::Mark;
use sillage_proto::{
    Reason, row,
    v1::{CaptureJob, SetCaptureJob, Start, operation::Kind},
};

use super::script::{event, insert, others, play};
use crate::{
    check::PageRead,
    cluster::{Crash, Lifecycle},
    env::{MILLI, SECOND},
    event::Event,
    paths::Path,
    raft_snapshots,
    sim::Sim,
    workload::{Side, changes::create_consumer, schema::operation, write},
};

fn refusal_on(sim: &Sim, n: usize, ask: &PageRead) -> Option<Reason> {
    let read = sim.on(n, |_, process| ask.read(process.changes()));
    read.err().map(|fault| sillage_proto::Error::from(fault).reason)
}

#[test]
fn a_consumer_made_from_now_keeps_its_start_through_a_power_cut() {
    play(async |sim| {
        sim.commit(event()).await?;
        let mut ask = PageRead { from: Start::now(), ..sim.ask_for("events") };
        create_consumer(sim, "new", &ask).await?;
        let written = sim.commit(event()).await?.commit.map(|commit| commit.lsn());
        sim.with(|cluster| (0..3).for_each(|n| cluster.crash(n, Crash::PowerCut, SECOND)));

        let n = sim.fresh_node(Side::Tables).await?;
        assert_eq!(sim.on(n, |_, process| process.view().consumers(""))?.len(), 1);
        let named = ConsumerCommand { name: "new".into(), ..ConsumerCommand::default() };
        let acquired = sim.commit(Command::AcquireConsumer(named)).await?;
        ask.go_on_from(&acquired.consumer.expect("it is given").position);
        let page = sim.kept_page(&ask).await?;
        assert!(page.changes.iter().map(|change| change.origin.lsn).eq(written));
        Ok(())
    });
}

#[test]
fn a_node_that_is_cut_off_never_takes_a_reader_back_and_returns_by_a_raft_snapshot() {
    play(async |sim| {
        let [lagging, _] = others(sim.leader().await);
        let links = others(lagging).into_iter().flat_map(|n| [(n, lagging), (lagging, n)]);
        sim.with(|cluster| cluster.network.cut.extend(links));
        sim.sleep(2 * SECOND).await;
        assert_eq!(sim.on(lagging, |_, process| process.status.leader), None);
        assert!(!sim.catch_up(lagging, Side::Changes).await?);

        let end = sim.on(lagging, |_, process| process.replica.wal().last());
        let first = |n| sim.on(n, |_, process| process.replica.wal().first());
        while others(lagging).into_iter().any(|n| first(n) <= end + 1) {
            sim.commit(event()).await?;
            sim.sleep(20 * MILLI).await;
        }
        let mut ask = sim.ask_for("events");
        ask.go_on_from(&sim.kept_page(&ask).await?.position);
        assert_eq!(refusal_on(sim, lagging, &ask), Some(Reason::LsnInFuture));

        let written = sim.lsn_of(event()).await?;
        sim.with(|cluster| cluster.network.cut.clear());
        crate::all_nodes_catch_up(sim).await?;
        assert!(sim.with(|cluster| cluster.env.has_reached(Path::RaftSnapshotInstalled)));
        let page = sim.page_on(lagging, &ask)?.expect("the node serves")?;
        assert!(page.changes.iter().map(|change| change.origin.lsn).eq([written]));
        Ok(())
    });
}

#[test]
fn a_restore_keeps_positions_in_the_backup_and_openly_breaks_later_ones() {
    play(async |sim| {
        let (mut kept, mut lost) = (sim.ask_for("events"), sim.ask_for("events"));
        sim.commit(event()).await?;
        kept.go_on_from(&sim.kept_page(&kept).await?.position);
        let saved = sim.lsn_of(event()).await?;
        let source = sim.fresh_node(Side::Tables).await?;
        let (backup, end) =
            raft_snapshots::export(sim, source, &mut sim.random())?.expect("it runs");
        let forgotten = sim.lsn_of(event()).await?;
        lost.go_on_from(&sim.kept_page(&lost).await?.position);

        let n = sim.with(|cluster| {
            (0..3).for_each(|n| cluster.retire(n));
            let n = cluster.add_node(None);
            let (node, wall) = (&mut cluster.nodes[n], cluster.env.wall());
            let mut folder = node.folder()?;
            let mut incoming = folder.receive(&node.settings)?;
            incoming.push(&backup)?;
            assert_eq!(folder.restore(incoming.finish()?, 2, "", wall, &node.settings)?, end);
            cluster.ledger.restore(end, folder.members()?.unwrap_or_default().index);
            node.lifecycle = Lifecycle::Member;
            cluster.handle(Event::Start(n)).map(|()| n)
        })?;
        let new = sim.lsn_of(event()).await?;
        assert!(new > forgotten);
        let page = sim.kept_page(&kept).await?;
        assert!(page.changes.iter().map(|change| change.origin.lsn).eq([saved, new]));
        assert_eq!(refusal_on(sim, n, &lost), Some(Reason::PositionDiverged));
        Ok(())
    });
}

#[test]
fn a_node_whose_job_is_behind_does_not_close_a_range_inside_its_last_commit() {
    play(async |sim| {
        let job = Some(CaptureJob { stopped: true, ..CaptureJob::default() });
        sim.commit(write(vec![operation(Kind::SetCaptureJob(SetCaptureJob { job, scan: false }))]))
            .await?;
        let lsn = sim.lsn_of(insert("accounts", row![1, "c1", 0, ""])).await?;
        // The commit's second change is that of this instance.
        let mut ask = sim.ask_for("codes");
        let inside = Position { after: Mark::new(lsn, 1), ..sim.kept_page(&ask).await?.position };
        ask.go_on_from(&inside);
        ask.to = Some(lsn);
        let n = sim.fresh_node(Side::Changes).await?;
        assert_eq!(sim.on(n, |_, process| ask.read(process.changes()))?.position, inside);
        Ok(())
    });
}
