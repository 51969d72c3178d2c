//! What a node does by itself, now and then.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use sillage_core::replication::{MemberChange, MemberEdit};
use tokio::time::sleep;

use super::Node;
use crate::{Config, Failure};

const WATCH_EVERY: Duration = Duration::from_secs(1);
/// A net range that goes unread for between one and two of these is worked out again.
const PLANS_EVERY: Duration = Duration::from_secs(300);

pub async fn run(node: Arc<Node>, config: Config) {
    let watch = async {
        loop {
            sleep(WATCH_EVERY).await;
            watch_own_seat(&node, &config).await;
        }
    };
    let tidy = async {
        loop {
            sleep(PLANS_EVERY).await;
            node.changes.drop_idle_plans();
        }
    };
    tokio::join!(watch, tidy);
}

/// Notices that the node has been removed, or has moved.
async fn watch_own_seat(node: &Node, config: &Config) {
    let progress = node.progress();
    let Some(own) = progress.members.get(node.profile.id) else {
        return node.fail(Failure::Removed);
    };
    if progress.leader.is_some() {
        if own.address != node.profile.peer_address {
            let edit = Some(MemberEdit::Add(node.profile.as_member(own.seat())));
            let _ = node.change_members(MemberChange { edit }).await;
        }
        return;
    }
    // A leader tells a removed node nothing, so a node that hears from none asks around.
    let listed = progress
        .members
        .list
        .iter()
        .filter(|member| member.id != own.id)
        .map(|member| &member.address);
    let addresses: Vec<_> =
        listed.chain(config.initial_cluster.iter().map(|founder| &founder.address)).collect();
    for (address, greeting) in addresses
        .iter()
        .zip(join_all(addresses.iter().map(|address| node.peers.hello(address))).await)
    {
        let Ok((id, Some(theirs))) = greeting.map(|greeting| (greeting.id, greeting.members))
        else {
            continue;
        };
        if theirs.cluster != node.cluster {
            tracing::warn!(
                "the node at {address} belongs to another cluster; check the addresses and data folders"
            );
        } else if theirs.index > progress.members.index && theirs.get(own.id).is_none() {
            return node.fail(Failure::Removed);
        } else {
            node.peers.heard_at.lock().insert(id, (*address).clone());
        }
    }
}
