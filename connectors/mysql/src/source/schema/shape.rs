//! A table as the engine knows it: the type that each column has in a mirror.

use sillage_connector::fatal;
use sillage_proto::{
    types::{Collation, ENUM_NOTE},
    v1::{self, ColumnType, TypeKind as T},
};
use sillage_source::{Field, Shape, UpstreamColumn};

use super::{
    collations::is_exact,
    table::{Base, Column, Table},
};

/// The shape has no virtual columns, as the server may compute them anew at each read.
pub fn shape(table: &Table) -> Shape {
    let column = |own: &Column| UpstreamColumn {
        field: field(own),
        column: mirrored(own),
        fill: (own.fill.clone())
            .map(|fill| fill.text.map(Into::into).ok_or_else(|| fatal("it is computed"))),
        inputs: stored_inputs(table, own),
    };
    Shape {
        id: table.id,
        name: table.full_name(),
        columns: table.columns.iter().filter(|own| !own.is_virtual).map(column).collect(),
        key: table.key.clone(),
        relatives: Vec::new(),
        is_covered: !table.has_missed,
    }
}

/// The columns that one is generated from, through virtual ones too.
fn stored_inputs(table: &Table, column: &Column) -> Vec<i32> {
    let (mut inputs, mut done) = (column.inputs.clone(), 0);
    while let Some(own) = inputs.get(done).map(|id| table.column(*id)) {
        let more = own.into_iter().flat_map(|own| &own.inputs).filter(|id| !inputs.contains(id));
        inputs.extend(Vec::from_iter(more));
        done += 1;
    }
    inputs
}

pub fn field(column: &Column) -> Field {
    let form = format!("{} {}", name(column), column.charset());
    let type_id = xxhash_rust::xxh3::xxh3_64(form.as_bytes()) as u32;
    Field { id: column.id, name: column.name.clone(), type_id, ..Field::default() }
}

/// The type's name, as in a mirror's `source_type`.
fn name(column: &Column) -> String {
    let Column { size, scale, .. } = *column;
    let either = |text: &str, bytes: &str| if column.is_binary() { bytes } else { text }.to_owned();
    let name = match column.base() {
        Base::Integer => ["tinyint", "smallint", "mediumint", "int", "bigint"]
            [size.clamp(1, 5) as usize - 1]
            .into(),
        Base::Decimal => format!("decimal({size},{scale})"),
        Base::Bit => format!("bit({size})"),
        Base::Char => format!("{}({size})", either("char", "binary")),
        Base::Varchar => format!("{}({size})", either("varchar", "varbinary")),
        Base::Text => either("text", "blob"),
        Base::Geometry if size == 1 => "point".into(),
        base @ (Base::Time | Base::Datetime | Base::Timestamp) => format!("{base:?}({scale})"),
        base => format!("{base:?}"),
    };
    name.to_lowercase() + if column.is_unsigned { " unsigned" } else { "" }
}

pub fn column_type(column: &Column) -> ColumnType {
    let decimal =
        |all, scale| ColumnType { precision: Some(all), scale: Some(scale), ..T::Decimal.into() };
    let string = if column.is_binary() { T::Bytes } else { T::Text };
    match (column.base(), column.size + u32::from(column.is_unsigned)) {
        (Base::Integer, ..=2) | (Base::Year, _) => T::Int16.into(),
        (Base::Integer, ..=4) => T::Int32.into(),
        (Base::Bit, 1) => T::Bool.into(),
        (Base::Integer, ..=8) | (Base::Bit, ..64) => T::Int64.into(),
        (Base::Integer | Base::Bit, _) => decimal(20, 0),
        (Base::Decimal, _) => decimal(column.size, column.scale),
        (Base::Float | Base::Double, _) => T::Float64.into(),
        (Base::Date, _) => T::Date.into(),
        (Base::Time, _) => T::Time.into(),
        (Base::Datetime, _) => T::Timestamp.into(),
        (Base::Timestamp, _) => T::TimestampTz.into(),
        (Base::Char | Base::Varchar, _) => {
            ColumnType { max_length: Some(column.size.max(1)), ..string.into() }
        }
        (Base::Text, _) => string.into(),
        (Base::Json, _) => T::Json.into(),
        (Base::Geometry | Base::Vector, _) => T::Bytes.into(),
        (Base::Uuid, _) => T::Uuid.into(),
        (Base::Enum | Base::Set | Base::Inet4 | Base::Inet6 | Base::Unknown, _) => T::Text.into(),
    }
}

fn mirrored(column: &Column) -> v1::Column {
    let note = match column.base() {
        Base::Enum | Base::Set => ENUM_NOTE,
        _ if column.collation.is_empty() || column.is_binary() || is_exact(&column.collation) => "",
        _ => Collation::Nondeterministic.note(),
    };
    v1::Column {
        not_null: !column.is_nullable,
        source_type: format!("mysql:{}{note}", name(column)),
        ..v1::Column::new(&column.name, column_type(column))
    }
}
