//! What SQL must know of a column's type beyond its kind: for example that a float is a `real`,
//! that text is a `char(n)`, or that text stands in for an interval.
//!
//! The message `ColumnType` carries none of that on the wire. A column keeps it in the string
//! `source_type`, which every release stores unchanged. [`Column::set_type`] writes that string,
//! and [`Column::column_type`] reads it.
//!
//! ```text
//! postgres:NAME          a type of PostgreSQL, by the name that it prints
//! postgres:NAME;NOTE     with what the name does not tell: enum, collated or nondeterministic
//! mysql:NAME;NOTE        the same for MySQL and MariaDB
//! sql:NAME               one that was declared here, or worked out by a query
//! ```

use prost::{
    DecodeError, Message,
    bytes::{Buf, BufMut},
    encoding::{DecodeContext, WireType},
};

use super::array::Element;
use crate::v1::{Column, TypeKind};

const POSTGRES: &str = "postgres:";
const MYSQL: &str = "mysql:";
const DECLARED: &str = "sql:";
const ARRAY: &str = "array of ";
/// Follows the name of a type that stands for an enum.
pub const ENUM_NOTE: &str = ";enum";

/// A column's type: the message `sillage.v1.ColumnType`, and what its column's `source_type` adds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ColumnType {
    /// What the column holds, as a [`TypeKind`].
    pub kind: i32,
    /// For a decimal, the most digits in all.
    pub precision: Option<u32>,
    /// For a decimal, the digits after the point.
    pub scale: Option<u32>,
    /// The most characters of a text, or bytes of a bytes value.
    pub max_length: Option<u32>,
    /// Which of the SQL types that share the kind this is. Not sent on the wire.
    pub variant: Variant,
    /// How text of this type sorts. Not sent on the wire.
    pub collation: Collation,
}

/// One of the types that share a kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Variant {
    /// The kind's own type, with no further rules.
    #[default]
    Plain,
    /// A float of 4 bytes. It is stored as the float64 that its shortest text reads as.
    Real,
    /// Text that is padded to its length, and whose trailing spaces do not count.
    Char,
    /// `varchar` with no length.
    Varchar,
    /// A time or timestamp that SQL rounds to this many fractional digits.
    Digits(u8),
    /// A time of day in UTC, which prints with its offset.
    Zoned,
    /// JSON in PostgreSQL's normal form.
    Jsonb,
    /// A source's `money`.
    Money,
    /// What a source printed for a type that we lack.
    Foreign(Foreign),
    /// An array that a query has made. Its kind is text.
    Array(Element),
    /// The number of an object in `pg_catalog`, which is read and printed as that object's name.
    Reg(Reg),
}

/// PostgreSQL's object identifier types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Reg {
    Class,
    Namespace,
    Proc,
    Type,
}

impl Reg {
    /// The name of the type, such as `regclass`.
    pub fn name(self) -> &'static str {
        ["regclass", "regnamespace", "regproc", "regtype"][self as usize]
    }

    /// The type of this name.
    pub fn named(name: &str) -> Option<Reg> {
        [Reg::Class, Reg::Namespace, Reg::Proc, Reg::Type]
            .into_iter()
            .find(|own| own.name() == name)
    }
}

/// The PostgreSQL types that Sillage lacks, distinguished only as far as their equality differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Foreign {
    Enum,
    Inet,
    Cidr,
    Macaddr,
    Bits,
    Oid,
    IntegerArray,
    TextArray,
    IntegerRange,
    Interval,
    Jsonb,
    Citext,
    Array,
    Range,
    Other,
}

/// How text sorts. Where two collations meet in an expression, the later in this list wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Collation {
    /// By code point.
    #[default]
    CodePoint,
    /// By a locale of the source. Only identical text is equal.
    Locale,
    /// By a locale of the source under which different text can be equal.
    Nondeterministic,
    /// By code point, as `COLLATE "C"` has asked.
    Explicit,
}

impl Collation {
    /// The suffix that marks this collation in a `source_type`.
    pub fn note(self) -> &'static str {
        match self {
            Collation::Locale => ";collated",
            Collation::Nondeterministic => ";nondeterministic",
            Collation::CodePoint | Collation::Explicit => "",
        }
    }
}

/// The names of each foreign type. The first is written, and all are recognized.
const FOREIGN: &[(Foreign, &[&str])] = &[
    (Foreign::Inet, &["inet"]),
    (Foreign::Cidr, &["cidr"]),
    (Foreign::Macaddr, &["macaddr"]),
    (Foreign::Bits, &["bit varying", "bit", "\"bit\""]),
    (Foreign::Oid, &["oid"]),
    (Foreign::IntegerArray, &["bigint[]", "integer[]", "smallint[]"]),
    (Foreign::TextArray, &["text[]", "character varying[]"]),
    (Foreign::IntegerRange, &["int8range", "int4range"]),
    (Foreign::Interval, &["interval"]),
    (Foreign::Jsonb, &["jsonb"]),
    (Foreign::Citext, &["citext"]),
    (Foreign::Array, &["anyarray"]),
    (Foreign::Range, &["numrange", "daterange", "tsrange", "tstzrange"]),
    (Foreign::Other, &["any"]),
];

impl Foreign {
    fn named(name: &str) -> Foreign {
        let stem = name.split('(').next().unwrap_or(name);
        let is_array = name.ends_with("[]");
        let is_it = |known: &&str| match known.strip_suffix("[]") {
            Some(element) => is_array && stem.trim_end_matches("[]") == element,
            None => !is_array && stem == *known,
        };
        match FOREIGN.iter().find(|(_, names)| names.iter().any(is_it)) {
            Some((foreign, _)) => *foreign,
            None if is_array => Foreign::Array,
            None if stem.starts_with("interval ") => Foreign::Interval,
            None if stem.ends_with(".citext") => Foreign::Citext,
            None => Foreign::Other,
        }
    }
}

const ELEMENTS: [(Element, &str, TypeKind, Variant); 20] = [
    (Element::Bool, "boolean", TypeKind::Bool, Variant::Plain),
    (Element::Int16, "smallint", TypeKind::Int16, Variant::Plain),
    (Element::Int32, "integer", TypeKind::Int32, Variant::Plain),
    (Element::Int64, "bigint", TypeKind::Int64, Variant::Plain),
    (Element::Real, "real", TypeKind::Float64, Variant::Real),
    (Element::Float64, "double precision", TypeKind::Float64, Variant::Plain),
    (Element::Decimal, "numeric", TypeKind::Decimal, Variant::Plain),
    (Element::Text, "text", TypeKind::Text, Variant::Plain),
    (Element::Varchar, "character varying", TypeKind::Text, Variant::Varchar),
    (Element::Char, "character", TypeKind::Text, Variant::Char),
    (Element::Bytes, "bytea", TypeKind::Bytes, Variant::Plain),
    (Element::Date, "date", TypeKind::Date, Variant::Plain),
    (Element::Time, "time", TypeKind::Time, Variant::Plain),
    (Element::Timestamp, "timestamp", TypeKind::Timestamp, Variant::Plain),
    (Element::TimestampTz, "timestamptz", TypeKind::TimestampTz, Variant::Plain),
    (Element::Uuid, "uuid", TypeKind::Uuid, Variant::Plain),
    (Element::Json, "json", TypeKind::Json, Variant::Plain),
    (Element::Jsonb, "jsonb", TypeKind::Json, Variant::Jsonb),
    (Element::Vector, "vector", TypeKind::Int32, Variant::Plain),
    (Element::Pair, "pair", TypeKind::Int32, Variant::Plain),
];

impl Element {
    /// The element that holds the values of a type, if one does. Sizes are not kept.
    pub fn of(of: ColumnType) -> Option<Element> {
        let variant = match of.variant {
            Variant::Digits(_) | Variant::Reg(_) => Variant::Plain,
            Variant::Plain if of.kind() == TypeKind::Text && of.max_length.is_some() => {
                Variant::Varchar
            }
            other => other,
        };
        ELEMENTS.iter().find(|own| (own.2, own.3) == (of.kind(), variant)).map(|own| own.0)
    }

    /// The type of one element.
    pub fn column_type(self) -> ColumnType {
        let (.., kind, variant) = ELEMENTS[self as usize];
        ColumnType::from(kind).with(variant)
    }

    /// The type of an array of these.
    pub fn array(self) -> ColumnType {
        ColumnType::from(TypeKind::Text).with(Variant::Array(self))
    }

    fn name(self) -> &'static str {
        ELEMENTS[self as usize].1
    }

    fn named(name: &str) -> Option<Element> {
        ELEMENTS.iter().find(|own| own.1 == name).map(|own| own.0)
    }
}

impl Variant {
    fn of_mysql(kind: TypeKind, name: &str) -> Variant {
        match kind {
            TypeKind::Float64 if name == "float" => Variant::Real,
            TypeKind::Time | TypeKind::Timestamp | TypeKind::TimestampTz => {
                Variant::named(kind, name)
            }
            TypeKind::Text if name.starts_with("inet") => Variant::Foreign(Foreign::Other),
            _ => Variant::Plain,
        }
    }

    fn named(kind: TypeKind, name: &str) -> Variant {
        use TypeKind as T;
        let (stem, sizes) = name.split_once('(').unwrap_or((name, ""));
        match (kind, stem) {
            (T::Int64, _) => Reg::named(name).map_or(Variant::Plain, Variant::Reg),
            (T::Text, _) if let Some(of) = name.strip_prefix(ARRAY).and_then(Element::named) => {
                Variant::Array(of)
            }
            (T::Float64, "real") => Variant::Real,
            (T::Decimal, "money") => Variant::Money,
            (T::Json, "jsonb") => Variant::Jsonb,
            (T::Time, "timetz") => Variant::Zoned,
            (T::Time | T::Timestamp | T::TimestampTz, _) => match sizes.as_bytes() {
                [digit @ b'0'..=b'6', b')', ..] => Variant::Digits(digit - b'0'),
                _ => Variant::Digits(6),
            },
            (T::Text, _) if name.ends_with("[]") => Variant::Foreign(Foreign::named(name)),
            (T::Text, "character" | "bpchar") => Variant::Char,
            (T::Text, "character varying") if sizes.is_empty() => Variant::Varchar,
            (T::Text, "text" | "character varying" | "name") => Variant::Plain,
            (T::Text, _) => Variant::Foreign(Foreign::named(name)),
            _ => Variant::Plain,
        }
    }
}

impl ColumnType {
    /// The kind of value that the type holds.
    pub fn kind(&self) -> TypeKind {
        TypeKind::try_from(self.kind).unwrap_or_default()
    }

    /// Sets the kind of value that the type holds.
    pub fn set_kind(&mut self, kind: TypeKind) {
        self.kind = kind.into();
    }

    /// The same kind and sizes, as another variant.
    #[must_use]
    pub fn with(self, variant: Variant) -> ColumnType {
        ColumnType { variant, ..self }
    }

    /// The type as it is sent on the wire: without its variant and collation.
    #[must_use]
    pub fn plain(self) -> ColumnType {
        ColumnType { variant: Variant::Plain, collation: Collation::CodePoint, ..self }
    }

    /// The `source_type` of a column that has this type.
    pub fn source_type(&self) -> String {
        let note = self.collation.note();
        match (self.variant, self.max_length) {
            (Variant::Plain, _) if note.is_empty() => String::new(),
            (Variant::Plain, _) => format!("{DECLARED}text{note}"),
            (Variant::Real, _) => format!("{DECLARED}real"),
            (Variant::Char, Some(length)) => format!("{DECLARED}character({length}){note}"),
            (Variant::Char, None) => format!("{DECLARED}bpchar{note}"),
            (Variant::Varchar, _) => format!("{DECLARED}character varying{note}"),
            (Variant::Digits(digits), _) => format!("{DECLARED}{self}({digits})"),
            (Variant::Zoned, _) => format!("{DECLARED}timetz"),
            (Variant::Jsonb, _) => format!("{DECLARED}jsonb"),
            (Variant::Array(of), _) => format!("{DECLARED}{ARRAY}{}{note}", of.name()),
            (Variant::Reg(reg), _) => format!("{DECLARED}{}", reg.name()),
            (Variant::Money, _) => format!("{DECLARED}money"),
            (Variant::Foreign(foreign), _) => {
                match FOREIGN.iter().find(|(known, _)| *known == foreign) {
                    Some((_, names)) => format!("{DECLARED}{}{note}", names[0]),
                    None => format!("{DECLARED}text{ENUM_NOTE}"),
                }
            }
        }
    }
}

impl Column {
    /// The column's type.
    pub fn column_type(&self) -> ColumnType {
        let of = self.r#type.unwrap_or_default().plain();
        if self.source_type.is_empty() {
            return of;
        }
        let bare = self.source_name();
        let Some(name) = [POSTGRES, DECLARED, MYSQL].iter().find_map(|own| bare.strip_prefix(own))
        else {
            return of;
        };
        let note = &self.source_type[bare.len()..];
        let noted = [Collation::Locale, Collation::Nondeterministic];
        let collation = noted.into_iter().find(|one| one.note() == note).unwrap_or_default();
        let variant = match note {
            ENUM_NOTE => Variant::Foreign(Foreign::Enum),
            _ if self.is_of_mysql() => Variant::of_mysql(of.kind(), name),
            _ => Variant::named(of.kind(), name),
        };
        ColumnType { variant, collation, ..of }
    }

    /// Sets the column's type, and the `source_type` that goes with it.
    pub fn set_type(&mut self, of: ColumnType) {
        (self.r#type, self.source_type) = (Some(of.plain()), of.source_type());
    }

    /// The column's `source_type` without its note, such as `postgres:character(3)`.
    pub fn source_name(&self) -> &str {
        let notes = [ENUM_NOTE, Collation::Locale.note(), Collation::Nondeterministic.note()];
        let bare = notes.iter().find_map(|note| self.source_type.strip_suffix(note));
        bare.unwrap_or(&self.source_type)
    }

    /// Whether the column mirrors one of MySQL or MariaDB.
    pub fn is_of_mysql(&self) -> bool {
        self.source_type.starts_with(MYSQL)
    }

    /// Whether SQL declared the column with a variant. Writes over gRPC are then fitted to that
    /// variant too.
    pub(super) fn is_declared(&self) -> bool {
        self.source_type.starts_with(DECLARED)
    }

    /// Whether the column accepts numbers, dates and times that our kinds cannot hold, and keeps
    /// them as its source's text.
    pub fn is_open(&self) -> bool {
        use TypeKind::*;
        let kind = self.r#type.unwrap_or_default().kind();
        !self.source_type.is_empty()
            && !self.is_declared()
            && matches!(kind, Decimal | Date | Time | Timestamp | TimestampTz)
    }
}

/// The fields that are sent.
#[derive(Message)]
struct Sent {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint32, optional, tag = "2")]
    precision: Option<u32>,
    #[prost(uint32, optional, tag = "3")]
    scale: Option<u32>,
    #[prost(uint32, optional, tag = "4")]
    max_length: Option<u32>,
}

impl ColumnType {
    fn sent(&self) -> Sent {
        let ColumnType { kind, precision, scale, max_length, .. } = *self;
        Sent { kind, precision, scale, max_length }
    }
}

impl Message for ColumnType {
    fn encode_raw(&self, out: &mut impl BufMut) {
        self.sent().encode_raw(out);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        bytes: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut sent = self.sent();
        sent.merge_field(tag, wire_type, bytes, context)?;
        let Sent { kind, precision, scale, max_length } = sent;
        *self = ColumnType { kind, precision, scale, max_length, ..*self };
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        self.sent().encoded_len()
    }

    fn clear(&mut self) {
        *self = ColumnType::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_element_finds_its_own_row() {
        assert!(ELEMENTS.iter().enumerate().all(|(n, own)| own.0 as usize == n));
    }
}
