//! The model's database: lists of rows, searched one by one, and cheap to copy whole.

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

use super::{Change, Field, Principal, Row, Value, pick};

const DAY: Micros = 24 * 60 * crate::sim::MINUTE;

#[derive(Clone, Default)]
pub struct Database {
    pub tables: BTreeMap<Rc<str>, Rc<Table>>,
    /// Oldest first.
    pub instances: Vec<Rc<Instance>>,
    pub consumers: BTreeMap<Rc<str>, Rc<Consumer>>,
    /// The age and the hold, by instance. Those of the database have no name.
    pub retentions: BTreeMap<Rc<str>, (Micros, Micros)>,
    /// Cleanup has removed each instance's changes up to here.
    pub cuts: BTreeMap<Rc<str>, Lsn>,
    pub timeline_cut: Lsn,
    /// The commit that stopped the capture job.
    pub stopped_at: Option<Lsn>,
    /// Users and roles, but for the administrator.
    pub principals: Rc<BTreeMap<String, Principal>>,
    pub source: Source,
}

#[derive(Clone, Copy, Default)]
pub struct Source {
    /// The commit that last claimed it.
    pub run: Lsn,
    /// The last upstream transaction that the mirror holds.
    pub position: u64,
}

pub fn position_of(stored: &[u8]) -> u64 {
    stored.try_into().map_or(0, u64::from_be_bytes)
}

/// Every default of the workload is an integer.
pub fn default_of(column: &Column) -> Value {
    column.default_expression.parse().map_or(Value::Null, Value::Integer)
}

#[derive(Clone)]
pub struct Table {
    pub def: Rc<CreateTable>,
    /// Each with the commit that last changed it.
    pub rows: Vec<(Row, Lsn)>,
    pub fields: Rc<[Field]>,
    /// The id of the last column that it got.
    pub last_column: u32,
    pub triggers: BTreeSet<String>,
    pub is_mirror: bool,
}

pub struct Instance {
    pub name: Rc<str>,
    pub table: Rc<str>,
    /// Places in the table's rows, which no change of the table moves. `None` means all.
    pub columns: Option<Vec<usize>>,
    /// Places in the captured rows.
    pub key: Vec<usize>,
    pub start: Lsn,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Consumer {
    pub position: Position,
    pub lease: Option<Lsn>,
}

impl Instance {
    /// What it captures of a row, or of a table's fields.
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

    pub fn has_removed(&self, change: &Change) -> bool {
        self.cuts.get(&change.instance).is_some_and(|cut| change.origin.lsn <= *cut)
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
        let field = |(id, column): (u32, &Column)| Field {
            id,
            name: column.name.clone(),
            fill: Value::Null,
        };
        let (fields, last_column) =
            ((1..).zip(&def.columns).map(field).collect(), def.columns.len() as u32);
        let (rows, triggers) = Default::default();
        Table { def: Rc::new(def.clone()), rows, fields, last_column, triggers, is_mirror }
    }

    pub fn place(&self, name: &str) -> Result<usize, Reason> {
        self.def.columns.iter().position(|column| column.name == name).ok_or(Reason::UnknownColumn)
    }

    /// No names mean all columns.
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
