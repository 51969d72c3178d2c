//! Commits a transaction that was worked out on a snapshot, if all that it rests on still holds: the
//! rows that it read, the definitions of their tables, and its user's rights.

use std::collections::BTreeMap;

use sillage_log::{Action, Id, Rows};
use sillage_proto::{Error, Lsn};
use sillage_storage::fault::Result;

use super::{Draft, Evaluation, locks::Lock, reads::conflict};
use crate::{
    Prepared,
    sql::messages::{Basis, Claim},
    state::Catalog,
};

/// Stands for all users and roles. No object has this id.
const PRINCIPALS: Id = 0;

/// What the commits of one reign have last changed, and when.
pub struct Recency {
    /// Nothing is known of commits up to here.
    start: Lsn,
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
                Action::DefineTable(def) => def
                    .indexes
                    .iter()
                    .filter_map(|index| Some(index.reference?.table))
                    .chain([def.id])
                    .collect(),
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

impl Evaluation<'_> {
    pub(super) fn replay(&mut self, Prepared { basis, effects }: Prepared) -> Result<()> {
        if let Some(basis) = basis {
            self.draft.keeps_id = basis.keeps_id;
            basis.exclusive.iter().try_for_each(|claim| self.lock(claim.clone()))?;
            basis.shared.iter().try_for_each(|claim| match claim.table() {
                Some(table) => self.read_table_since(table, basis.snapshot.lsn()),
                None => self.share(claim.clone()),
            })?;
            self.check_basis(&basis)?;
            // A commit of many parts checks again at its end what it has not locked.
            basis.whole.iter().for_each(|&table| self.note_whole_read(table));
            basis
                .reads
                .iter()
                .for_each(|read| self.note_read(&read.from, &read.to, read.count as usize));
            for passed in basis.passed {
                // The transaction can have dropped the identity since.
                if self
                    .database()?
                    .table_by_id(passed.table)
                    .is_some_and(|table| table.identity().is_some())
                {
                    self.reserve(passed)?;
                }
            }
        }
        for effect in effects {
            match effect.action.ok_or_else(|| {
                Error::invalid("the leader runs an older release; upgrade every node")
            })? {
                Action::Rows(Rows { table, version, changes, hidden }) => {
                    self.check_disk()?;
                    changes
                        .into_iter()
                        .for_each(|change| self.draft.change_row(table, version, hidden, change));
                }
                Action::Cells(cells) => cells
                    .cells
                    .into_iter()
                    .for_each(|cell| self.draft.set_cell(cell.key, cell.value)),
                action => {
                    if let Action::CreateInstance(def) = &action {
                        self.check_filegroup(&def.filegroup)?;
                    }
                    self.draft.effect(action);
                }
            }
        }
        self.draft.unjudged = 0;
        Ok(self.draft.make_room(0)?)
    }

    /// Checks that nothing has changed under a transaction.
    fn check_basis(&mut self, basis: &Basis) -> Result<()> {
        let (database, snapshot) = (self.database()?, basis.snapshot.lsn());
        let recency = self.leader.map(|leader| leader.recency);
        let recency = recency.filter(|recency| recency.start <= snapshot);
        let recency = recency.ok_or_else(|| conflict("the leader changed"))?;
        let is_redefined = |claim: &Claim| {
            [Lock::Table(claim.id), Lock::Principals].map(Claim::from).contains(claim)
                && recency.is_redefined(claim.id, snapshot)
        };
        if database.id != basis.database
            || self.rights.mark() != basis.rights
            || (basis.changes_catalog && recency.is_redefined(database.id, snapshot))
            || basis.shared.iter().chain(&basis.exclusive).any(is_redefined)
        {
            return Err(conflict("another commit changed a definition or a privilege").into());
        }
        self.check_unchanged(&basis.reads, &basis.whole, |_| snapshot)
    }
}
