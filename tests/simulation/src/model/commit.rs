//! How the ledger follows one commit.

use std::rc::Rc;

use prost::Message;
use sillage_core::{Command, Outcome, Write, operations};
use sillage_log::Commit;
use sillage_proto::{Lsn, Reason, v1::operation::Kind};

use super::{
    Counts, Fate, Ledger, Origin,
    execute::{Done, Execution},
    sql::{Answer, Script, Shape, Statement},
};
use crate::{
    check::{self, Verdict},
    paths::Path,
    sim::Env,
};

impl Ledger {
    fn execution(&self, on: Lsn, origin: Origin) -> Execution<'_> {
        let (database, origin) = ((*self.at(on)).clone(), Rc::new(origin));
        let (changes, counts, reached) = Default::default();
        Execution { names: &self.names, database, origin, changes, counts, reached }
    }

    /// What a script gives if it runs alone after `lsn`, and whether it changes any row.
    pub fn rehearse(&self, lsn: Lsn, script: &Script) -> (Vec<Answer>, bool) {
        let mut execution = self.execution(lsn, Origin::default());
        let (answers, [inserted, _, deleted]) = (execution.script(script), execution.counts);
        (answers, inserted + deleted > 0 || !execution.changes.is_empty())
    }

    pub(super) fn commit(&mut self, lsn: Lsn, commit: &Commit, env: &mut Env) -> Verdict {
        check::times_never_decrease(lsn, self.time, commit.time)?;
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
            check::mirrored_commit(self.latest().source, stamp, lsn)?;
            upstream = stamp.origin.as_ref().map(|origin| origin.position.clone());
        }
        check::once(token, self.fates.get(token), lsn)?;

        let (time, user, context) = (commit.time, request.user.clone(), request.context.clone());
        let mut execution = self.execution(lsn, Origin { lsn, time, user, context, upstream });
        let (done, answers) = match self.scripts.get(token) {
            Some(script) => self.run_script(&mut execution, script, commit, env)?,
            None if self.lost_its_check(token, commit) => (Err(Reason::Conflict), Vec::new()),
            None => (request.command.iter().try_for_each(|one| execution.run(one)), Vec::new()),
        };
        let Execution { database, changes, counts, reached, .. } = execution;
        let result = done.map(|()| counts);
        self.fates.insert(token.to_owned(), Fate { lsn, time, result, answers });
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

    /// Whether a stream was refused for a conflict, and a table that it checks has changed. A check
    /// locks nothing. With no such change, the check of its answer objects.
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

    /// Whether a later commit has written or altered a table, or enabled capture on it.
    fn has_changed(&self, table: &str, since: Lsn) -> bool {
        let mut instances = self.states.range(since..).flat_map(|(_, state)| &state.instances);
        !Rc::ptr_eq(&self.at(since).tables[table], &self.latest().tables[table])
            || instances.any(|instance| *instance.table == *table && instance.start > since)
    }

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
        // Its client has had the counts, and the leader gives none.
        execution.counts = Counts::default();
        match stored_refusal(commit) {
            None => {
                let at = format!("from {}, at its commit {}", snapshot.lsn, execution.origin.lsn);
                check::serializable(script, &at, &snapshot.answers, &due)?;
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
                check::serializable_conflict(self, script, snapshot.lsn)?;
                self.anomaly(script, &due).into_iter().for_each(|path| env.reach(path));
                Ok((Err(Reason::Conflict), due))
            }
            // Nothing else can refuse it, and the check of its answer objects if anything has.
            Some(_) => Ok((known.and(Err(Reason::Conflict)), due)),
        }
    }

    /// What a conflict has prevented. `due` is what the script would have given at its commit.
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
