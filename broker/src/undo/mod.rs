//! Writes the script that takes a commit back. Nothing here writes to a table, or to a source.
//!
//! ```text
//! changes -> net -> order, with state and detour -> a dialect's SQL -> script
//! ```
//!
//! The script is one transaction. Each statement checks that its row is as the commit left it, so the script either
//! restores every row that the commit changed and no other, or fails. It is written whole before any of it is sent,
//! so a refusal never follows a part of it.

mod detour;
mod hosted;
mod net;
mod order;
mod rules;
mod script;
mod spool;
mod state;

use std::sync::Arc;

use sillage_capture::Changes;
use sillage_connector::undo::{self, BY_HAND, Target, differ, refusal};
use sillage_core::state::{Database, Rights, Table, View, past::Captured};
use sillage_log::{JobDef, time::to_timestamp};
use sillage_memory::Memory;
use sillage_proto::{
    Lsn, Result, excerpt,
    v1::{Job, UndoResponse, job::Kind},
};
use sillage_storage::fault::Fault;

use self::{
    net::Net,
    rules::{Rules, acts},
    script::{Parts, Writer},
    spool::Spool,
    state::State,
};
use crate::jobs::Jobs;

/// How many tables a note lists.
const NAMED_TABLES: usize = 10;

/// A script that has yet to be sent.
pub struct Script {
    /// What each part has beside its SQL.
    head: UndoResponse,
    parts: Parts,
}

impl Script {
    pub fn next_part(&mut self) -> Result<Option<UndoResponse>> {
        Ok(self.parts.take()?.map(|(sql, last)| UndoResponse { sql, last, ..self.head.clone() }))
    }
}

/// A commit that is to be undone, and who asks.
struct Commit {
    lsn: Lsn,
    captured: Captured,
    database: Arc<Database>,
    source: Option<Arc<JobDef>>,
    rights: Rights,
}

pub async fn script(
    jobs: &Jobs,
    (view, rights): (Arc<View>, Rights),
    database: &str,
    lsn: Lsn,
) -> Result<Script> {
    let (node, database) = (&jobs.node, view.catalog.database(database)?.clone());
    node.reads.capture_through(&database.name, view.lsn.index()).await?;
    let find = move |changes: &_| {
        let captured = Captured::find(&view, changes, &database, lsn, &rights)?;
        let source = captured.tables[0].table().def.source.and_then(|id| database.job(id)).cloned();
        Ok(Commit { lsn, captured, database, source, rights })
    };
    let commit = node.reads.read_changes(find).await?;
    let changed = Vec::from_iter(commit.captured.tables.iter().map(|own| own.table().clone()));
    let describe = |table: &Arc<Table>| {
        let key = table.def.primary_key.iter().map(|&place| place as usize).collect();
        undo::Table::new(table.name(), table.def.columns.clone(), key)
    };
    let tables = changed.iter().map(describe).collect();
    let target = match &commit.source {
        Some(source) => jobs.dialect(source, tables).await?,
        None if commit.captured.origin.is_some() => {
            return Err(refusal(&format!("its source has been dropped; {BY_HAND}")));
        }
        None => hosted::target(&commit.database, &changed, tables),
    };
    let memory = node.memory.clone();
    node.reads.read_changes(move |changes| commit.write(target, changes, &memory)).await
}

impl Commit {
    fn write(self, target: Target, changes: &Changes, memory: &Memory) -> Result<Script, Fault> {
        let (lease, spool) =
            (memory.lease("undoing the commit"), || Spool::new(changes.temp().path()));
        let mut net = Net {
            images: spool()?,
            entries: Vec::new(),
            between: Default::default(),
            between_bytes: 0,
        };
        for (place, own) in (0..).zip(&self.captured.tables) {
            let rows_after = |visit: &mut dyn FnMut(&[u8])| {
                own.each_row_after((changes, &self.database), (&self.rights, memory), visit)
            };
            match own.table().def.primary_key.is_empty() {
                true => net.add_keyless(place, own, &rows_after, &lease)?,
                false => net.add_keyed(place, own, &lease)?,
            }
        }
        let Target { tables, links, mut notes, dialect } = target;
        let rules = Rules::new(tables, links, dialect.is_own_child());
        self.check_cascades(&rules, &net)?;
        notes.extend(self.blind_spot());
        let source = self.source.as_ref().map(|def| def.job.name.clone());
        let place =
            source.as_ref().map_or(format!("database {}", excerpt(&self.database.name)), |name| {
                format!("the database of source {}", excerpt(name))
            });
        let time = self
            .captured
            .origin
            .as_ref()
            .and_then(|origin| origin.time)
            .unwrap_or(to_timestamp(self.captured.time));
        let title = [
            format!(
                "Takes back commit {} of {time}. Run it in {place} ({}).",
                self.lsn,
                dialect.name()
            ),
            "If one of its rows has changed since, it fails and changes nothing.".into(),
        ];
        let head = UndoResponse {
            source: source.unwrap_or_default(),
            dialect: dialect.name().into(),
            notes,
            ..UndoResponse::default()
        };
        let mut writer = Writer::new(
            &rules.tables,
            dialect,
            self.lsn,
            &[&title[..], &head.notes].concat(),
            spool()?,
        );
        let rows = order::run(State::new(&rules, net), &mut writer, &lease)?;
        Ok(Script { head: UndoResponse { rows, ..head }, parts: writer.finish()? })
    }

    /// Refuses a commit whose foreign keys may have changed rows that are not captured.
    fn check_cascades(&self, rules: &Rules, net: &Net) -> Result<()> {
        for reference in rules
            .references
            .iter()
            .filter(|own| acts(own.link.on_delete) || acts(own.link.on_update))
        {
            let (child, key) = (&reference.link.child.0, &rules.uniques[reference.unique]);
            let known = self.database.find_table(child);
            let source = self.source.as_ref().map(|def| def.id);
            if known.is_some_and(|table| {
                table.def.source == source && self.captured.covered.contains(&table.def.id)
            }) {
                continue;
            }
            let parents =
                || (0..).zip(&net.entries).filter(|(_, entry)| entry.table as usize == key.table);
            let has_inserts = parents().any(|(_, entry)| {
                entry.wanted.is_none() || entry.was_deleted && entry.now.is_some()
            });
            for (number, entry) in parents() {
                let Some(old) = net.images.row(entry.wanted)? else { continue };
                // A change of the primary key looks like a delete.
                let mut has_lost = entry.was_deleted
                    && (acts(reference.link.on_delete)
                        || has_inserts && acts(reference.link.on_update));
                for span in net.between.get(&number).into_iter().flatten().copied().chain(entry.now)
                {
                    let new = net.images.row(Some(span))?.unwrap_or_default();
                    has_lost |= acts(reference.link.on_update)
                        && differ(&old, &new, key.places.iter().copied());
                }
                if has_lost {
                    let child = excerpt(&child.to_string());
                    return Err(refusal(&format!(
                        "a foreign key may have changed rows of {child}, which is not captured; {BY_HAND}"
                    )));
                }
            }
        }
        Ok(())
    }

    /// Says so if the commit can have changed more than is known of it.
    fn blind_spot(&self) -> Option<String> {
        const REST: &str = "Anything that the commit did to those stays.";
        let is_all = |job: &Job| matches!(&job.kind, Some(Kind::Source(own)) if own.all && own.except.is_empty() && own.tables.is_empty());
        let source = self.source.as_ref().map(|def| def.id);
        let mut lacking = self
            .database
            .tables()
            .filter(|table| {
                table.def.source == source && !self.captured.covered.contains(&table.def.id)
            })
            .peekable();
        if self.source.as_ref().is_some_and(|def| !is_all(&def.job)) {
            return Some(format!("The source leaves tables or columns out. {REST}"));
        }
        lacking.peek()?;
        let mut names = Vec::from_iter(lacking.map(|table| {
            self.rights.sees(table).map_or("another".into(), |()| table.name().to_string())
        }));
        if names.len() > NAMED_TABLES {
            names.splice(NAMED_TABLES.., ["and more".into()]);
        }
        Some(format!(
            "Some tables did not exist, or were not captured whole at the time: {}. {REST}",
            names.join(", ")
        ))
    }
}
