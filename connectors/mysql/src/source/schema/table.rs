//! A table's definition, as far as it decides what its rows mean.
//!
//! This is a stored format: tags are never reused.

use prost::{Enumeration, Message};
use sillage_connector::problem;
use sillage_proto::{
    excerpt,
    name::TableName,
    v1::{ReferentialAction, job_report::Problem},
};

pub const BINARY: &str = "binary";
pub const PRIMARY: &str = "PRIMARY";
/// The engines whose tables change only as the log says.
const LOGGED_ENGINES: [&str; 8] =
    ["innodb", "myisam", "aria", "memory", "heap", "archive", "csv", "rocksdb"];

#[derive(Clone, PartialEq, Message)]
pub struct Table {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// The number that it is kept under, from 1.
    #[prost(uint32, tag = "2")]
    pub number: u32,
    #[prost(string, tag = "3")]
    pub database: String,
    #[prost(string, tag = "4")]
    pub name: String,
    /// In the order of a row's values. Empty if only its name is known.
    #[prost(message, repeated, tag = "5")]
    pub columns: Vec<Column>,
    /// The highest id that a column has had.
    #[prost(int32, tag = "6")]
    pub last_column: i32,
    #[prost(message, repeated, tag = "7")]
    pub indexes: Vec<Index>,
    /// The ids of the columns that its rows are known by.
    #[prost(int32, repeated, tag = "8")]
    pub key: Vec<i32>,
    #[prost(message, repeated, tag = "9")]
    pub references: Vec<Reference>,
    /// That of a new column which names none.
    #[prost(string, tag = "10")]
    pub collation: String,
    /// In lower case.
    #[prost(string, tag = "11")]
    pub engine: String,
    /// Whether MariaDB keeps its old rows in it.
    #[prost(bool, tag = "12")]
    pub is_versioned: bool,
    /// Whether gh-ost or pt-online-schema-change has it for its own use, by its name.
    #[prost(bool, tag = "13")]
    pub is_scratch: bool,
    /// Why the definition may be wrong, if it may. No row is read by it then.
    #[prost(string, tag = "14")]
    pub doubt: String,
    /// Whether any row of it has been passed over for that.
    #[prost(bool, tag = "15")]
    pub has_missed: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Column {
    #[prost(int32, tag = "1")]
    pub id: i32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(enumeration = "Base", tag = "3")]
    pub base: i32,
    /// An integer's bytes, a number's digits, a `BIT`'s bits, or a string's characters. For `Text`, the
    /// bytes of its length, or 0 if the server has chosen them.
    #[prost(uint32, tag = "4")]
    pub size: u32,
    /// The digits after the point.
    #[prost(uint32, tag = "5")]
    pub scale: u32,
    #[prost(bool, tag = "6")]
    pub is_unsigned: bool,
    /// Its character set is the start of this. Empty if it holds no string.
    #[prost(string, tag = "7")]
    pub collation: String,
    #[prost(message, repeated, tag = "8")]
    pub labels: Vec<Label>,
    #[prost(bool, tag = "9")]
    pub is_nullable: bool,
    #[prost(bool, tag = "10")]
    pub is_generated: bool,
    #[prost(bool, tag = "11")]
    pub is_virtual: bool,
    /// The ids of the columns that it is generated from.
    #[prost(int32, repeated, tag = "12")]
    pub inputs: Vec<i32>,
    #[prost(bool, tag = "13")]
    pub is_auto_increment: bool,
    /// What the rows that are older than it have, unless that is NULL.
    #[prost(message, optional, tag = "14")]
    pub fill: Option<Fill>,
}

/// The types whose values are read alike. A binary string is one whose collation is [`BINARY`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Base {
    Unknown = 0,
    Integer = 1,
    Decimal = 2,
    Float = 3,
    Double = 4,
    Bit = 5,
    Year = 6,
    Date = 7,
    Time = 8,
    Datetime = 9,
    Timestamp = 10,
    Char = 11,
    Varchar = 12,
    Text = 13,
    Enum = 14,
    Set = 15,
    Json = 16,
    Geometry = 17,
    Vector = 18,
    Uuid = 19,
    Inet4 = 20,
    Inet6 = 21,
}

/// A member of an `ENUM` or a `SET`.
#[derive(Clone, PartialEq, Message)]
pub struct Label {
    #[prost(string, tag = "1")]
    pub text: String,
    /// The catalog shows `?` for each character beyond U+FFFF, and garbles bytes.
    #[prost(bool, tag = "2")]
    pub is_unsure: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Fill {
    /// The value's text. `None` if only a read can tell.
    #[prost(string, optional, tag = "1")]
    pub text: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Index {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub parts: Vec<Part>,
    #[prost(bool, tag = "3")]
    pub is_unique: bool,
    /// Whether it is on an expression, a hash or a column's start, and so orders no whole values.
    #[prost(bool, tag = "4")]
    pub is_partial: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Part {
    /// A column's id, or 0 for an expression.
    #[prost(int32, tag = "1")]
    pub column: i32,
    #[prost(bool, tag = "2")]
    pub is_descending: bool,
}

/// A foreign key. It names its parent, which need not exist.
#[derive(Clone, PartialEq, Message)]
pub struct Reference {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, repeated, tag = "2")]
    pub columns: Vec<i32>,
    #[prost(string, tag = "3")]
    pub database: String,
    #[prost(string, tag = "4")]
    pub table: String,
    #[prost(string, repeated, tag = "5")]
    pub referred: Vec<String>,
    /// Unspecified if it changes no row.
    #[prost(enumeration = "ReferentialAction", tag = "6")]
    pub on_delete: i32,
    #[prost(enumeration = "ReferentialAction", tag = "7")]
    pub on_update: i32,
}

/// Whether two names of columns, indexes or constraints are the same.
pub fn same(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

pub fn charset_of(collation: &str) -> &str {
    collation.split('_').next().unwrap_or_default()
}

impl Reference {
    pub fn acts(&self) -> bool {
        self.on_delete != 0 || self.on_update != 0
    }
}

impl Index {
    pub fn columns(&self) -> Vec<i32> {
        self.parts.iter().map(|part| part.column).collect()
    }
}

impl Table {
    pub fn full_name(&self) -> TableName {
        TableName::new(&self.database, &self.name)
    }

    pub fn column(&self, id: i32) -> Option<&Column> {
        self.columns.iter().find(|own| own.id == id)
    }

    pub fn named(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|own| same(&own.name, name))
    }

    /// Makes the key the primary one, or else a unique one with no NULL. Of those it keeps the one that it has.
    pub fn choose_key(&mut self) {
        let is_whole =
            |id: &i32| self.column(*id).is_some_and(|own| !own.is_nullable && !own.is_virtual);
        let fit = self.indexes.iter().filter(|own| {
            own.is_unique
                && (own.name == PRIMARY || !own.is_partial)
                && own.columns().iter().all(is_whole)
        });
        let best = fit.min_by_key(|own| (own.name != PRIMARY, own.columns() != self.key));
        self.key = best.map(Index::columns).unwrap_or_default();
    }

    /// The key's columns in the order of its index.
    pub fn key_parts(&self) -> &[Part] {
        let index = self.indexes.iter().find(|own| own.is_unique && own.columns() == self.key);
        index.map_or(&[], |index| &index.parts)
    }

    /// What a person should know of it.
    pub fn notes(&self) -> Vec<Problem> {
        let note = |own: &Column| {
            let cause = format!(
                "column {} of {} is left out, as it is virtual",
                excerpt(&own.name),
                self.full_name()
            );
            problem(cause, "compute it where it is read, or make it STORED")
        };
        self.columns.iter().filter(|own| own.is_virtual).map(note).collect()
    }

    /// Why its rows cannot be had from the log, and after a semicolon the fix.
    pub fn unstreamed(&self) -> Option<String> {
        let unknown =
            self.columns.iter().find(|own| own.base() == Base::Unknown && !own.is_virtual);
        if self.is_versioned {
            Some("its system versioning hides what its changes mean; DROP SYSTEM VERSIONING".into())
        } else if !self.columns.is_empty() && !LOGGED_ENGINES.contains(&&*self.engine) {
            Some(format!("its engine {} changes rows outside the log; use InnoDB", self.engine))
        } else {
            let name = excerpt(&unknown?.name);
            Some(format!("the type of its column {name} is not known here; give that another"))
        }
    }
}

impl Column {
    pub fn charset(&self) -> &str {
        charset_of(&self.collation)
    }

    pub fn is_binary(&self) -> bool {
        self.collation == BINARY
    }

    /// Whether both read the same bytes of a row as the same value.
    pub fn reads_as(&self, other: &Column) -> bool {
        let form = |own: &Column| {
            let size = if own.base() == Base::Text { 0 } else { own.size };
            (own.base, size, own.scale, own.is_unsigned, own.is_virtual)
        };
        form(self) == form(other) && self.charset() == other.charset()
    }

    /// Whether it is proven that the column's values stay as they are when it becomes `new`.
    pub fn keeps_values(&self, new: &Column) -> bool {
        use Base::*;
        let is_same_text = self.charset() == new.charset();
        let holds_text = is_same_text || (new.charset() == "utf8mb4" && !self.is_binary());
        let is_wider = new.size >= self.size;
        let is_safe = match (self.base(), new.base()) {
            (Integer, Integer) if self.is_unsigned && !new.is_unsigned => new.size > self.size,
            _ if new.is_unsigned && !self.is_unsigned => false,
            (Integer, Integer) | (Bit, Bit) => is_wider,
            (Decimal, Decimal) => is_wider && new.scale == self.scale,
            (Char, Char) if self.is_binary() => self.reads_as(new),
            (Char, Char) | (Char | Varchar, Varchar) => holds_text && is_wider,
            (Char | Varchar, Text) => holds_text && u64::from(self.size) * 4 < 1 << (8 * new.size),
            (Text, Text) => is_same_text && is_wider && self.size > 0,
            (Enum, Enum) | (Set, Set) => holds_text && new.labels.starts_with(&self.labels),
            (Time, Time) | (Datetime, Datetime) | (Timestamp, Timestamp) => new.scale >= self.scale,
            (Unknown, _) => false,
            _ => self.reads_as(new),
        };
        let is_stricter = self.is_nullable && !new.is_nullable;
        let is_numbered = new.is_auto_increment && !self.is_auto_increment;
        is_safe && !(is_stricter || is_numbered || new.is_generated || self.is_virtual)
    }
}
