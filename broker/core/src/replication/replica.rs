//! One node's part in Raft. The caller feeds a [`Replica`] messages, ticks and proposals, and then
//! calls [`Replica::flush`], which does the writes and produces the output that follow from them.
//!
//! No entry is acknowledged, or counts as committed on this node, before this node has synced it. A
//! leader sends entries before it syncs them, so its sync overlaps with its followers'.
//!
//! The machine computes an entry for one index, on top of all the entries before it. So a proposal
//! names its [`Reign`] and its index, and is dropped if that reign has ended.

use std::{collections::BTreeMap, sync::Arc};

use prost::Message as _;
use raft::{
    ProgressState, RaftState, RawNode, SnapshotStatus, StateRole,
    prelude::{ConfChange, ConfChangeType, Entry},
};
use sillage_log::{Index, Log};
use sillage_proto::{Error, Reason};
use sillage_storage::{Dir, Result};

use super::{
    HardState, LogEntry, Member, MemberEdit, Members, Message, NodeId, Proposal, RaftStatus, Reign,
    ReplicaOutput, Seat, Wal, WalWriter, message::Kind, reads::Reads, storage::RaftStorage,
};
use crate::Settings;

/// A follower that has been silent for this many election timeouts is down.
const DOWN_TIMEOUTS: u64 = 2;
/// How often a follower that needs a Raft snapshot is probed, to learn whether it has installed
/// one.
const SNAPSHOT_POLL_TICKS: u64 = 4;
/// A learner is promoted to a voter once it lacks less of the log than this.
const CAUGHT_UP_BYTES: u64 = 4 << 20;

/// One node's part in Raft.
pub struct Replica<T> {
    raft: RawNode<RaftStorage>,
    dir: Dir,
    writer: WalWriter,
    hard_state: HardState,
    settings: Settings,
    random: fastrand::Rng,
    election_ticks: usize,
    ticks: u64,
    /// The tick at which each peer that is up was last heard from.
    heard: BTreeMap<NodeId, u64>,
    leading_since: u64,
    reads: Reads<T>,
    failed_reads: Vec<T>,
    reigns: u64,
    /// The commit index that followers were last told of.
    announced: Index,
    /// The members that the next proposal will carry.
    next_members: Option<Members>,
    /// The leader to fetch a Raft snapshot from, until the next flush reports it.
    raft_snapshot_from: Option<NodeId>,
    /// The last entry of the Raft snapshot that each peer was sent.
    raft_snapshots_sent: BTreeMap<NodeId, Index>,
    status: RaftStatus,
    /// The status that was last handed to the output.
    published: RaftStatus,
}

impl<T> Replica<T> {
    /// Opens the replica of the node `id`, which knows its log to be committed up to `applied`.
    pub fn open(
        id: NodeId,
        dir: &Dir,
        writer: WalWriter,
        applied: Index,
        settings: &Settings,
        seed: u64,
    ) -> Result<Self> {
        let (wal, hard_state) = (writer.wal().clone(), HardState::read(dir)?);
        if wal.term(applied).is_none() {
            return Err(wal.damaged(applied, "it was applied once and is now missing"));
        }
        // A change of members is proposed only once the one before has committed. A node that
        // forgot so could campaign two changes behind, among a majority that no longer is one.
        let commit = applied.max(wal.earlier_member_change().unwrap_or(0));
        let HardState { term, vote, .. } = hard_state;
        let stored = raft::prelude::HardState { term, vote, commit, ..Default::default() };
        let initial = RaftState::new(stored, hard_state.members.conf_state());
        let config = raft::Config {
            id,
            applied,
            election_tick: settings.election_ticks,
            heartbeat_tick: 1,
            pre_vote: true,
            check_quorum: true,
            skip_bcast_commit: true,
            max_size_per_msg: settings.entry_bytes as u64,
            max_inflight_msgs: 16,
            max_committed_size_per_ready: 8 << 20,
            ..raft::Config::default()
        };
        let storage = RaftStorage { wal, initial, fault: Default::default() };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let raft = RawNode::new(&config, storage, &logger)
            .map_err(|error| sillage_storage::Error::damaged(dir.path(), error))?;
        let mut random = fastrand::Rng::with_seed(seed);
        let members = Arc::new(hard_state.members.clone());
        Ok(Replica {
            raft,
            dir: dir.clone(),
            writer,
            status: RaftStatus { term, committed: applied, members, ..RaftStatus::default() },
            published: RaftStatus::default(),
            hard_state,
            settings: *settings,
            election_ticks: settings.election_ticks,
            ticks: 0,
            heard: BTreeMap::new(),
            leading_since: 0,
            reads: Reads::new(u128::from(id) << 64 | u128::from(random.u64(..))),
            failed_reads: Vec::new(),
            random,
            reigns: 0,
            announced: 0,
            next_members: None,
            raft_snapshot_from: None,
            raft_snapshots_sent: BTreeMap::new(),
        })
    }

    /// Its log.
    pub fn wal(&self) -> &Arc<Wal> {
        self.writer.wal()
    }

    /// The replica's status, as of the last flush.
    pub fn status(&self) -> &RaftStatus {
        &self.status
    }

    fn id(&self) -> NodeId {
        self.raft.raft.id
    }

    fn leads(&self) -> bool {
        self.raft.raft.state == StateRole::Leader
    }

    fn is_up(&self, id: NodeId) -> bool {
        id == self.id() || self.heard.contains_key(&id)
    }

    fn down_ticks(&self) -> u64 {
        DOWN_TIMEOUTS * self.settings.election_ticks as u64
    }

    /// Lets one tick of time pass.
    pub fn tick(&mut self) -> Result<()> {
        self.ticks += 1;
        let since = self.ticks.saturating_sub(self.down_ticks());
        self.heard.retain(|_, heard| *heard >= since);
        // raft-rs would draw the timeout from a generator that no seed reaches.
        let least = self.settings.election_ticks;
        if self.raft.raft.election_elapsed == 0 {
            self.election_ticks = self.random.usize(least..2 * least - least / 4);
        }
        self.raft.raft.set_randomized_election_timeout(self.election_ticks);
        self.raft.tick();
        self.failed_reads.extend(self.reads.tick());
        if self.leads() {
            self.look_after_followers();
        }
        self.writer.stamp()
    }

    /// Probes followers that wait for a Raft snapshot, and promotes learners that have caught up.
    fn look_after_followers(&mut self) {
        for member in &self.status.members.clone().list {
            let Some(peer) = self.raft.raft.prs().get(member.id) else { continue };
            let (state, matched) = (peer.state, peer.matched);
            if state == ProgressState::Snapshot && self.ticks.is_multiple_of(SNAPSHOT_POLL_TICKS) {
                self.raft.report_snapshot(member.id, SnapshotStatus::Failure);
            }
            if member.seat() == Seat::Learner
                && state == ProgressState::Replicate
                && self.is_up(member.id)
                && self.can_change_members()
                && self.wal().bytes_from(matched + 1) < CAUGHT_UP_BYTES
            {
                let voter = Member { seat: Seat::Voter.into(), ..member.clone() };
                self.next_members = Some(self.status.members.with(voter));
            }
        }
    }

    /// Takes a message from a peer.
    pub fn receive(&mut self, from: NodeId, message: Message) -> Result<()> {
        let log = &self.raft.raft.raft_log;
        if message.term >= self.raft.raft.term {
            match message.kind() {
                // A leader sends no higher commit than this node has acknowledged.
                Kind::Heartbeat if message.commit > log.last_index() => {
                    return Err(self
                        .wal()
                        .damaged(message.commit, "it was acknowledged and is now missing"));
                }
                Kind::LogStart
                    if message.index > log.committed
                        && !log.match_term(message.index, message.log_term) =>
                {
                    self.raft_snapshot_from = Some(from);
                }
                _ => {}
            }
        }
        // raft-rs would pass it on to the leader, and the answer would come here, not to the asker.
        if message.kind() == Kind::ReadIndex
            && !(self.leads() && self.reads.admit(message.read_context()))
        {
            return Ok(());
        }
        self.heard.insert(from, self.ticks);
        if let Some(message) = message.into_raft(from, self.id()) {
            // raft-rs refuses only the replies of nodes that are not members.
            let _ = self.raft.step(message);
            self.follow_leadership();
        }
        Ok(())
    }

    /// Says that messages to a peer were lost.
    pub fn lost_contact(&mut self, peer: NodeId) {
        self.raft.report_unreachable(peer);
    }

    /// Appends an entry, if it was computed for the next index of this reign.
    pub fn propose(&mut self, proposal: Proposal) {
        self.follow_leadership();
        if self.status.reign != Some(proposal.reign) {
            return;
        }
        let raft = &mut self.raft.raft;
        assert_eq!(
            proposal.index,
            raft.raft_log.last_index() + 1,
            "a reign's proposals come in order"
        );
        let mut entry = LogEntry { data: proposal.data, ..LogEntry::default() };
        if let Some(members) = self.next_members.take() {
            entry.members = Members { index: proposal.index, ..members }.encode_to_vec().into();
            raft.pending_conf_index = proposal.index;
        }
        assert!(
            raft.append_entry(&mut [entry.into()]),
            "the machine alone limits what is in flight"
        );
        self.announce();
    }

    /// Whether this node leads, and has committed more than it has told its followers.
    pub fn has_news(&self) -> bool {
        self.leads() && self.raft.raft.raft_log.committed > self.announced
    }

    /// Tells followers of new entries, and of what is committed. Without this call they learn of a
    /// commit from the next entry or heartbeat, which saves a round of messages.
    pub fn announce(&mut self) {
        if self.leads() {
            self.announced = self.raft.raft.raft_log.committed;
            self.raft.raft.bcast_append();
        }
    }

    /// Asks how far the log must be applied for a read that begins now to be linearizable. The
    /// answer comes through [`ReplicaOutput::barrier`].
    pub fn barrier(&mut self, ticket: T) {
        self.reads.add(ticket);
    }

    fn can_change_members(&self) -> bool {
        let raft = &self.raft.raft;
        self.status.reign.is_some() && self.next_members.is_none() && !raft.has_pending_conf()
    }

    /// Takes one step towards `edit`, and returns whether the edit is complete. Call it until it
    /// is.
    pub fn change_members(&mut self, edit: &MemberEdit) -> Result<bool, Error> {
        if !self.leads() {
            return Err(Error::new(Reason::Unavailable, "this node no longer leads; try again"));
        }
        // A new leader has yet to learn who is up.
        let all_up = self.status.members.list.iter().all(|member| self.is_up(member.id));
        if !self.can_change_members()
            || (!all_up && self.ticks - self.leading_since <= self.down_ticks())
        {
            return Ok(false);
        }
        match self.status.members.next_for(edit, |id| self.is_up(id))? {
            None => return Ok(true),
            Some(next) if next.get(self.id()).is_none() => drop(self.hand_over(None)),
            next => self.next_members = next,
        }
        Ok(false)
    }

    /// Starts a leadership transfer to the voter `to`, or to the voter that is furthest along.
    /// Returns whether this node leads and has such a peer that is up.
    pub fn hand_over(&mut self, to: Option<NodeId>) -> bool {
        let fit =
            |id: &NodeId| *id != self.id() && self.is_up(*id) && to.is_none_or(|to| to == *id);
        let matched = |id: &NodeId| self.raft.raft.prs().get(*id).map(|peer| peer.matched);
        let heir = self.status.members.voters().filter(fit).max_by_key(matched);
        let Some(heir) = heir.filter(|_| self.leads()) else { return false };
        self.raft.transfer_leader(heir);
        self.follow_leadership();
        true
    }

    /// Retains the log after the entry `last` for a peer that was sent a Raft snapshot which ends
    /// there. The peer is silent while it installs the snapshot, so it would otherwise count as
    /// down.
    pub fn sent_raft_snapshot(&mut self, peer: NodeId, last: Index) {
        self.raft_snapshots_sent.insert(peer, last);
    }

    /// Trims the log before the entry `needed`. A leader keeps what its live followers still lack,
    /// up to [`Settings::log_follower_bytes`].
    pub fn trim(&mut self, needed: Index) -> Result<()> {
        let (leads, peers) = (self.leads(), self.raft.raft.prs());
        self.raft_snapshots_sent
            .retain(|id, last| leads && peers.get(*id).is_some_and(|peer| peer.matched < *last));
        let wal = self.wal();
        let peers = self.raft.raft.prs().iter().filter(|(id, _)| self.leads() && self.is_up(**id));
        let lacking = peers
            .map(|(_, peer)| peer.matched)
            .chain(self.raft_snapshots_sent.values().copied())
            .map(|last| last + 1);
        let worth_keeping = |&from: &Index| {
            from >= wal.first() && wal.bytes_from(from) <= self.settings.log_follower_bytes
        };
        let index =
            lacking.filter(worth_keeping).fold(needed.min(self.status.committed + 1), Index::min);
        self.writer.trim(index, self.settings.log_spare_bytes)
    }

    /// Ends or starts a reign to match raft-rs's role. There is no reign during a leadership
    /// transfer.
    fn follow_leadership(&mut self) {
        // A node that does not vote never campaigns, so raft-rs would trust a silent leader for ever.
        let leader = Some(self.raft.raft.leader_id).filter(|&id| self.is_up(id));
        let (raft, status) = (&self.raft.raft, &mut self.status);
        if (raft.term, leader) != (status.term, status.leader) {
            (status.term, status.leader, status.reign) = (raft.term, leader, None);
            self.leading_since = self.ticks;
            self.reads.restart();
        }
        if raft.state != StateRole::Leader || raft.lead_transferee.is_some() {
            status.reign = None;
        }
        if status.reign.is_none() {
            self.next_members = None;
            if raft.state == StateRole::Leader && raft.lead_transferee.is_none() {
                self.reigns += 1;
                status.reign =
                    Some(Reign { number: self.reigns, after: raft.raft_log.last_index() });
            }
        }
    }

    /// Does the writes, and produces the output, that follow from the inputs so far.
    pub fn flush(&mut self, out: &mut impl ReplicaOutput<T>) -> Result<()> {
        loop {
            let alone = self.status.members.voters().eq([self.id()]);
            if alone && self.raft.raft.state == StateRole::Follower {
                let _ = self.raft.campaign();
            }
            self.follow_leadership();
            let can_answer =
                self.status.leader.is_some() && self.raft.raft.commit_to_current_term();
            if can_answer && let Some(context) = self.reads.request() {
                self.raft.read_index(context);
            }
            self.publish(out);
            if let Some(fault) = self.raft.store().fault.take() {
                return Err(fault);
            }
            if !self.raft.has_ready() {
                break;
            }
            self.advance(out)?;
        }
        self.failed_reads.drain(..).for_each(|ticket| out.barrier(ticket, None));
        if let Some(leader) = self.raft_snapshot_from.take() {
            out.needs_raft_snapshot(leader);
        }
        Ok(())
    }

    fn publish(&mut self, out: &mut impl ReplicaOutput<T>) {
        self.status.wants_entry = self.next_members.is_some();
        if self.status != self.published {
            self.published = self.status.clone();
            out.status(&self.status);
        }
    }

    /// Handles one `Ready` of raft-rs.
    fn advance(&mut self, out: &mut impl ReplicaOutput<T>) -> Result<()> {
        let mut ready = self.raft.ready();
        send(out, ready.take_messages());
        for state in ready.take_read_states() {
            for (ticket, index) in self.reads.answer(&state.request_ctx, state.index) {
                out.barrier(ticket, Some(index));
            }
        }
        // These were synced by an earlier round, so they need not wait for this one's sync. A change
        // of members does wait, as raft-rs must not change its role in the middle of a round.
        let mut committed = ready.take_committed_entries();
        if committed.iter().all(|entry| entry.context.is_empty()) {
            self.commit(std::mem::take(&mut committed))?;
            self.publish(out);
        }

        if let Some(state) = ready.hs().filter(|state| {
            (state.term, state.vote) != (self.hard_state.term, self.hard_state.vote)
        }) {
            (self.hard_state.term, self.hard_state.vote) = (state.term, state.vote);
            self.hard_state.write(&self.dir)?;
        }
        self.writer.append(ready.take_entries().into_iter().map(LogEntry::from))?;
        send(out, ready.take_persisted_messages());

        let mut rest = self.raft.advance_append(ready);
        send(out, rest.take_messages());
        committed.extend(rest.take_committed_entries());
        self.commit(committed)?;
        self.raft.advance_apply();
        Ok(())
    }

    fn commit(&mut self, entries: Vec<Entry>) -> Result<()> {
        for entry in entries {
            if !entry.context.is_empty() && entry.index > self.hard_state.members.index {
                let members =
                    Members::decode(entry.context).ok().filter(|next| next.voters().count() > 0);
                let members =
                    members.ok_or_else(|| self.wal().damaged(entry.index, "it names no voters"))?;
                self.adopt_members(members)?;
            }
            self.status.committed = entry.index;
        }
        Ok(())
    }

    /// Switches to a new list of members, which is made durable before its entry counts as
    /// committed.
    fn adopt_members(&mut self, members: Members) -> Result<()> {
        let old = std::mem::replace(&mut self.hard_state.members, members.clone());
        self.hard_state.write(&self.dir)?;
        let added = members.list.iter().map(|member| match member.seat() {
            Seat::Voter => (ConfChangeType::AddNode, member.id),
            Seat::Learner | Seat::Replica => (ConfChangeType::AddLearnerNode, member.id),
        });
        let removed = old.list.iter().filter(|member| members.get(member.id).is_none());
        for (change_type, node_id) in
            added.chain(removed.map(|member| (ConfChangeType::RemoveNode, member.id)))
        {
            let change = ConfChange { change_type, node_id, ..ConfChange::default() };
            let applied = self.raft.apply_conf_change(&change);
            applied.map_err(|error| self.wal().damaged(members.index, &error.to_string()))?;
        }
        // raft-rs would let a leader that was removed go on leading.
        if members.get(self.id()).is_none() && self.raft.raft.state != StateRole::Follower {
            self.raft.raft.become_follower(self.raft.raft.term, raft::INVALID_ID);
        }
        self.status.members = Arc::new(members);
        Ok(())
    }
}

fn send<T>(out: &mut impl ReplicaOutput<T>, messages: Vec<raft::prelude::Message>) {
    for message in messages {
        let to = message.to;
        Message::from_raft(message).into_iter().for_each(|message| out.send(to, message));
    }
}
