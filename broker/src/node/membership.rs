//! Membership: adds and removes members, transfers leadership, and exchanges greetings.
//!
//! A [`Greeting`] is what a node says of itself to any peer that asks: its progress, its clock, and
//! the level of the log's format that it reads. Status, cleanup and joining all go by greetings.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use sillage_core::{
    replication::{Member, MemberChange, MemberEdit, NodeId, Seat},
    state::CleanupClock,
};
use sillage_log::time;
use sillage_proto::{
    Error, Reason, Result, excerpt,
    v1::{NodeReport, ReplicaComparison},
};
use tokio::time::{Instant, sleep, timeout};

use super::{PATIENCE, now, raft::Raft, reads::Reads, unavailable};
use crate::{
    config,
    net::Tls,
    peer::wire::{Ask, Greeting},
};

/// Which members are short of disk; see [`disk`](super::disk).
#[derive(Default)]
pub struct Disks {
    pub own: AtomicBool,
    /// When each peer last said that it is short.
    pub peers: Mutex<BTreeMap<NodeId, std::time::Instant>>,
    /// What the machine was last told.
    pub told: Mutex<Option<String>>,
}

impl Disks {
    pub fn own_is_full(&self) -> bool {
        self.own.load(Ordering::Relaxed)
    }
}

const POLL: Duration = Duration::from_millis(20);

/// How long a leader that is stopping waits for another to take over.
const HAND_OVER: Duration = Duration::from_secs(2);

/// The members of the cluster, and what this node tells them of itself.
pub struct Membership {
    raft: Arc<Raft>,
    reads: Arc<Reads>,
    tls: Arc<Tls>,
    pub(super) disks: Disks,
    pub(super) cleanup_clock: Mutex<CleanupClock>,
    /// The last comparison of the replicas that this node has run.
    pub(super) comparison: Mutex<Option<ReplicaComparison>>,
}

impl Membership {
    pub fn new(
        raft: Arc<Raft>,
        reads: Arc<Reads>,
        tls: Arc<Tls>,
        clock: CleanupClock,
    ) -> Membership {
        let (disks, comparison) = Default::default();
        Membership { raft, reads, tls, disks, cleanup_clock: clock.into(), comparison }
    }

    /// Returns once the leader has made the change.
    pub async fn change(&self, change: MemberChange) -> Result<()> {
        let unnamed = || Error::invalid("no change of the members is named");
        let edit = change.edit.clone().ok_or_else(unnamed)?;
        let deadline = Instant::now() + 2 * PATIENCE;
        while Instant::now() < deadline {
            let (leader, step) = (self.raft.find_leader(deadline).await?, edit.clone());
            let made = match leader == self.raft.profile.id {
                true => self.raft.on_replica(move |replica| replica.change_members(&step)).await?,
                false => {
                    let ask = Ask::ChangeMembers(change.clone());
                    self.raft.call_peer(leader, ask).await.map(|_| true)
                }
            };
            match made {
                Ok(true) => return Ok(()),
                Err(error)
                    if error.reason == Reason::AlreadyExists && self.has_just_gone(&edit).await =>
                {
                    sleep(POLL).await
                }
                Err(error) if !error.is_retryable() => return Err(error),
                _ => sleep(POLL).await,
            }
        }
        Err(unavailable("the change of the members has not committed yet; try again"))
    }

    /// Whether the member whose name `edit` takes answers no more. The leader counts it as running
    /// for a little longer, and its successor can be quicker than that.
    async fn has_just_gone(&self, edit: &MemberEdit) -> bool {
        let MemberEdit::Add(new) = edit else { return false };
        let Ok(old) = self.named(&new.name) else { return true };
        let address = self.raft.address_of(old.id).unwrap_or(old.address);
        !self.raft.peers.hello(&address).await.is_ok_and(|greeting| greeting.id == old.id)
    }

    pub fn named(&self, name: &str) -> Result<Member> {
        self.raft.status().members.named(name).cloned().ok_or_else(|| {
            let message = format!("the cluster has no member {}; list the members", excerpt(name));
            Error::new(Reason::UnknownMember, message)
        })
    }

    /// Adds the node that waits at `address`, and gives its name.
    pub async fn add(&self, address: String, seat: Seat) -> Result<String> {
        config::check_address(&address).map_err(Error::invalid)?;
        let silent = |_| {
            Error::invalid(format!(
                "no node answers at {address}; start one with --standby, and give its peer address"
            ))
        };
        let Greeting { id, name, members, .. } =
            self.raft.peers.hello(&address).await.map_err(silent)?;
        config::check_name(&name).map_err(Error::invalid)?;
        self.reads.latest_view().await?;
        // A node with data would take its own log for this cluster's.
        if members.is_some_and(|theirs| {
            theirs.cluster != self.raft.cluster || self.raft.status().members.get(id).is_none()
        }) {
            let message = format!(
                "the node at {address} has the data of another cluster, or was removed; start it on an empty folder with --standby"
            );
            return Err(Error::new(Reason::InUse, message));
        }
        let member = Member { id, name: name.clone(), address, seat: seat.into() };
        self.change(MemberChange { edit: Some(MemberEdit::Add(member)) }).await.map(|()| name)
    }

    pub async fn hand_over_here(&self, to: Option<NodeId>) -> Result<()> {
        if self.raft.on_replica(move |replica| replica.hand_over(to)).await? {
            return Ok(());
        }
        Err(match self.raft.leads() {
            true => Error::new(
                Reason::InUse,
                "no such voter is running to take over; see the members, and name another",
            ),
            false => unavailable("the leader has just changed; try again"),
        })
    }

    /// Returns once `to` leads or, with none named, another than now. It gives the leader.
    pub async fn transfer_leadership(&self, to: Option<NodeId>) -> Result<NodeId> {
        let deadline = Instant::now() + 2 * PATIENCE;
        let first = self.raft.find_leader(deadline).await?;
        while Instant::now() < deadline {
            let leader = self.raft.find_leader(deadline).await?;
            if to.map_or(leader != first, |to| leader == to) {
                return Ok(leader);
            }
            let asked = match leader == self.raft.profile.id {
                true => self.hand_over_here(to).await,
                false => {
                    self.raft.call_peer(leader, Ask::HandOver(to.unwrap_or(0))).await.map(drop)
                }
            };
            asked.or_else(|error| if error.is_retryable() { Ok(()) } else { Err(error) })?;
            let _ = timeout(PATIENCE / 3, self.raft.leader_lost(leader)).await;
        }
        Err(unavailable("the lead has not passed, as the voter has not caught up; try again"))
    }

    /// Hands the lead to a peer, if this node has it, and then ends the calls that wait.
    pub async fn retire(&self) {
        let another_leads =
            |leader: &Option<NodeId>| leader.is_some_and(|leader| leader != self.raft.profile.id);
        if self.raft.on_replica(|replica| replica.hand_over(None)).await == Ok(true) {
            let _ = timeout(HAND_OVER, self.raft.leader.subscribe().wait_for(another_leads)).await;
        }
        self.raft.retiring.send_replace(true);
    }

    /// Each member, with its greeting if it answers.
    pub async fn survey(&self) -> Vec<(Member, Option<Greeting>)> {
        let greet = async |member: Member| {
            if member.id == self.raft.profile.id {
                // After a move or a restore the list is stale for a moment, and joiners go by this.
                let address = self.raft.profile.peer_address.clone();
                return (Member { address, ..member }, Some(self.greeting()));
            }
            let greeting =
                self.raft.peers.hello(&self.raft.address_of(member.id).unwrap_or_default()).await;
            let greeting = greeting.ok().filter(|greeting| greeting.id == member.id);
            (member, greeting)
        };
        join_all(self.raft.status().members.list.iter().cloned().map(greet)).await
    }

    /// Checks that every member reads the log's format at `level`, which `things` need.
    pub async fn require_level(&self, level: u32, things: &str) -> Result<()> {
        let members = self.survey().await;
        let Some(member) = self.first_below(&members, level) else { return Ok(()) };
        let name = &member.name;
        let message = format!(
            "member {name} is down or runs a release that knows no {things}; start it with this release, or remove it"
        );
        Err(Error::new(Reason::Unsupported, message))
    }

    /// The first of the surveyed `members` that is not known to read the log's format at `level`.
    pub fn first_below<'a>(
        &self,
        members: &'a [(Member, Option<Greeting>)],
        level: u32,
    ) -> Option<&'a Member> {
        let mut all = members.iter();
        let below = all.find(|(member, greeting)| self.level_of(member, greeting) < Some(level));
        below.map(|(member, _)| member)
    }

    /// The level of the log's format that a surveyed member reads, or else read when last heard.
    pub fn level_of(&self, member: &Member, greeting: &Option<Greeting>) -> Option<u32> {
        let last_heard = || self.raft.peers.levels.lock().get(&member.id).copied();
        greeting.as_ref().map(|greeting| greeting.level).or_else(last_heard)
    }

    pub fn greeting(&self) -> Greeting {
        let (status, now) = (self.raft.status(), now());
        let jump = self.cleanup_clock.lock().jump(now);
        Greeting {
            id: self.raft.profile.id,
            name: self.raft.profile.name.clone(),
            members: Some((*status.members).clone()),
            history: self.reads.changes.history(),
            founders: Vec::new(),
            level: sillage_log::LEVEL,
            leads: status.leader == Some(self.raft.profile.id),
            has_leader: status.leader.is_some(),
            report: Some(NodeReport {
                address: self.raft.profile.public_address(),
                kafka_address: self.raft.profile.kafka_address.clone(),
                version: env!("CARGO_PKG_VERSION").into(),
                applied_lsn: self.reads.view.borrow().lsn.to_string(),
                captured_lsn: self.reads.changes.frontier().to_string(),
                log_bytes: self.raft.wal.bytes_from(0),
                disk_full: self.disks.own_is_full(),
                certificate_expire_time: self.tls.current().expires.map(Into::into),
                time: Some(time::to_timestamp(now.wall)),
                believed_time: (jump != 0).then(|| time::to_timestamp(now.wall - jump)),
            }),
            clock: Some(self.cleanup_clock.lock().read(now)),
            comparison: self.comparison.lock().clone(),
        }
    }
}
