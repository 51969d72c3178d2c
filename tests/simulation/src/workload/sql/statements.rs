//! Generates random SQL transactions. Tables have about ten keys, so one transaction often writes
//! what another reads.

use fastrand::Rng;

use crate::model::{
    Database, Row, Table, Value,
    sql::{Assign, COLUMNS, ID, N, PARENT, Rows, Shape, Statement},
};

const KEYS: i64 = 10;

/// Unless it is `by_admin`, a transaction names only columns that are never dropped, so that it
/// cannot be refused both for a column and for a privilege.
pub fn transaction(database: &Database, by_admin: bool, random: &mut Rng) -> Vec<Statement> {
    let (reads, writes) = match random.u32(..8) {
        0 => (random.usize(2..4), 0),
        1..4 => (0, 1),
        _ => (random.usize(1..3), random.usize(1..3)),
    };
    let statement = |n| {
        let is_read = n < reads;
        let name = match random.u32(..24) {
            0 => "mirror",
            1 if is_read => "mirror",
            1..4 => "history",
            4..9 => "teams",
            9..15 => "players",
            15..19 => "shirts",
            _ => "shifts",
        };
        let mut generator =
            Generator { database, name, table: &database.tables[name], by_admin, random };
        if is_read { generator.read() } else { generator.write() }
    };
    let mut statements = Vec::from_iter((0..reads + writes).map(statement));
    // Some read their own writes.
    if random.u32(..3) == 0 {
        random.shuffle(&mut statements);
    }
    statements
}

/// Generates one statement on one table.
struct Generator<'a> {
    database: &'a Database,
    name: &'static str,
    table: &'a Table,
    by_admin: bool,
    random: &'a mut Rng,
}

impl Generator<'_> {
    fn read(&mut self) -> Statement {
        let shape = match self.random.u32(..4) {
            0 => Shape::Count,
            1 if self.table.has_key() => Shape::First(self.random.usize(1..4)),
            _ => Shape::All,
        };
        let (place, width) = (self.random.usize(..=N), self.random.i64(0..4));
        let rows = self.rows(place, width);
        Statement::Select(Rows { within: rows.within.filter(|_| width < 3), ..rows }, shape)
    }

    fn write(&mut self) -> Statement {
        let rows = match self.random.u32(..8) {
            0 => self.rows(PARENT, 0),
            1 => self.rows(N, 0),
            2 | 3 => self.rows(ID, 2),
            _ => self.rows(ID, 0),
        };
        let update = |place: usize, assign| Statement::Update(rows, COLUMNS[place].into(), assign);
        let added = &self.table.def.columns[COLUMNS.len()..];
        match self.random.u32(..16) {
            _ if self.table.rows.len() > KEYS as usize => Statement::Delete(self.rows(ID, 3)),
            _ if self.table.rows.len() < 4 => self.insert(),
            0..3 => self.insert(),
            3..6 => Statement::Delete(rows),
            6 => update(ID, Assign::Add([-1, 1][self.random.usize(..2)])),
            7 | 8 => update(ID, Assign::To(self.free_id())),
            9 | 10 => update(PARENT, Assign::To(self.parent())),
            11 | 12 if self.by_admin && !added.is_empty() => {
                let column = added[self.random.usize(..added.len())].name.clone();
                Statement::Update(rows, column, Assign::To(self.small()))
            }
            13 => update(N, Assign::To(self.small())),
            _ => update(N, Assign::Add([-1, 1][self.random.usize(..2)])),
        }
    }

    /// A range that most likely starts at a row.
    fn rows(&mut self, place: usize, width: i64) -> Rows {
        let low = match self.random.choice(&self.table.rows).map(|(row, _)| &row[place]) {
            Some(&Value::Integer(value)) if self.random.u32(..5) > 0 => value,
            _ => self.random.i64(0..KEYS),
        };
        Rows { table: self.name, within: Some((place, low, low + width)) }
    }

    fn insert(&mut self) -> Statement {
        let (table, count) = (self.name, self.random.usize(1..3));
        let row = |_| Row::from([self.free_id(), self.parent(), self.small()]);
        Statement::Insert(table, (0..count).map(row).collect())
    }

    /// An id that most likely no row has.
    fn free_id(&mut self) -> Value {
        let ids = [(); 4].map(|()| Value::Integer(self.random.i64(0..KEYS)));
        let is_free = |id: &&Value| self.table.rows.iter().all(|(row, _)| row[ID] != **id);
        ids.iter().find(is_free).unwrap_or(&ids[0]).clone()
    }

    /// A value for `parent` that most likely names an existing row.
    fn parent(&mut self) -> Value {
        let key = self.table.def.foreign_keys.first().filter(|_| self.random.u32(..8) > 0);
        let parents = key.map(|key| &self.database.tables[key.parent_table.as_str()].rows);
        let parent = parents.and_then(|rows| self.random.choice(rows));
        parent.map_or_else(|| self.small(), |(row, _)| row[ID].clone())
    }

    fn small(&mut self) -> Value {
        Some(self.random.i64(0..6)).filter(|&n| n < 5).map_or(Value::Null, Value::Integer)
    }
}
