//! Scripts in which cleanup meets readers.

use sillage_core::{Command, ConsumerCommand};
use sillage_proto::{
    Lsn, row,
    v1::{ChangeKind, Delete, Freshness, operation::Kind},
};

use super::script::{event, insert, play};
use crate::{
    all_nodes_catch_up,
    check::{Cause, PageRead},
    cluster::Crash,
    env::{MILLI, SECOND},
    paths::Path,
    sim::Sim,
    verdict::Verdict,
    workload::{
        Side,
        changes::create_consumer,
        policies::{clean_up, clean_up_by, clean_up_what_is_due, set_retention},
        schema::operation,
        write,
    },
};

async fn clean_up_before(sim: &Sim, before: Lsn) -> Verdict {
    let (n, cause) = (sim.fresh_node(Side::Changes).await?, Cause::Demand { before, force: true });
    assert!(clean_up(sim, n, cause, Vec::new()).await?.is_some());
    Ok(())
}

/// Lets half a second pass, with one more event and the leader's cleanup.
async fn stay_busy(sim: &Sim) -> Verdict {
    sim.commit(event()).await?;
    sim.sleep(SECOND / 2).await;
    clean_up_what_is_due(sim, &mut sim.random()).await
}

#[test]
fn a_reader_that_cleanup_has_passed_is_told_the_valid_bounds() {
    play(async |sim| {
        let mut lsns = Vec::new();
        for _ in 0..4 {
            lsns.push(sim.lsn_of(event()).await?);
        }
        let mut ask = sim.ask_for("events");
        ask.limits.max_rows = Some(1);
        ask.go_on_from(&sim.kept_page(&ask).await?.position);
        clean_up_before(sim, lsns[3]).await?;
        assert_eq!(sim.page(&ask, Freshness::Latest).await?.err(), Some(lsns[2].next()));
        Ok(())
    });
}

#[test]
fn a_delete_at_the_low_bound_outlives_a_power_cut_inside_cleanup() {
    play(async |sim| {
        for writes in 0..16 {
            sim.commit(insert("accounts", row![1, "c1", 0, "long ".repeat(200)])).await?;
            let delete = Delete { table: "accounts".into(), keys: vec![row![1]], index: "".into() };
            let at = sim.lsn_of(write(vec![operation(Kind::Delete(delete))])).await?;
            all_nodes_catch_up(sim).await?;
            let victim = writes as usize % 3;
            sim.with(|cluster| cluster.nodes[victim].disk.memory.fail_after(writes));
            clean_up_before(sim, at).await?;
            sim.sleep(100 * MILLI).await;
            sim.with(|cluster| cluster.crash(victim, Crash::PowerCut, 1));
            all_nodes_catch_up(sim).await?;

            let mut ask = sim.ask_for("accounts");
            ask.start_at(at);
            let page = sim.page_on(victim, &ask)?.expect("the node serves")?;
            assert!(page.changes.iter().map(|change| change.kind).eq([ChangeKind::Delete]));
        }
        assert!(sim.with(|cluster| cluster.env.has_reached(Path::CrashInsideStep)));
        Ok(())
    });
}

#[test]
fn a_reader_of_a_quiet_table_never_expires() {
    play(async |sim| {
        sim.commit(write(vec![set_retention("", 1, 0)])).await?;
        sim.commit(insert("accounts", row![1, "c1", 0, ""])).await?;
        let (mut idle, mut polling) = (sim.ask_for("accounts"), sim.ask_for("accounts"));
        idle.go_on_from(&sim.kept_page(&idle).await?.position);
        polling.after = idle.after;
        polling.from = idle.from.clone();
        for _ in 0..10 {
            stay_busy(sim).await?;
            let page = sim.kept_page(&polling).await?;
            assert!(page.changes.is_empty() && page.position.after > polling.after);
            polling.go_on_from(&page.position);
        }
        sim.sleep(2 * SECOND).await;
        clean_up_what_is_due(sim, &mut sim.random()).await?;
        assert!(sim.kept_page(&idle).await?.changes.is_empty());

        let changes =
            sim.on(sim.fresh_node(Side::Changes).await?, |_, node| node.changes().clone());
        assert!(changes.instances("")?.iter().all(|(_, instance)| instance.changes == 0));
        idle.start_at(changes.bounds(&idle.selection())?.min_lsn.parse()?);
        sim.kept_page(&idle).await.map(drop)
    });
}

#[test]
fn a_stalled_consumer_holds_changes_up_to_its_cap_and_then_expires_alone() {
    play(async |sim| {
        sim.commit(write(vec![set_retention("", 2, 4)])).await?;
        let (stalled, mut active) = (sim.ask_for("events"), sim.ask_for("events"));
        create_consumer(sim, "stalled", &stalled).await?;
        let mut busy_for = async |rounds| {
            for _ in 0..rounds {
                stay_busy(sim).await?;
                let page = sim.kept_page(&active).await?;
                assert_eq!(page.changes.len(), 1);
                active.go_on_from(&page.position);
            }
            Verdict::Ok(())
        };
        busy_for(8).await?;
        assert_eq!(sim.kept_page(&stalled).await?.changes.len(), 8);
        busy_for(8).await?;
        let min_lsn = sim.page(&stalled, Freshness::Latest).await?.err().expect("it has expired");

        // It holds nothing any more, so only the last two seconds are kept.
        let rest = PageRead::after(stalled.instances, min_lsn.previous());
        assert!(sim.kept_page(&rest).await?.changes.len() <= 4);
        Ok(())
    });
}

#[test]
fn a_cleanup_with_an_old_view_does_not_take_a_live_consumer_for_an_expired_one() {
    play(async |sim| {
        sim.commit(write(vec![set_retention("", 1, 3600)])).await?;
        let mut ask = sim.ask_for("events");
        create_consumer(sim, "live", &ask).await?;
        let n = sim.fresh_node(Side::Tables).await?;
        let old_view = sim.view_on(n);

        sim.commit(event()).await?;
        let named = ConsumerCommand { name: "live".into(), ..ConsumerCommand::default() };
        let lease = sim.commit(Command::AcquireConsumer(named.clone())).await?.commit;
        let reached = sim.kept_page(&ask).await?.position;
        ask.go_on_from(&reached);
        let command = ConsumerCommand { position: Some(reached), lease, ..named };
        sim.commit(Command::CommitPosition(command)).await?;
        sim.commit(event()).await?;
        sim.sleep(2 * SECOND).await;
        clean_up_what_is_due(sim, &mut sim.random()).await?;
        all_nodes_catch_up(sim).await?;

        let now = sim.with(|cluster| cluster.env.wall());
        clean_up_by(sim, n, &old_view, Cause::Age(now), Vec::new()).await?;
        assert_eq!(sim.kept_page(&ask).await?.changes.len(), 1);
        Ok(())
    });
}

#[test]
fn an_expired_consumer_that_commits_what_it_read_in_time_holds_changes_again() {
    play(async |sim| {
        sim.commit(write(vec![set_retention("", 1, 3600)])).await?;
        let mut ask = sim.ask_for("events");
        create_consumer(sim, "late", &ask).await?;
        let named = ConsumerCommand { name: "late".into(), ..ConsumerCommand::default() };
        let lease = sim.commit(Command::AcquireConsumer(named.clone())).await?.commit;
        sim.commit(event()).await?;
        let reached = sim.kept_page(&ask).await?.position;
        ask.go_on_from(&reached);
        clean_up_before(sim, sim.lsn_of(event()).await?).await?;
        sim.sleep(2 * SECOND).await;

        let n = sim.fresh_node(Side::Tables).await?;
        let old_view = sim.view_on(n);
        let command = ConsumerCommand { position: Some(reached), lease, ..named };
        sim.commit(Command::CommitPosition(command)).await?;
        let now = sim.with(|cluster| cluster.env.wall());
        assert_eq!(clean_up_by(sim, n, &old_view, Cause::Age(now), Vec::new()).await?, None);
        assert_eq!(sim.kept_page(&ask).await?.changes.len(), 1);
        Ok(())
    });
}
