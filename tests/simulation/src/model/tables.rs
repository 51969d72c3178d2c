//! The model's database: lists of rows, searched one by one, and cheap to copy whole.

use std::{collections::BTreeMap, rc::Rc};

use sillage_capture::{Position, time::Micros};
use sillage_proto::{Lsn, v1::CreateTable};

use super::{Change, Row, Value, pick};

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
}

#[derive(Clone)]
pub struct Table {
    pub def: Rc<CreateTable>,
    /// Each with the commit that last changed it.
    pub rows: Vec<(Row, Lsn)>,
}

pub struct Instance {
    pub name: Rc<str>,
    pub table: Rc<str>,
    /// Places in the table's rows.
    pub columns: Vec<usize>,
    /// Places in the captured rows.
    pub key: Vec<usize>,
    pub start: Lsn,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Consumer {
    pub position: Position,
    pub lease: Option<Lsn>,
}

impl Database {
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

    /// The table as an instance sees it, sorted.
    pub fn captured(&self, instance: &Instance) -> Vec<Row> {
        let rows = self.tables.get(&instance.table).into_iter().flat_map(|table| &table.rows);
        let mut rows: Vec<_> = rows.map(|(row, _)| pick(row, &instance.columns)).collect();
        rows.sort();
        rows
    }
}

impl Table {
    /// No names mean all columns.
    pub fn places(&self, names: &[String]) -> Vec<usize> {
        let place = |name: &String| self.def.columns.iter().position(|column| column.name == *name);
        match names {
            [] => (0..self.def.columns.len()).collect(),
            _ => names.iter().map(|name| place(name).expect("the column exists")).collect(),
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
