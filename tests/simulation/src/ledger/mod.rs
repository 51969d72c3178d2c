//! The test oracle: the history of what the cluster should hold.
//!
//! The [`Ledger`] sees each entry as soon as any node counts it as committed, so it is never behind
//! a node. From a commit it takes only the LSN, the time and the request id. It then runs that
//! request on the [model](crate::model), and so learns the answer, the rows and the changes without
//! the core's help. For a transaction that ran on a snapshot it also takes whether there was a
//! conflict, as that is the leader's to decide.

mod commit;
mod transactions;

use std::{collections::BTreeMap, rc::Rc};

use sillage_capture::{Changes, Position};
use sillage_core::{Request, replication::Wal};
use sillage_log::{Id, Index, Log, Mark, time::Micros};
use sillage_proto::{Lsn, Reason};
pub use transactions::{checker_for, serializable, serializable_at_snapshot};

use crate::{
    env::Env,
    model::{
        Change, Counts, Database, Instance,
        sql::{Answer, Script},
    },
    paths::Path,
    verdict::{Checker::Durable, Verdict},
};

/// When a request committed, and the answer that the model expects for it.
pub struct Expected {
    pub lsn: Lsn,
    pub time: Micros,
    pub result: Result<Counts, Reason>,
    /// The results of its SQL statements, if it has any.
    pub answers: Vec<Answer>,
}

/// The *token* by which the ledger knows a request. A request with no id carries its token as its
/// context text.
pub fn token_of(request: &Request) -> &str {
    request.id.as_ref().map_or(&request.context, |id| &id.token)
}

/// Every request that was made, and every state and change that follows from the committed log.
#[derive(Default)]
pub struct Ledger {
    /// The data of each committed entry, to detect one that is replaced.
    entries: BTreeMap<Index, bytes::Bytes>,
    /// The names of instances, for the ids in cuts and positions.
    names: BTreeMap<Id, Rc<str>>,
    /// By token. A streamed transaction is listed as one write.
    pub requests: BTreeMap<String, Rc<Request>>,
    /// The statements that each request of a SQL client stands for, by token.
    pub scripts: BTreeMap<String, Rc<Script>>,
    /// The last commit before each streamed request was first sent.
    streamed: BTreeMap<String, Lsn>,
    /// The requests that have committed, by token.
    pub expected: BTreeMap<String, Expected>,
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

    /// The model's database as of `lsn`.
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

    /// The last change of `instances` that cleanup has removed from `database`.
    pub fn last_removed(&self, database: &Database, instances: &[Rc<Instance>]) -> Option<Mark> {
        let end = Mark::end_of(database.cuts.values().copied().max()?);
        let removed = self.changes(instances, Mark::default(), end);
        removed.filter(|change| change.is_removed_in(database)).last().map(Change::mark)
    }

    /// Learns from a node which ids the cluster has given to the instances.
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

    /// Forgets all after `lsn`, and continues after the entry `to`, as a restore does.
    #[cfg(test)]
    pub fn restore(&mut self, lsn: Lsn, to: Index) {
        self.entries.insert(to, bytes::Bytes::new());
        self.expected.retain(|_, expected| expected.lsn <= lsn);
        self.states.retain(|at, _| *at <= lsn);
        self.changes.retain(|change| change.origin.lsn <= lsn);
        self.timeline.retain(|(at, _)| *at <= lsn);
    }

    /// Learns that a node counts the entry `index` of its log as committed. A new entry's commits
    /// are run on the model, and a known entry must be unchanged.
    pub fn observe(&mut self, wal: &Wal, index: Index, env: &mut Env) -> Verdict {
        let data = wal.data(index)?;
        if let Some(known) = self.entries.get(&index) {
            let replaced = || format!("committed entry {index} has been replaced");
            return Durable.requires(*known == data, replaced);
        }
        assert_eq!(index, self.committed() + 1, "the ledger is never behind a node");
        env.add_to_digest(&data);
        self.entries.insert(index, data);
        let entry = wal.entry(index)?;
        env.reach_if(entry.commits.len() > 1, Path::GroupCommit);
        env.reach_if(!entry.fragment.is_empty(), Path::Fragment);
        env.reach_if(entry.continues, Path::CutFragment);
        let mut commits = (0..).zip(&entry.commits);
        commits.try_for_each(|(place, commit)| self.commit(Lsn::new(index, place), commit, env))
    }
}
