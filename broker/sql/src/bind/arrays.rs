//! The typing of arrays, and of the functions that give sets. The operands are already bound.

use sillage_proto::{
    excerpt,
    types::{Foreign, Reg, Variant, array::Element},
    v1::{ColumnType, TypeKind as T},
};

use super::{
    coerce::{convert, convert_all, host_arguments, no_signature, typed_builtin, unify},
    context::Context,
    types::{apply, check_comparable, constant, is_integer, mismatch, operator_type},
};
use crate::{
    Datum, Result,
    error::{instead, misuse},
    plan::{Action, Comparison, Expression, Scalar, SetCall, SetFunction},
    value::{Casting, comparable},
};

/// The element that holds the values of a type.
pub fn element(mut of: ColumnType) -> Result<Element> {
    if of.variant == Variant::Foreign(Foreign::Enum) || of.kind() == T::Unspecified {
        of = T::Text.into();
    }
    Ok(Element::of(of)
        .ok_or_else(|| instead(format!("an array of this {of}"), "cast that to text"))?)
}

/// The type of an array whose items have the type `of`. Text keeps its collation.
pub fn array_of(of: ColumnType) -> Result<(Element, ColumnType)> {
    element(of).map(|element| (element, ColumnType { collation: of.collation, ..element.array() }))
}

/// The type of the items of an array.
fn item_type(array: &Expression) -> Result<ColumnType> {
    match array.of.variant {
        Variant::Array(of) => Ok(ColumnType { collation: array.of.collation, ..of.column_type() }),
        Variant::Foreign(Foreign::Array | Foreign::IntegerArray | Foreign::TextArray) => {
            Err(instead("working with a source's array", "cast it, as in x::text[]").into())
        }
        _ => Err(misuse("42804", format!("{} is no array; CAST it to one", array.of)).into()),
    }
}

/// `ARRAY[...]`.
pub fn construct(cx: &mut Context, items: Vec<Expression>) -> Result<Expression> {
    let (items, of) = unify(cx, items, "42804", "ARRAY")?;
    let (element, of) = array_of(of)?;
    let constants = items.iter().map(|item| match &item.scalar {
        Scalar::Constant(datum) => Some(datum.clone()),
        _ => None,
    });
    Ok(match constants.collect::<Option<Vec<_>>>() {
        Some(items) => Expression { scalar: Scalar::Constant(Datum::array(element, items)), of },
        None => apply(Action::Array(element), items, of),
    })
}

/// `array[subscript]`.
pub fn subscript(cx: &mut Context, array: Expression, subscript: Expression) -> Result<Expression> {
    let (of, subscript) =
        (item_type(&array)?, host_arguments(cx, "a subscript", vec![subscript], &[T::Int64])?);
    typed_builtin("array []", [vec![array], subscript].concat(), of)
}

/// `(record).field`. The only record is that of `_pg_expandarray`.
pub fn field(cx: &mut Context, record: Expression, name: &str) -> Result<Expression> {
    let place = ["x", "n"].iter().position(|own| own.eq_ignore_ascii_case(name));
    match place.filter(|_| record.of.variant == Variant::Array(Element::Pair)) {
        Some(place) => subscript(cx, record, constant(place as i64 + 1, T::Int64)),
        None => {
            Err(misuse("42809", format!("the value has no field {}; name a column", excerpt(name)))
                .into())
        }
    }
}

/// `value <how> ANY (array)`. Text of no type is read as an array of the value's type.
pub fn any_item(
    cx: &mut Context,
    value: Expression,
    how: Comparison,
    array: Expression,
) -> Result<Expression> {
    let is_open = array.kind() == T::Unspecified
        || (array.of == T::Text.into()
            && matches!(array.scalar, Scalar::Constant(_) | Scalar::Parameter(_)));
    let own = if is_open { T::Unspecified.into() } else { item_type(&array)? };
    let to = operator_type(value.of, own)
        .ok_or_else(|| mismatch("42883", "a comparison", value.kind(), own.kind()))?;
    check_comparable(to, how)?;
    if let Variant::Foreign(foreign) = to.variant
        && foreign != Foreign::Enum
    {
        return Err(comparable::refusal("ANY of", foreign).into());
    }
    let to = if to.kind() == T::Unspecified { T::Text.into() } else { to };
    let (mut pair, array) = (
        convert_all(cx, vec![value], to)?,
        convert(cx, array, element(to)?.array(), Casting::Explicit)?,
    );
    match &array.scalar {
        // As IN, it can seek by a key.
        Scalar::Constant(Datum::Array(array))
            if how == Comparison::Equal && !array.items.is_empty() =>
        {
            let mut items = array.items.clone();
            items.sort_unstable();
            items.dedup();
            Ok(apply(Action::Among(items), pair, T::Bool))
        }
        _ => {
            pair.push(array);
            Ok(apply(Action::AnyItem(how), pair, T::Bool))
        }
    }
}

/// The set-returning function of a name, which is in lower case.
pub fn set_function(name: &str) -> Option<SetFunction> {
    Some(match name {
        "generate_series" => SetFunction::Series,
        "unnest" => SetFunction::Unnest,
        "generate_subscripts" => SetFunction::Subscripts,
        "_pg_expandarray" => SetFunction::Expand,
        "pg_partition_ancestors" => SetFunction::Ancestors,
        _ => return None,
    })
}

/// A call of a set-returning function, and the type of its values.
pub fn set_call(
    cx: &mut Context,
    (name, function): (&str, SetFunction),
    mut values: Vec<Expression>,
) -> Result<(SetCall, ColumnType)> {
    let of = match (function, &values[..]) {
        (SetFunction::Series, _) => {
            values.extend((values.len() == 2).then(|| constant(1, T::Int32)));
            let of;
            (values, of) = unify(cx, values, "42883", name)?;
            if values.len() != 3 || !is_integer(of.kind()) {
                return Err(instead("this generate_series", "give it two or three integers").into());
            }
            if of.kind() == T::Int16 { T::Int32 } else { of.kind() }.into()
        }
        (SetFunction::Unnest, [array]) => item_type(array)?,
        (SetFunction::Subscripts, [array, _]) => {
            item_type(array)?;
            let dimension = host_arguments(cx, name, values.split_off(1), &[T::Int64])?;
            values.extend(dimension);
            T::Int32.into()
        }
        (SetFunction::Expand, [array]) if is_integer(item_type(array)?.kind()) => {
            Element::Pair.array()
        }
        (SetFunction::Ancestors, [_]) => ColumnType::from(T::Int64).with(Variant::Reg(Reg::Class)),
        _ => return Err(no_signature(name, &values)),
    };
    Ok((SetCall { function, operands: values.into_iter().map(|value| value.scalar).collect() }, of))
}
