//! Explicit casts and COLLATE. Where T-SQL and PostgreSQL would give different results, the
//! spelling of the cast decides which dialect's result applies.

use sillage_proto::{
    types::{self, Collation, Reg, Variant},
    v1::{ColumnType, TypeKind as T},
};
use sqlparser::ast::{ArrayElemTypeDef, DataType, Expr, ObjectName};

use super::{
    arrays::element,
    coerce::{builtin, convert},
    context::Context,
    types::{constant, is_dated, is_integer},
};
use crate::{
    Datum, Result,
    error::{bad_value, instead, misuse, refuse_any},
    plan::{Expression, Scalar},
    syntax::{Name, column_type, namesake, stem},
    value::{Casting, can_cast},
};

/// How a cast is written.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// `x::type` or `type 'x'`, which only PostgreSQL has.
    Postgres,
    /// `CAST`.
    Shared,
    /// `CONVERT`, or with `is_try` also `TRY_CAST`, which only T-SQL has.
    Transact { is_try: bool },
}

/// The type that a cast names. It can be one that no column has: an array, or the number of an object.
pub fn target(named: &DataType) -> Result<ColumnType> {
    Ok(match (named, &*stem(named)) {
        (DataType::Array(ArrayElemTypeDef::SquareBracket(of, _)), _) => {
            element(target(of)?)?.array()
        }
        (_, "oid") => T::Int64.into(),
        (_, name) if let Some(reg) = Reg::named(name) => {
            ColumnType::from(T::Int64).with(Variant::Reg(reg))
        }
        _ => column_type(named)?,
    })
}

/// Casts a bound value to the type that is written as `named`.
pub fn cast(
    cx: &mut Context,
    mut value: Expression,
    named: &DataType,
    spelling: Spelling,
) -> Result<Expression> {
    let (mut to, name) = (target(named)?, &*stem(named));
    if let Some(refusal) = namesake(name).filter(|_| spelling == Spelling::Postgres) {
        return Err(refusal.into());
    }
    if !can_cast(value.kind(), to.kind(), Casting::Explicit) {
        let advice = if is_integer(value.kind()) { "write a literal" } else { "go by way of text" };
        let message = format!("{} cannot be cast to {to}; {advice}", value.of);
        return Err(misuse("42846", message).into());
    }
    if matches!(to.variant, Variant::Array(_)) && !matches!(value.kind(), T::Text | T::Unspecified)
    {
        return Err(misuse(
            "42846",
            format!("{} cannot be cast to {to}; write ARRAY[...]", value.of),
        )
        .into());
    } else if let DataType::Array(ArrayElemTypeDef::SquareBracket(of, _)) = named {
        refuse_any(&[(of.to_string().contains('('), "an array of a type with a size")])?;
    }
    let is_transact = matches!(spelling, Spelling::Transact { .. });
    if is_transact {
        to = to.plain();
    }
    match (&value.scalar, value.kind(), to.kind()) {
        (_, T::Bytes, T::Text) if is_transact || ["nvarchar", "nchar"].contains(&name) => {
            value = builtin(cx, "bytes text", vec![value])?;
        }
        (_, T::Text | T::Unspecified, T::Bytes)
            if name != "bytea" && !matches!(value.scalar, Scalar::Parameter(_)) =>
        {
            value = builtin(cx, "text escaped", vec![value])?;
        }
        (Scalar::Constant(Datum::Text(text)), _, T::Bytes)
            if name == "bytea" && text.starts_with("0x") =>
        {
            let bytes = types::unescape_bytes(text).map_err(|why| bad_value("22P02", why))?;
            value = constant(bytes, T::Bytes);
        }
        // A gRPC write can have stored more digits than the column's type has.
        _ if matches!(value.of.variant, Variant::Digits(_)) => value.of = value.of.plain(),
        _ => {}
    }
    let is_try = spelling == Spelling::Transact { is_try: true };
    convert(cx, value, to, if is_try { Casting::Lenient } else { Casting::Explicit })
}

/// Accepts only the styles of CONVERT that ask for the default behaviour: bytes as `0x` text, and
/// times from ISO text. `styles` must not be empty.
pub fn check_style(from: T, to: &DataType, styles: &[Expr]) -> Result<()> {
    let (style, to) = (styles[0].to_string(), column_type(to)?.kind());
    let is_hex = style == "1" && [from, to].contains(&T::Bytes);
    let is_iso =
        ["20", "21", "23", "112", "120", "121", "126", "127"].contains(&&*style) && is_dated(to);
    Ok(refuse_any(&[(styles.len() > 1 || !(is_hex || is_iso), "CONVERT with this style")])?)
}

/// Applies COLLATE. `default` changes nothing. The other collations that it accepts order by code point,
/// whatever collation the text has at its source.
pub fn collate(mut value: Expression, collation: &ObjectName) -> Result<Expression> {
    match (value.kind(), &*Name::of(collation)?.name) {
        (T::Text | T::Unspecified, "default") => {}
        (T::Text | T::Unspecified, "C" | "POSIX" | "ucs_basic") => {
            value.of.collation = Collation::Explicit
        }
        (T::Text | T::Unspecified, _) => {
            return Err(instead("COLLATE with anything but \"C\"", "compare lower(text)").into());
        }
        _ => return Err(misuse("42804", "only text has a collation; leave COLLATE out").into()),
    }
    Ok(value)
}
