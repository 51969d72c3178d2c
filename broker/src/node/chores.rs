//! The node's periodic background work, each chore at its own interval.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use sillage_core::replication::{MemberChange, MemberEdit};
use tokio::time::sleep;

use super::{Node, cleanup, clock, compare, disk, topics};
use crate::{Config, Failure, reserve::Reserve};

const WATCH_EVERY: Duration = Duration::from_secs(1);

/// A net range that goes unread for between one and two of these is worked out again.
const PLANS_EVERY: Duration = Duration::from_secs(300);

const CLEANUP_EVERY: Duration = Duration::from_secs(1);

/// A round of cleanup looks at every database, so it waits this much longer for each.
const CLEANUP_PER_DATABASE: Duration = Duration::from_millis(5);

const CLOCK_EVERY: Duration = Duration::from_secs(60);

const LOGINS_EVERY: Duration = Duration::from_secs(10);

const DISK_EVERY: Duration = Duration::from_millis(100);

pub async fn run(node: Arc<Node>, config: Config, reserve: Arc<Reserve>) {
    clock::save(&node, &config.data);
    tokio::join!(
        every(WATCH_EVERY, || watch_own_seat(&node, &config)),
        every(CLEANUP_EVERY, || async {
            let databases = node.reads.own_view().catalog.databases().count();
            sleep(CLEANUP_PER_DATABASE * databases as u32).await;
            cleanup::run_due(&node).await
        }),
        every(CLEANUP_EVERY, || cleanup::release_dropped(&node)),
        every(WATCH_EVERY, || clock::rewind_if_ahead(&node)),
        every(CLOCK_EVERY, || async { clock::save(&node, &config.data) }),
        every(DISK_EVERY, || disk::watch(&node, &reserve)),
        every(config.compare_every, || compare::if_leading(&node)),
        every(LOGINS_EVERY, || async {
            node.logins.throttle.forget_old(std::time::Instant::now())
        }),
        topics::run(&node),
        every(CLOCK_EVERY, || async { node.reads.topics.tidy(&node.reads.own_view()) }),
        every(PLANS_EVERY, || async { node.reads.changes.drop_idle_plans() }),
    );
}

async fn every<F: Future<Output = ()>>(pause: Duration, chore: impl Fn() -> F) {
    while !pause.is_zero() {
        sleep(pause).await;
        chore().await;
    }
}

/// Notices that the node has been removed, or has moved.
async fn watch_own_seat(node: &Node, config: &Config) {
    let status = node.raft.status();
    let Some(own) = status.members.get(node.raft.profile.id) else {
        return node.fail(Failure::Removed);
    };
    if status.leader.is_some() {
        if own.address != node.raft.profile.peer_address {
            let edit = Some(MemberEdit::Add(node.raft.profile.as_member(own.seat())));
            let _ = node.membership.change(MemberChange { edit }).await;
        }
        return;
    }
    // A leader tells a removed node nothing, so a node that hears from none asks around.
    let others = status.members.list.iter().filter(|member| member.id != own.id);
    let founders = config.initial_cluster.iter().map(|founder| &founder.address);
    let addresses: Vec<_> = others.map(|member| &member.address).chain(founders).collect();
    let greetings = join_all(addresses.iter().map(|address| node.raft.peers.hello(address))).await;
    for (address, greeting) in addresses.iter().zip(greetings) {
        let Ok((id, Some(theirs))) = greeting.map(|greeting| (greeting.id, greeting.members))
        else {
            continue;
        };
        if theirs.cluster != node.raft.cluster {
            tracing::warn!(
                "the node at {address} belongs to another cluster; check the addresses and data folders"
            );
        } else if theirs.index > status.members.index && theirs.get(own.id).is_none() {
            return node.fail(Failure::Removed);
        } else {
            node.raft.peers.heard_at.lock().insert(id, (*address).clone());
        }
    }
}
