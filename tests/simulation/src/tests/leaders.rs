//! Scripts in which the leader changes.

use sillage_core::Outcome;
use sillage_proto::{Reason, v1::TimeRelation};

use super::script::{event, others, play};
use crate::{
    check,
    cluster::Crash,
    env::{MINUTE, SECOND},
    sim::Sim,
    verdict::Verdict,
    workload::requests::refusal,
};

async fn count_events(sim: &Sim) -> Verdict<usize> {
    Ok(check::rows_of(&*sim.fresh_view().await?, "events", false)?.len())
}

#[test]
fn commit_times_hold_when_the_new_leader_is_an_hour_slow() {
    play(async |sim| {
        let (first, old) = (sim.commit(event()).await?, sim.leader().await);
        sim.with(|cluster| {
            others(old).into_iter().for_each(|n| cluster.nodes[n].skew = -60 * MINUTE);
            cluster.crash(old, Crash::PowerCut, 5 * SECOND);
        });
        let second = sim.commit(event()).await?;
        assert_ne!(sim.leader().await, old);
        assert_eq!(second.time, first.time);

        crate::all_nodes_catch_up(sim).await?;
        let lsn = |outcome: &Outcome| outcome.commit.map(|commit| commit.lsn());
        for n in 0..3 {
            let changes = sim.on(n, |_, process| process.changes().clone());
            let at = sillage_log::time::to_timestamp(first.time);
            let map = |relation| changes.time_to_lsn("", relation, at);
            assert_eq!(map(TimeRelation::SmallestGreaterThanOrEqual)?, lsn(&first));
            assert_eq!(map(TimeRelation::LargestLessThanOrEqual)?, lsn(&second));
        }
        Ok(())
    });
}

#[test]
fn a_write_whose_reply_was_lost_takes_effect_once_whenever_the_leader_dies() {
    play(async |sim| {
        let mut had_committed = Vec::new();
        for (earlier, delay) in [1, 1000, 3000, 5000, 8000, SECOND].into_iter().enumerate() {
            let (request, leader) = (sim.request(event()), sim.leader().await);
            let lost_reply = sim.send(leader, &request);
            sim.sleep(delay).await;
            sim.with(|cluster| cluster.crash(leader, Crash::PowerCut, 2 * SECOND));
            let retried = sim.retry(&request).await?;
            had_committed.push(lost_reply.take().is_some_and(|lost| lost == retried));
            assert_eq!(count_events(sim).await?, earlier + 1);
            crate::all_nodes_catch_up(sim).await?;
        }
        assert_eq!((had_committed[0], had_committed[5]), (false, true));
        Ok(())
    });
}

#[test]
fn a_write_that_a_deposed_leader_gave_up_on_can_commit_and_is_not_doubled() {
    play(async |sim| {
        let (request, leader) = (sim.request(event()), sim.leader().await);
        sim.with(|cluster| cluster.network.cut.extend(others(leader).map(|n| (n, leader))));
        let reply = sim.call(leader, &request).await;
        assert_eq!(refusal(&reply), Some(Reason::Unavailable));
        assert_eq!(count_events(sim).await?, 1);
        assert_eq!(sim.retry(&request).await?.inserted, 1);
        assert_eq!(count_events(sim).await?, 1);
        Ok(())
    });
}
