//! Functions of dates and times.

use bigdecimal::BigDecimal;
use sillage_proto::{Result, v1::TypeKind};

use super::{
    BIGINT, Builtin, Call, FLOAT, INT,
    Shape::{Dated, Is, Part},
    TEXT, builtin,
};
use crate::{
    Datum,
    error::instead,
    value::{arithmetic, interval::Interval, time},
};

pub fn find(name: &str) -> Option<Builtin> {
    let now: fn(Call<'_>) -> _ = |c| c.result(Datum::from_micros(c.host.now()));
    Some(match name {
        "now" | "current_timestamp" | "transaction_timestamp" | "sysdatetimeoffset" => {
            builtin(&[], Is(TypeKind::TimestampTz), now)
        }
        "getdate" | "getutcdate" | "sysdatetime" | "sysutcdatetime" | "localtimestamp" => {
            builtin(&[], Is(TypeKind::Timestamp), now)
        }
        "current_date" => builtin(&[], Is(TypeKind::Date), now),
        "current_time" | "localtime" => builtin(&[], Is(TypeKind::Time), now),
        "interval +" => builtin(&[Dated, TEXT, BIGINT], Dated, |c| {
            let interval = Interval::parse(c.text(1))?.times(c.int(2).unwrap_or(1));
            interval.ok_or_else(|| time::overflow(()))?.add_to(&c.values[0])
        }),
        "dateadd" => builtin(&[Part, BIGINT, Dated], Dated, |c| {
            time::add(&c.values[2], time::span(c.text(0), c.int(1).unwrap_or(0))?)
        }),
        "datediff" => builtin(&[Part, Dated, Dated], INT, difference),
        "datediff_big" => builtin(&[Part, Dated, Dated], BIGINT, difference),
        "datepart" => builtin(&[Part, Dated], INT, |c| field(c.text(0), &c.values[1])),
        "year" => builtin(&[Dated], INT, |c| field("year", &c.values[0])),
        "month" => builtin(&[Dated], INT, |c| field("month", &c.values[0])),
        "day" => builtin(&[Dated], INT, |c| field("day", &c.values[0])),
        "extract" => builtin(&[Part, Dated], Is(TypeKind::Decimal), extract),
        "date_part" => builtin(&[Part, Dated], FLOAT, extract),
        "date_trunc" => builtin(&[Part, Dated], Dated, |c| match c.values[1] {
            Datum::Time(_) => Err(instead("date_trunc of a time", "cast it, as in x::time(0)")),
            _ => truncate(c, postgres_part(c.text(0))),
        }),
        "datetrunc" => builtin(&[Part, Dated], Dated, |c| truncate(c, c.text(0))),
        _ => return None,
    })
}

fn field(name: &str, of: &Datum) -> Result<Datum> {
    time::field(name, time::civil(of)?).map(Datum::Int)
}

fn difference(call: Call<'_>) -> Result<Datum> {
    let (from, to) = (time::civil(&call.values[1])?, time::civil(&call.values[2])?);
    call.result(time::boundaries(call.text(0), from, to)?.into())
}

fn truncate(call: Call<'_>, part: &str) -> Result<Datum> {
    match call.values[1] {
        Datum::Far(far) if !far.is_finite() => time::unit(part).map(|_| Datum::Far(far)),
        ref at => call.result(Datum::Timestamp(time::truncate(part, time::civil(at)?)?)),
    }
}

/// Expands PostgreSQL's abbreviation of a date part. T-SQL's differ: its `m` is a month.
fn postgres_part(name: &str) -> &str {
    match name {
        "y" | "yr" | "yrs" => "year",
        "mon" | "mons" => "month",
        "w" => "week",
        "h" | "hr" | "hrs" => "hour",
        "m" | "mm" | "min" | "mins" => "minute",
        "s" | "sec" | "secs" | "seconds" => "second",
        "ms" | "msec" | "milliseconds" => "millisecond",
        "us" | "usec" | "microseconds" => "microsecond",
        other => other,
    }
}

/// `extract` and `date_part`. As in PostgreSQL, seconds and smaller units count from the start of
/// the minute.
fn extract(call: Call<'_>) -> Result<Datum> {
    let (part, at) = (postgres_part(call.text(0)), time::civil(&call.values[1])?);
    let is_of_clock = ["hour", "minute", "second", "millisecond", "microsecond"].contains(&part);
    let (kind, is_exact) =
        (call.values[1].moment().map(|at| at.kind), call.kind == TypeKind::Decimal);
    let is_day = kind == Some(TypeKind::Date) && is_exact;
    if part != "epoch" && if is_of_clock { is_day } else { kind == Some(TypeKind::Time) } {
        return Err(instead("a part that this type lacks", "take it from a timestamp"));
    }
    let (seconds, micros) = (i128::from(at.second()), i128::from(at.subsec_nanosecond() / 1000));
    let (whole, fraction, scale) = match part {
        "epoch" if is_day => (at.duration_since(time::EPOCH).as_secs().into(), 0, 0),
        "epoch" => (0, at.duration_since(time::EPOCH).as_micros(), 6),
        "second" => (seconds, micros, 6),
        "millisecond" => (seconds * 1000, micros, 3),
        "microsecond" => (seconds * 1_000_000, micros, 0),
        name => (time::field(name, at)?.into(), 0, 0),
    };
    let unit = 10_i128.pow(scale);
    match is_exact {
        true => arithmetic::exact(BigDecimal::new((whole * unit + fraction).into(), scale.into())),
        false => Ok((whole as f64 + fraction as f64 / unit as f64).into()),
    }
}
