//! What SQL asks of whoever holds the data. A host gives one unchanging state for the life of a
//! [`Run`](crate::Run), and checks the caller's rights as it hands out relations and functions.

use std::{
    any::Any,
    ops::{Bound, ControlFlow},
    sync::Arc,
};

use sillage_memory::Memory;
use sillage_proto::v1::{Column, ColumnType, TypeKind};

use crate::{Datum, Result, syntax::Name};

/// Whether more rows are wanted.
pub type Flow = ControlFlow<()>;
/// Takes rows one by one.
pub type Sink<'a> = dyn FnMut(Vec<Datum>) -> Result<Flow> + 'a;
/// The user whose rights a view reads with.
pub type Owner = u32;
/// The host's own note of what a relation or a function is.
pub type Handle = Arc<dyn Any + Send + Sync>;

/// The data and the surroundings of a statement.
pub trait Host {
    /// What a name in FROM stands for. `definer` is the owner of the view in which it stands.
    fn resolve(&self, name: &Name, definer: Option<Owner>) -> Result<FromItem>;

    /// A function that is not built in, if the host has one of this name.
    fn function(&self, name: &Name, definer: Option<Owner>) -> Result<Option<Function>>;

    /// The value of `@name`, `@@name` or `$1`. Text of no type is read as its place needs.
    fn variable(&self, name: &str) -> Option<(Datum, ColumnType)>;

    /// Gives at least the rows that `scan` asks for. With a seek, they come in its key's order.
    fn scan(&self, scan: &Scan<'_>, sink: &mut Sink<'_>) -> Result<Flow>;

    /// Calls one of its functions.
    fn call(&self, function: &Handle, arguments: &[Datum]) -> Result<Datum>;

    /// The time at which the transaction began, in microseconds since 1970.
    fn now(&self) -> i64;

    /// Random bits.
    fn random(&self) -> u128;

    /// The budget that a statement draws on, for the rows that it holds.
    fn memory(&self) -> Memory {
        Memory::default()
    }

    /// Is called for each small piece of work. An error ends the statement.
    fn tick(&self) -> Result<()>;
}

/// What a name in FROM stands for.
pub enum FromItem {
    /// Rows that the host gives.
    Relation(Arc<Relation>),
    /// A stored query, with names for its leading columns, which reads with its owner's rights.
    /// `given` are the columns that the query had when it was stored, if that is known. It shows no others.
    View { query: String, columns: Vec<String>, given: Vec<String>, owner: Owner },
}

/// A table, or a function that gives rows.
pub struct Relation {
    pub columns: Vec<Column>,
    /// The ways to find rows.
    pub keys: Vec<Key>,
    /// The types of its arguments, if it is a function.
    pub parameters: Option<Vec<TypeKind>>,
    pub handle: Handle,
}

/// Columns by which rows are found, and sorted.
pub struct Key {
    pub columns: Vec<usize>,
    /// Whether no two rows are equal in them.
    pub unique: bool,
    /// Whether a seek misses the rows that have a NULL in any of them.
    pub skips_nulls: bool,
}

/// Asks for rows of a relation.
pub struct Scan<'a> {
    pub relation: &'a Relation,
    pub arguments: &'a [Datum],
    /// `None` asks for all.
    pub seek: Option<Seek<'a>>,
    /// Whether each row ends with one more value: bytes by which the host finds it again.
    pub locate: bool,
}

/// The rows with given values in a key's leading columns, and within bounds in the next one. No
/// value here is NULL.
pub struct Seek<'a> {
    /// Its place among the relation's keys.
    pub key: usize,
    pub equal: &'a [Datum],
    pub low: Bound<&'a Datum>,
    pub high: Bound<&'a Datum>,
}

/// A function of the host.
pub struct Function {
    pub parameters: Vec<TypeKind>,
    /// Whether its last argument can be left out.
    pub last_optional: bool,
    pub result: TypeKind,
    pub handle: Handle,
}

/// `CHANGETABLE(CHANGES t, lsn)` asks a host for a function in this schema, which no table can have,
/// with the full name of `t` as its name.
pub const CHANGETABLE: &str = " changetable";
