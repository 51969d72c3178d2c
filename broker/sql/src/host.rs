//! The interface between SQL and whoever holds the data. A host must show one unchanging snapshot
//! for the life of an [`Executor`](crate::Executor). It also does all access control, by checking
//! the caller's rights as it resolves relations and functions.

use std::{
    any::Any,
    ops::{Bound, ControlFlow},
    sync::Arc,
};

use sillage_memory::Memory;
use sillage_proto::{
    Lsn,
    v1::{Column, ColumnType, TypeKind},
};

use crate::{Datum, Result, syntax::Name};

/// Whether more rows are wanted.
pub type Flow = ControlFlow<()>;
/// A consumer of rows, which can stop its producer by returning `Break`.
pub type Sink<'a> = dyn FnMut(Vec<Datum>) -> Result<Flow> + 'a;
/// The user whose rights a view reads with.
pub type Owner = u32;
/// The host's own reference to a relation or a function. SQL only passes it back.
pub type Handle = Arc<dyn Any + Send + Sync>;

/// The data, functions, variables, clock and randomness that a statement can use.
pub trait Host {
    /// Resolves a name in FROM. If the name is inside a view, `definer` is that view's owner.
    /// `when` is its `FOR SYSTEM_TIME`, or that of a view around it.
    fn resolve(&self, name: &Name, definer: Option<Owner>, when: Option<When>) -> Result<FromItem>;

    /// A function that is not built in, if the host has one of this name.
    fn function(&self, name: &Name, definer: Option<Owner>) -> Result<Option<Function>>;

    /// The value of `@name`, `@@name` or `$1`. Text of unspecified type is coerced as a literal is.
    fn variable(&self, name: &str) -> Option<(Datum, ColumnType)>;

    /// Sends at least the rows that `scan` asks for to `sink`. A seek sends them in key order.
    fn scan(&self, scan: &Scan<'_>, sink: &mut Sink<'_>) -> Result<Flow>;

    /// Calls a function that [`Host::function`] returned.
    fn call(&self, function: &Handle, arguments: &[Datum]) -> Result<Datum>;

    /// The time at which the transaction began, in microseconds since 1970.
    fn now(&self) -> i64;

    /// Random bits.
    fn random(&self) -> u128;

    /// The memory budget that a statement's plan and buffered rows are charged to.
    fn memory(&self) -> Memory {
        Memory::default()
    }

    /// Called once for each small unit of work. The host cancels the statement by failing.
    fn tick(&self) -> Result<()>;
}

/// What `FOR SYSTEM_TIME` asks for.
#[derive(Clone, Copy)]
pub enum When {
    Lsn(Lsn),
    /// In microseconds since 1970.
    Time(i64),
    /// A moment that a parameter will give. The statement is only being described.
    Undecided,
    /// Every version of each row.
    All,
}

/// What a name in FROM stands for.
pub enum FromItem {
    /// A table or a table function, whose rows the host supplies.
    Relation(Arc<Relation>),
    /// A stored query, which reads with the rights of `owner`. `columns` renames its leading
    /// columns. `given` lists the columns that the query had when it was stored, or is empty if
    /// that is not known. The view shows no column that was added since.
    View { query: String, columns: Vec<String>, given: Vec<String>, owner: Owner },
}

/// A table, or a function that gives rows.
pub struct Relation {
    pub columns: Vec<Column>,
    /// The primary key and the indexes that a scan can seek by.
    pub keys: Vec<Key>,
    /// The types of the arguments, for a table function.
    pub parameters: Option<Vec<TypeKind>>,
    pub handle: Handle,
}

/// A primary key or an index: the columns by which rows are found and sorted.
pub struct Key {
    pub columns: Vec<usize>,
    /// Whether no two rows have equal values in all of `columns`.
    pub unique: bool,
    /// Whether the index leaves out the rows that have a NULL in any of `columns`.
    pub skips_nulls: bool,
}

/// A request for rows of a relation.
pub struct Scan<'a> {
    pub relation: &'a Relation,
    pub arguments: &'a [Datum],
    /// `None` asks for a full scan.
    pub seek: Option<Seek<'a>>,
    /// Whether each row ends with a locator: extra bytes by which the host finds the row again, to
    /// update or delete it.
    pub locate: bool,
    /// For each column, whether the statement reads it. The others may hold anything.
    pub used: &'a [bool],
}

/// The rows with given values in a key's leading columns, and within bounds in the next one. No
/// value here is NULL.
pub struct Seek<'a> {
    /// The key's position in [`Relation::keys`].
    pub key: usize,
    pub equal: &'a [Datum],
    pub low: Bound<&'a Datum>,
    pub high: Bound<&'a Datum>,
}

/// The signature of a scalar function that the host implements.
pub struct Function {
    pub parameters: Vec<TypeKind>,
    /// How many of its last arguments can be left out.
    pub optional: usize,
    pub result: ColumnType,
    pub handle: Handle,
}

/// The pseudo-schema of change tables. `CHANGETABLE(CHANGES t, lsn)` is resolved as a table
/// function in this schema, whose name is the full name of `t`. No table can have this schema.
pub const CHANGETABLE: &str = " changetable";
