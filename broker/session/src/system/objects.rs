//! The objects that one user may see in `pg_catalog`, each under its number (OID).
//!
//! A number follows from the object's id, so it lasts as long as the object does. That of a check constraint or a
//! trigger follows from its place in its table, and that of a schema from its name.

use std::{collections::BTreeMap, sync::Arc};

use sillage_core::state::{Database, Rights, Table};
use sillage_log::{Id, Reference, ViewDef};
use sillage_proto::{
    name::{TableName, fold, matches},
    v1::Privilege,
};
use sillage_sql::syntax::{Name, quote_ident};

use super::rows::schema_id;

pub type Oid = i64;

/// The number of the schema `pg_catalog`.
pub const CATALOG: Oid = 11;

/// Each id has three numbers: its object's, and two for what belongs to that.
pub fn oid(id: Id) -> Oid {
    16_384 + 3 * Oid::from(id)
}

/// A table has room for 64 check constraints, 64 triggers and a primary key.
fn part_oid(table: &Table, part: usize) -> Oid {
    (1 << 30) + 129 * Oid::from(table.def.id) + part as Oid
}

/// "admin" gets the number of PostgreSQL's first user, and the two built-in roles those below.
pub fn role_oid(id: Id) -> Oid {
    id.wrapping_add(10).into()
}

/// A row of `pg_class`.
pub struct Class {
    pub schema: String,
    pub name: String,
    pub owner: Id,
    pub kind: Kind,
}

pub enum Kind {
    Table(Arc<Table>),
    View(Arc<ViewDef>),
    Index {
        table: Arc<Table>,
        columns: Vec<u32>,
        is_unique: bool,
        is_primary: bool,
    },
    /// The counter of the identity column at this place.
    Sequence(Arc<Table>, usize),
}

/// A row of `pg_constraint`.
pub struct Constraint {
    pub table: Arc<Table>,
    pub name: String,
    pub columns: Vec<u32>,
    /// The index that enforces it. For a foreign key, that of the parent.
    pub index: Oid,
    pub rule: Rule,
}

pub enum Rule {
    Primary,
    Unique,
    Check(String),
    Foreign(Reference),
}

#[derive(Default)]
pub struct Objects {
    /// The number and the name of each schema, by folded name.
    pub schemas: BTreeMap<String, (Oid, String)>,
    pub classes: BTreeMap<Oid, Class>,
    pub constraints: BTreeMap<Oid, Constraint>,
    /// Each trigger's table, and its place there.
    pub triggers: BTreeMap<Oid, (Arc<Table>, usize)>,
    /// The schemas of `search_path` that exist.
    pub path: Vec<String>,
    /// The classes, by folded schema and name. A table or a view wins over an index of its name.
    names: BTreeMap<(String, String), Oid>,
}

impl Objects {
    pub fn new(database: &Database, rights: &Rights, mut path: Vec<String>) -> Objects {
        path.retain(|schema| database.has_schema(schema));
        let (mut objects, mut numbered) = (Objects { path, ..Objects::default() }, BTreeMap::new());
        for name in database.schemas.values() {
            let free =
                ((1 << 29) + schema_id(name) % (1 << 28)..).find(|oid| !numbered.contains_key(oid));
            numbered.insert(free.unwrap_or_default(), name.clone());
        }
        numbered.insert(CATALOG, "pg_catalog".into());
        objects.schemas =
            numbered.into_iter().map(|(oid, name)| (fold(&name), (oid, name))).collect();
        let sees = |table: &&Arc<Table>| rights.sees(table).is_ok();
        for table in database.tables().filter(sees) {
            objects.add_table(table, |parent| database.table_by_id(parent).filter(sees).is_some());
        }
        for def in database.views().filter(|def| rights.on_view(Privilege::Select, def).is_ok()) {
            let (schema, name) = (def.view.schema.clone(), def.view.name.clone());
            objects.add(
                oid(def.id),
                Class { schema, name, owner: def.owner, kind: Kind::View(def.clone()) },
            );
        }
        objects
    }

    fn add(&mut self, oid: Oid, class: Class) {
        let known = self.names.entry((fold(&class.schema), fold(&class.name))).or_insert(oid);
        if matches!(class.kind, Kind::Table(_) | Kind::View(_)) {
            *known = oid;
        }
        self.classes.insert(oid, class);
    }

    fn add_table(&mut self, table: &Arc<Table>, sees: impl Fn(Id) -> bool) {
        let (def, own) = (&table.def, oid(table.def.id));
        let class = |name: &str, kind| Class {
            schema: def.schema.clone(),
            name: name.into(),
            owner: def.owner,
            kind,
        };
        let index = |columns: &[u32], is_unique, is_primary| Kind::Index {
            table: table.clone(),
            columns: columns.into(),
            is_unique,
            is_primary,
        };
        let constraint = |name: &str, columns: &[u32], index, rule| Constraint {
            table: table.clone(),
            name: name.into(),
            columns: columns.into(),
            index,
            rule,
        };
        self.add(own, class(&def.name, Kind::Table(table.clone())));
        if !def.primary_key.is_empty() {
            self.add(own + 1, class(&def.primary_key_name, index(&def.primary_key, true, true)));
            self.constraints.insert(
                part_oid(table, 128),
                constraint(&def.primary_key_name, &def.primary_key, own + 1, Rule::Primary),
            );
        }
        if let Some((place, _)) = table.identity() {
            let name = format!("{}_{}_seq", def.name, def.columns[place].name);
            self.add(own + 2, class(&name, Kind::Sequence(table.clone(), place)));
        }
        for each in def.indexes.iter().filter(|each| !each.is_link) {
            let rule = match each.reference {
                Some(to) => sees(to.table)
                    .then(|| (to.index.map_or(oid(to.table) + 1, oid), Rule::Foreign(to))),
                None => {
                    self.add(
                        oid(each.id),
                        class(&each.name, index(&each.columns, !each.shared, false)),
                    );
                    (!each.shared).then_some((oid(each.id), Rule::Unique))
                }
            };
            self.constraints.extend(rule.map(|(index, rule)| {
                (oid(each.id) + 1, constraint(&each.name, &each.columns, index, rule))
            }));
        }
        for (place, check) in def.checks.iter().enumerate() {
            self.constraints.insert(
                part_oid(table, place),
                constraint(&check.name, &[], 0, Rule::Check(check.condition.clone())),
            );
        }
        self.triggers.extend(
            (0..def.triggers.len())
                .map(|place| (part_oid(table, 64 + place), (table.clone(), place))),
        );
    }

    pub fn schema_oid(&self, name: &str) -> Option<Oid> {
        self.schemas.get(&fold(name)).map(|(oid, _)| *oid)
    }

    /// The class that a name means under the search path.
    pub fn find(&self, name: &Name) -> Option<Oid> {
        let schemas = name.schema.as_ref().map_or(&self.path[..], std::slice::from_ref);
        schemas.iter().find_map(|schema| self.names.get(&(fold(schema), fold(&name.name)))).copied()
    }

    /// Whether the class's name alone means a class of its schema.
    pub fn is_on_path(&self, class: &Class) -> bool {
        let found = self.find(&Name::bare(&class.name)).and_then(|oid| self.classes.get(&oid));
        found.is_some_and(|found| matches(&found.schema, &class.schema))
    }

    /// A class's name, with its schema unless the search path finds it.
    pub fn short_name(&self, oid: Oid) -> Option<String> {
        let class = self.classes.get(&oid)?;
        Some(if self.is_on_path(class) {
            quote_ident(&class.name)
        } else {
            full_name(&TableName::new(&class.schema, &class.name))
        })
    }

    /// The table and the columns of an index.
    pub fn key(&self, index: Oid) -> Option<(&Table, &[u32])> {
        match &self.classes.get(&index)?.kind {
            Kind::Index { table, columns, .. } => Some((table, columns)),
            _ => None,
        }
    }
}

pub fn full_name(name: &TableName) -> String {
    format!("{}.{}", quote_ident(&name.schema), quote_ident(&name.table))
}
