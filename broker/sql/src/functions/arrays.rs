//! Functions of arrays. Those whose result has the type of an element are typed in `bind::arrays`.

use sillage_proto::Result;

use super::{BIGINT, Builtin, Call, INT, Shape::Array, TEXT, builtin, text::check_size};
use crate::Datum;

pub fn find(name: &str) -> Option<Builtin> {
    Some(match name {
        "cardinality" => builtin(&[Array], INT, |c| {
            Ok(c.values[0].as_array().map(|own| own.items.len() as i64).into())
        }),
        "array_length" => {
            builtin(&[Array, BIGINT], INT, |c| bound(c, |lower, upper| upper - lower + 1))
        }
        "array_lower" => builtin(&[Array, BIGINT], INT, |c| bound(c, |lower, _| lower)),
        "array_upper" => builtin(&[Array, BIGINT], INT, |c| bound(c, |_, upper| upper)),
        "array_to_string" => builtin(&[Array, TEXT, TEXT], TEXT, |c| {
            let (Some(array), Some(separator)) = (c.values[0].as_array(), c.values[1].as_text())
            else {
                return Ok(Datum::Null);
            };
            let null = c.values.get(2).and_then(Datum::as_text).unwrap_or_default();
            check_size(array.items.len().saturating_mul(separator.len() + null.len()))?;
            let parts = array
                .items
                .iter()
                .filter_map(|item| item.output().or_else(|| c.values.get(2)?.output()));
            Ok(Vec::from_iter(parts).join(separator).into())
        })
        .last_optional()
        .taking_nulls(),
        "array ||" => builtin(&[Array, Array], TEXT, |c| {
            let arrays = || c.values.iter().filter_map(Datum::as_array);
            check_size(c.values.iter().map(Datum::size).sum())?;
            Ok(arrays()
                .next()
                .map(|first| Datum::array(first.of, arrays().flat_map(|own| own.items.clone())))
                .into())
        })
        .taking_nulls(),
        "array []" => builtin(&[Array, BIGINT], TEXT, |c| {
            Ok(c.values[0]
                .as_array()
                .zip(c.int(1))
                .and_then(|(array, at)| array.get(at))
                .cloned()
                .into())
        }),
        _ => return None,
    })
}

/// Something of the subscripts of a dimension. An empty array has no dimension.
fn bound(call: Call<'_>, of: fn(i64, i64) -> i64) -> Result<Datum> {
    let array =
        call.values[0].as_array().filter(|own| !own.items.is_empty() && call.int(1) == Some(1));
    Ok(array.map(|own| of(own.lower(), own.lower() + own.items.len() as i64 - 1)).into())
}
