//! Converts dates, times and intervals to Debezium's forms, from Sillage's stored text or from
//! PostgreSQL's output. `None` means that the form cannot hold the value.
//!
//! PostgreSQL's years reach far beyond those of `jiff`, so a date is first shifted into range by
//! whole 400-year cycles of the Gregorian calendar. All arithmetic is exact, in nanoseconds.

use jiff::{SignedDuration, civil::Date};

use super::{Loss, Report};

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
/// Debezium's length of a month: a twelfth of 365.25 days.
const MONTH: i128 = DAY * 1461 / 48;
const EPOCH: Date = Date::constant(1970, 1, 1);
const CYCLE_YEARS: i128 = 400;
const CYCLE_DAYS: i128 = 146_097;

/// What Debezium gives for `infinity` and `-infinity`. No date of PostgreSQL is that early.
const INFINITE_DAYS: [i32; 2] = [-2_147_472_692, -2_147_472_691];
const INFINITE_MICROSECONDS: [i128; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];

/// Days since 1970.
pub fn date(text: &str) -> Option<i32> {
    match infinity(text) {
        Some(which) => Some(INFINITE_DAYS[which]),
        None => (instant(text)?.0 / DAY).try_into().ok(),
    }
}

/// Milliseconds or microseconds since midnight.
pub fn time(text: &str, precision: u32) -> Option<i64> {
    count(clock(text)?, precision)
}

/// Milliseconds or microseconds since 1970.
pub fn timestamp(text: &str, precision: u32) -> Option<i64> {
    let infinities = INFINITE_MICROSECONDS.map(|micros| micros * 1000);
    let nanos = match infinity(text) {
        Some(which) => infinities[which],
        None => Some(instant(text)?.0).filter(|nanos| !infinities.contains(nanos))?,
    };
    count(nanos, precision)
}

/// A time of day in UTC, with the fewest fractional digits that are exact.
pub fn time_tz(text: &str, report: Report) -> Option<String> {
    let (local, offset) = zoned_clock(text)?;
    let utc = (local - offset).rem_euclid(DAY);
    if utc != local {
        report(Loss::Offset);
    }
    Some(format_utc(utc, 0))
}

/// An ISO 8601 timestamp in UTC, with at least `precision` fractional digits.
pub fn timestamp_tz(text: &str, precision: u32, report: Report) -> Option<String> {
    if infinity(text).is_some() {
        return Some(text.into());
    }
    let (nanos, offset) = instant(text)?;
    if offset != 0 {
        report(Loss::Offset);
    }
    let days = nanos.div_euclid(DAY);
    let date = EPOCH + SignedDuration::from_hours(24 * days.rem_euclid(CYCLE_DAYS) as i64);
    let year = i128::from(date.year()) + days.div_euclid(CYCLE_DAYS) * CYCLE_YEARS;
    let year =
        if (0..=9999).contains(&year) { format!("{year:04}") } else { format!("{year:+05}") };
    let time = format_utc(nanos.rem_euclid(DAY), precision);
    Some(format!("{year}-{:02}-{:02}T{time}", date.month(), date.day()))
}

/// Microseconds, from a text such as `1 year -2 mons +3 days -04:05:06.5`.
pub fn interval(text: &str, report: Report) -> Option<i64> {
    let (mut words, mut nanos, mut has_months) = (text.split(' '), 0_i128, false);
    while let Some(amount) = words.next() {
        let part = match words.next() {
            None => signed_clock(amount)?,
            Some(name) => {
                let unit = match name {
                    "year" | "years" => 12 * MONTH,
                    "mon" | "mons" => MONTH,
                    "day" | "days" => DAY,
                    _ => return None,
                };
                has_months |= unit != DAY;
                unit * i128::from(amount.parse::<i32>().ok()?)
            }
        };
        nanos = nanos.checked_add(part)?;
    }
    let micros = count(nanos, super::MICROSECONDS)?;
    if has_months {
        report(Loss::Months);
    }
    Some(micros)
}

/// For an infinity, its index in [`INFINITE_DAYS`] and [`INFINITE_MICROSECONDS`].
fn infinity(text: &str) -> Option<usize> {
    ["infinity", "-infinity"].iter().position(|name| *name == text)
}

/// Converts nanoseconds to the unit that Debezium uses for `precision`, if the result is exact.
fn count(nanos: i128, precision: u32) -> Option<i64> {
    let unit = if precision <= 3 { 1_000_000 } else { 1000 };
    (nanos / unit).try_into().ok().filter(|_| nanos % unit == 0)
}

/// Parses a date with an optional time, offset and `BC`. Returns the nanoseconds since 1970 in UTC,
/// and the offset.
fn instant(text: &str) -> Option<(i128, i128)> {
    let before_christ = text.strip_suffix(" BC");
    let text = before_christ.unwrap_or(text);
    let (date, time) = text.split_once(['T', ' ']).unwrap_or((text, "0"));
    let mut parts = date.rsplitn(3, '-');
    let (day, month) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    let year = i128::from(parts.next()?.parse::<i32>().ok()?);
    let year = if before_christ.is_some() { 1 - year } else { year };
    let date = Date::new(year.rem_euclid(CYCLE_YEARS) as i16, month, day).ok()?;
    let cycles = year.div_euclid(CYCLE_YEARS) * CYCLE_DAYS * DAY;
    let (time, offset) = zoned_clock(time)?;
    Some((cycles + date.duration_since(EPOCH).as_nanos() + time - offset, offset))
}

/// A time of day and its offset, which is zero if it has none.
fn zoned_clock(text: &str) -> Option<(i128, i128)> {
    let (time, offset) = text.split_at(text.find(['Z', '+', '-']).unwrap_or(text.len()));
    Some((clock(time)?, if matches!(offset, "" | "Z") { 0 } else { signed_clock(offset)? }))
}

fn signed_clock(text: &str) -> Option<i128> {
    text.strip_prefix('-').map_or_else(|| clock(text), |rest| Some(-clock(rest)?))
}

/// Parses `H[:MM[:SS[.fraction]]]`, with any number of hours, into nanoseconds.
fn clock(text: &str) -> Option<i128> {
    let number = |digits: &str| digits.parse::<u64>().ok().map(i128::from);
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let mut nanos = number(fraction)? * 10_i128.pow(9_usize.checked_sub(fraction.len())? as u32);
    for (digits, seconds) in whole.splitn(3, ':').zip([3600, 60, 1]) {
        nanos += number(digits)? * seconds * SECOND;
    }
    Some(nanos)
}

fn format_utc(nanos: i128, precision: u32) -> String {
    let (seconds, fraction) = (nanos / SECOND, format!("{:09}", nanos % SECOND));
    let fraction = &fraction[..fraction.trim_end_matches('0').len().max(precision as usize)];
    let point = if fraction.is_empty() { "" } else { "." };
    format!("{:02}:{:02}:{:02}{point}{fraction}Z", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
