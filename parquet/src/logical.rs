//! What the cells of a column mean, in a file that any program may have written.

use parquet::{
    basic::{ConvertedType as C, LogicalType as L, TimeUnit, Type as P},
    schema::types::ColumnDescriptor,
};
use sillage_proto::{
    types::{Moment, real_to_stored},
    v1::{ColumnType, TypeKind as T, Value},
};

use crate::types::{Cell, Type, moment};

/// The type of a file's column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Logical {
    /// One of the types that we write.
    Plain(Type),
    /// An integer of up to 16 bits, with its sign.
    Small,
    /// An integer of 32 bits, with no sign.
    Unsigned32,
    /// One of 64 bits.
    Unsigned64,
    /// A float of single precision.
    Real,
    /// A time of day, in units of so many nanoseconds.
    Time(i64),
    /// A timestamp of this kind, in such units.
    Stamp(T, i64),
    /// The timestamp of Hive and of Spark, which is an instant.
    Int96,
    /// A UUID as 16 bytes.
    Uuid,
    /// A JSON document.
    Json,
}

fn nanos(unit: &TimeUnit) -> i64 {
    match unit {
        TimeUnit::MILLIS => 1_000_000,
        TimeUnit::MICROS => 1000,
        TimeUnit::NANOS => 1,
    }
}

impl Logical {
    /// `None` for a column whose meaning we do not know.
    pub(crate) fn of(column: &ColumnDescriptor) -> Option<Logical> {
        let stamp = |is_utc, unit| match (is_utc, unit) {
            (true, 1000) => Logical::Plain(Type::TimestampTz),
            (false, 1000) => Logical::Plain(Type::Timestamp),
            _ => Logical::Stamp(if is_utc { T::TimestampTz } else { T::Timestamp }, unit),
        };
        // Older writers give only the converted type.
        let converted = match column.logical_type_ref() {
            Some(L::Timestamp(of)) => return Some(stamp(of.is_adjusted_to_u_t_c, nanos(&of.unit))),
            Some(L::Time(of)) => return Some(Logical::Time(nanos(&of.unit))),
            Some(L::Uuid) => return Some(Logical::Uuid),
            Some(L::Unknown) => return Some(Logical::Plain(Type::String)),
            None => column.converted_type(),
            own => Some(C::from(own.cloned())).filter(|own| *own != C::NONE)?,
        };
        Some(Logical::Plain(match (converted, column.physical_type()) {
            (C::DECIMAL, _) => Type::decimal(column.type_precision(), column.type_scale())?,
            (C::UTF8 | C::ENUM, _) => Type::String,
            (C::DATE, _) => Type::Date,
            (C::NONE, P::BOOLEAN) => Type::Boolean,
            (C::NONE | C::INT_32 | C::UINT_16, P::INT32) => Type::Int,
            (C::NONE | C::INT_64, P::INT64) => Type::Long,
            (C::NONE, P::DOUBLE) => Type::Double,
            (C::NONE, P::BYTE_ARRAY | P::FIXED_LEN_BYTE_ARRAY) => Type::Binary,
            (C::NONE, P::FLOAT) => return Some(Logical::Real),
            (C::NONE, P::INT96) => return Some(Logical::Int96),
            (C::INT_8 | C::INT_16 | C::UINT_8, _) => return Some(Logical::Small),
            (C::UINT_32, _) => return Some(Logical::Unsigned32),
            (C::UINT_64, _) => return Some(Logical::Unsigned64),
            (C::JSON, _) => return Some(Logical::Json),
            (C::TIME_MILLIS, _) => return Some(Logical::Time(1_000_000)),
            (C::TIME_MICROS, _) => return Some(Logical::Time(1000)),
            (C::TIMESTAMP_MILLIS, _) => return Some(stamp(true, 1_000_000)),
            (C::TIMESTAMP_MICROS, _) => return Some(stamp(true, 1000)),
            _ => return None,
        }))
    }

    /// Our type that holds the column's values.
    pub fn ours(self) -> ColumnType {
        ColumnType::from(match self {
            Logical::Plain(of) => return of.ours(),
            Logical::Small => T::Int16,
            Logical::Unsigned32 => T::Int64,
            Logical::Unsigned64 => return Type::Decimal { precision: 20, scale: 0 }.ours(),
            Logical::Real => T::Float64,
            Logical::Time(_) => T::Time,
            Logical::Stamp(kind, _) => kind,
            Logical::Int96 => T::TimestampTz,
            Logical::Uuid => T::Uuid,
            Logical::Json => T::Json,
        })
    }

    /// A cell of the column as our value. `None` if we have no such value.
    pub fn value(self, cell: Cell) -> Option<Value> {
        match (self, cell) {
            (Logical::Plain(of), cell) => of.value(cell),
            (_, Cell::Null) => Some(Value::NULL),
            (Logical::Small, Cell::Int(own)) => Some(own.into()),
            (Logical::Unsigned32, Cell::Int(own)) => Some(i64::from(own as u32).into()),
            (Logical::Unsigned64, Cell::Int(own)) => Some((own as u64).to_string().into()),
            (Logical::Real, Cell::Double(own)) => Some(real_to_stored(own as f32).into()),
            (Logical::Time(unit), Cell::Int(own)) => {
                let time = Moment::from_nanos(T::Time, i128::from(own) * i128::from(unit))?;
                Some(time.to_string().into())
            }
            (Logical::Stamp(kind, unit), Cell::Int(own)) => {
                moment(kind, i128::from(own) * i128::from(unit))
            }
            (Logical::Int96, Cell::Decimal(nanos)) => moment(T::TimestampTz, nanos),
            (Logical::Uuid, Cell::Bytes(own)) => {
                Some(uuid::Uuid::from_slice(&own).ok()?.to_string().into())
            }
            (Logical::Json, cell) => Type::String.value(cell),
            _ => None,
        }
    }
}
