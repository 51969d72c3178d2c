//! Loads the tables that are due, and those that are new, from one snapshot.
//!
//! The other tables first catch up with that snapshot. An empty table is then [filled](super::fill). The
//! rest are compared with the snapshot, and one transaction alters them and writes the differences. If the
//! snapshot is lost, a table that was half filled is compared too.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt};
use prost::Message;
use sillage_connector::fatal;
use sillage_proto::{
    Error, Lsn, Reason, Result, cause_of,
    v1::{ChangeSchema, OnDestructive, Snapshot, Table},
};
use tokio::time::Instant;

use super::{
    admit,
    evolve::{self, Plan},
    fill, follow, log, rows,
    session::{SNAPSHOT_KEEP, Session},
    status, survey,
};
use crate::{
    plan::{self, evolve::Definition, names},
    sink::{RELOAD, Reconciled, RowPage, UNORDERED, ddl_error, reopen},
    stored::{Step, SyncedTable},
};

/// The tables whose load would get past an error of the stream, each with the cause.
pub fn mends(session: &Session<'_>, error: &Error) -> Option<Vec<(String, String)>> {
    let (tables, cause) = (&session.state.tables, cause_of(&error.message));
    let named =
        |fact| tables.iter().position(|own| error.facts.get(fact) == Some(&own.target.to_string()));
    // A source heals one table at a time, so a row can come before the row that it refers to.
    let is_mirrored = |index: &usize| session.mirrors.contains(&tables[*index].id);
    // A load would pass over changes that a log is to get.
    let index =
        named(RELOAD).or(named(UNORDERED).filter(is_mirrored)).filter(|_| !session.sync.log)?;
    let due = session
        .sink
        .bound_to(index)
        .into_iter()
        .map(|at| (tables[at].listed.clone(), cause.into()));
    tables[index].due.is_none().then(|| due.collect())
}

/// Loads all that can be loaded now.
pub async fn load_due(session: &mut Session<'_>) -> Result<()> {
    if let Some(snapshot) = session.state.snapshot.clone() {
        match fill::resume(session, &snapshot).await {
            Err(error) if error.facts.contains_key(UNORDERED) => {
                return Err(admit::postpone(session, error));
            }
            resumed => resumed?,
        }
        finish(session).await?;
    }
    let ready = admit::ready(session).await?;
    if ready.is_empty() { Ok(()) } else { Box::pin(load_tables(session, &ready)).await }
}

async fn load_tables(session: &mut Session<'_>, tables: &[Table]) -> Result<()> {
    session.loading = tables.iter().map(|table| table.id).collect();
    session.legacy.blocked.retain(|id, _| !session.loading.contains(id));
    status::report(session);
    let has_mirrors = tables.iter().any(|table| !table.source.is_empty());
    let was_healing = has_mirrors && admit::is_healing(session).await?;
    let names = Vec::from_iter(tables.iter().map(|table| table.full_name().to_string()));
    let before = schemas(session, tables).await?;
    let snapshot = match session.client().create_snapshot_for(names, SNAPSHOT_KEEP).await {
        Err(error) if error.reason == Reason::UnknownTable => return Err(reopen(error.message)),
        created => created?,
    };
    // An instance's key names its columns as they are now, which must be as the snapshot has them.
    let is_same = snapshot.tables.iter().all(|own| before.contains_key(&own.id) && !own.unreadable)
        && schemas(session, &snapshot.tables).await? == before;
    let loaded = match is_same {
        true => load(session, &snapshot, &before).await,
        false => Err(reopen("a table has just been changed")),
    };
    if !session.stored.state.contains(&snapshot.id) {
        session.client().release_snapshot(&snapshot.id).await?;
    }
    let Err(error) = loaded else { return Ok(()) };
    // The rows that it refers to can be in a table that is behind, in the target or here.
    let is_behind = |index: usize| !session.loading.contains(&session.state.tables[index].id);
    let can_pass = error.facts.contains_key(UNORDERED)
        && (session.state.due().any(is_behind)
            || was_healing
            || (has_mirrors && admit::is_healing(session).await?));
    Err(if can_pass { admit::postpone(session, error) } else { admit::set_aside(session, error) })
}

/// The schema of the capture instance that feeds each table, by the table's id.
async fn schemas(session: &Session<'_>, tables: &[Table]) -> Result<BTreeMap<u64, ChangeSchema>> {
    let instances = session.client().list_instances().await?;
    let schema = |table: &Table| Some((table.id, names::instance_of(&instances, table)?.clone()));
    Ok(tables.iter().filter_map(schema).collect())
}

/// One table of a load.
struct Part {
    index: usize,
    table: Table,
    /// Our names of the key's columns.
    key: Vec<String>,
}

async fn load(
    session: &mut Session<'_>,
    snapshot: &Snapshot,
    schemas: &BTreeMap<u64, ChangeSchema>,
) -> Result<()> {
    let lsn = snapshot.lsn.parse()?;
    if session.is_following {
        follow::catch_up(session, lsn).await?;
    }
    let mut parts = Vec::new();
    for table in &snapshot.tables {
        let instance = &schemas[&table.id];
        let index = enlist(session, table, instance)?;
        parts.push(match session.sync.log {
            true => Part { index, table: plan::log::table(table), key: plan::log::key() },
            false => Part { index, table: table.clone(), key: instance.key.clone() },
        });
    }
    session.attach(&session.state.tables.clone(), lsn).await?;
    session.state.inside = None;
    evolve::take_stored(session).await?;
    let mut plans = Vec::new();
    for part in &parts {
        plans.push(prepare(session, part).await?);
    }
    // A table is ours before it exists, so that an interrupted load never takes it for another's.
    session.store().await?;
    for (part, _) in parts.iter().zip(&plans).filter(|(_, plan)| plan.is_none()) {
        let table = &session.state.tables[part.index];
        let (what, fix) = (
            format!("{} cannot be created", table.target),
            "create it by hand, and resume the sync",
        );
        session.sink.create(table).await.map_err(|error| ddl_error(error, &what, fix))?;
        session.context.pulse.beat();
    }
    session.sink.open(&session.state.tables);
    survey::inspect(session, parts.iter().map(|part| part.index)).await?;

    // Tables that commit apart are loaded one by one, so an interrupted load keeps those that are done.
    let together = if session.sink.info().commits_tables_apart { 1 } else { parts.len().max(1) };
    let (mut plans, mut began) = (plans.into_iter(), Instant::now());
    session.sink.begin().await?;
    for parts in parts.chunks(together) {
        if began.elapsed() >= fill::FILL_FOR {
            session.commit(lsn).await?;
            status::report(session);
            session.sink.begin().await?;
            began = Instant::now();
        }
        write(session, (&snapshot.id, lsn), parts, &mut plans).await?;
    }
    session.state.snapshot = None;
    session.commit(lsn).await?;
    finish(session).await
}

/// Alters tables by their plans and gives them their rows, in the open transaction. It leaves one open.
async fn write(
    session: &mut Session<'_>,
    (snapshot, lsn): (&str, Lsn),
    parts: &[Part],
    plans: &mut impl Iterator<Item = Option<Plan>>,
) -> Result<()> {
    for (part, plan) in parts.iter().zip(plans) {
        let Some(plan) = plan else { continue };
        match evolve::take(session, part.index, plan, lsn).await {
            Err(error) if error.reason == Reason::Unsupported => {
                return Err(cannot_rekey(session, part));
            }
            taken => taken?,
        }
    }
    if session.sync.log {
        for Part { index, table, .. } in parts {
            log::append(session, (snapshot, lsn), *index, table).await?;
            session.state.tables[*index].due = None;
        }
        return Ok(());
    }
    let fillable = Vec::from_iter(parts.iter().map(|part| (part.index, false)));
    let fillable = session.sink.fillable(&fillable).await?;
    for part in parts.iter().filter(|part| fillable.contains(&part.index)) {
        add_key(session, part).await?;
        let due = session.state.tables[part.index].due.get_or_insert_default();
        (due.fill, due.deletes) = (Some(rows::start_of(&part.table)), true);
    }
    if !fillable.is_empty() {
        session.state.snapshot = Some(snapshot.into());
        session.commit(lsn).await?;
        fill::fill(session, snapshot, fillable.clone()).await?;
        session.sink.begin().await?;
    }
    let parts = Vec::from_iter(parts.iter().filter(|part| !fillable.contains(&part.index)));
    reconcile(session, (snapshot, lsn), &parts).await?;
    for part in &parts {
        add_key(session, part).await?;
    }
    parts.iter().for_each(|part| session.state.tables[part.index].due = None);
    Ok(())
}

async fn finish(session: &mut Session<'_>) -> Result<()> {
    let (loaded, tables) = (std::mem::take(&mut session.loading), &session.state.tables);
    let is_due = |listed: &str| session.state.synced(listed).is_some_and(|own| own.due.is_some());
    session.legacy.due.retain(|(listed, _)| is_due(listed));
    let indexes = Vec::from_iter((0..tables.len()).filter(|&at| loaded.contains(&tables[at].id)));
    session.is_following = true;
    session.sink.open(tables);
    survey::inspect(session, indexes.into_iter()).await
}

/// Gives a table of a snapshot its place in the state.
fn enlist(session: &mut Session<'_>, table: &Table, instance: &ChangeSchema) -> Result<usize> {
    let state = &mut session.state;
    if let Some((rules, due)) = session.wanted.remove(&table.id) {
        let rules = &names::inherit(&rules, state.former(&rules.table), table)?;
        let new = names::new_table(session.sink.info(), session.sync, rules, table, &instance.key)?;
        if let Some(other) = state.tables.iter().find(|own| own.target.matches(&new.target)) {
            return Err(fatal(format!(
                "{} and {} would both be {}; use --rename-table",
                other.listed, new.listed, new.target
            )));
        }
        state.former.retain(|former| former.listed != new.listed);
        state.dropped.retain(|listed| *listed != new.listed);
        state.tables.push(SyncedTable { due: Some(due), ..new });
    }
    let index = state.tables.iter().position(|own| own.id == table.id).unwrap_or_default();
    state.tables[index].fingerprint.clear();
    state.tables[index].instance.clone_from(&instance.instance);
    state.tables[index].due.iter_mut().for_each(|due| due.fill = None);
    Ok(index)
}

/// Plans a table's change to the snapshot's columns. One that the target lacks gets those at once, and no plan.
async fn prepare(session: &mut Session<'_>, part: &Part) -> Result<Option<Plan>> {
    let (Part { index, table, key }, fills) = (part, &BTreeMap::new());
    let old = session.state.tables[*index].clone();
    if session.legacy.remade.remove(&old.id) {
        session.sink.begin().await?;
        session.sink.drop_table(&old.target).await?;
        session.save(session.position, None).await?;
    }
    let new = Definition { columns: &table.columns, fills, key, is_load: true };
    if !session.sink.examine(&old, &[]).await?.columns.is_empty() {
        return evolve::plan(session, *index, &new).await.map(Some);
    }
    session.state.tables[*index] = evolve::anew(session, &old, &new)?;
    Ok(None)
}

/// A table that cannot lose its key in the target is made anew there, if that is allowed.
fn cannot_rekey(session: &mut Session<'_>, part: &Part) -> Error {
    let SyncedTable { id, listed, target, .. } = &session.state.tables[part.index];
    if session.sync.on_destructive() == OnDestructive::Apply {
        session.legacy.remade.insert(*id);
        return reopen(format!("{target} is made anew"));
    }
    fatal(format!(
        "table {listed} has another key, which {target} cannot get in place; run `sillage sync alter` \
         with --on-destructive apply to have that made anew, or drop it yourself and resume the sync"
    ))
}

/// Gives a table the key that it has here, if it lacks that.
async fn add_key(session: &mut Session<'_>, part: &Part) -> Result<()> {
    let mut end = session.state.tables[part.index].clone();
    let key = names::key_ids(&end.columns, &part.key).unwrap_or_default();
    let is_new = std::mem::replace(&mut end.key, key).is_empty() && !end.key.is_empty();
    let steps = Vec::from_iter(is_new.then(|| (Step::AddKey(end.key_names()), end.clone())));
    evolve::take(session, part.index, Plan { steps, end }, session.position).await
}

/// Rows that only the target has are deleted if they were ours, or if there is no telling whether they were.
async fn reconcile(
    session: &mut Session<'_>,
    (snapshot, lsn): (&str, Lsn),
    parts: &[&Part],
) -> Result<()> {
    let (mut tables, applies) = (Vec::new(), session.sync.on_destructive() == OnDestructive::Apply);
    for &&Part { index, ref table, .. } in parts {
        let (status, synced) = (session.status.clone(), &session.state.tables[index]);
        let (name, due) = (synced.listed.clone(), synced.due.clone().unwrap_or_default());
        let trail = match &due.since {
            None => Some(Default::default()),
            Some(since) => rows::trail(session, index, since, lsn).await?,
        };
        let deletes = applies || due.deletes || trail.is_none();
        let pages = rows::encoded_pages(session, snapshot, index, &rows::start_of(table))?
            .inspect_ok(move |RowPage { encoded, .. }| {
                status::count(
                    &status,
                    &name,
                    encoded.rows().len() as u64,
                    encoded.encoded_len() as u64,
                );
            });
        tables.push(Reconciled {
            index,
            pages: pages.boxed(),
            trail: trail.unwrap_or_default(),
            deletes,
        });
    }
    session.sink.reconcile(tables).await
}
