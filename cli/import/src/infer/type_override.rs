//! Parses the `COLUMN=TYPE` of `--type`. A type is spelled as Sillage prints it, or by a usual SQL
//! name.

use std::str::FromStr;

use sillage_proto::v1::{ColumnType, TypeKind};

const TYPES: &str = "bool, int16, int32, int64, float64, decimal, decimal(18,4), text, text(50), \
                     bytes, date, time, timestamp, timestamptz, uuid and json";

/// The type that a user chose for a column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeOverride {
    /// The name of the column in the file.
    pub column: String,
    /// The type that the column gets in the new table.
    pub column_type: ColumnType,
}

impl FromStr for TypeOverride {
    type Err = String;

    fn from_str(text: &str) -> Result<TypeOverride, String> {
        let (column, name) = text.rsplit_once('=').ok_or("write COLUMN=TYPE, such as zip=text")?;
        let column_type = parse_type(&name.to_lowercase().replace(' ', ""))
            .ok_or_else(|| format!("the types are {TYPES}"))?;
        column_type.validate().map_err(|error| error.message)?;
        Ok(TypeOverride { column: column.to_owned(), column_type })
    }
}

fn parse_type(text: &str) -> Option<ColumnType> {
    let (name, sizes) = match text.split_once('(') {
        Some((name, sizes)) => {
            let sizes = sizes.strip_suffix(')')?.split(',').map(|size| size.parse().ok());
            (name, sizes.collect::<Option<Vec<u32>>>()?)
        }
        None => (text, Vec::new()),
    };
    let kind = match name {
        "bool" | "boolean" | "bit" => TypeKind::Bool,
        "int16" | "smallint" => TypeKind::Int16,
        "int32" | "int" | "integer" => TypeKind::Int32,
        "int64" | "bigint" => TypeKind::Int64,
        "float64" | "float" | "double" => TypeKind::Float64,
        "decimal" | "numeric" => TypeKind::Decimal,
        "text" | "varchar" | "nvarchar" => TypeKind::Text,
        "bytes" | "varbinary" => TypeKind::Bytes,
        "date" => TypeKind::Date,
        "time" => TypeKind::Time,
        "timestamp" | "datetime" => TypeKind::Timestamp,
        "timestamptz" | "datetimeoffset" => TypeKind::TimestampTz,
        "uuid" | "uniqueidentifier" => TypeKind::Uuid,
        "json" => TypeKind::Json,
        _ => return None,
    };
    let plain = ColumnType::from(kind);
    match (kind, sizes.as_slice()) {
        (_, []) => Some(plain),
        (TypeKind::Decimal, [_] | [_, _]) => {
            Some(ColumnType { precision: Some(sizes[0]), scale: sizes.get(1).copied(), ..plain })
        }
        (_, &[length]) => Some(ColumnType { max_length: Some(length), ..plain }),
        _ => None,
    }
}
