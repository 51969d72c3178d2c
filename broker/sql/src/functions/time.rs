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
    value::{Casting, arithmetic, cast, time},
};

pub fn find(name: &str) -> Option<Builtin> {
    let now: fn(Call<'_>) -> _ = |c| as_result(c, Datum::from_micros(c.host.now()));
    Some(match name {
        "now" | "current_timestamp" | "transaction_timestamp" | "sysdatetimeoffset" => {
            builtin(&[], Is(TypeKind::TimestampTz), now)
        }
        "getdate" | "getutcdate" | "sysdatetime" | "sysutcdatetime" | "localtimestamp" => {
            builtin(&[], Is(TypeKind::Timestamp), now)
        }
        "current_date" => builtin(&[], Is(TypeKind::Date), now),
        "current_time" | "localtime" => builtin(&[], Is(TypeKind::Time), now),
        "interval +" => builtin(&[Dated, TEXT], Dated, |c| {
            time::add(&c.values[0], time::parse_interval(c.text(1))?)
        }),
        "interval -" => builtin(&[Dated, TEXT], Dated, |c| {
            time::add(&c.values[0], -time::parse_interval(c.text(1))?)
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
        "date_trunc" | "datetrunc" => builtin(&[Part, Dated], Dated, |c| {
            as_result(c, Datum::Timestamp(time::truncate(c.text(0), time::civil(&c.values[1])?)?))
        }),
        _ => return None,
    })
}

fn as_result(call: Call<'_>, value: Datum) -> Result<Datum> {
    cast(value, call.kind.into(), Casting::Explicit)
}

fn field(name: &str, of: &Datum) -> Result<Datum> {
    time::field(name, time::civil(of)?).map(Datum::Int)
}

fn difference(call: Call<'_>) -> Result<Datum> {
    let (from, to) = (time::civil(&call.values[1])?, time::civil(&call.values[2])?);
    as_result(call, time::boundaries(call.text(0), from, to)?.into())
}

/// As PostgreSQL has it, seconds and smaller units count from the start of the minute.
fn extract(call: Call<'_>) -> Result<Datum> {
    let at = time::civil(&call.values[1])?;
    let micros = i128::from(at.second()) * 1_000_000 + i128::from(at.subsec_nanosecond() / 1000);
    let (digits, scale) = match call.text(0) {
        "epoch" => (at.duration_since(time::EPOCH).as_micros(), 6),
        "second" | "seconds" => (micros, 6),
        "millisecond" | "milliseconds" => (micros, 3),
        "microsecond" | "microseconds" => (micros, 0),
        name => (time::field(name, at)?.into(), 0),
    };
    as_result(call, arithmetic::exact(BigDecimal::new(digits.into(), scale))?)
}
