//! The *head* is the end of the log as a leader has proposed it: the entries in flight, and the
//! state that will follow from them.
//!
//! It also does group commit. Commits gather in an open group, which is proposed as one entry at
//! once while few entries are in flight, and otherwise grows until an entry is applied or the group
//! is full. So a lone writer never waits, and concurrent writers share one sync.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque, btree_map},
    sync::Arc,
};

use bytes::Bytes;
use prost::Message;
use sillage_log::{Commit, Effect, EffectList, Entry, Id, Index, Mark, REWIND_LEVEL, time::Micros};
use sillage_memory::Lease;
use sillage_proto::Lsn;
use sillage_storage::store::{Key, Store};

use super::MachineOutput;
use crate::{
    Outcome, Settings,
    evaluate::Recency,
    replication::{Proposal, Reign},
    state::{
        Catalog, State,
        cells::{Batch, Cells},
        keys::Stored,
    },
};

const ENTRIES_IN_FLIGHT: usize = 2;
const COMMITS_PER_ENTRY: usize = 1 << 16;

/// The applied state plus all commits that this reign has proposed or is gathering.
pub struct Head<T> {
    pub reign: Reign,
    pub catalog: Arc<Catalog>,
    pub last_id: Id,
    /// The time of the last commit.
    pub time: Micros,
    pub overlay: Overlay,
    pub recency: Recency,
    /// The outcomes of the requests in flight, by the keys of their receipts.
    outcomes: BTreeMap<Bytes, Outcome>,
    /// The first fragment of each transaction that has not ended.
    open_fragments: BTreeSet<Index>,
    /// Whether the last entry retains the log for a transaction that has since ended. Only a newer
    /// entry, if need be an empty one, lets that part of the log be trimmed.
    holds_log: bool,
    /// The commits of the open group.
    commits: Vec<Commit>,
    open: Group<T>,
    in_flight: VecDeque<Group<T>>,
    in_flight_bytes: usize,
    settings: Settings,
}

/// The applied state, with the writes in flight on top.
pub struct Overlay {
    store: Arc<dyn Store>,
    writes: BTreeMap<Key, (Lsn, Option<Stored>)>,
}

impl Cells for Overlay {
    fn cell(&self, key: &[u8]) -> sillage_storage::Result<Option<Stored>> {
        match self.writes.get(&key.into()) {
            Some((_, stored)) => Ok(stored.clone()),
            None => self.store.cell(key),
        }
    }

    fn batch(&self, from: &[u8], to: &[u8], most: usize) -> sillage_storage::Result<Batch<Stored>> {
        let applied = self.store.batch(from, to, most)?;
        Ok(applied.under_map(&self.writes, (from, to), most, |(_, stored)| stored.clone()))
    }
}

/// The commits of one entry: the callers to answer, and what to release, once it is applied.
struct Group<T> {
    index: Index,
    bytes: usize,
    /// The keys that its commits have put in the overlay.
    keys: Vec<Key>,
    receipts: Vec<Bytes>,
    waiting: Vec<(T, Outcome)>,
    /// How many table snapshots its commits create.
    snapshots: usize,
    /// The memory that is reserved for its large commits.
    leases: Vec<Lease>,
    /// The format level that its entry needs, or 0 for the first level.
    level: u32,
}

impl<T> Group<T> {
    fn new(index: Index) -> Group<T> {
        let (keys, receipts, waiting, leases) = Default::default();
        Group { index, bytes: 0, keys, receipts, waiting, snapshots: 0, leases, level: 0 }
    }
}

impl<T> Head<T> {
    pub fn new(reign: Reign, state: &State, settings: &Settings) -> Head<T> {
        assert_eq!(state.applied(), reign.after, "a reign starts from all that came before it");
        Head {
            reign,
            catalog: state.catalog.clone(),
            last_id: state.last_id(),
            time: state.view().time,
            overlay: Overlay { store: state.store.clone(), writes: BTreeMap::new() },
            recency: Recency::since(state.view().lsn),
            outcomes: BTreeMap::new(),
            open_fragments: BTreeSet::new(),
            // An earlier reign of the same term may have left a transaction open.
            holds_log: state.keeps_fragments(),
            commits: Vec::new(),
            open: Group::new(reign.after + 1),
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            settings: *settings,
        }
    }

    /// Whether so much is in flight that the leader must take no more requests. This is
    /// backpressure.
    pub fn is_full(&self) -> bool {
        self.in_flight_bytes >= self.settings.in_flight_bytes
    }

    /// The LSN of the next commit.
    pub fn next_lsn(&self) -> Lsn {
        Lsn::new(self.open.index, self.commits.len() as u16)
    }

    pub fn snapshots_in_flight(&self) -> usize {
        self.in_flight.iter().map(|group| group.snapshots).sum()
    }

    /// If a request with this receipt is in flight, makes `ticket` wait for the same answer.
    /// Otherwise returns the ticket.
    pub fn join(&mut self, receipt: &[u8], ticket: T) -> Option<T> {
        let Some(outcome) = self.outcomes.get(receipt) else { return Some(ticket) };
        let index = outcome.commit.map(|commit| commit.lsn().index());
        let group = self.in_flight.iter_mut().find(|group| Some(group.index) == index);
        group.unwrap_or(&mut self.open).waiting.push((ticket, outcome.clone()));
        None
    }

    /// Proposes effects as fragments, and appends the indexes of those entries to `fragments`.
    pub fn stage(
        &mut self,
        effects: Vec<Effect>,
        fragments: &mut Vec<Index>,
        out: &mut impl MachineOutput<T>,
    ) {
        if !self.commits.is_empty() {
            self.seal(Entry::default(), out);
        }
        let mut rest = Bytes::from(EffectList { effects }.encode_to_vec());
        while !rest.is_empty() {
            fragments.push(self.open.index);
            self.open_fragments.insert(fragments[0]);
            // A chunk of effects ends a little past the size of an entry, so it is split only if it
            // is far past.
            let fragment = rest.split_to(rest.len().min(2 * self.settings.entry_bytes));
            self.seal(Entry { fragment, continues: !rest.is_empty(), ..Entry::default() }, out);
        }
    }

    /// Stops retaining the log for the fragments of a transaction that has ended.
    pub fn release(&mut self, fragments: &[Index]) {
        if let Some(first) = fragments.first() {
            self.open_fragments.remove(first);
            self.holds_log = true;
        }
    }

    /// Keeps memory reserved until the next commit is applied.
    pub fn keep(&mut self, lease: Lease) {
        self.open.leases.push(lease);
    }

    /// Lets the next commit have an earlier time than the last.
    pub fn rewind(&mut self, time: Micros) {
        self.time = time.min(self.time);
        self.require(REWIND_LEVEL);
    }

    /// Marks the next commit's entry as one that only readers of `level` understand.
    pub fn require(&mut self, level: u32) {
        self.open.level = self.open.level.max(level);
    }

    /// Makes writes visible to later requests. They belong to the next commit.
    pub fn write(&mut self, writes: BTreeMap<Key, Option<Stored>>) {
        let lsn = self.next_lsn();
        for (key, stored) in writes {
            self.open.keys.push(key.clone());
            self.overlay.writes.insert(key, (lsn, stored.map(|stored| Stored { lsn, ..stored })));
        }
    }

    /// Adds a commit of about `bytes`. `ticket` is answered when it is applied.
    pub fn commit(&mut self, mut commit: Commit, bytes: usize, mut outcome: Outcome, ticket: T) {
        self.time = commit.time;
        outcome.time = commit.time;
        if let Some(receipt) = &mut commit.receipt {
            receipt.outcome = outcome.encode_to_vec().into();
        }
        outcome.commit = Some(Mark::end_of(self.next_lsn()));
        if let Some(receipt) = &commit.receipt {
            self.open.bytes += receipt.key.len() + receipt.outcome.len();
            self.open.receipts.push(receipt.key.clone());
            self.outcomes.insert(receipt.key.clone(), outcome.clone());
        }
        self.release(&commit.fragments);
        self.open.bytes += 32 + bytes + commit.user.len() + commit.context.len();
        self.open.snapshots += usize::from(!outcome.tables.is_empty());
        self.open.waiting.push((ticket, outcome));
        self.commits.push(commit);
    }

    /// Proposes the open group if it can take no more, or if `must` says that its entry ends here.
    pub fn close_if_full(&mut self, must: bool, out: &mut impl MachineOutput<T>) {
        if must
            || self.open.bytes >= self.settings.entry_bytes
            || self.commits.len() == COMMITS_PER_ENTRY
        {
            self.seal(Entry::default(), out);
        }
    }

    /// Proposes the open group if there is a reason to and few entries are in flight. If the
    /// replica has `wanted` an entry, proposes it in any case.
    pub fn send(&mut self, wanted: bool, out: &mut impl MachineOutput<T>) {
        if wanted
            || ((self.holds_log || !self.commits.is_empty())
                && self.in_flight.len() < ENTRIES_IN_FLIGHT)
        {
            self.seal(Entry::default(), out);
        }
    }

    /// Proposes the open group as one entry, and opens the next.
    fn seal(&mut self, entry: Entry, out: &mut impl MachineOutput<T>) {
        let (commits, open_since) =
            (std::mem::take(&mut self.commits), self.open_fragments.first().copied());
        let data = Bytes::from(
            Entry { commits, open_since, level: self.open.level, ..entry }.encode_to_vec(),
        );
        let next = Group::new(self.open.index + 1);
        let group = Group { bytes: data.len(), ..std::mem::replace(&mut self.open, next) };
        out.propose(Proposal { reign: self.reign, index: group.index, data });
        self.holds_log = false;
        self.in_flight_bytes += group.bytes;
        self.in_flight.push_back(group);
    }

    /// Answers the callers whose entries are applied, and drops from the overlay the writes that
    /// the state now holds.
    pub fn settle(&mut self, applied: Index, out: &mut impl MachineOutput<T>) {
        while let Some(group) = self.in_flight.pop_front_if(|group| group.index <= applied) {
            group.waiting.into_iter().for_each(|(ticket, outcome)| out.answer(ticket, outcome));
            self.in_flight_bytes -= group.bytes;
            group.receipts.iter().for_each(|key| drop(self.outcomes.remove(key)));
            for key in group.keys {
                if let btree_map::Entry::Occupied(write) = self.overlay.writes.entry(key)
                    && write.get().0.index() <= applied
                {
                    write.remove();
                }
            }
        }
    }

    /// The tickets of all callers that have no answer yet.
    pub fn into_waiting(self) -> impl Iterator<Item = T> {
        self.in_flight
            .into_iter()
            .chain([self.open])
            .flat_map(|group| group.waiting)
            .map(|(ticket, _)| ticket)
    }
}
