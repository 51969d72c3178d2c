//! The copies that a run must make before it follows the stream.
//!
//! Rows are copied into hidden mirrors, and a table counts as copied only once a commit has stored
//! its [`TrackedTable`]. The next run therefore drops an interrupted copy, and makes it again.
//!
//! The first copy and a recopy are one procedure: a new publication, a new slot, and one commit
//! that brings every mirror to that slot's snapshot. The first copy just has no old mirrors to
//! compare.

use sillage_connector::fatal;
use sillage_proto::{
    Result,
    name::TableName,
    v1::{AlterTable, DropTable, JobState, alter_table::Action, operation::Kind},
};

use super::{
    check,
    compare::{self, SnapshotPair},
    error::needs_recopy,
    inspect::inspect,
    migration::Migration,
    replication::Walsender,
    run::{JobTable, SourceRun, count_copied, resync},
    schema, slot,
    snapshot::{SlotKind, Snapshot},
    stored::{TrackedTable, WalLsn},
};

/// Makes the outstanding copies. Returns the slot's confirmed LSN, which is not past the position.
pub async fn catch_up(source: &mut SourceRun, recopies: u64) -> Result<WalLsn> {
    let starts_over = source.state.system.is_empty() || recopies > source.state.recopies;
    if starts_over {
        source.state.tables.retain(|tracked| tracked.hidden_until.is_none());
        source.is_dirty = true;
    }
    for table in std::mem::take(&mut source.hidden) {
        if source.state.tables.iter().all(|tracked| tracked.mirror != table) {
            source.writer.batch.push(Kind::DropTable(DropTable { table, if_exists: true }));
        }
    }
    // Only the run that can still commit may touch the slot.
    source.commit_durably(None).await?;
    if starts_over {
        return start_over(source, recopies).await.map(|()| source.position);
    }
    let system = Walsender::connect(&source.server).await?.system().await?;
    let confirmed = slot::claim(&source.catalog, &system, &source.state, source.position).await?;
    inspect(source).await?;
    add_tables(source).await.map(|()| confirmed)
}

fn tracked_index(source: &SourceRun, wanted: &JobTable) -> Option<usize> {
    let mirror = wanted.name.to_string();
    source.state.tables.iter().position(|tracked| tracked.mirror == mirror)
}

fn missing(wanted: &JobTable) -> sillage_proto::Error {
    let name = &wanted.name;
    fatal(format!("PostgreSQL has no table {name}; create it and resume, or drop the source"))
}

/// Publishes tables, unless that would make the application's updates fail, and takes their
/// snapshot.
async fn prepare(
    source: &mut SourceRun,
    slot: SlotKind,
    tables: &[(JobTable, u32)],
) -> Result<Snapshot> {
    source.status.send_modify(|status| status.set_state(JobState::Copying));
    let oids = Vec::from_iter(tables.iter().map(|(_, oid)| *oid));
    let mut entries = source.catalog.entries(&oids).await?;
    for (wanted, oid) in tables {
        let entry = entries.get(oid).ok_or_else(|| missing(wanted))?;
        check::stop_at_first(&check::unfit(entry, &wanted.excluded, source.catalog.version))?;
    }
    if slot == SlotKind::Permanent {
        slot::drop_slot(&source.catalog).await?;
        slot::reset_publication(&source.catalog).await?;
        entries.values_mut().for_each(|entry| entry.membership = 0);
    }
    slot::publish(&source.catalog, &entries).await?;
    let rows = entries.values().map(|entry| entry.rows()).fold(0, u64::saturating_add);
    source.status.send_modify(|status| {
        (status.copied_rows, status.copy_total) = (0, Some(rows).filter(|&rows| rows > 0));
    });
    Snapshot::take(source, slot, &oids).await
}

/// The name that a table is copied to while its old mirror still has the real name.
fn stand_in(wanted: &JobTable, oid: u32) -> TableName {
    TableName::new(&wanted.name.schema, format!("sillage_copy_{oid}"))
}

/// Creates a hidden mirror, and fills it.
async fn copy(
    source: &mut SourceRun,
    snapshot: &Snapshot,
    wanted: &JobTable,
    oid: u32,
) -> Result<TrackedTable> {
    let name = tracked_index(source, wanted).map_or(wanted.name.clone(), |_| stand_in(wanted, oid));
    let (mut tracked, create) = schema::create(&name, snapshot.entry(oid)?, &wanted.excluded);
    let table = std::mem::replace(&mut tracked.mirror, wanted.name.to_string());
    tracked.hidden_until = Some(snapshot.position);
    count_copied(&source.status, &tracked, 0);
    source.writer.batch.extend(create);
    source.commit(None).await?;
    let mut pages = snapshot.read(&tracked).await?;
    while let Some(rows) = pages.next().await? {
        count_copied(&source.status, &tracked, rows.len());
        for row in rows {
            tracked.measure(0..row.values.len(), &row);
            source.writer.batch.insert(&table, row);
        }
        source.commit(None).await?;
    }
    Ok(tracked)
}

/// Copies the tables that were added to the job. Their copies are ahead of the stream, and stay
/// hidden until it catches up.
async fn add_tables(source: &mut SourceRun) -> Result<()> {
    let mut new = source.wanted.clone();
    new.retain(|wanted| tracked_index(source, wanted).is_none());
    if new.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(new.iter().map(|wanted| wanted.name.clone()));
    let mut tables = Vec::new();
    for (wanted, oid) in new.into_iter().zip(source.catalog.resolve(&names).await?) {
        let oid = oid.ok_or_else(|| missing(&wanted))?;
        if let Some(old) = source.state.tables.iter().find(|tracked| tracked.oid == oid) {
            let (name, old) = (&wanted.name, &old.mirror);
            return Err(needs_recopy(format!(
                "{name} is mirrored as {old}, and only a recopy moves it to its new name"
            )));
        }
        tables.push((wanted, oid));
    }
    let snapshot = prepare(source, SlotKind::Temporary, &tables).await?;
    for (wanted, oid) in &tables {
        let tracked = copy(source, &snapshot, wanted, *oid).await?;
        source.state.tables.push(tracked);
        source.is_dirty = true;
        source.commit_durably(None).await?;
    }
    Ok(())
}

/// The table that each name in the job means now: the table of that name, or else the renamed table
/// that had the name.
async fn locate(source: &mut SourceRun, is_same_system: bool) -> Result<Vec<(JobTable, u32)>> {
    let names = Vec::from_iter(source.wanted.iter().map(|wanted| wanted.name.clone()));
    let named = source.catalog.resolve(&names).await?;
    let old = Vec::from_iter(source.state.tables.iter().map(|tracked| tracked.oid));
    let alive = source.catalog.entries(&old).await?;
    let mut tables = Vec::new();
    for (wanted, oid) in source.wanted.clone().into_iter().zip(&named) {
        let tracked = tracked_index(source, &wanted).map(|index| &mut source.state.tables[index]);
        let is_renamed =
            |oid: &u32| is_same_system && alive.contains_key(oid) && !named.contains(&Some(*oid));
        match (oid.or(tracked.as_ref().map(|tracked| tracked.oid).filter(is_renamed)), tracked) {
            (Some(oid), _) => tables.push((wanted, oid)),
            (None, Some(tracked)) => {
                let table = &tracked.mirror;
                tracing::warn!(table, "the table is gone, and its mirror stays as it is");
                (tracked.oid, tracked.is_suspect) = (0, false);
            }
            (None, None) => return Err(missing(&wanted)),
        }
    }
    Ok(tables)
}

/// Reveals a copy in the open transaction, in place of the table's old mirror if there is one.
fn install(source: &mut SourceRun, tracked: TrackedTable, wanted: &JobTable) -> Result<()> {
    if let Some(index) = tracked_index(source, wanted) {
        let table = source.state.tables.remove(index).mirror;
        tracing::warn!(
            table,
            "the table has another key, so its mirror and instances are made anew"
        );
        source.writer.batch.push(Kind::DropTable(DropTable { table, if_exists: true }));
        let table = stand_in(wanted, tracked.oid).to_string();
        let action = Some(Action::RenameTo(wanted.name.table.clone()));
        let rename = AlterTable { table, action, ..Default::default() };
        source.writer.batch.push(Kind::AlterTable(rename));
    }
    source.state.tables.push(tracked);
    source.reveal(source.state.tables.len() - 1)
}

/// The first copy, or a recopy. A mirror whose key still fits is repaired in place, and any other
/// is replaced.
async fn start_over(source: &mut SourceRun, recopies: u64) -> Result<()> {
    let system = Walsender::connect(&source.server).await?.system().await?;
    let is_first = source.state.system.is_empty();
    let is_same_system = source.state.system == system.id;
    let tables = locate(source, is_same_system).await?;
    let snapshot = prepare(source, SlotKind::Permanent, &tables).await?;
    let publication = slot::publication(&source.catalog).await?;

    let (mut kept, mut migrations, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    for (mut wanted, oid) in tables {
        let entry = snapshot.entry(oid)?;
        if let Some(index) = tracked_index(source, &wanted) {
            let mut tracked = source.state.tables[index].clone();
            if tracked.oid != oid || !is_same_system {
                tracked.adopt(entry);
            }
            if tracked.can_become(entry) {
                migrations.push(Migration::new(&mut tracked, entry, &wanted.excluded)?);
                tracked.record(entry);
                tracked.is_suspect = false;
                kept.push(tracked);
                continue;
            }
            wanted.excluded.extend(tracked.left_out(&entry.sent()));
        }
        copies.push((copy(source, &snapshot, &wanted, oid).await?, wanted));
    }

    // The rest is one commit, which is all that readers see of the copy.
    let ours = compare::hold(&source.context, &kept).await?;
    let mut pair = SnapshotPair::new(&source.context, &snapshot, ours, kept.clone());
    for migration in migrations {
        pair.migrate(migration, &mut source.writer).await?;
    }
    pair.compare(Some(&mut source.writer), Some(&source.status)).await?;
    pair.note_sizes(&mut kept);
    for tracked in &mut source.state.tables {
        if let Some(new) = kept.iter().find(|new| new.mirror == tracked.mirror) {
            tracked.clone_from(new);
            source.writer.batch.extend(schema::tighten(tracked, snapshot.entry(tracked.oid)?));
        }
    }
    for (tracked, wanted) in copies {
        install(source, tracked, &wanted)?;
    }
    let state = &mut source.state;
    (state.system, state.timeline) = (system.id, system.timeline);
    (state.publication, state.recopies) = (publication, recopies);
    (source.position, source.last, source.is_dirty) = (snapshot.position, None, true);
    source.commit_durably(resync(snapshot.position).filter(|_| !is_first)).await
}
