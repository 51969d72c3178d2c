//! Which types go together, and the casts that make them do so.

use sillage_proto::v1::{Column, ColumnType, TypeKind as T};

use super::Binder;
use crate::{
    Datum, Result,
    error::misuse,
    plan::{Action, Expression, Scalar},
    value::{Casting, can_cast, cast},
};

/// In each, a kind widens to those after it.
const NUMBERS: [T; 5] = [T::Int16, T::Int32, T::Int64, T::Decimal, T::Float64];
const DATES: [T; 3] = [T::Date, T::Timestamp, T::TimestampTz];

pub fn is_integer(kind: T) -> bool {
    NUMBERS[..3].contains(&kind)
}

pub fn is_number(kind: T) -> bool {
    NUMBERS.contains(&kind)
}

pub fn is_dated(kind: T) -> bool {
    DATES.contains(&kind) || kind == T::Time
}

/// The kind that two kinds both widen to. A bit meets a number as 0 or 1.
pub fn wider(a: T, b: T) -> Option<T> {
    let among = |kinds: &[T]| {
        let place = |kind| kinds.iter().position(|other| *other == kind);
        Some(kinds[place(a)?.max(place(b)?)])
    };
    match (a, b) {
        (T::Unspecified, other) | (other, T::Unspecified) => Some(other),
        (T::Bool, other) | (other, T::Bool) if is_integer(other) => Some(other),
        _ if a == b => Some(a),
        _ => among(&NUMBERS).or_else(|| among(&DATES)),
    }
}

pub fn mismatch(sqlstate: &str, what: &str, a: T, b: T) -> sillage_capture::Fault {
    let (a, b) = (ColumnType::from(a), ColumnType::from(b));
    misuse(sqlstate, format!("{what} cannot take {a} with {b}; CAST one of them")).into()
}

/// Text that has met no type is text.
pub fn settle(column: &mut Column) {
    if column.column_type().kind() == T::Unspecified {
        column.r#type = Some(T::Text.into());
    }
}

pub fn constant(value: impl Into<Datum>, kind: T) -> Expression {
    Expression { scalar: Scalar::Constant(value.into()), of: kind.into() }
}

pub fn apply(action: Action, operands: Vec<Expression>, of: impl Into<ColumnType>) -> Expression {
    let operands = operands.into_iter().map(|operand| operand.scalar).collect();
    Expression { scalar: Scalar::Apply(action, operands), of: of.into() }
}

impl Expression {
    pub(super) fn kind(&self) -> T {
        self.of.kind()
    }
}

impl Binder<'_> {
    /// Casts a value whose kind can be cast to `to`.
    pub(super) fn convert(
        &mut self,
        value: Expression,
        to: ColumnType,
        how: Casting,
    ) -> Result<Expression> {
        let widens = is_integer(value.kind()) && is_integer(to.kind()) && value.of.kind <= to.kind;
        let is_free = value.of == to || widens || ColumnType::from(value.kind()) == to;
        let scalar = match value.scalar {
            Scalar::Parameter(n) => {
                let open = self.parameters.iter_mut().filter_map(|kinds| kinds.get_mut(n));
                open.filter(|kind| **kind == T::Unspecified).for_each(|kind| *kind = to.kind());
                Scalar::Parameter(n)
            }
            scalar if is_free => scalar,
            Scalar::Constant(datum) => Scalar::Constant(cast(datum, to, how)?),
            scalar => Scalar::Apply(Action::Cast(to, how), vec![scalar]),
        };
        Ok(Expression { scalar, of: to })
    }

    /// Converts a value for storing it in `what`.
    pub(super) fn assign(
        &mut self,
        value: Expression,
        to: ColumnType,
        what: &str,
    ) -> Result<Expression> {
        if !can_cast(value.kind(), to.kind(), Casting::Assignment) {
            let message = format!("{what} is {to}, but is given {}; CAST that", value.of);
            return Err(misuse("42804", message).into());
        }
        self.convert(value, to, Casting::Assignment)
    }

    /// Gives values one type, which is that of the result.
    pub(super) fn unify(
        &mut self,
        values: Vec<Expression>,
        sqlstate: &str,
        what: &str,
    ) -> Result<(Vec<Expression>, ColumnType)> {
        // `flag = 1` leaves the column as it is, so that an index of it still serves.
        let has_bit = values.iter().any(|value| value.kind() == T::Bool);
        let kind_of = |value: &Expression| match value.scalar {
            Scalar::Constant(Datum::Int(0 | 1)) if has_bit => T::Bool,
            _ => value.kind(),
        };
        let kind = values.iter().map(kind_of).try_fold(T::Unspecified, |all, kind| {
            wider(all, kind).ok_or_else(|| mismatch(sqlstate, what, all, kind))
        })?;
        let mut to = ColumnType::from(if kind == T::Unspecified { T::Text } else { kind });
        if let [first, rest @ ..] = &values[..]
            && first.kind() == to.kind()
            && rest.iter().all(|other| other.of == first.of)
        {
            to = first.of;
        }
        let values = values.into_iter().map(|value| self.convert(value, to, Casting::Explicit));
        Ok((values.collect::<Result<_>>()?, to))
    }
}
