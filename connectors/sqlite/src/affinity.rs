//! SQLite's type affinity. A column takes any value, but may convert it, and a sync must not let it
//! convert a value into a different one.

use std::sync::Arc;

use sillage_proto::{
    types::Decimal,
    v1::{Column, TypeKind as T, Value, value::Kind},
};
use sillage_sink::{
    DataType,
    value::{Coverage, CustomType, Fitted, number, whole},
};

/// The decimal digits that survive a round trip through a double.
const DOUBLE_DIGITS: usize = 15;

/// The type affinity of a column.
#[derive(Clone, Copy, PartialEq)]
pub enum Affinity {
    /// INTEGER or NUMERIC: text becomes a number where it can, and a whole float an integer.
    Numeric,
    /// As `Numeric`, but every number becomes a float.
    Real,
    /// Every value becomes text.
    Text,
    /// Values are stored as they are.
    Blob,
}

impl Affinity {
    /// The affinity of a declared type, by SQLite's rules in their order.
    pub fn of(declared: &str) -> Affinity {
        let declared = declared.to_uppercase();
        let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        match () {
            () if has(&["INT"]) => Affinity::Numeric,
            () if has(&["CHAR", "CLOB", "TEXT"]) => Affinity::Text,
            () if has(&["BLOB"]) || declared.is_empty() => Affinity::Blob,
            () if has(&["REAL", "FLOA", "DOUB"]) => Affinity::Real,
            () => Affinity::Numeric,
        }
    }

    /// The type of a column with this affinity. Text needs no rules of SQLite's own.
    pub fn data_type(self) -> DataType {
        if self == Affinity::Text { DataType::TEXT } else { DataType::Custom(Arc::new(self)) }
    }
}

impl CustomType for Affinity {
    fn coverage(&self, ours: &Column) -> Coverage {
        match (self, ours.column_type().kind()) {
            (Affinity::Blob, _) => Coverage::Full,
            (_, T::Decimal | T::Text | T::Json) | (Affinity::Real, T::Int64) => Coverage::Partial,
            _ => Coverage::Full,
        }
    }

    fn fit(&self, ours: &Column, value: &Value) -> Fitted {
        let value = match value.kind {
            // SQLite would store NaN as NULL.
            Some(Kind::DoubleValue(double)) if double.is_nan() => "NaN".into(),
            _ => number(value),
        };
        if *self == Affinity::Blob { Ok(value) } else { coerce(*self, ours, value) }
    }

    fn depends_on_kind(&self) -> bool {
        *self != Affinity::Blob
    }
}

/// What a column with numeric affinity makes of a value, if that is still the same value.
fn coerce(affinity: Affinity, ours: &Column, mut number: Value) -> Fitted {
    const EXACT: i64 = 1 << 53;
    let real = affinity == Affinity::Real;
    let inexact = || format!("its affinity keeps {DOUBLE_DIGITS} digits");
    if let Some(text) = number.as_text()
        && let Some(decimal) = Decimal::parse(text.trim())
    {
        if ours.column_type().kind() != T::Decimal {
            return Err("its affinity turns this text into a number".into());
        }
        let double = text.parse::<f64>().ok().filter(|double| double.is_normal());
        let double = double.filter(|_| decimal.significant().0.len() <= DOUBLE_DIGITS);
        number = whole(text).map(Value::from).or(double.map(Value::from)).ok_or_else(inexact)?;
    }
    match number.kind {
        Some(Kind::IntegerValue(whole)) if real && !(-EXACT..=EXACT).contains(&whole) => {
            Err(inexact())
        }
        Some(Kind::IntegerValue(whole)) if real => Ok((whole as f64).into()),
        Some(Kind::DoubleValue(0.0)) if real => Ok(0.0.into()),
        Some(Kind::DoubleValue(double))
            if !real && double.fract() == 0.0 && double.abs() < i64::MAX as f64 =>
        {
            Ok((double as i64).into())
        }
        _ => Ok(number),
    }
}
