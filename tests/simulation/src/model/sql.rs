//! The SQL that clients send, as a small syntax tree. The model runs the tree, and the cluster gets
//! the text that the tree prints as.
//!
//! Every table starts with the integer columns `id`, `parent` and `n`. A statement that writes
//! finds its rows in the order of `id` under any plan, so the order of its changes is known.

use std::{
    fmt,
    fmt::{Display, Formatter},
};

use sillage_proto::{
    Lsn, Reason,
    v1::{Operation, Privilege},
};

use super::{Caller, Row, Value};

/// The places of the columns that every table has.
pub const ID: usize = 0;
pub const PARENT: usize = 1;
pub const N: usize = 2;
pub const COLUMNS: [&str; 3] = ["id", "parent", "n"];

#[derive(Clone, Debug)]
pub enum Statement {
    Select(Rows, Shape),
    Insert(&'static str, Vec<Row>),
    Update(Rows, String, Assign),
    Delete(Rows),
    /// DDL or a grant, as the operation that the parser makes of it.
    Define(Box<Operation>),
}

/// The rows of a table, or those in which the column at a place lies between two values.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub table: &'static str,
    pub within: Option<(usize, i64, i64)>,
}

/// What a SELECT returns of the rows that it finds.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    All,
    Count,
    /// The first so many rows, in order of `id`.
    First(usize),
}

#[derive(Clone, Debug)]
pub enum Assign {
    To(Value),
    Add(i64),
}

/// The rows that a statement returns, sorted. An INSERT returns its count.
pub type Answer = Result<Vec<Row>, Reason>;

/// The statements of one transaction.
pub struct Script {
    /// `None` is the administrator.
    pub caller: Option<Caller>,
    pub statements: Vec<Statement>,
    /// `None` if the transaction runs on the leader.
    pub snapshot: Option<Snapshot>,
}

/// The snapshot that a transaction ran on, and the answers that its client got there.
pub struct Snapshot {
    pub lsn: Lsn,
    pub answers: Vec<Answer>,
}

/// A trigger of the workload. No two triggers fire on the same kind of write to the same table.
pub struct Trigger {
    pub name: &'static str,
    pub table: &'static str,
    pub after: &'static [Write],
    pub body: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Insert,
    Update,
    Delete,
}

pub const TRIGGERS: [Trigger; 4] = [
    Trigger {
        name: "tally",
        table: "players",
        after: &[Write::Insert, Write::Delete],
        body: "UPDATE shifts SET n = n + (SELECT count(*) FROM inserted) \
               - (SELECT count(*) FROM deleted) WHERE id <= 1",
    },
    Trigger {
        name: "remember",
        table: "players",
        after: &[Write::Update],
        body: "INSERT INTO history (id, parent, n) SELECT id, parent, n FROM deleted",
    },
    Trigger {
        name: "revise",
        table: "shifts",
        after: &[Write::Update],
        body: "UPDATE shifts SET n = n + 1 WHERE id IN (SELECT id FROM inserted)",
    },
    Trigger {
        name: "guard",
        table: "shirts",
        after: &[Write::Insert, Write::Update],
        body: "IF EXISTS (SELECT 1 FROM inserted WHERE n = 3) THROW 50000, 'no threes', 1",
    },
];

pub fn count(rows: usize) -> Vec<Row> {
    vec![[Value::Integer(rows as i64)].into()]
}

impl Rows {
    pub fn has(&self, row: &Row) -> bool {
        self.within.is_none_or(|(place, low, high)| {
            matches!(row[place], Value::Integer(value) if (low..=high).contains(&value))
        })
    }

    fn condition(&self) -> String {
        match self.within.map(|(place, low, high)| (COLUMNS[place], low, high)) {
            None => String::new(),
            Some((column, low, high)) if low == high => format!(" WHERE {column} = {low}"),
            Some((column, low, high)) => format!(" WHERE {column} BETWEEN {low} AND {high}"),
        }
    }
}

impl Statement {
    /// The privileges that the statement needs on its table. Cascades and triggers need none.
    pub fn privileges(&self) -> &'static [Privilege] {
        match self {
            Statement::Select(..) => &[Privilege::Select],
            Statement::Insert(..) => &[Privilege::Insert],
            Statement::Update(..) => &[Privilege::Update, Privilege::Select],
            Statement::Delete(_) => &[Privilege::Delete, Privilege::Select],
            Statement::Define(_) => &[],
        }
    }

    /// The table whose rows it reads or writes.
    pub fn table(&self) -> Option<&'static str> {
        match self {
            Statement::Select(rows, _) | Statement::Update(rows, ..) | Statement::Delete(rows) => {
                Some(rows.table)
            }
            Statement::Insert(table, _) => Some(table),
            Statement::Define(_) => None,
        }
    }
}

fn literal(value: &Value) -> String {
    match value {
        Value::Integer(value) => value.to_string(),
        _ => "NULL".into(),
    }
}

impl Display for Statement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Statement::Select(rows, shape) => {
                let from = format!("FROM {}{}", rows.table, rows.condition());
                match shape {
                    Shape::All => write!(f, "SELECT * {from}"),
                    Shape::Count => write!(f, "SELECT count(*) {from}"),
                    Shape::First(most) => write!(f, "SELECT * {from} ORDER BY id LIMIT {most}"),
                }
            }
            Statement::Insert(table, rows) => {
                let values = |row: &Row| Vec::from_iter(row.iter().map(literal)).join(", ");
                let rows = Vec::from_iter(rows.iter().map(values)).join("), (");
                write!(f, "INSERT INTO {table} (id, parent, n) VALUES ({rows})")
            }
            Statement::Update(rows, column, assign) => {
                let value = match assign {
                    Assign::To(value) => literal(value),
                    Assign::Add(more) => format!("{column} + ({more})"),
                };
                let (table, condition) = (rows.table, rows.condition());
                write!(f, "UPDATE {table} SET {column} = {value}{condition} RETURNING *")
            }
            Statement::Delete(rows) => {
                write!(f, "DELETE FROM {}{} RETURNING *", rows.table, rows.condition())
            }
            Statement::Define(operation) => write!(f, "{:?}", operation.kind),
        }
    }
}

impl Display for Script {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let user = self.caller.as_ref().map_or("admin", |caller| caller.name);
        let statements = Vec::from_iter(self.statements.iter().map(Statement::to_string));
        write!(f, "{user}'s [{}]", statements.join("; "))
    }
}
