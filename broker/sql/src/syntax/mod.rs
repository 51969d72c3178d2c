//! The parser, and the statements that it produces. [`Script`] is the entry point.
//!
//! Queries and expressions are parsed by sqlparser, and stay its trees. The statements around them
//! are parsed by hand, word by word, so a clause that is not supported cannot be overlooked. A
//! statement that changes the catalog becomes the operations that a gRPC caller would send.
//!
//! From the bottom up: `lexer` tokenizes one chunk of text at a time, `cursor` steps through the
//! tokens, `parse` calls sqlparser, `grammar` parses statements, and `script` drives the whole.

mod aliases;
mod bare_names;
mod chunks;
mod cursor;
mod dialect;
mod findings;
mod grammar;
mod height;
mod labels;
mod lexer;
mod parse;
mod path;
mod postgres;
mod script;
mod spelling;
#[cfg(test)]
mod tests;
mod tokens;
mod types;
mod walk;

use std::{fmt, ops::Range};

pub use aliases::quote_ident;
pub use grammar::membership;
pub(crate) use labels::{bare, folded, script_label};
pub use path::qualify;
pub use script::{Checked, Mark, Script};
use sillage_proto::{
    Result,
    name::{self, TableName},
    v1::{ColumnType, Operation},
};
pub use sqlparser::ast::{Expr, Query};
use sqlparser::ast::{Ident, ObjectName, SelectItem, TableFactor, TableWithJoins};
pub(crate) use types::{column_type, namesake, stem};

use crate::error::syntax;

/// The dialect rules that a text is read by. One grammar serves both readings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reading {
    /// As a script: semicolons are optional, and the spellings of both dialects are accepted.
    #[default]
    Script,
    /// As PostgreSQL would: the text has PostgreSQL's meaning, or is refused.
    Postgres,
}

/// The name of a table, a view, a function or a procedure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub database: Option<String>,
    pub schema: Option<String>,
    pub name: String,
}

impl Name {
    /// A name with no schema.
    pub fn bare(name: impl Into<String>) -> Name {
        Name { database: None, schema: None, name: name.into() }
    }

    pub(crate) fn new(parts: &[&Ident]) -> Result<Name> {
        let mut parts = parts.iter().rev().map(|part| part.value.clone());
        match (parts.next(), parts.next(), parts.next(), parts.next()) {
            (Some(name), schema, database, None) => {
                Ok(Name { database, schema: schema.filter(|schema| !schema.is_empty()), name })
            }
            _ => Err(syntax("a name has over three parts; write database.schema.name at most")),
        }
    }

    pub(crate) fn of(name: &ObjectName) -> Result<Name> {
        Name::new(&name.0.iter().filter_map(|part| part.as_ident()).collect::<Vec<_>>())
    }

    /// The name as that of a table, in the default schema if it names none.
    pub fn table(&self) -> TableName {
        TableName::new(self.schema.as_deref().unwrap_or(name::DEFAULT_SCHEMA), &self.name)
    }

    /// Checks that the name refers to no database but `current`.
    pub fn check_database(&self, current: &str) -> Result<()> {
        self.database.as_deref().map_or(Ok(()), |named| check_database(named, current))
    }
}

/// What a name with no schema stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Bare {
    /// A table or a view that exists.
    Relation,
    /// One that the statement creates.
    New,
    Index,
    Trigger,
}

/// A name with no schema, and the offset at which it starts.
struct BareName(usize, String, Bare);

/// Checks that a database which a statement names is `current`.
pub fn check_database(named: &str, current: &str) -> Result<()> {
    if name::matches(named, current) {
        return Ok(());
    }
    let what = format!("naming the other database {}", sillage_proto::excerpt(named));
    Err(crate::error::instead(what, "USE it first"))
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.database.iter().chain(&self.schema).chain([&self.name]);
        f.write_str(&parts.map(String::as_str).collect::<Vec<_>>().join("."))
    }
}

/// A statement, and where it stands in its text.
pub struct Statement {
    pub kind: Kind,
    /// The line that the statement starts on, counted from 1.
    pub line: u64,
    /// The statement's range of bytes in the text.
    pub span: Range<usize>,
}

impl Statement {
    /// This statement and all that are nested in it, in the order of the text.
    pub fn flatten(&self) -> Vec<&Statement> {
        let (mut open, mut found) = (vec![self], Vec::new());
        while let Some(statement) = open.pop() {
            found.push(statement);
            match &statement.kind {
                Kind::Control(Control::Block(inner)) => open.extend(inner.iter().rev()),
                Kind::Control(Control::If { then, otherwise, .. }) => {
                    open.extend(otherwise.iter().chain([then]).map(|s| &**s))
                }
                _ => {}
            }
        }
        found
    }
}

/// What a statement does.
pub enum Kind {
    Query(Box<Query>),
    Write(Box<Write>),
    Copy {
        table: Name,
        columns: Vec<String>,
        options: Vec<(String, Option<String>)>,
    },
    /// `COPY ... TO STDOUT`.
    CopyOut {
        query: Box<Query>,
        options: Vec<(String, Option<String>)>,
    },
    /// DDL or a grant. `databases` are the databases that the statement names, each of which must
    /// be the session's. `quoted` are the tables named in double quotes, whose case matters in the
    /// PostgreSQL reading.
    Operations {
        command: String,
        operations: Vec<Operation>,
        databases: Vec<String>,
        quoted: Vec<TableName>,
    },
    CreateDatabase {
        name: String,
        if_not_exists: bool,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
    },
    Use(String),
    Begin {
        /// BEGIN or START TRANSACTION.
        command: &'static str,
        /// `None` takes the session's default.
        read_only: Option<bool>,
    },
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// EXEC or CALL: a procedure, its named or positional arguments, and the variable for its
    /// status. An argument with no value is DEFAULT.
    Execute {
        name: Name,
        arguments: Vec<(Option<String>, Option<Expr>)>,
        status: Option<String>,
    },
    /// `SET name value` for anything but a variable. The name is in lower case, and an absent value
    /// is DEFAULT.
    Set {
        name: String,
        value: Option<String>,
        scope: Scope,
    },
    /// `SET IDENTITY_INSERT`: the table whose identity column INSERT may set, or `None` for OFF.
    IdentityInsert(Option<Name>),
    Reset(String),
    Show(String),
    /// DEALLOCATE, DISCARD, CLOSE ALL or UNLISTEN, as its command and its argument.
    Forget(String),
    Control(Control),
}

/// How long a setting lasts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Session,
    /// To the end of the transaction.
    Local,
}

/// The statements that handle a script's variables and control flow. They write no data.
pub enum Control {
    Declare(Vec<(String, ColumnType, Option<Expr>)>),
    Assign(String, Box<Expr>),
    /// `SELECT @a = x`: assigns the values of the query's last row, if it has any rows.
    Fetch(Vec<String>, Box<Query>),
    If {
        condition: Box<Expr>,
        then: Box<Statement>,
        otherwise: Option<Box<Statement>>,
    },
    Block(Vec<Statement>),
    Print(Box<Expr>),
    /// RAISERROR, or THROW if it has no `severity`. `values` fill the placeholders of the message.
    Raise {
        message: Box<Expr>,
        severity: Option<Box<Expr>>,
        values: Vec<Expr>,
    },
    Return,
}

/// An INSERT, UPDATE or DELETE.
pub struct Write {
    pub table: Name,
    pub kind: WriteKind,
    /// The text to send to the leader instead of the original, if the original is ambiguous.
    pub respelled: Option<String>,
    pub(crate) alias: Option<String>,
    pub(crate) returning: Vec<SelectItem>,
}

/// How a statement writes.
pub enum WriteKind {
    Insert(Insert),
    Update(Vec<(String, Expr)>, Selection),
    Delete(Selection),
}

/// What an INSERT adds.
pub struct Insert {
    pub(crate) columns: Vec<String>,
    /// `None` adds one row of defaults.
    pub(crate) rows: Option<Box<Query>>,
    /// `OVERRIDING SYSTEM VALUE`: whether the rows may give values to an identity column.
    pub(crate) overriding: bool,
    pub conflict: Option<Conflict>,
}

/// ON CONFLICT.
pub struct Conflict {
    /// The columns of the key. If this and `constraint` are both empty, any key can conflict.
    pub columns: Vec<String>,
    pub constraint: Option<String>,
    pub(crate) assignments: Vec<(String, Expr)>,
    pub(crate) condition: Option<Expr>,
}

/// Which rows an UPDATE or a DELETE changes.
pub struct Selection {
    pub(crate) from: Vec<TableWithJoins>,
    /// Whether the target table is itself an item of `from`, as T-SQL writes it.
    pub(crate) lists_table: bool,
    pub(crate) condition: Option<Expr>,
}

impl Write {
    /// The statement's first keyword.
    pub fn command(&self) -> &'static str {
        match self.kind {
            WriteKind::Insert(_) => "INSERT",
            WriteKind::Update(..) => "UPDATE",
            WriteKind::Delete(_) => "DELETE",
        }
    }
}

/// The items of a FROM clause: the first of each join tree, and then the joined ones.
pub(crate) fn factors(from: &[TableWithJoins]) -> impl Iterator<Item = &TableFactor> {
    let joined = from.iter().flat_map(|item| item.joins.iter().map(|join| &join.relation));
    from.iter().map(|item| &item.relation).chain(joined)
}
