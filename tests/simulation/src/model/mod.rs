//! What the cluster should hold.
//!
//! The [`Ledger`] sees each entry as soon as any node counts it as committed, so it is never behind
//! a node. From a commit it takes only the LSN, the time and the request id. It then runs that
//! request itself, and so learns the answer, the rows and the changes without the core's help. Of a
//! transaction on a snapshot it also takes whether it conflicted, which is the leader's to choose.

mod access;
mod alter;
mod change;
mod commit;
mod execute;
pub mod sql;
mod statements;
mod tables;
mod value;

use std::{collections::BTreeMap, rc::Rc};

pub use access::{Caller, Principal};
pub use change::{Change, Origin, mask, net_of};
pub use execute::Counts;
use sillage_capture::{Changes, Position};
use sillage_core::{Request, replication::Wal};
use sillage_log::{Id, Index, Log, Mark, time::Micros};
use sillage_proto::{Lsn, Reason};
use sql::{Answer, Script};
pub use tables::{Consumer, Database, Instance, Source, Table, position_of};
pub use value::{Field, Row, Value, pick, reshape, row_of, to_wire};

use crate::{
    check::{self, Verdict},
    paths::Path,
    sim::Env,
};

/// What became of a request.
pub struct Fate {
    pub lsn: Lsn,
    pub time: Micros,
    pub result: Result<Counts, Reason>,
    /// What its statements give, if it has any.
    pub answers: Vec<Answer>,
}

/// The ledger's name for a request. One with no id has it as its context text.
pub fn token_of(request: &Request) -> &str {
    request.id.as_ref().map_or(&request.context, |id| &id.token)
}

#[derive(Default)]
pub struct Ledger {
    entries: BTreeMap<Index, bytes::Bytes>,
    /// The names of instances, for the ids in cuts and positions.
    names: BTreeMap<Id, Rc<str>>,
    /// By token. A streamed transaction is here as one write.
    pub requests: BTreeMap<String, Rc<Request>>,
    /// What the requests of SQL clients stand for.
    pub scripts: BTreeMap<String, Rc<Script>>,
    /// The last commit before each streamed request was first sent.
    streamed: BTreeMap<String, Lsn>,
    pub fates: BTreeMap<String, Fate>,
    /// The database after each commit that took effect.
    states: BTreeMap<Lsn, Rc<Database>>,
    changes: Vec<Change>,
    /// The commits that enabled capture or had a change captured.
    pub timeline: Vec<(Lsn, Micros)>,
    /// The time of the last commit.
    pub time: Micros,
    /// The last entry before the newest reign of any leader.
    pub reign_began: Index,
}

impl Ledger {
    pub fn committed(&self) -> Index {
        self.entries.last_key_value().map_or(0, |(index, _)| *index)
    }

    pub fn at(&self, lsn: Lsn) -> Rc<Database> {
        self.states.range(..=lsn).next_back().map(|(_, state)| state.clone()).unwrap_or_default()
    }

    pub fn latest(&self) -> Rc<Database> {
        self.at(Lsn::MAX)
    }

    pub fn begin_stream(&mut self, request: &Request) {
        let last = self.states.last_key_value().map(|(lsn, _)| *lsn).unwrap_or_default();
        self.streamed.insert(token_of(request).to_owned(), last);
    }

    /// The changes of `instances` after `after`, up to and including `end`.
    pub fn changes<'a>(
        &'a self,
        instances: &'a [Rc<Instance>],
        after: Mark,
        end: Mark,
    ) -> impl Iterator<Item = &'a Change> {
        let later = &self.changes[self.changes.partition_point(|change| change.mark() <= after)..];
        later.iter().take_while(move |change| change.mark() <= end).filter(|change| {
            instances.iter().any(|of| of.name == change.instance && of.start <= change.origin.lsn)
        })
    }

    /// The last change of `instances` that `database` no longer has.
    pub fn last_removed(&self, database: &Database, instances: &[Rc<Instance>]) -> Option<Mark> {
        let end = Mark::end_of(database.cuts.values().copied().max()?);
        let removed = self.changes(instances, Mark::default(), end);
        removed.filter(|change| database.has_removed(change)).last().map(Change::mark)
    }

    pub fn learn_ids(&mut self, changes: &Changes) -> sillage_storage::fault::Result<()> {
        for (id, instance) in changes.instances("")? {
            self.names.insert(id, instance.schema.unwrap_or_default().instance.into());
        }
        Ok(())
    }

    pub fn instances_of(&self, database: &Database, position: &Position) -> Vec<Rc<Instance>> {
        let names = position.instances.iter().filter_map(|id| self.names.get(id));
        names.filter_map(|name| database.instance(name).cloned()).collect()
    }

    /// Goes back to `lsn`, and on after the entry `to`, as a restore does.
    #[cfg(test)]
    pub fn restore(&mut self, lsn: Lsn, to: Index) {
        self.entries.insert(to, bytes::Bytes::new());
        self.fates.retain(|_, fate| fate.lsn <= lsn);
        self.states.retain(|at, _| *at <= lsn);
        self.changes.retain(|change| change.origin.lsn <= lsn);
        self.timeline.retain(|(at, _)| *at <= lsn);
    }

    /// Learns that a node counts the entry `index` of its log as committed.
    pub fn observe(&mut self, wal: &Wal, index: Index, env: &mut Env) -> Verdict {
        let data = wal.data(index)?;
        if let Some(known) = self.entries.get(&index) {
            return check::durable_entry(index, known, &data);
        }
        assert_eq!(index, self.committed() + 1, "the ledger is never behind a node");
        env.witness(&data);
        self.entries.insert(index, data);
        let entry = wal.entry(index)?;
        env.reach_if(entry.commits.len() > 1, Path::GroupCommit);
        env.reach_if(!entry.fragment.is_empty(), Path::Fragment);
        env.reach_if(entry.continues, Path::CutFragment);
        let mut commits = (0..).zip(&entry.commits);
        commits.try_for_each(|(place, commit)| self.commit(Lsn::new(index, place), commit, env))
    }
}
