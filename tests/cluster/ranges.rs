//! The two ends of a range, by LSN and by time, and a different error for each way to miss.

use std::time::{Duration, SystemTime};

use sillage_client::{Commit, Timestamp};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Inserts the rows 1, 2 and 3, each in a commit of its own.
async fn three_commits(client: &Client) -> [Commit; 3] {
    let write = async |id| client.write(insert(id, "a")).await.unwrap();
    [write(1).await, write(2).await, write(3).await]
}

async fn ids(client: &Client, read: Read) -> Vec<i64> {
    let rows = raw_changes(client, read).await.into_iter().filter_map(|change| change.after);
    rows.filter_map(|row| row.values[0].as_integer()).collect()
}

fn shifted(time: Timestamp, nanos: i32) -> Timestamp {
    Timestamp { nanos: time.nanos + nanos, ..time }.normalized()
}

#[tokio::test]
async fn both_ends_are_inclusive_and_need_not_be_commits() {
    let (_cluster, client) = start(1).await;
    let [a, b, c] = three_commits(&client).await;
    let between = |from, to| read(Start::lsn(from)).to(End::lsn(to));
    let during = |from, to| read(Start::time(from)).to(End::time(to));
    for (read, expected) in [
        (between(a.lsn, c.lsn), &[1, 2, 3][..]),
        (between(b.lsn, b.lsn), &[2]),
        (between(a.lsn.next(), c.lsn.previous()), &[2]),
        (read(Start::after_lsn(a.lsn)), &[2, 3]),
        (read(Start::oldest()).to(End::lsn(b.lsn)), &[1, 2]),
        (read(Start::now()), &[]),
        (during(b.time, b.time), &[2]),
        (during(shifted(a.time, 1), shifted(c.time, -1)), &[2]),
        (read(Start::time(shifted(c.time, 1))), &[]),
        (read(Start::time(b.time)).to(End::time(SystemTime::now() + HOUR)), &[2, 3]),
    ] {
        assert_eq!(ids(&client, read.clone()).await, expected, "{read:?}");
    }
}

#[tokio::test]
async fn each_bad_range_has_its_own_error_and_the_valid_bounds() {
    let (cluster, client) = start(3).await;
    let [a, _, c] = three_commits(&client).await;
    let future = Lsn::new(c.lsn.index() + 1_000_000, 0);
    for node in &cluster.nodes {
        let client = node.client();
        let bounds = client.bounds(["dbo_t"]).await.unwrap();
        assert!(bounds.min_lsn < a.lsn && bounds.max_lsn == c.lsn && bounds.frontier_lsn >= c.lsn);
        for (bad, reason) in [
            (read(Start::lsn(bounds.min_lsn.previous())), Reason::LsnExpired),
            (read(Start::lsn(Lsn::ZERO)), Reason::LsnExpired),
            (read(Start::lsn(future)), Reason::LsnInFuture),
            (read(Start::lsn(a.lsn)).to(End::lsn(future)), Reason::LsnInFuture),
            (read(Start::time(SystemTime::now() + HOUR)), Reason::LsnInFuture),
            (read(Start::lsn(c.lsn)).to(End::lsn(a.lsn)), Reason::RangeReversed),
            (read(Start::time(c.time)).to(End::time(a.time)), Reason::RangeReversed),
        ] {
            refused(client.subscribe(bad.clone()).await, reason);
            let error = refused(client.read_changes(&bad).await, reason);
            let (min, max) = (error.fact("min_lsn").unwrap(), error.fact("max_lsn").unwrap());
            assert_eq!(min, bounds.min_lsn);
            assert_eq!(ids(&client, read(Start::lsn(min)).to(End::lsn(max))).await, [1, 2, 3]);
        }
        let unknown = client.read_changes(Read::new(["dbo_t", "dbo_x"], Start::oldest())).await;
        assert_eq!(refused(unknown, Reason::UnknownInstance).facts["instance"], "dbo_x");
        refused(client.bounds(["dbo_x"]).await, Reason::UnknownInstance);
    }
    refused(client.read_changes(Read::new(NONE, Start::oldest())).await, Reason::InvalidRequest);
    refused(client.read_changes(read(Start::default())).await, Reason::InvalidRequest);
}

#[tokio::test]
async fn caught_up_is_an_empty_page_with_a_position() {
    let (_cluster, client) = start(1).await;
    let last = commit(&client, insert(1, "a")).await;
    let frontier = client.bounds(NONE).await.unwrap().frontier_lsn;
    let mut positions = Vec::new();
    for caught_up in [
        read(Start::lsn(last.next())).to(End::lsn(last)),
        read(Start::lsn(frontier.next())),
        read(Start::after_lsn(frontier)),
        read(Start::now()),
    ] {
        let page = client.read_changes(caught_up).await.unwrap();
        assert!(page.changes.is_empty() && !page.more && page.through_lsn >= last.to_string());
        positions.push(page.position);
    }
    commit(&client, insert(2, "b")).await;
    for position in positions {
        assert_eq!(ids(&client, read(Start::position(position))).await, [2]);
    }
}

#[tokio::test]
async fn times_and_lsns_map_to_each_other_alike_on_every_node() {
    use TimeRelation::*;
    let (cluster, client) = start(3).await;
    let [a, b, c] = three_commits(&client).await;
    let uncaptured = commit(&client, tx().create_schema("s")).await;
    let (just_after, long_ago) = (shifted(b.time, 1), Timestamp::default());
    for node in &cluster.nodes {
        let client = node.client();
        for (relation, time, expected) in [
            (LargestLessThan, b.time, Some(a.lsn)),
            (LargestLessThan, just_after, Some(b.lsn)),
            (LargestLessThanOrEqual, b.time, Some(b.lsn)),
            (LargestLessThanOrEqual, long_ago, None),
            (SmallestGreaterThan, b.time, Some(c.lsn)),
            (SmallestGreaterThan, c.time, None),
            (SmallestGreaterThanOrEqual, b.time, Some(b.lsn)),
            (SmallestGreaterThanOrEqual, just_after, Some(c.lsn)),
        ] {
            assert_eq!(client.map_time_to_lsn(relation, time).await, Ok(expected), "{relation:?}");
        }
        for (lsn, time) in [(b.lsn, Some(b.time)), (b.lsn.next(), None), (uncaptured, None)] {
            assert_eq!(client.map_lsn_to_time(lsn).await, Ok(time));
        }
    }
    refused(client.map_time_to_lsn(Unspecified, b.time).await, Reason::InvalidRequest);
}

#[tokio::test]
async fn a_range_that_ends_at_a_time_never_gains_a_change_once_it_is_closed() {
    let (cluster, client) = start(3).await;
    let readers = async {
        let mut closed = Vec::new();
        for round in 0..30 {
            // A commit may be in flight at this time, or the time may be just ahead.
            let end = SystemTime::now() + Duration::from_millis(round % 2 * 30);
            let range = read(Start::oldest()).to(End::time(end));
            let changes = raw_changes(&cluster[round as usize % 3].client(), range.clone()).await;
            closed.push((range, changes.len()));
        }
        closed
    };
    for (range, changes) in Ledger::default().write_during(&client, readers).await {
        assert_eq!(raw_changes(&client, range).await.len(), changes);
    }
}
