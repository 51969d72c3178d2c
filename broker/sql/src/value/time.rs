//! Parsing, rounding and calendar arithmetic of dates and times, all in UTC.

use jiff::{
    Span, Unit,
    civil::{Date, DateTime, Time, date},
    tz::Offset,
};
use sillage_proto::{
    Error, Result, excerpt,
    types::{self, Moment, Variant},
    v1::{ColumnType, TypeKind as T},
};

use super::Datum;
use crate::error::{bad_value, instead};

pub const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);

pub fn overflow<E>(_: E) -> Error {
    bad_value("22008", "the date is beyond the years -9999 to 9999; use a nearer one")
}

pub fn to_utc(at: DateTime, offset: Offset) -> Result<DateTime> {
    at.checked_sub(offset.duration_since(Offset::UTC)).map_err(overflow)
}

/// Reads a date with an optional time and offset. The year comes first, so nothing is ambiguous.
fn parse(text: &str) -> Result<(DateTime, Offset)> {
    let (day, clock) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
    let fields: Vec<_> = day.splitn(4, ['-', '/']).collect();
    let day = match fields[..] {
        [year, month, day] if year.len() == 4 => format!("{year}-{month:0>2}-{day:0>2}"),
        _ => day.to_owned(),
    };
    let clock = clock.replace(' ', "").replace("UTC", "Z");
    let padding = if clock.find(':') == Some(1) { "0" } else { "" };
    let iso = format!("{day}T{padding}{clock}");
    let parsed = types::parse_timestamp(&iso).map(|at| (at, Offset::UTC));
    parsed.or_else(|_| types::parse_timestamp_tz(&iso)).map_err(|_| {
        let is_shaped = fields.len() == 3 && fields.iter().all(|n| n.parse::<u16>().is_ok());
        let message = format!(
            "{} is no date or time; write one that exists, as 2011-06-12 or 2011-06-12 14:30:00",
            excerpt(text)
        );
        bad_value(if is_shaped { "22008" } else { "22007" }, message)
    })
}

/// Parses a date or a time of type `of`. A type with a declared precision is first rounded to
/// microseconds, as in PostgreSQL.
pub(super) fn read(text: &str, of: ColumnType) -> Result<Datum> {
    let datum = match of.kind() {
        T::Time => {
            let padding = if text.find(':') == Some(1) { "0" } else { "" };
            Datum::Time(types::parse_time(&format!("{padding}{text}")).map_err(|advice| {
                bad_value("22007", format!("{} is no time; {advice}", excerpt(text)))
            })?)
        }
        T::TimestampTz => parse(text).map(|(at, offset)| Datum::Instant(at, offset))?,
        kind => near(kind, parse(text)?.0),
    };
    let Variant::Digits(_) = of.variant else { return Ok(datum) };
    adjust(datum, |nanos| {
        let fraction = nanos.rem_euclid(1_000_000_000);
        let micros = (fraction as f64 / 1e9 * 1e6).round_ties_even();
        nanos - fraction + micros as i128 * 1000
    })
}

/// Rounds to `digits` places after the second. As in PostgreSQL, a half rounds away from the year
/// 2000.
pub(super) fn round(datum: Datum, digits: u8) -> Result<Datum> {
    let unit = 10_i128.pow(9 - u32::from(digits.min(9)));
    adjust(datum, |nanos| (nanos.abs() + unit / 2) / unit * unit * nanos.signum())
}

/// Applies `change` to a finite value's nanoseconds since 2000. An instant keeps its offset.
fn adjust(datum: Datum, change: impl Fn(i128) -> i128) -> Result<Datum> {
    let Some(old) = datum.moment().filter(|old| old.is_finite()) else { return Ok(datum) };
    let new =
        Moment::from_nanos(old.kind, change(old.total_nanos())).ok_or_else(|| overflow(()))?;
    Ok(match (&datum, new.civil()) {
        _ if new == old => datum,
        (&Datum::Instant(_, offset), Some(at)) => Datum::Instant(to_utc(at, -offset)?, offset),
        _ => from_moment(new),
    })
}

/// Converts a date or a time to another kind. An infinity has no time of day, and so gives NULL.
pub(super) fn as_kind(datum: &Datum, kind: T) -> Result<Datum> {
    let from = datum.moment().ok_or_else(|| super::unusable(datum))?;
    let nanos = match kind {
        _ if kind == from.kind => return Ok(datum.clone()),
        T::Time if !from.is_finite() => return Ok(Datum::Null),
        _ if !from.is_finite() => return Ok(Datum::Far(Moment { kind, ..from })),
        T::Time => from.nanos.into(),
        T::Date => Moment { nanos: 0, ..from }.total_nanos(),
        _ => from.total_nanos(),
    };
    Moment::from_nanos(kind, nanos).map(from_moment).ok_or_else(|| super::unusable(datum))
}

fn from_moment(moment: Moment) -> Datum {
    let ordinary = moment.civil().filter(|_| moment.is_ordinary());
    ordinary.map_or(Datum::Far(moment), |at| near(moment.kind, at))
}

fn near(kind: T, at: DateTime) -> Datum {
    match kind {
        T::Date => Datum::Date(at.date()),
        T::Time => Datum::Time(at.time()),
        T::TimestampTz => Datum::Instant(at, Offset::UTC),
        _ => Datum::Timestamp(at),
    }
}

/// Looks up a date part by its name in either dialect. Returns a unit and a count of it: a quarter
/// is 3 months.
pub fn unit(name: &str) -> Result<(Unit, i64)> {
    Ok(match name {
        "year" | "years" | "yy" | "yyyy" => (Unit::Year, 1),
        "quarter" | "qq" | "q" => (Unit::Month, 3),
        "month" | "months" | "mm" | "m" => (Unit::Month, 1),
        "week" | "weeks" | "wk" | "ww" => (Unit::Week, 1),
        "day" | "days" | "dd" | "d" => (Unit::Day, 1),
        "hour" | "hours" | "hh" => (Unit::Hour, 1),
        "minute" | "minutes" | "mi" | "n" => (Unit::Minute, 1),
        "second" | "seconds" | "ss" | "s" => (Unit::Second, 1),
        "millisecond" | "milliseconds" | "ms" => (Unit::Millisecond, 1),
        "microsecond" | "microseconds" | "mcs" => (Unit::Microsecond, 1),
        _ => {
            let what = format!("the part of a date {}", excerpt(name));
            return Err(instead(what, "name one from year to microsecond"));
        }
    })
}

pub fn span(name: &str, count: i64) -> Result<Span> {
    let (unit, times) = unit(name)?;
    let (span, count) = (Span::new(), count.saturating_mul(times));
    match unit {
        Unit::Year => span.try_years(count),
        Unit::Month => span.try_months(count),
        Unit::Week => span.try_weeks(count),
        Unit::Day => span.try_days(count),
        Unit::Hour => span.try_hours(count),
        Unit::Minute => span.try_minutes(count),
        Unit::Second => span.try_seconds(count),
        Unit::Millisecond => span.try_milliseconds(count),
        _ => span.try_microseconds(count),
    }
    .map_err(overflow)
}

pub fn add(datum: &Datum, span: Span) -> Result<Datum> {
    Ok(match *datum {
        Datum::Date(date) => Datum::Date(date.checked_add(span).map_err(overflow)?),
        Datum::Time(time) => Datum::Time(time.wrapping_add(span)),
        Datum::Timestamp(at) => Datum::Timestamp(at.checked_add(span).map_err(overflow)?),
        Datum::Instant(at, zone) => Datum::Instant(at.checked_add(span).map_err(overflow)?, zone),
        Datum::Far(far) if !far.is_finite() => Datum::Far(far),
        Datum::Far(Moment { kind: T::Time, .. }) => Datum::Time(Time::MIN.wrapping_add(span)),
        Datum::Far(far) => {
            add(&near(far.kind, civil(datum)?), span)?.moment().map(from_moment).into()
        }
        _ => return Err(super::unusable(datum)),
    })
}

/// Any date or time, as a date and time in UTC.
pub fn civil(datum: &Datum) -> Result<DateTime> {
    Ok(match *datum {
        Datum::Date(date) => date.into(),
        Datum::Time(time) => EPOCH.date().to_datetime(time),
        Datum::Timestamp(at) => at,
        Datum::Instant(at, offset) => to_utc(at, offset)?,
        Datum::Far(far) => far.civil().ok_or_else(|| super::unusable(datum))?,
        _ => return Err(super::unusable(datum)),
    })
}

/// The start of the unit that `at` lies in. A week starts on Monday.
pub fn truncate(name: &str, at: DateTime) -> Result<DateTime> {
    let start = |month| Date::new(at.year(), month, 1).map(|day| day.to_datetime(Time::MIN));
    match unit(name)? {
        (Unit::Year, _) => start(1),
        (Unit::Month, months) => start((at.month() - 1) / months as i8 * months as i8 + 1),
        (Unit::Week, _) => {
            at.start_of_day().checked_sub(Span::new().days(at.weekday().to_monday_zero_offset()))
        }
        (unit, _) => {
            at.round(jiff::civil::DateTimeRound::new().smallest(unit).mode(jiff::RoundMode::Trunc))
        }
    }
    .map_err(overflow)
}

/// DATEDIFF: how many boundaries of a unit lie between two times. A week starts on Sunday.
pub fn boundaries(name: &str, from: DateTime, to: DateTime) -> Result<i64> {
    const DAY: i128 = 86_400_000_000;
    let (unit, times) = unit(name)?;
    let ordinal = |at: DateTime| {
        let micros = at.duration_since(EPOCH).as_nanos().div_euclid(1000);
        match unit {
            Unit::Year => at.year().into(),
            Unit::Month => {
                (i128::from(at.year()) * 12 + i128::from(at.month()) - 1).div_euclid(times.into())
            }
            Unit::Week => (micros + 4 * DAY).div_euclid(7 * DAY),
            Unit::Day => micros.div_euclid(DAY),
            Unit::Hour => micros.div_euclid(3_600_000_000),
            Unit::Minute => micros.div_euclid(60_000_000),
            Unit::Second => micros.div_euclid(1_000_000),
            Unit::Millisecond => micros.div_euclid(1000),
            _ => micros,
        }
    };
    Ok((ordinal(to) - ordinal(from)) as i64)
}

/// DATEPART: one field of a date or a time, as an integer.
pub fn field(name: &str, at: DateTime) -> Result<i64> {
    Ok(match name {
        "dow" => at.weekday().to_sunday_zero_offset().into(),
        "isodow" => at.weekday().to_monday_one_offset().into(),
        "doy" | "dayofyear" | "dy" => at.day_of_year().into(),
        _ => match unit(name)? {
            // The year before 1 is 1 BC.
            (Unit::Year, _) => i64::from(at.year()) - i64::from(at.year() < 1),
            (Unit::Month, months) => (i64::from(at.month()) - 1) / months + 1,
            (Unit::Week, _) => at.date().iso_week_date().week().into(),
            (Unit::Day, _) => at.day().into(),
            (Unit::Hour, _) => at.hour().into(),
            (Unit::Minute, _) => at.minute().into(),
            (Unit::Second, _) => at.second().into(),
            (Unit::Millisecond, _) => at.millisecond().into(),
            _ => i64::from(at.subsec_nanosecond()) / 1000,
        },
    })
}
