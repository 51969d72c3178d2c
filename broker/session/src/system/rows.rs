//! A compact way to declare the columns and build the rows of system views and procedures.

use std::sync::Arc;

use sillage_proto::{
    Error, Lsn, Timestamp, excerpt,
    v1::{Column, TypeKind as T},
};
use sillage_sql::{Datum, Relation};

pub type Rows = Vec<Vec<Datum>>;

/// Makes a row of anything that converts to values.
macro_rules! datums {
    ($($value:expr),* $(,)?) => { vec![$(sillage_sql::Datum::from($value)),*] };
}
pub(crate) use datums;

pub const NULL: Datum = Datum::Null;

/// A boolean as 0 or 1, the way SQL Server's `bit` appears in a result.
pub fn flag(is_set: bool) -> i32 {
    is_set.into()
}

/// Maps empty text to NULL.
pub fn optional(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// A time in UTC, or NULL.
pub fn time(time: Option<Timestamp>) -> Datum {
    time.map(|time| Datum::from_micros(sillage_log::time::floor(time))).into()
}

/// Parses a list of names with types, such as `id:int name`. A name with no type is text.
pub fn typed(list: &str) -> impl Iterator<Item = (&str, T)> {
    list.split_whitespace().map(|item| match item.split_once(':') {
        None => (item, T::Text),
        Some((name, "flag")) => (name, T::Int16),
        Some((name, "int")) => (name, T::Int32),
        Some((name, "long")) => (name, T::Int64),
        Some((name, "time")) => (name, T::Timestamp),
        Some((name, _)) => (name, T::Bytes),
    })
}

/// The columns of a list in the syntax of [`typed`].
pub fn columns(list: &str) -> Vec<Column> {
    typed(list).map(|(name, kind)| Column::new(name, kind)).collect()
}

/// A relation whose rows are already in memory.
pub fn listing(list: &str, rows: Rows) -> Relation {
    Relation { columns: columns(list), keys: Vec::new(), parameters: None, handle: Arc::new(rows) }
}

/// Reads an LSN from its 10 bytes. Returns `None` for NULL.
pub fn lsn(value: &Datum) -> Result<Option<Lsn>, Error> {
    let Some(bytes) = value.as_bytes() else { return Ok(None) };
    let message = || format!("{} is not an LSN; give 10 bytes", excerpt(&value.to_string()));
    Ok(Some(Lsn::from_bytes(bytes.try_into().map_err(|_| Error::invalid(message()))?)))
}

/// A schema has no stored id, so its id is a hash of its name.
pub fn schema_id(name: &str) -> i64 {
    (xxhash_rust::xxh3::xxh3_64(sillage_proto::name::fold(name).as_bytes()) >> 16) as i64
}
