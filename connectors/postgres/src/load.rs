//! The copies that a run owes before it follows the stream. Rows go into hidden mirrors, and a
//! table counts as copied only once a commit has stored its shape. So a copy that broke off is
//! dropped by the next run, and made again.
//!
//! The first copy and a recopy are one procedure: a new publication, a new slot, and one commit
//! that brings every mirror to that slot's snapshot. The first has no old mirrors to compare.

use sillage_proto::{
    Result,
    name::TableName,
    v1::{AlterTable, DropTable, JobState, JobStatus, alter_table::Action, operation::Kind},
};
use tokio::sync::watch;

use crate::{
    check,
    compare::{self, Ends},
    error::{needs_recopy, stopped},
    follow,
    recast::Recast,
    replication::Link,
    reshape, slot,
    snapshot::{Slot, Snapshot},
    source::{Source, Wanted, resync},
    stored::{Shape, Wal},
};

/// Gives the place that the slot is at, which is not past the position.
pub async fn catch_up(source: &mut Source, recopies: u64) -> Result<Wal> {
    let starts_over = source.state.system.is_empty() || recopies > source.state.recopies;
    if starts_over {
        source.state.tables.retain(|shape| shape.hidden_until.is_none());
        source.is_dirty = true;
    }
    for table in std::mem::take(&mut source.hidden) {
        if source.state.tables.iter().all(|shape| shape.mirror != table) {
            source.writer.batch.push(Kind::DropTable(DropTable { table, if_exists: true }));
        }
    }
    // Only the run that can still commit may touch the slot.
    source.commit_durably(None).await?;
    if starts_over {
        return start_over(source, recopies).await.map(|()| source.position);
    }
    let system = Link::connect(&source.server).await?.system().await?;
    let confirmed = slot::claim(&source.catalog, &system, &source.state, source.position).await?;
    follow::inspect(source).await?;
    add_tables(source).await.map(|()| confirmed)
}

/// Counts rows of a table as copied.
pub fn count(status: &watch::Sender<JobStatus>, shape: &Shape, rows: usize) {
    status.send_modify(|status| {
        status.copy_table.clone_from(&shape.mirror);
        status.copied_rows += rows as u64;
        status.rows += rows as u64;
        status.copy_total = status.copy_total.map(|total| total.max(status.copied_rows));
    });
}

fn shape_of(source: &Source, wanted: &Wanted) -> Option<usize> {
    let mirror = wanted.name.to_string();
    source.state.tables.iter().position(|shape| shape.mirror == mirror)
}

fn missing(wanted: &Wanted) -> sillage_proto::Error {
    stopped(format!(
        "PostgreSQL has no table {}; create it and resume, or drop the source",
        wanted.name
    ))
}

/// Publishes tables, unless that would make their own updates fail, and takes their snapshot.
async fn prepare(source: &mut Source, slot: Slot, tables: &[(Wanted, u32)]) -> Result<Snapshot> {
    source.status.send_modify(|status| status.set_state(JobState::Copying));
    let oids = Vec::from_iter(tables.iter().map(|(_, oid)| *oid));
    let mut entries = source.catalog.entries(&oids).await?;
    for (wanted, oid) in tables {
        let entry = entries.get(oid).ok_or_else(|| missing(wanted))?;
        if let Some(problem) = check::unfit(entry, &wanted.excluded, source.catalog.version).first()
        {
            return Err(stopped(format!(
                "{}; mend that, and resume: {}",
                problem.cause, problem.fix
            )));
        }
    }
    if slot == Slot::Lasting {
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

/// Where a table is copied to while its old mirror still has its name.
fn stand_in(wanted: &Wanted, oid: u32) -> TableName {
    TableName::new(&wanted.name.schema, format!("sillage_copy_{oid}"))
}

/// Creates a hidden mirror, and fills it.
async fn copy(
    source: &mut Source,
    snapshot: &Snapshot,
    wanted: &Wanted,
    oid: u32,
) -> Result<Shape> {
    let name = shape_of(source, wanted).map_or(wanted.name.clone(), |_| stand_in(wanted, oid));
    let (mut shape, create) = reshape::create(&name, snapshot.entry(oid)?, &wanted.excluded);
    let table = std::mem::replace(&mut shape.mirror, wanted.name.to_string());
    shape.hidden_until = Some(snapshot.position);
    count(&source.status, &shape, 0);
    source.writer.batch.extend(create);
    source.commit(None).await?;
    let mut pages = snapshot.read(&shape).await?;
    while let Some(rows) = pages.next().await? {
        count(&source.status, &shape, rows.len());
        for row in rows {
            shape.measure(0..row.values.len(), &row);
            source.writer.batch.insert(&table, row);
        }
        source.commit(None).await?;
    }
    Ok(shape)
}

/// Copies the tables that the job has gained. They are ahead of the stream, which reveals them.
async fn add_tables(source: &mut Source) -> Result<()> {
    let mut new = source.wanted.clone();
    new.retain(|wanted| shape_of(source, wanted).is_none());
    if new.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(new.iter().map(|wanted| wanted.name.clone()));
    let mut tables = Vec::new();
    for (wanted, oid) in new.into_iter().zip(source.catalog.resolve(&names).await?) {
        let oid = oid.ok_or_else(|| missing(&wanted))?;
        if let Some(old) = source.state.tables.iter().find(|shape| shape.oid == oid) {
            let (name, old) = (&wanted.name, &old.mirror);
            return Err(needs_recopy(format!(
                "{name} is mirrored as {old}, and only a recopy moves it to its new name"
            )));
        }
        tables.push((wanted, oid));
    }
    let snapshot = prepare(source, Slot::Temporary, &tables).await?;
    for (wanted, oid) in &tables {
        let shape = copy(source, &snapshot, wanted, *oid).await?;
        source.state.tables.push(shape);
        source.is_dirty = true;
        source.commit_durably(None).await?;
    }
    Ok(())
}

/// The table that each name of the job means now: the one of that name, or else the one that had
/// it.
async fn locate(source: &mut Source, is_same_system: bool) -> Result<Vec<(Wanted, u32)>> {
    let names = Vec::from_iter(source.wanted.iter().map(|wanted| wanted.name.clone()));
    let named = source.catalog.resolve(&names).await?;
    let old = Vec::from_iter(source.state.tables.iter().map(|shape| shape.oid));
    let alive = source.catalog.entries(&old).await?;
    let mut tables = Vec::new();
    for (wanted, oid) in source.wanted.clone().into_iter().zip(&named) {
        let shape = shape_of(source, &wanted).map(|place| &mut source.state.tables[place]);
        let is_renamed =
            |oid: &u32| is_same_system && alive.contains_key(oid) && !named.contains(&Some(*oid));
        match (oid.or(shape.as_ref().map(|shape| shape.oid).filter(is_renamed)), shape) {
            (Some(oid), _) => tables.push((wanted, oid)),
            (None, Some(shape)) => {
                tracing::warn!(
                    table = shape.mirror,
                    "the table is gone, and its mirror stays as it is"
                );
                (shape.oid, shape.doubted) = (0, false);
            }
            (None, None) => return Err(missing(&wanted)),
        }
    }
    Ok(tables)
}

/// Has the open transaction show a copy, in the place of the table's old mirror if there is one.
fn install(source: &mut Source, shape: Shape, wanted: &Wanted) -> Result<()> {
    if let Some(place) = shape_of(source, wanted) {
        let table = source.state.tables.remove(place).mirror;
        tracing::warn!(
            table,
            "the table has another key, so its mirror and instances are made anew"
        );
        source.writer.batch.push(Kind::DropTable(DropTable { table, if_exists: true }));
        source.writer.batch.push(Kind::AlterTable(AlterTable {
            table: stand_in(wanted, shape.oid).to_string(),
            action: Some(Action::RenameTo(wanted.name.table.clone())),
            ..Default::default()
        }));
    }
    source.state.tables.push(shape);
    source.reveal(source.state.tables.len() - 1)
}

async fn start_over(source: &mut Source, recopies: u64) -> Result<()> {
    let system = Link::connect(&source.server).await?.system().await?;
    let (is_first, is_same_system) =
        (source.state.system.is_empty(), source.state.system == system.id);
    let tables = locate(source, is_same_system).await?;
    let snapshot = prepare(source, Slot::Lasting, &tables).await?;
    let publication = slot::publication(&source.catalog).await?;

    let (mut kept, mut recasts, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    for (mut wanted, oid) in tables {
        let entry = snapshot.entry(oid)?;
        if let Some(place) = shape_of(source, &wanted) {
            let mut shape = source.state.tables[place].clone();
            if shape.oid != oid || !is_same_system {
                shape.adopt(entry);
            }
            if shape.can_become(entry) {
                recasts.push(Recast::new(&mut shape, entry, &wanted.excluded)?);
                shape.record(entry);
                shape.doubted = false;
                kept.push(shape);
                continue;
            }
            wanted.excluded.extend(shape.left_out(&entry.sent()));
        }
        copies.push((copy(source, &snapshot, &wanted, oid).await?, wanted));
    }

    // All that anyone can see of it is one commit, from here on.
    let ours = compare::hold(&source.setting, &kept).await?;
    let mut ends = Ends::new(&source.setting, &snapshot, ours, kept.clone());
    for recast in recasts {
        ends.recast(recast, &mut source.writer).await?;
    }
    ends.compare(Some(&mut source.writer), Some(&source.status)).await?;
    ends.note_sizes(&mut kept);
    for shape in &mut source.state.tables {
        if let Some(new) = kept.iter().find(|new| new.mirror == shape.mirror) {
            shape.clone_from(new);
            source.writer.batch.extend(reshape::tighten(shape, snapshot.entry(shape.oid)?));
        }
    }
    for (shape, wanted) in copies {
        install(source, shape, &wanted)?;
    }
    let state = &mut source.state;
    (state.system, state.timeline) = (system.id, system.timeline);
    (state.publication, state.recopies) = (publication, recopies);
    (source.position, source.last, source.is_dirty) = (snapshot.position, None, true);
    source.commit_durably(resync(snapshot.position).filter(|_| !is_first)).await
}
