//! A consumer that several holders share.

use std::{collections::BTreeMap, time::Duration};

use sillage_client::{HeldConsumer, NewConsumer};

use crate::support::*;

async fn create(client: &Client, shards: u32, timeout: u64) {
    let new = NewConsumer::new("c", ["dbo_t"], Start::oldest()).shards(shards);
    client.create_consumer_with(new.holder_timeout(Duration::from_secs(timeout))).await.unwrap();
}

/// The key of each change, with the change.
fn keyed(changes: &[Change]) -> impl Iterator<Item = (String, String)> {
    changes.iter().map(|change| {
        let row = line(change.after.as_ref().or(change.before.as_ref()).unwrap());
        (row.split(',').next().unwrap().into(), describe(change))
    })
}

/// Pulls and commits, and gives the keys.
async fn take(holder: &mut HeldConsumer) -> Vec<String> {
    let page = holder.pull(Pull::new()).await.unwrap();
    holder.commit(&page.position).await.unwrap();
    keyed(&page.changes).map(|(key, _)| key).collect()
}

/// Holders come, pull, commit and leave at random. With no crash, each change must be worked on once, in its key's
/// order, and never while another holder works on that key.
#[tokio::test]
async fn holders_that_come_and_go_get_each_change_once_and_in_its_keys_order() {
    let (mut cluster, client) = start(3).await;
    create(&client, 8, 3600).await;
    let (mut random, mut holders) =
        (fastrand::Rng::with_seed(1), Vec::<(HeldConsumer, Option<Page>)>::new());
    let (mut worked, mut shared) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for step in 0.. {
        let (is_over, place) = (step >= 900, random.usize(..holders.len().max(1)));
        if is_over && client.get_consumer("c").await.unwrap().lag_changes == 0 {
            break;
        } else if step == 450 {
            let leader = cluster.leader().await;
            cluster[leader].kill();
        }
        assert!(step < 3000, "the holders never caught up");
        match random.u8(if is_over { 8 } else { 0 }..32) {
            _ if holders.is_empty() => {
                holders.push((client.acquire_consumer("c").await.unwrap(), None))
            }
            0 | 1 if holders.len() < 5 => holders
                .push((cluster.client_from(step % 3).acquire_consumer("c").await.unwrap(), None)),
            2 | 3 if holders[place].1.is_none() => holders.remove(place).0.release().await.unwrap(),
            0..8 => {
                let rows = (0..4).map(|n| row![10 * n + random.i64(0..10), step.to_string()]);
                commit(&client, tx().upsert("t", rows)).await;
            }
            _ => match holders[place].1.take() {
                Some(page) => holders[place].0.commit(&page.position).await.map(drop).unwrap(),
                None => {
                    let page = holders[place]
                        .0
                        .pull(Pull::new().max_rows(random.u32(1..20)))
                        .await
                        .unwrap();
                    let busy =
                        holders.iter().flat_map(|own| &own.1).flat_map(|page| keyed(&page.changes));
                    let busy = BTreeMap::from_iter(busy);
                    shared += usize::from(!busy.is_empty() && !page.changes.is_empty());
                    for (key, change) in keyed(&page.changes) {
                        assert!(!busy.contains_key(&key), "two holders work on {key}");
                        worked.entry(key).or_default().push(change);
                    }
                    holders[place].1 = Some(page);
                }
            },
        }
    }
    let mut expected = BTreeMap::<_, Vec<_>>::new();
    for (key, change) in keyed(&raw_changes(&client, read(Start::oldest())).await) {
        expected.entry(key).or_default().push(change);
    }
    assert_eq!(worked, expected);
    assert!(shared > 20, "{shared}");
}

#[tokio::test]
async fn a_silent_holder_loses_its_shards_and_what_it_had_not_committed_comes_again() {
    let (cluster, client) = start(1).await;
    create(&client, 4, 2).await;
    commit(&client, tx().insert("t", (0..40).map(|id| row![id, "a"]))).await;
    let mut silent = client.acquire_consumer("c").await.unwrap();
    let lost = silent.pull(Pull::new()).await.unwrap();
    assert_eq!(lost.changes.len(), 40);
    assert!(cluster.cli(["cleanup", "--before", "now"]).run().await.failure().contains("\"c\""));

    let (mut other, mut keys) = (client.acquire_consumer("c").await.unwrap(), Vec::new());
    until("the other to take over", async || {
        keys.extend(take(&mut other).await);
        keys.len() == 40
    })
    .await;
    refused(silent.commit(&lost.position).await, Reason::ConsumerFenced);
    refused(silent.pull(Pull::new()).await, Reason::ConsumerFenced);
    let known = client.get_consumer("c").await.unwrap();
    assert_eq!((known.shards, known.lag_changes), (4, 0));
}
