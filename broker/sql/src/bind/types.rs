//! The rules of typing: which types widen to which, and what type several values share. Also the
//! constructors of bound expressions.
//!
//! As in PostgreSQL there are two rules. The branches of CASE, UNION and the like take their
//! [`common`] type, and the operands of an operator take the [`operator_type`]. The two differ for
//! `real`, which an operator widens, and for `char(n)`.

use sillage_proto::{
    types::{Foreign, Variant, array::Element},
    v1::{Column, ColumnType, TypeKind as T},
};
use sillage_storage::fault::Fault;

use crate::{
    Datum, Result,
    error::misuse,
    plan::{Action, Comparison, Expression, Scalar},
    value::comparable,
};

/// In this list and the next, each kind widens to the kinds after it.
const NUMBERS: [T; 5] = [T::Int16, T::Int32, T::Int64, T::Decimal, T::Float64];
const DATES: [T; 3] = [T::Date, T::Timestamp, T::TimestampTz];

/// Gives the type that two types both convert to, if there is one.
pub type Rule = fn(ColumnType, ColumnType) -> Option<ColumnType>;

pub fn is_integer(kind: T) -> bool {
    NUMBERS[..3].contains(&kind)
}

pub fn is_number(kind: T) -> bool {
    NUMBERS.contains(&kind)
}

pub fn is_dated(kind: T) -> bool {
    DATES.contains(&kind) || kind == T::Time
}

/// The kind that two kinds both widen to. A boolean widens to an integer, as T-SQL's `bit` does.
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

/// The type without its declared length, precision or scale.
pub fn unsized_type(of: ColumnType) -> ColumnType {
    let variant = match of.variant {
        Variant::Digits(_) => Variant::Digits(6),
        Variant::Plain if of.kind() == T::Text && of.max_length.is_some() => Variant::Varchar,
        other => other,
    };
    ColumnType { variant, collation: of.collation, ..of.kind().into() }
}

/// The type of a result that can come from either of two types. Of two text types, the first wins.
pub fn common(a: ColumnType, b: ColumnType) -> Option<ColumnType> {
    use Variant::*;
    let (kind, a, b) = (wider(a.kind(), b.kind())?, unsized_type(a), unsized_type(b));
    let is_plain = |of: ColumnType| of.variant == Plain && of.kind() != T::Date;
    let variant = match (a.variant, b.variant) {
        (_, own) if a.kind() == T::Unspecified => own,
        (own, _) if b.kind() == T::Unspecified => own,
        (Array(one), Array(other)) if one != other => {
            Array(Element::of(common(one.column_type(), other.column_type())?)?)
        }
        (own @ Array(_), _) | (_, own @ Array(_)) => own,
        (Foreign(one), Foreign(other)) if one != other => Foreign(self::Foreign::Other),
        (own @ (Foreign(_) | Jsonb | Zoned), _) | (_, own @ (Foreign(_) | Jsonb | Zoned)) => own,
        (Real, _) | (_, Real) if ![a, b].contains(&T::Float64.into()) => Real,
        (Digits(_), _) | (_, Digits(_)) if !is_plain(a) && !is_plain(b) => Digits(6),
        (first, second) if kind == T::Text || first == second => first,
        _ => Plain,
    };
    Some(ColumnType { variant, collation: a.collation.max(b.collation), ..kind.into() })
}

/// The type that an operator converts both of its operands to.
pub fn operator_type(a: ColumnType, b: ColumnType) -> Option<ColumnType> {
    let to = common(a, b)?;
    let known = [a, b].into_iter().filter(|of| of.kind() != T::Unspecified);
    let has = |variant| known.clone().any(|of| unsized_type(of).variant == variant);
    Some(match to.variant {
        Variant::Real if has(Variant::Plain) => to.with(Variant::Plain),
        Variant::Char | Variant::Varchar if has(Variant::Char) && !has(Variant::Plain) => {
            to.with(Variant::Char)
        }
        Variant::Char | Variant::Varchar => to.with(Variant::Plain),
        _ => to,
    })
}

/// Checks that values of a type can be compared in this way.
pub fn check_comparable(of: ColumnType, how: Comparison) -> Result<()> {
    Ok(match how {
        Comparison::Equal | Comparison::NotEqual => comparable::check_equality(of),
        _ => comparable::check_order(of),
    }?)
}

pub fn mismatch(sqlstate: &str, what: &str, a: T, b: T) -> Fault {
    let (a, b) = (ColumnType::from(a), ColumnType::from(b));
    misuse(sqlstate, format!("{what} cannot take {a} with {b}; CAST one of them")).into()
}

/// The type of a function's result that is one of its arguments.
pub fn settle_type(of: ColumnType) -> ColumnType {
    if of.kind() == T::Unspecified { T::Text.into() } else { unsized_type(of) }
}

/// Makes a result column `text` if nothing has given it a type.
pub fn settle(column: &mut Column) {
    if column.column_type().kind() == T::Unspecified {
        column.set_type(T::Text.into());
    }
}

pub fn constant(value: impl Into<Datum>, kind: T) -> Expression {
    Expression { scalar: Scalar::Constant(value.into()), of: kind.into() }
}

pub fn apply(action: Action, operands: Vec<Expression>, of: impl Into<ColumnType>) -> Expression {
    let operands = operands.into_iter().map(|operand| operand.scalar).collect();
    Expression { scalar: Scalar::Apply(action, operands), of: of.into() }
}

/// Whether every value of `from` is, unchanged, a value of `to`.
pub fn needs_no_cast(from: ColumnType, to: ColumnType) -> bool {
    use Variant::*;
    let widens = is_integer(from.kind()) && is_integer(to.kind()) && from.kind <= to.kind;
    let fits = from.plain() == to.plain() || ColumnType::from(from.kind()) == to.plain();
    let keeps = match (from.variant, to.variant) {
        (Digits(own), Digits(most)) => own <= most,
        (Real | Char | Jsonb | Array(_), _)
        | (_, Real | Char | Digits(_) | Jsonb | Money | Array(_)) => from.variant == to.variant,
        _ => true,
    };
    widens || (fits && keeps)
}

/// Checks that a value may be coerced implicitly to `to`. This restricts only a source's types that
/// Sillage lacks, and holds as text.
pub fn check_implicit(value: &Expression, to: ColumnType) -> Result<()> {
    let Variant::Foreign(foreign) = to.variant else { return Ok(()) };
    Ok(match &value.scalar {
        _ if value.of.variant == to.variant || foreign == Foreign::Enum => Ok(()),
        Scalar::Constant(Datum::Null) | Scalar::Parameter(_) => Ok(()),
        Scalar::Constant(Datum::Text(text)) => comparable::check_printed(foreign, text),
        _ => Err(comparable::refusal("mixing another type with", foreign)),
    }?)
}

/// Like [`check_implicit`], for a column whose values are not known.
pub fn check_column(of: ColumnType, to: ColumnType) -> Result<()> {
    check_implicit(&Expression { scalar: Scalar::column(0), of }, to)
}

/// The one type that `rule` gives to all of `values`. `sqlstate` and `what` go into the error.
pub fn resolve_type(
    values: &[Expression],
    rule: Rule,
    sqlstate: &str,
    what: &str,
) -> Result<ColumnType> {
    // `flag = 1` leaves the column as it is, so that an index of it still serves.
    let has_bit = values.iter().any(|value| value.kind() == T::Bool);
    let type_of = |value: &Expression| match value.scalar {
        Scalar::Constant(Datum::Int(0 | 1)) if has_bit => T::Bool.into(),
        _ => value.of,
    };
    let mut types = values.iter().map(type_of);
    let first = unsized_type(types.next().unwrap_or_default());
    let to = types.try_fold(first, |all, of| {
        rule(all, of).ok_or_else(|| mismatch(sqlstate, what, all.kind(), of.kind()))
    })?;
    Ok(if to.kind() == T::Unspecified { T::Text.into() } else { to })
}

/// Wraps `value` in NOT if `negated`.
pub fn not(value: Expression, negated: bool) -> Expression {
    if negated { apply(Action::Not, vec![value], T::Bool) } else { value }
}
