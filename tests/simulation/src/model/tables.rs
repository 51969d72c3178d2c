//! The model's database. A table is a plain list of rows that is searched linearly, and all parts
//! are shared by `Rc`, so the ledger can keep a copy of the database for every commit.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use sillage_capture::Position;
use sillage_log::time::Micros;
use sillage_proto::{
    Lsn, Reason,
    v1::{Column, CreateTable},
};

use super::{Field, Principal, Row, Value, pick, reshape, sql::PARENT};

const DAY: Micros = 24 * 60 * crate::env::MINUTE;

/// An instance that is enabled and disabled while the others are read.
pub const PASSING_INSTANCE: &str = "passing";

#[derive(Clone, Default)]
pub struct Database {
    pub tables: BTreeMap<Rc<str>, Rc<Table>>,
    /// Oldest first.
    pub instances: Vec<Rc<Instance>>,
    pub consumers: BTreeMap<Rc<str>, Rc<Consumer>>,
    /// The maximum age and the maximum hold, by instance. The database's own have an empty name.
    pub retentions: BTreeMap<Rc<str>, (Micros, Micros)>,
    /// For each instance, the LSN up to which cleanup has removed its changes.
    pub cuts: BTreeMap<Rc<str>, Lsn>,
    /// The LSN up to which cleanup has removed commit times.
    pub timeline_cut: Lsn,
    /// The commit that stopped the capture job, while it is stopped.
    pub stopped_at: Option<Lsn>,
    /// Users and roles, but for the administrator.
    pub principals: Rc<BTreeMap<String, Principal>>,
    pub source: SourceState,
}

/// What the cluster should have stored of the source.
#[derive(Clone, Copy, Default)]
pub struct SourceState {
    /// The commit that last claimed the source.
    pub run: Lsn,
    /// The last upstream transaction that the mirror holds.
    pub position: u64,
}

/// The name of the workload's only source.
pub const SOURCE: &str = "upstream";

/// Decodes a source's position, which is the number of an upstream transaction.
pub fn position_of(stored: &[u8]) -> u64 {
    stored.try_into().map_or(0, u64::from_be_bytes)
}

/// A column's default. Every default of the workload is an integer.
pub fn default_of(column: &Column) -> Value {
    column.default_expression.parse().map_or(Value::Null, Value::Integer)
}

#[derive(Clone)]
pub struct Table {
    pub def: Rc<CreateTable>,
    /// Each row, with the commit that last changed it.
    pub rows: Vec<(Row, Lsn)>,
    pub fields: Rc<[Field]>,
    /// The id of the last column that was added.
    pub last_column: u32,
    pub triggers: BTreeSet<String>,
    pub is_mirror: bool,
}

pub struct Instance {
    pub name: Rc<str>,
    pub table: Rc<str>,
    /// The places of the captured columns in the table's rows, which no change of the table moves.
    /// `None` means all columns.
    pub columns: Option<Vec<usize>>,
    /// The places of the key's columns in the captured rows.
    pub key: Vec<usize>,
    pub start: Lsn,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Consumer {
    pub position: Position,
    pub lease: Option<Lsn>,
}

impl Instance {
    /// The captured part of a row, or of a table's fields.
    pub fn project<T: Clone>(&self, all: &Rc<[T]>) -> Rc<[T]> {
        self.columns.as_ref().map_or_else(|| all.clone(), |places| pick(all, places))
    }
}

impl Database {
    /// The tables that foreign keys and triggers tie together.
    pub const LINKED: [&str; 5] = ["teams", "players", "shirts", "shifts", "history"];

    pub fn instance(&self, name: &str) -> Option<&Rc<Instance>> {
        self.instances.iter().find(|instance| *instance.name == *name)
    }

    pub fn retention(&self, instance: &str) -> (Micros, Micros) {
        let set = self.retentions.get(instance).or(self.retentions.get(""));
        set.copied().unwrap_or((3 * DAY, 4 * DAY))
    }

    pub fn has_orphans(&self) -> bool {
        self.tables.values().any(|child| {
            child.def.foreign_keys.iter().any(|key| {
                let parents = &self.tables[key.parent_table.as_str()];
                let mut wanted = child.rows.iter().map(|(row, _)| &row[PARENT..=PARENT]);
                wanted.any(|id| id != [Value::Null] && parents.find("", id).is_none())
            })
        })
    }

    /// The rows that pass `test`, sorted, each with its place.
    pub fn found(&self, table: &str, test: impl Fn(&Row) -> bool) -> Vec<(Row, usize)> {
        let rows = self.tables[table].rows.iter().map(|(row, _)| row.clone()).zip(0..);
        let mut found = Vec::from_iter(rows.filter(|(row, _)| test(row)));
        found.sort();
        found
    }

    pub fn fields(&self, instance: &Instance) -> Rc<[Field]> {
        let table = self.tables.get(&instance.table);
        table.map(|table| instance.project(&table.fields)).unwrap_or_default()
    }

    /// The table as an instance sees it, sorted.
    pub fn captured(&self, instance: &Instance) -> Vec<Row> {
        let rows = self.tables.get(&instance.table).into_iter().flat_map(|table| &table.rows);
        let mut rows: Vec<_> = rows.map(|(row, _)| instance.project(row)).collect();
        rows.sort();
        rows
    }
}

impl Table {
    pub fn new(def: &CreateTable, is_mirror: bool) -> Table {
        let names = def.columns.iter().map(|column| column.name.clone());
        let fields =
            (1..).zip(names).map(|(id, name)| Field { id, name, fill: Value::Null }).collect();
        let last_column = def.columns.len() as u32;
        let (rows, triggers) = Default::default();
        Table { def: Rc::new(def.clone()), rows, fields, last_column, triggers, is_mirror }
    }

    /// Edits the columns, and rewrites every row to match.
    pub fn reshape(&mut self, change: impl FnOnce(&mut Vec<Field>)) {
        let mut fields = self.fields.to_vec();
        change(&mut fields);
        self.rows.iter_mut().for_each(|(row, _)| *row = reshape(row, &self.fields, &fields));
        self.fields = fields.into();
    }

    pub fn place(&self, name: &str) -> Result<usize, Reason> {
        self.def.columns.iter().position(|column| column.name == name).ok_or(Reason::UnknownColumn)
    }

    /// The places of the named columns, or of all columns if none is named.
    pub fn places(&self, names: &[String]) -> Vec<usize> {
        match names {
            [] => (0..self.def.columns.len()).collect(),
            _ => names.iter().map(|name| self.place(name).expect("the column exists")).collect(),
        }
    }

    pub fn has_key(&self) -> bool {
        !self.def.primary_key.is_empty()
    }

    /// The columns of a unique index or, with no name, of the primary key or the whole row.
    pub fn key(&self, index: &str) -> Vec<usize> {
        let index = self.def.unique_indexes.iter().find(|other| other.name == index);
        self.places(index.map_or(&self.def.primary_key, |index| &index.columns))
    }

    pub fn find(&self, index: &str, key: &[Value]) -> Option<usize> {
        if !index.is_empty() && key.contains(&Value::Null) {
            return None;
        }
        let places = self.key(index);
        self.rows.iter().position(|(row, _)| places.iter().map(|&place| &row[place]).eq(key))
    }

    /// Whether `row` would share a key with a row of the table.
    pub fn collides(&self, row: &[Value]) -> bool {
        let indexes = self.def.unique_indexes.iter().map(|index| index.name.as_str());
        let mut keys = indexes.chain(self.has_key().then_some(""));
        keys.any(|index| self.find(index, &pick(row, &self.key(index))).is_some())
    }

    pub fn lacks_value(&self, row: &[Value]) -> bool {
        let mut columns = self.def.columns.iter().zip(row);
        columns.any(|(column, value)| column.not_null && *value == Value::Null)
    }

    /// By primary key, or by the whole row.
    pub fn sorted(&self) -> Vec<(Row, Lsn)> {
        let (mut rows, key) = (self.rows.clone(), self.key(""));
        rows.sort_by_cached_key(|(row, _)| pick(row, &key));
        rows
    }
}
