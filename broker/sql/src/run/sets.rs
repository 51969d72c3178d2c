//! Set-returning functions. In a select list they turn each row into as many as the longest of them has
//! values. They go in step, and the shorter ones are padded with NULL, as in PostgreSQL.

use sillage_proto::types::array::Element;

use super::{Emit, Executor, Frame, MORE, Outer, Row};
use crate::{
    Datum, Flow, Result,
    error::bad_value,
    plan::{Computed, Select, SetFunction},
};

/// The values of one call.
pub fn values(function: SetFunction, operands: Row) -> Result<Box<dyn Iterator<Item = Datum>>> {
    Ok(match (function, &operands[..]) {
        (SetFunction::Series, [_, _, Datum::Int(0)]) => {
            return Err(bad_value("22023", "the step of a series is 0; give another").into());
        }
        (SetFunction::Series, &[Datum::Int(start), Datum::Int(end), Datum::Int(step)]) => {
            let values = std::iter::successors(Some(start), move |value| value.checked_add(step));
            let is_inside = move |value: &i64| if step > 0 { *value <= end } else { *value >= end };
            Box::new(values.take_while(is_inside).map(Datum::from))
        }
        (_, [Datum::Array(array)] | [Datum::Array(array), Datum::Int(1)]) => {
            let array = array.clone();
            Box::new((0..array.items.len()).map(move |n| match function {
                SetFunction::Subscripts => (array.lower() + n as i64).into(),
                SetFunction::Expand => {
                    Datum::array(Element::Pair, [array.items[n].clone(), (n as i64 + 1).into()])
                }
                _ => array.items[n].clone(),
            }))
        }
        _ => Box::new(std::iter::empty()),
    })
}

/// Emits `row` once for each step of the select's set-returning functions.
pub fn expand(
    run: &Executor<'_>,
    select: &Select,
    row: &[Datum],
    outer: Outer<'_>,
    emit: &mut Emit<'_>,
) -> Result<Flow> {
    let (mut row, mut sets) = (row.to_vec(), Vec::new());
    row.resize(select.width + select.computed.len(), Datum::Null);
    for (slot, computed) in (select.width..).zip(&select.computed) {
        if let Computed::Set(call) = computed {
            let operands = run.scalars(&call.operands, &Frame { row: &row, outer })?;
            sets.push((slot, values(call.function, operands)?.fuse()));
        }
    }
    loop {
        run.host.tick()?;
        let mut has_more = false;
        for (slot, values) in &mut sets {
            row[*slot] = values.next().inspect(|_| has_more = true).into();
        }
        if !has_more {
            return MORE;
        } else if emit(&row)?.is_break() {
            return Ok(Flow::Break(()));
        }
    }
}
