//! The last commit that changed each table, which the leader keeps in memory.
//!
//! Validation re-reads only the tables that have changed since a transaction's snapshot. The record
//! begins with the leader's reign, so a snapshot from before that is always a conflict.

use std::collections::BTreeMap;

use sillage_log::{Action, Id};
use sillage_proto::Lsn;

use super::draft::Draft;
use crate::state::Catalog;

/// Stands for all users and roles. No object has this id.
const PRINCIPALS: Id = 0;

/// What the commits of one reign have last changed, and when.
pub struct Recency {
    /// Nothing is known of commits up to here.
    pub start: Lsn,
    /// By table.
    rows: BTreeMap<Id, Lsn>,
    /// By table, and by database for anything in it.
    definitions: BTreeMap<Id, Lsn>,
}

impl Recency {
    pub fn since(start: Lsn) -> Recency {
        Recency { start, rows: BTreeMap::new(), definitions: BTreeMap::new() }
    }

    /// Whether a commit after `lsn` has written rows of a table.
    pub fn is_written(&self, table: Id, lsn: Lsn) -> bool {
        self.rows.get(&table).is_some_and(|&last| last > lsn)
    }

    /// Whether a commit after `lsn` has changed a definition.
    pub fn is_redefined(&self, id: Id, lsn: Lsn) -> bool {
        self.definitions.get(&id).is_some_and(|&last| last > lsn)
    }

    /// Follows the commit `lsn`, which was made on top of `catalog`.
    pub fn note(&mut self, draft: &Draft, catalog: &Catalog, lsn: Lsn) {
        self.rows.extend(draft.tables.iter().map(|&table| (table, lsn)));
        for action in &draft.catalog_changes {
            let changed = match action {
                Action::DefineTable(def) => {
                    let parents =
                        def.indexes.iter().filter_map(|index| Some(index.reference?.table));
                    parents.chain([def.id]).collect()
                }
                Action::DropTable(id) => vec![*id],
                Action::CreateInstance(def) => vec![def.table],
                Action::DropInstance(id) => {
                    let instances = catalog.databases().flat_map(|database| database.filtered());
                    instances.filter(|def| def.id == *id).map(|def| def.table).collect()
                }
                Action::DefinePrincipal(_) | Action::DropPrincipal(_) => vec![PRINCIPALS],
                _ => Vec::new(),
            };
            self.definitions.extend(changed.into_iter().chain(draft.database).map(|id| (id, lsn)));
        }
    }
}
