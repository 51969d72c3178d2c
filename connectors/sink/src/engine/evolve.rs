//! Carries a change of a table over to the target: it looks at the values that the change would touch,
//! and takes the steps.

use std::collections::BTreeSet;

use sillage_connector::fatal;
use sillage_proto::{
    Lsn, Result, excerpt, name,
    v1::{Column, OnDestructive, Value},
};

use super::{rows, session::Session};
use crate::{
    plan::{
        canonical::{canonical, survives},
        evolve::{Definition, Evolution, kept},
        names,
    },
    sink::Form,
    stored::{Step, SyncedTable},
    value::widens,
};

/// What is to be done with one table, and its state afterwards.
pub struct Plan {
    pub steps: Vec<(Step, SyncedTable)>,
    pub end: SyncedTable,
}

impl Plan {
    /// The table's state after each step, and at the end.
    pub fn states(&mut self) -> impl Iterator<Item = &mut SyncedTable> {
        self.steps.iter_mut().map(|(_, after)| after).chain([&mut self.end])
    }
}

/// Fails, with nothing changed, if the change is not allowed.
pub async fn plan(session: &mut Session<'_>, index: usize, new: &Definition<'_>) -> Result<Plan> {
    let (old, policy) = (session.state.tables[index].clone(), session.sync.on_destructive());
    let applies = policy == OnDestructive::Apply;
    let mut lossless = BTreeSet::new();
    for (was, now) in kept(&old, new.columns).filter(|_| !applies && !session.sync.log) {
        let from = was.column();
        let is_kept = |value: &Value| survives(&from, now, value);
        if !widens(from.column_type(), now.column_type())
            && rows::all(session, &old.target, &was.target, is_kept).await?
        {
            lossless.insert(was.id);
        }
    }
    let evolution = Evolution {
        rules: &session.rules(&old.listed)?,
        on_destructive: policy,
        to: new,
        lossless: &lossless,
        is_log: session.sync.log,
    };
    let (mut steps, mut end) = evolution.steps(session.sink.info(), &old)?;
    if end.key.is_empty() && !steps.is_empty() {
        // With no key and other columns, nothing tells which of the target's rows were ours.
        let states = steps.iter_mut().map(|(_, after)| after).chain([&mut end]);
        states.flat_map(|own| &mut own.due).for_each(|due| due.deletes |= due.since.is_some());
    }
    // A source empties a mirror whose key gets another type, and takes its key first. And a load of a table
    // that waits for its key can find rows only by all their values.
    let loses_key = steps.iter().any(|(step, _)| matches!(step, Step::DropKey(_)));
    let awaits_key = new.is_load
        && old.due.as_ref().is_some_and(|due| due.since.is_some())
        && names::key_ids(&end.columns, new.key).is_ok_and(|key| !key.is_empty());
    let may_remake_rows = !applies && end.key.is_empty() && (loses_key || awaits_key);
    let added = Vec::from_iter(steps.iter().filter_map(|(step, _)| match step {
        Step::Add(column, fill) => Some((column.column(), fill)),
        _ => None,
    }));
    if may_remake_rows || !added.is_empty() {
        check_own_data(session, &old, may_remake_rows, &added).await?;
    }
    Ok(Plan { steps, end })
}

/// The state of a table that the target lacks, so that nothing can be lost there.
pub fn anew(session: &Session<'_>, old: &SyncedTable, new: &Definition<'_>) -> Result<SyncedTable> {
    let evolution = Evolution {
        rules: &session.rules(&old.listed)?,
        on_destructive: OnDestructive::Apply,
        to: new,
        lossless: &BTreeSet::new(),
        is_log: false,
    };
    let (_, end) = evolution.steps(session.sink.info(), old)?;
    let key = names::key_ids(&end.columns, new.key).unwrap_or_default();
    Ok(SyncedTable { kept: Vec::new(), key, ..end })
}

/// Fails if remade rows or added columns would delete or overwrite what only the target has.
async fn check_own_data(
    session: &mut Session<'_>,
    old: &SyncedTable,
    may_remake_rows: bool,
    added: &[(Column, &Value)],
) -> Result<()> {
    let (found, SyncedTable { listed, target, .. }) = (session.sink.examine(old, &[]).await?, old);
    if may_remake_rows && found.has_own_data {
        return Err(fatal(format!(
            "table {listed} has another key, so rows of {target} may have to be made anew, \
             without their own columns and children; run `sillage sync alter` with \
             --on-destructive apply to allow that"
        )));
    }
    for (column, fill) in added {
        let is_it = |own: &String| name::matches(own, &column.name);
        let was_ours = old.columns.iter().map(|own| &own.target).chain(&old.kept).any(is_it);
        let same = |value: &Value| canonical(column, Form::Exact, value.clone());
        let is_free = |value: &Value| value.is_null() || same(value) == same(fill);
        if found.columns.iter().any(is_it)
            && !was_ours
            && !rows::all(session, target, &column.name, is_free).await?
        {
            return Err(fatal(format!(
                "{listed} has gained the column {}, and {target} has values of its own by that \
                 name; rename or drop that column there, and resume the sync",
                excerpt(&column.name)
            )));
        }
    }
    Ok(())
}

/// Takes a plan's steps in the open transaction, and leaves one open. Where DDL commits by itself, each
/// step is first stored with the state, at `position`.
pub async fn take(
    session: &mut Session<'_>,
    index: usize,
    plan: Plan,
    position: Lsn,
) -> Result<()> {
    let Plan { steps, mut end } = plan;
    let old = &session.state.tables[index];
    end.fingerprint.clone_from(&old.fingerprint);
    let is_altered = !steps.is_empty() || end.columns != old.columns;
    for (step, mut after) in steps {
        for table in [&mut session.state.tables[index], &mut after, &mut end] {
            table.fingerprint.clear();
        }
        if session.sink.info().atomic_ddl {
            alter(session, index, &step, after).await?;
        } else {
            session.state.step = Some((step, after));
            session.commit(position).await?;
            take_stored(session).await?;
            session.sink.begin().await?;
        }
    }
    session.state.tables[index] = end;
    if is_altered {
        // Taken after the commit, it would pass over what others do to the table in between.
        session.sink.open(&session.state.tables);
        session.state.tables[index].fingerprint = session.sink.fingerprint(index).await?;
    }
    Ok(())
}

/// Takes the step that the state has, if it has one, outside any transaction. A step that the target has
/// refused is forgotten, as other settings can lead to other steps.
pub async fn take_stored(session: &mut Session<'_>) -> Result<()> {
    let Some((step, after)) = session.state.step.take() else { return Ok(()) };
    let Some(index) = session.state.tables.iter().position(|own| own.id == after.id) else {
        return Ok(());
    };
    session.sink.open(&session.state.tables);
    let SyncedTable { listed, due, .. } = session.state.tables[index].clone();
    match alter(session, index, &step, SyncedTable { listed, due, ..after }).await {
        Err(error) if !error.is_retryable() => session.store().await.and(Err(error)),
        altered => altered,
    }
}

async fn alter(
    session: &mut Session<'_>,
    index: usize,
    step: &Step,
    after: SyncedTable,
) -> Result<()> {
    session.sink.alter(index, &after, step).await?;
    session.state.tables[index] = after;
    Ok(())
}
