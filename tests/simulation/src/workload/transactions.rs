//! Generates random transactions for the table API. They are aimed at the rows that the model has
//! now, so most take effect, and some lose a race or are refused.

use fastrand::Rng;
use sillage_proto::{
    v1,
    v1::{
        Check, Comparison, Delete, Insert, Operation, RowUpdate, Update, Upsert, check::Condition,
        operation::Kind,
    },
};

use super::schema::{operation, value};
use crate::model::{Database, Row, Table, Value, pick, row_of, to_wire};

pub fn transaction(database: &Database, operations: usize, random: &mut Rng) -> Vec<Operation> {
    let operation = |_| {
        let name = match random.u32(..16) {
            0 => "samples",
            1..4 => "events",
            4..9 => "lines",
            _ => "accounts",
        };
        let table = &*database.tables[name];
        let index = table.def.unique_indexes.first().filter(|_| random.u32(..4) == 0);
        let index = index.map(|index| index.name.clone()).unwrap_or_default();
        operation(Generator { table, name: name.into(), index, random }.operation())
    };
    (0..operations).map(operation).collect()
}

/// Generates one operation on one table.
struct Generator<'a> {
    table: &'a Table,
    name: String,
    index: String,
    random: &'a mut Rng,
}

impl Generator<'_> {
    fn operation(mut self) -> Kind {
        let count = if self.random.u32(..6) == 0 { 6 } else { self.random.usize(1..3) };
        let (table, index) = (self.name.clone(), self.index.clone());
        match self.random.u32(..16) {
            _ if self.table.rows.len() > 14 => self.delete(count),
            0..5 => Kind::Insert(Insert { table, columns: Vec::new(), rows: self.new_rows(count) }),
            5..7 if self.table.has_key() => {
                let rows = (0..count).map(|_| to_wire(&self.row())).collect();
                Kind::Upsert(Upsert { table, columns: Vec::new(), rows, index })
            }
            7..9 => self.delete(count.min(2)),
            9 => self.check(),
            10..12 if self.table.has_key() => self.move_keys(count + 1),
            _ => self.update(count),
        }
    }

    fn row(&mut self) -> Row {
        row_of(&self.table.def.columns.iter().map(|column| value(column, self.random)).collect())
    }

    /// Rows whose keys are most likely free.
    fn new_rows(&mut self, count: usize) -> Vec<v1::Row> {
        let mut table = self.table.clone();
        for _ in 0..2 * count {
            let row = self.row();
            if !table.collides(&row) || self.random.u32(..30) == 0 {
                table.rows.push((row, Default::default()));
            }
        }
        let added = &table.rows[self.table.rows.len()..];
        added.iter().take(count).map(|(row, _)| to_wire(row)).collect()
    }

    /// Distinct rows of the table, and now and then a row that the table may lack.
    fn some_rows(&mut self, count: usize) -> Vec<Row> {
        let mut rows: Vec<_> = self.table.rows.iter().map(|(row, _)| row.clone()).collect();
        rows.sort();
        rows.dedup();
        self.random.shuffle(&mut rows);
        rows.truncate(count);
        if rows.is_empty() || (self.table.has_key() && self.random.u32(..20) == 0) {
            rows.push(self.row());
        }
        rows
    }

    fn key(&self, row: &Row) -> Option<v1::Row> {
        Some(to_wire(&pick(row, &self.table.key(&self.index))))
    }

    fn delete(mut self, count: usize) -> Kind {
        let keys = self.some_rows(count).iter().filter_map(|row| self.key(row)).collect();
        Kind::Delete(Delete { table: self.name, keys, index: self.index })
    }

    fn updating(self, places: &[usize], rows: &[Row], values: Vec<Row>) -> Kind {
        let columns = places.iter().map(|&at| self.table.def.columns[at].name.clone()).collect();
        let update =
            |(row, new): (_, Row)| RowUpdate { key: self.key(row), values: Some(to_wire(&new)) };
        let rows = rows.iter().zip(values).map(update).collect();
        Kind::Update(Update { table: self.name, columns, rows, index: self.index })
    }

    fn update(mut self, count: usize) -> Kind {
        let columns = self.table.def.columns.len();
        let least = if self.random.u32(..8) == 0 { 0 } else { self.table.def.primary_key.len() };
        let from = self.random.usize(least..columns);
        let places: Vec<_> = (from..=self.random.usize(from..columns)).collect();
        let rows = self.some_rows(count);
        let mut values: Vec<_> = rows.iter().map(|_| pick(&self.row(), &places)).collect();
        if self.random.u32(..40) == 0 {
            values[0] = vec![Value::Null; places.len()].into();
        }
        self.updating(&places, &rows, values)
    }

    /// Each row takes the key of the next. The last takes that of the first, or a new one.
    fn move_keys(mut self, count: usize) -> Kind {
        let index = self.table.def.unique_indexes.first().filter(|_| self.random.bool());
        let places = self.table.key(index.map_or("", |index| &index.name));
        let rows = self.some_rows(count);
        let last = if self.random.bool() { rows[0].clone() } else { self.row() };
        let values = rows[1..].iter().chain([&last]).map(|row| pick(row, &places)).collect();
        self.updating(&places, &rows, values)
    }

    fn check(mut self) -> Kind {
        let row = self.some_rows(1).remove(0);
        let known = self.table.rows.iter().find(|(other, _)| *other == row);
        let column = self.table.def.columns.iter().find(|column| column.name == "n");
        let condition = match (self.random.u32(..3), known, column) {
            (0, Some((_, lsn)), _) if self.table.has_key() => Condition::Lsn(lsn.to_string()),
            (1, _, Some(column)) => Condition::Compare(Comparison {
                column: column.name.clone(),
                operator: self.random.i32(1..=6),
                value: Some(value(column, self.random)),
            }),
            _ => Condition::Exists(self.random.u32(..4) > 0),
        };
        let (key, condition) = (self.key(&row), Some(condition));
        Kind::Check(Check { table: self.name, key, index: self.index, condition })
    }
}
