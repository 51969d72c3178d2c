//! The typing of JSON's operators and constructors. The operands are already bound.

use sillage_proto::{
    types::Variant,
    v1::{ColumnType, TypeKind as T},
};

use super::{
    coerce::{convert, no_signature, typed_builtin},
    context::Context,
    types::is_integer,
};
use crate::{Result, error::instead, plan::Expression, value::Casting};

/// `document -> key`, or `->>` for the member's text. An integer key is a place in an array.
pub fn member(
    cx: &mut Context,
    document: Expression,
    key: Expression,
    as_text: bool,
) -> Result<Expression> {
    let (name, result) =
        if as_text { ("json ->>", T::Text.into()) } else { ("json ->", document.of) };
    let to = match (document.kind(), key.kind()) {
        (T::Json, T::Text | T::Unspecified) => T::Text,
        (T::Json, kind) if is_integer(kind) => T::Int32,
        _ => return Err(no_signature(name, &[document, key])),
    };
    let key = convert(cx, key, to.into(), Casting::Explicit)?;
    typed_builtin(name, vec![document, key], result)
}

/// `to_json`.
pub fn encode(cx: &mut Context, mut value: Expression) -> Result<Expression> {
    match (value.kind(), value.of.variant) {
        (T::Json, _) => return convert(cx, value, T::Json.into(), Casting::Explicit),
        (_, Variant::Foreign(_) | Variant::Money | Variant::Zoned) => {
            return Err(instead("JSON of a type that Sillage lacks", "cast it to text").into());
        }
        (T::Unspecified, _) | (_, Variant::Reg(_)) => {
            value = convert(cx, value, T::Text.into(), Casting::Explicit)?
        }
        _ => {}
    }
    typed_builtin("json of", vec![value], T::Json.into())
}

/// `json_build_object`, of keys and values in turn.
pub fn object(cx: &mut Context, values: Vec<Expression>) -> Result<Expression> {
    if values.len() % 2 == 1 {
        return Err(no_signature("json_build_object", &values));
    }
    let each = values.into_iter().enumerate().map(|(n, value)| match n % 2 {
        0 => convert(cx, value, T::Text.into(), Casting::Explicit),
        _ => encode(cx, value),
    });
    typed_builtin("json object", each.collect::<Result<_>>()?, ColumnType::from(T::Json))
}
