//! Runs the request of one commit on the model, checks that the commit was allowed to happen, and
//! records the expected answer.

use std::rc::Rc;

use prost::Message;
use sillage_core::{Command, Outcome, Stamp, Write, operations};
use sillage_log::Commit;
use sillage_proto::{Lsn, Reason, v1::operation::Kind};

use super::{
    Expected, Ledger,
    transactions::{serializable, serializable_conflict},
};
use crate::{
    env::Env,
    model::{
        CommitInfo, Counts, Done, Execution, SourceState, position_of,
        sql::{Answer, Script, Shape, Statement},
    },
    paths::Path,
    verdict::{
        Checker::{Mirrored, Once, Times},
        Verdict,
    },
};

impl Ledger {
    fn execution(&self, on: Lsn, origin: CommitInfo) -> Execution<'_> {
        let (database, origin) = ((*self.at(on)).clone(), Rc::new(origin));
        let (changes, counts, reached) = Default::default();
        Execution { names: &self.names, database, origin, changes, counts, reached }
    }

    /// The answers of a script that runs alone after `lsn`, and whether it changes any row.
    pub fn rehearse(&self, lsn: Lsn, script: &Script) -> (Vec<Answer>, bool) {
        let mut execution = self.execution(lsn, CommitInfo::default());
        let (answers, [inserted, _, deleted]) = (execution.script(script), execution.counts);
        (answers, inserted + deleted > 0 || !execution.changes.is_empty())
    }

    pub(super) fn commit(&mut self, lsn: Lsn, commit: &Commit, env: &mut Env) -> Verdict {
        let (earlier, time) = (self.time, commit.time);
        Times
            .requires(time >= earlier, || format!("{lsn} has the time {time}, after {earlier}"))?;
        env.reach_if(commit.time == self.time && commit.time > env.wall(), Path::TimeHeldBack);
        self.time = commit.time;
        let key = commit.receipt.as_ref().map(|receipt| String::from_utf8_lossy(&receipt.key));
        let token = key.as_deref().and_then(|key| key.rsplit('\0').next());
        let Some(token) = token.or(commit.origin.as_ref().map(|_| &*commit.context)) else {
            return Ok(());
        };
        let request = self.requests[token].clone();
        let mut upstream = None;
        if let Some(Command::Write(Write { stamp: Some(stamp), .. })) = &request.command {
            mirrored_commit(self.latest().source, stamp, lsn)?;
            upstream = stamp.origin.as_ref().map(|origin| origin.position.clone());
        }
        if let Some(earlier) = self.expected.get(token) {
            return Once.fails(format!("{token} committed at {}, and at {lsn}", earlier.lsn));
        }

        let (user, context) = (request.user.clone(), request.context.clone());
        let mut execution = self.execution(lsn, CommitInfo { lsn, time, user, context, upstream });
        let (done, answers) = match self.scripts.get(token) {
            Some(script) => self.run_script(&mut execution, script, commit, env)?,
            None if self.lost_its_check(token, commit) => (Err(Reason::Conflict), Vec::new()),
            None => (request.command.iter().try_for_each(|one| execution.run(one)), Vec::new()),
        };
        let Execution { database, changes, counts, reached, .. } = execution;
        let result = done.map(|()| counts);
        self.expected.insert(token.to_owned(), Expected { lsn, time, result, answers });
        env.reach(Path::Commit);
        if let Err(reason) = done {
            path_of(reason).into_iter().for_each(|path| env.reach(path));
            return Ok(());
        }
        reached.into_iter().for_each(|path| env.reach(path));
        let dropped = database.instances.len() < self.latest().instances.len();
        env.reach_if(dropped, Path::InstanceDropped);
        if !changes.is_empty() || database.instances.iter().any(|new| new.start == lsn) {
            self.timeline.push((lsn, time));
        }
        self.changes.extend(changes);
        self.states.insert(lsn, Rc::new(database));
        Ok(())
    }

    /// Whether a stream was rightly refused for a conflict. A `Check` operation locks nothing, so
    /// the stream conflicts if the table that it checks has changed. If no such table has changed,
    /// the refusal is reported when the client's answer is checked.
    fn lost_its_check(&self, token: &str, commit: &Commit) -> bool {
        let (Some(&since), Some(Command::Write(write))) =
            (self.streamed.get(token), &self.requests[token].command)
        else {
            return false;
        };
        let is_stale = |encoded: &bytes::Bytes| {
            let kind = operations::decode(encoded).expect("an operation").kind;
            matches!(kind, Some(Kind::Check(check)) if self.has_changed(&check.table, since))
        };
        stored_refusal(commit) == Some(Reason::Conflict) && write.operations.iter().any(is_stale)
    }

    /// Whether a commit after `since` has written or altered a table, or enabled capture on it.
    fn has_changed(&self, table: &str, since: Lsn) -> bool {
        let mut instances = self.states.range(since..).flat_map(|(_, state)| &state.instances);
        !Rc::ptr_eq(&self.at(since).tables[table], &self.latest().tables[table])
            || instances.any(|instance| *instance.table == *table && instance.start > since)
    }

    /// Runs a SQL transaction at its commit. If it ran on a snapshot, checks that it was right to
    /// commit or to conflict.
    fn run_script(
        &self,
        execution: &mut Execution<'_>,
        script: &Script,
        commit: &Commit,
        env: &mut Env,
    ) -> Verdict<(Done, Vec<Answer>)> {
        let known = execution.database.knows(script.caller.as_ref());
        let due = execution.script(script);
        let done = due.iter().try_for_each(|answer| answer.clone().map(drop));
        let Some(snapshot) = &script.snapshot else { return Ok((done, due)) };
        // The client has had the counts from its snapshot, and the leader returns none.
        execution.counts = Counts::default();
        match stored_refusal(commit) {
            None => {
                let at = format!("from {}, at its commit {}", snapshot.lsn, execution.origin.lsn);
                serializable(script, &at, &snapshot.answers, &due)?;
                let (then, now) = (self.at(snapshot.lsn), self.latest());
                for table in script.statements.iter().map(Statement::table) {
                    let has_changed = |name| then.tables[name].rows != now.tables[name].rows;
                    env.reach_if(table.is_some_and(has_changed), Path::CommittedPastOthers);
                    env.reach_if(table.is_none(), Path::DefinedOnSnapshot);
                }
                env.reach(Path::CommittedOnSnapshot);
                Ok((done, due))
            }
            Some(Reason::Conflict) => {
                serializable_conflict(self, script, snapshot.lsn)?;
                self.anomaly(script, &due).into_iter().for_each(|path| env.reach(path));
                Ok((Err(Reason::Conflict), due))
            }
            // No other refusal is allowed, and the check of the client's answer reports any.
            Some(_) => Ok((known.and(Err(Reason::Conflict)), due)),
        }
    }

    /// The anomaly that a conflict has prevented. `due` is what the script would have returned at
    /// its commit.
    fn anomaly(&self, script: &Script, due: &[Answer]) -> Option<Path> {
        let snapshot = script.snapshot.as_ref()?;
        if self.reign_began > snapshot.lsn.index() {
            return Some(Path::ConflictOfLeaders);
        }
        let mut steps = script.statements.iter().zip(snapshot.answers.iter().zip(due));
        let (statement, (seen, due)) = steps.find(|(_, (seen, due))| seen != due)?;
        let fields = |lsn| statement.table().map(|name| self.at(lsn).tables[name].fields.clone());
        Some(match (statement, seen.as_ref().ok()?, due) {
            (.., Err(Reason::PermissionDenied)) => Path::ConflictOfRights,
            _ if fields(snapshot.lsn) != fields(Lsn::MAX) => Path::ConflictOfDefinitions,
            (Statement::Select(_, Shape::Count), seen, Ok(due)) if due > seen => {
                Path::PhantomRefused
            }
            (Statement::Select(..), seen, Ok(due)) if due.len() > seen.len() => {
                Path::PhantomRefused
            }
            (Statement::Select(..), ..) => Path::WriteSkewRefused,
            (Statement::Update(..), ..) => Path::LostUpdateRefused,
            _ => return None,
        })
    }
}

/// Checks that a source's commit is of the newest run, and holds the next upstream transaction.
fn mirrored_commit(source: SourceState, stamp: &Stamp, lsn: Lsn) -> Verdict {
    Mirrored.expects(&format!("the run that commits at {lsn}"), stamp.run.lsn(), source.run)?;
    let what = format!("the upstream transaction at {lsn}");
    Mirrored.expects(&what, position_of(&stamp.position), source.position + 1)
}

fn stored_refusal(commit: &Commit) -> Option<Reason> {
    let outcome = Outcome::decode(&commit.receipt.as_ref()?.outcome[..]).expect("an outcome");
    outcome.into_result().err().map(|error| error.reason)
}

fn path_of(refusal: Reason) -> Option<Path> {
    Some(match refusal {
        Reason::DuplicateKey => Path::DuplicateKey,
        Reason::CheckFailed => Path::CheckFailed,
        Reason::ConstraintViolated => Path::OrphanRefused,
        Reason::Raised => Path::TriggerRaised,
        Reason::Unauthenticated => Path::LoginEnded,
        Reason::PermissionDenied => Path::PermissionDenied,
        _ => return None,
    })
}
