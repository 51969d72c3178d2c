//! Adapts seeks to keys whose stored order differs from the SQL order of their values.
//!
//! The encoding of a key is a stored format, and it departs from SQL order in two ways. A `char(n)`
//! is encoded with its padding, so `'a'` lies above `'a\t'`. An open column sorts the years before
//! 1 below all others and those past 9999 above, but among themselves by their text. A seek may
//! return more rows than match, so [`scan`] widens the bounds to make up for both. The planner does
//! not use such a key to satisfy ORDER BY.

use std::ops::Bound;

use jiff::civil::date;
use sillage_proto::{
    types::{Moment, Variant},
    v1::{Column, TypeKind as T},
};

use crate::{
    Datum, Flow, Host, Result, Scan, Seek, Sink,
    value::{Casting, cast},
};

fn has_far_years(column: &Column) -> bool {
    column.is_open()
        && matches!(column.column_type().kind(), T::Date | T::Timestamp | T::TimestampTz)
}

/// MySQL's times outside a day are stored in the order of their text.
fn has_spans(column: &Column) -> bool {
    column.is_of_mysql() && column.column_type().kind() == T::Time
}

/// Whether a key on this column returns rows in the SQL order of the column's values.
pub fn is_in_order(column: &Column) -> bool {
    column.column_type().variant != Variant::Char && !has_far_years(column) && !has_spans(column)
}

/// Whether equal values of this column always have the same encoding, as a seek requires.
pub fn has_one_form(column: &Column) -> bool {
    let of = column.column_type();
    (of.variant != Variant::Char || of.max_length.is_some()) && !has_spans(column)
}

/// A value as the column would store it.
fn stored(value: &Datum, column: &Column) -> Datum {
    match value {
        Datum::Char(_) => {
            cast(value.clone(), column.column_type(), Casting::Assignment).unwrap_or(value.clone())
        }
        _ => match value.moment() {
            Some(moment) if column.is_open() && !column.is_of_mysql() && !moment.is_ordinary() => {
                Datum::Far(moment)
            }
            Some(moment) => moment.ours().map_or(Datum::Far(moment), Datum::from),
            None => value.clone(),
        },
    }
}

/// A bound that, in stored order, takes in every value that `bound` takes in by SQL order.
fn widened(bound: Bound<&Datum>, column: &Column, is_high: bool) -> Bound<Datum> {
    let (Bound::Included(value) | Bound::Excluded(value)) = bound else { return Bound::Unbounded };
    if let Datum::Char(text) = value {
        let text = text.trim_end_matches(' ');
        let start = text.split(|character| character <= ' ').next().unwrap_or(text);
        return Bound::Included(if is_high { format!("{start}!").into() } else { text.into() });
    }
    match value.moment().filter(|at| has_far_years(column) && at.is_finite() && !at.is_ordinary()) {
        None => bound.map(|value| stored(value, column)),
        Some(far) if (far.day > 0) == is_high => Bound::Unbounded,
        Some(far) => {
            let edge = if is_high { date(1, 1, 1) } else { date(9999, 12, 31) };
            Bound::Included(stored(&Datum::Far(Moment::from_civil(far.kind, edge.into())), column))
        }
    }
}

/// Asks the host for at least the rows of `scan`.
pub fn scan(host: &dyn Host, scan: &Scan<'_>, sink: &mut Sink<'_>) -> Result<Flow> {
    let Some(seek) = &scan.seek else { return host.scan(scan, sink) };
    let places = &scan.relation.keys[seek.key].columns;
    let column = |n: usize| &scan.relation.columns[places[n.min(places.len() - 1)]];
    let edges = [seek.low, seek.high].into_iter().filter_map(|bound| match bound {
        Bound::Included(value) | Bound::Excluded(value) => Some(value),
        Bound::Unbounded => None,
    });
    let is_plain = |value: &Datum| !matches!(value, Datum::Char(_)) && value.moment().is_none();
    if seek.equal.iter().chain(edges).all(is_plain) {
        return host.scan(scan, sink);
    }
    let equal = seek.equal.iter().enumerate().map(|(n, value)| stored(value, column(n)));
    let (equal, next) = (Vec::from_iter(equal), column(seek.equal.len()));
    let (low, high) = (widened(seek.low, next, false), widened(seek.high, next, true));
    let seek = Seek { key: seek.key, equal: &equal, low: low.as_ref(), high: high.as_ref() };
    host.scan(&Scan { seek: Some(seek), ..*scan }, sink)
}
