//! The definitions of the tables, as of one place in the log.
//!
//! By default the log does not name a row's columns, and the catalog knows only the present. So the
//! definitions are kept here, and each `statement` of the log is applied to them. Whatever that does not
//! understand leaves the table *in doubt*, and no row is read by it. The `catalog` is the judge: its
//! definition replaces one that is in doubt or differs, once the stream has caught up.
//!
//! Only some databases are kept: the URL's, those of the listed tables, and those that cascade into these.

mod alter;
pub mod catalog;
mod clause;
pub mod collations;
mod column;
pub mod shape;
pub mod statement;
pub mod table;
#[cfg(test)]
mod tests;
pub mod tokens;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use prost::Message;
use sillage_proto::Result;
use sillage_source::{Link, Matching, Unlogged, decode};

pub use self::clause::Name;
use self::{
    collations::matching,
    table::{Reference, Table},
};

/// The number that the databases are kept under.
const DATABASES: u32 = 0;
/// How the tables of gh-ost and pt-online-schema-change end.
const SCRATCH: [&str; 6] = ["_gho", "_ghc", "_ghk", "_del", "_new", "_old"];

/// This is a stored format.
#[derive(Clone, PartialEq, Message)]
struct Databases {
    /// The collation of each.
    #[prost(btree_map = "string, string", tag = "1")]
    all: BTreeMap<String, String>,
}

#[derive(Clone, Default)]
pub struct Schema {
    /// The server's `lower_case_table_names`.
    pub casing: u8,
    databases: Databases,
    tables: BTreeMap<Name, Arc<Table>>,
    /// The same, by id.
    by_id: BTreeMap<u64, Arc<Table>>,
    last_number: u32,
    changes: Changes,
}

/// What has changed since the changes were last taken.
#[derive(Clone, Default)]
pub struct Changes {
    /// By id. `None` is a table that has gone.
    pub tables: BTreeMap<u64, Option<Arc<Table>>>,
    /// As [`Event::Keep`](sillage_source::Event).
    pub kept: BTreeMap<u32, Bytes>,
    pub unlogged: Vec<(Option<u64>, Unlogged, String)>,
    pub truncated: Vec<u64>,
}

impl Schema {
    pub fn recall(kept: &BTreeMap<u32, Bytes>, casing: u8) -> Result<Schema> {
        let mut schema = Schema { casing, ..Schema::default() };
        for (&number, bytes) in kept {
            if number == DATABASES {
                schema.databases = decode(bytes)?;
            } else {
                let table = Arc::new(decode::<Table>(bytes)?);
                schema.by_id.insert(table.id, table.clone());
                schema.tables.insert(schema.key(&table.database, &table.name), table);
                schema.last_number = number;
            }
        }
        Ok(schema)
    }

    fn fold(&self, name: &str) -> String {
        if self.casing == 0 { name.into() } else { name.to_lowercase() }
    }

    /// A name as the server stores it.
    pub fn stored(&self, name: &str) -> String {
        if self.casing == 1 { name.to_lowercase() } else { name.into() }
    }

    fn key(&self, database: &str, table: &str) -> Name {
        (self.fold(database), self.fold(table))
    }

    pub fn get(&self, database: &str, table: &str) -> Option<&Arc<Table>> {
        self.tables.get(&self.key(database, table))
    }

    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values()
    }

    pub fn by_id(&self, id: u64) -> Option<&Arc<Table>> {
        self.by_id.get(&id)
    }

    /// The collation of a database, if it is one that is kept.
    pub fn database(&self, name: &str) -> Option<&String> {
        self.databases.all.get(&self.fold(name))
    }

    pub fn set_database(&mut self, name: &str, collation: String) {
        if self.databases.all.insert(self.fold(name), collation.clone()) != Some(collation) {
            self.changes.kept.insert(DATABASES, self.databases.encode_to_vec().into());
        }
    }

    /// Stores a table under its name, in place of any other. One with no id is new.
    pub fn put(&mut self, mut table: Table) -> u64 {
        if table.id == 0 {
            self.last_number += 1;
            (table.id, table.number) = (fastrand::u64(1..1 << 63), self.last_number);
        }
        (table.database, table.name) = (self.stored(&table.database), self.stored(&table.name));
        let (key, id) = (self.key(&table.database, &table.name), table.id);
        if self.tables.get(&key).is_none_or(|old| old.id != id) {
            self.remove(&table.database, &table.name);
            table.is_scratch = self.is_scratch(&key);
        }
        self.changes.kept.insert(table.number, table.encode_to_vec().into());
        let table = Arc::new(table);
        self.changes.tables.insert(id, Some(table.clone()));
        self.by_id.insert(id, table.clone());
        self.tables.insert(key, table);
        id
    }

    pub fn remove(&mut self, database: &str, table: &str) -> Option<Arc<Table>> {
        let table = self.tables.remove(&self.key(database, table))?;
        self.by_id.remove(&table.id);
        self.changes.tables.insert(table.id, None);
        self.changes.kept.insert(table.number, Bytes::new());
        Some(table)
    }

    /// Whether a name is one that a tool has made of another table's, which can be renamed just then.
    fn is_scratch(&self, (database, name): &Name) -> bool {
        let stem = |name: &str| {
            let stem = SCRATCH.iter().find_map(|end| name.strip_suffix(end))?.strip_prefix('_')?;
            let untimed = stem
                .rsplit_once('_')
                .filter(|own| own.1.len() == 14 && own.1.parse::<u64>().is_ok());
            Some(untimed.map_or(stem, |own| own.0).trim_start_matches('_').to_owned())
        };
        let Some(own) = stem(name) else { return false };
        // A name is cut to 64 characters.
        let is_origin = |other: &str| {
            other.trim_start_matches('_') == own || (name.len() >= 64 && other.starts_with(&own))
        };
        let others = self.tables.iter().filter(|(other, _)| other.0 == *database);
        others.into_iter().any(|((_, other), table)| {
            is_origin(other) || (table.is_scratch && stem(other).as_ref() == Some(&own))
        })
    }

    /// Puts a table in doubt, and has it healed. One that is not known gets its name.
    pub fn doubt(&mut self, database: &str, name: &str, cause: &str) {
        let known = self.get(database, name).map(|table| (**table).clone());
        let named = || Table { database: database.into(), name: name.into(), ..Table::default() };
        if self.database(database).is_some() {
            let id = self.put(Table { doubt: cause.into(), ..known.unwrap_or_else(named) });
            self.unlogged(Some(id), Unlogged::Rewritten, cause);
        }
    }

    pub fn unlogged(&mut self, table: Option<u64>, kind: Unlogged, cause: &str) {
        self.changes.unlogged.push((table, kind, cause.into()));
    }

    pub fn take_changes(&mut self) -> Option<Changes> {
        let Changes { kept, unlogged, truncated, .. } = &self.changes;
        let has_any = !(kept.is_empty() && unlogged.is_empty() && truncated.is_empty());
        has_any.then(|| std::mem::take(&mut self.changes))
    }

    /// A copy that has no changes of its own.
    pub fn snapshot(&self) -> Arc<Schema> {
        let Schema { casing, last_number, .. } = *self;
        let (databases, tables, by_id) =
            (self.databases.clone(), self.tables.clone(), self.by_id.clone());
        Arc::new(Schema {
            casing,
            databases,
            tables,
            by_id,
            last_number,
            changes: Changes::default(),
        })
    }

    /// The ids of the tables that a delete, or else an update, of a table's row may cascade to.
    pub fn reached_from(&self, parent: &Name, is_delete: bool) -> Vec<u64> {
        let (mut reached, mut open) =
            (Vec::new(), vec![(self.key(&parent.0, &parent.1), is_delete)]);
        while let Some((parent, is_delete)) = open.pop() {
            let acts = |own: &Reference| {
                let is_acted_on = own.on_update != 0 && !is_delete || own.acts() && is_delete;
                is_acted_on && self.key(&own.database, &own.table) == parent
            };
            for (name, table) in self.tables.iter().filter(|own| own.1.references.iter().any(acts))
            {
                if !reached.contains(&table.id) {
                    reached.push(table.id);
                    open.push((name.clone(), is_delete));
                }
            }
        }
        reached
    }

    /// The foreign keys that act, in the order of their parents' ids.
    pub fn links(&self) -> Arc<[Link]> {
        let mut links = Vec::new();
        for child in self.tables() {
            for reference in child.references.iter().filter(|own| own.acts()) {
                let Some(parent) = self.get(&reference.database, &reference.table) else {
                    continue;
                };
                let named = reference.referred.iter().map(|name| Some(parent.named(name)?.id));
                let named = named.collect::<Option<Vec<_>>>();
                let referred =
                    named.map(|ids| if ids.is_empty() { parent.key.clone() } else { ids });
                links.extend(referred.map(|referred| Link {
                    matching: link_matching(child, &reference.columns, parent, &referred),
                    child: child.id,
                    columns: reference.columns.clone(),
                    parent: parent.id,
                    referred,
                    on_delete: reference.on_delete(),
                    on_update: reference.on_update(),
                }));
            }
        }
        links.sort_by_key(|link| link.parent);
        links.into()
    }
}

/// InnoDB matches an `ENUM` or a `SET` by its number, whatever the labels.
fn link_matching(child: &Table, columns: &[i32], parent: &Table, referred: &[i32]) -> Matching {
    let pairs =
        columns.iter().zip(referred).filter_map(|(a, b)| child.column(*a).zip(parent.column(*b)));
    let each = pairs.filter_map(|(own, theirs)| match &*own.collation {
        _ if own.labels != theirs.labels => Some(Matching::Other),
        collation => (!collation.is_empty() && own.labels.is_empty()).then(|| matching(collation)),
    });
    each.max().unwrap_or(Matching::Exact)
}
