//! Which types go together, and the casts that make them do so.
//!
//! PostgreSQL has two rules, and so have we. The results of CASE, a UNION and the like take their
//! [`common`] type. The sides of an operator take the type that the operator is [`applied`] to. The
//! two differ for `real`, which an operator widens, and for `char(n)`.

use sillage_proto::{
    types::{Collation, Foreign, Variant},
    v1::{Column, ColumnType, TypeKind as T},
};

use super::Binder;
use crate::{
    Datum, Result,
    error::{instead, misuse},
    plan::{Action, Comparison, Expression, Scalar},
    value::{Casting, can_cast, cast, comparable},
};

/// In each, a kind widens to those after it.
const NUMBERS: [T; 5] = [T::Int16, T::Int32, T::Int64, T::Decimal, T::Float64];
const DATES: [T; 3] = [T::Date, T::Timestamp, T::TimestampTz];

/// The type that two types both take, if there is one.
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

/// A type with no length, precision or scale of its own.
pub fn unsized_type(of: ColumnType) -> ColumnType {
    let variant = match of.variant {
        Variant::Digits(_) => Variant::Digits(6),
        Variant::Plain if of.kind() == T::Text && of.max_length.is_some() => Variant::Varchar,
        other => other,
    };
    ColumnType { variant, collation: of.collation, ..of.kind().into() }
}

/// The type of a result that is either of two. Among types of text, the first holds.
pub fn common(a: ColumnType, b: ColumnType) -> Option<ColumnType> {
    use Variant::*;
    let (kind, a, b) = (wider(a.kind(), b.kind())?, unsized_type(a), unsized_type(b));
    let is_plain = |of: ColumnType| of.variant == Plain && of.kind() != T::Date;
    let variant = match (a.variant, b.variant) {
        (_, own) if a.kind() == T::Unspecified => own,
        (own, _) if b.kind() == T::Unspecified => own,
        (Foreign(one), Foreign(other)) if one != other => Foreign(self::Foreign::Other),
        (own @ (Foreign(_) | Jsonb | Zoned), _) | (_, own @ (Foreign(_) | Jsonb | Zoned)) => own,
        (Real, _) | (_, Real) if ![a, b].contains(&T::Float64.into()) => Real,
        (Digits(_), _) | (_, Digits(_)) if !is_plain(a) && !is_plain(b) => Digits(6),
        (first, second) if kind == T::Text || first == second => first,
        _ => Plain,
    };
    Some(ColumnType { variant, collation: a.collation.max(b.collation), ..kind.into() })
}

/// The type to which an operator takes its two sides.
pub fn applied(a: ColumnType, b: ColumnType) -> Option<ColumnType> {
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

pub fn mismatch(sqlstate: &str, what: &str, a: T, b: T) -> sillage_storage::fault::Fault {
    let (a, b) = (ColumnType::from(a), ColumnType::from(b));
    misuse(sqlstate, format!("{what} cannot take {a} with {b}; CAST one of them")).into()
}

/// Text that has met no type is text.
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

/// Whether every value of one type is, as it is, a value of another.
fn is_free(from: ColumnType, to: ColumnType) -> bool {
    use Variant::*;
    let widens = is_integer(from.kind()) && is_integer(to.kind()) && from.kind <= to.kind;
    let fits = from.plain() == to.plain() || ColumnType::from(from.kind()) == to.plain();
    let keeps = match (from.variant, to.variant) {
        (Digits(own), Digits(most)) => own <= most,
        (Real | Char | Jsonb, _) | (_, Real | Char | Digits(_) | Jsonb | Money) => {
            from.variant == to.variant
        }
        _ => true,
    };
    widens || (fits && keeps)
}

/// Checks that a value can stand beside those of `to` with no cast written.
pub fn check_implicit(value: &Expression, to: ColumnType) -> Result<()> {
    let Variant::Foreign(foreign) = to.variant else { return Ok(()) };
    Ok(match &value.scalar {
        _ if value.of.variant == to.variant || foreign == Foreign::Enum => Ok(()),
        Scalar::Constant(Datum::Null) | Scalar::Parameter(_) => Ok(()),
        Scalar::Constant(Datum::Text(text)) => comparable::check_printed(foreign, text),
        _ => Err(comparable::refusal("mixing another type with", foreign)),
    }?)
}

impl Expression {
    pub(super) fn kind(&self) -> T {
        self.of.kind()
    }
}

impl Binder<'_> {
    /// Casts a value whose kind can be cast to `to`. Text keeps its collation.
    pub(super) fn convert(
        &mut self,
        mut value: Expression,
        mut to: ColumnType,
        how: Casting,
    ) -> Result<Expression> {
        if to.kind() == T::Text {
            to.collation = to.collation.max(value.of.collation);
        } else {
            to.collation = Collation::CodePoint;
        }
        match (value.of.variant, to.kind()) {
            (own, _) if own == to.variant => {}
            (Variant::Foreign(Foreign::Inet), T::Text) => {
                value.of = value.of.plain();
                value = self.builtin("inet text", vec![value])?;
            }
            (Variant::Zoned, T::Text) => {
                value.of = value.of.plain();
                value = self.builtin("text ||", vec![value, constant("+00", T::Text)])?;
            }
            (Variant::Foreign(_), T::Text) | (Variant::Money, T::Decimal) => {}
            (Variant::Foreign(foreign), _) => {
                return Err(comparable::refusal("converting", foreign).into());
            }
            (Variant::Money, _) => {
                return Err(instead("converting a source's money", "cast it to numeric").into());
            }
            _ => {}
        }
        let scalar = match value.scalar {
            Scalar::Parameter(n) => {
                let open = self.parameters.iter_mut().filter_map(|kinds| kinds.get_mut(n));
                open.filter(|kind| **kind == T::Unspecified).for_each(|kind| *kind = to.kind());
                Scalar::Parameter(n)
            }
            scalar if is_free(value.of, to) => scalar,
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

    /// Gives values their common type, which is that of the result.
    pub(super) fn unify(
        &mut self,
        values: Vec<Expression>,
        sqlstate: &str,
        what: &str,
    ) -> Result<(Vec<Expression>, ColumnType)> {
        let mut to = meet(&values, common, sqlstate, what)?;
        if let [first, rest @ ..] = &values[..]
            && first.kind() == to.kind()
            && rest.iter().all(|other| other.of == first.of)
        {
            to = first.of;
        }
        Ok((self.convert_all(values, to)?, to))
    }

    /// Gives the two sides of a comparison one type, if that can be compared so.
    pub(super) fn align(
        &mut self,
        pair: [Expression; 2],
        how: Comparison,
    ) -> Result<Vec<Expression>> {
        let to = meet(&pair, applied, "42883", "a comparison")?;
        check_comparable(to, how)?;
        self.convert_all(pair.into(), to)
    }

    pub(super) fn convert_all(
        &mut self,
        values: Vec<Expression>,
        to: ColumnType,
    ) -> Result<Vec<Expression>> {
        let convert = |value: Expression| {
            // A parameter is described by its kind alone, and so would come as a float64.
            let is_open = matches!(value.scalar, Scalar::Parameter(_));
            if is_open && value.kind() == T::Unspecified && to.variant == Variant::Real {
                let what = "a parameter of no type beside a real";
                return Err(instead(what, "give it one, as in $1::real").into());
            }
            check_implicit(&value, to)?;
            self.convert(value, to, Casting::Explicit)
        };
        values.into_iter().map(convert).collect()
    }
}

/// The one type that `rule` gives to all of some values.
pub fn meet(values: &[Expression], rule: Rule, sqlstate: &str, what: &str) -> Result<ColumnType> {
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
