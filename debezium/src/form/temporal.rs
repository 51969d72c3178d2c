//! Converts dates, times and intervals to Debezium's forms, from Sillage's stored text or from
//! PostgreSQL's output. `None` means that the form cannot hold the value.
//!
//! PostgreSQL's years reach far beyond those of `jiff`, so a date is first shifted into range by
//! whole 400-year cycles of the Gregorian calendar. All arithmetic is exact, in nanoseconds.

use jiff::{SignedDuration, civil::Date};
use serde_json::{Value as Json, json};
use sillage_proto::v1::TimeMode;

use super::style::{Loss, Report, Unfit};
use crate::schema::of_type;

/// The precision, in fractional digits of a second, of a time or timestamp that declares none.
pub const MICROSECONDS: u32 = 6;

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
/// Debezium's length of a month: a twelfth of 365.25 days.
const MONTH: i128 = DAY * 1461 / 48;
const EPOCH: Date = Date::constant(1970, 1, 1);
const CYCLE_YEARS: i64 = 400;
const CYCLE_DAYS: i128 = 146_097;

/// What Debezium gives for `infinity` and `-infinity`. No date of PostgreSQL is that early.
const INFINITE_DAYS: [i32; 2] = [-2_147_472_692, -2_147_472_691];
const INFINITE_MICROSECONDS: [i128; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];

/// What a date, a time or a timestamp is given in. Except as text, a date is always in days.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
    /// Milliseconds, under Kafka Connect's own types.
    Connect,
    Iso,
}

impl Unit {
    pub fn of(mode: TimeMode, precision: u32) -> Unit {
        match mode {
            TimeMode::Connect => Unit::Connect,
            TimeMode::Isostring => Unit::Iso,
            TimeMode::Nanoseconds => Unit::Nanos,
            TimeMode::Adaptive | TimeMode::AdaptiveTimeMicroseconds if precision <= 3 => {
                Unit::Millis
            }
            _ => Unit::Micros,
        }
    }

    /// `what` is `Date`, `Time` or `Timestamp`.
    pub fn schema(self, what: &str) -> Json {
        let (of, prefix) = match (self, what) {
            (Unit::Iso, _) => ("string", "Iso"),
            (_, "Date") | (Unit::Millis | Unit::Connect, "Time") => ("int32", ""),
            (Unit::Millis | Unit::Connect, _) => ("int64", ""),
            (Unit::Micros, _) => ("int64", "Micro"),
            (Unit::Nanos, _) => ("int64", "Nano"),
        };
        let package = if self == Unit::Connect {
            "org.apache.kafka.connect.data"
        } else {
            "io.debezium.time"
        };
        of_type(of, &format!("{package}.{prefix}{what}"))
    }

    /// Converts nanoseconds to this unit.
    fn count(self, nanos: i128, unfit: Unfit, report: Report) -> Option<Json> {
        let size = match self {
            Unit::Millis | Unit::Connect => 1_000_000,
            Unit::Micros => 1000,
            Unit::Nanos | Unit::Iso => 1,
        };
        let count = nanos.div_euclid(size);
        let fitted = i64::try_from(count).ok()?;
        match (count * size == nanos, unfit) {
            (true, _) => {}
            (false, Unfit::Text) => return None,
            // Whoever chooses that mode asks for milliseconds.
            (false, _) if self == Unit::Connect => {}
            (false, _) => report(Loss::Digits),
        }
        Some(fitted.into())
    }
}

/// Days since 1970.
pub fn date(text: &str, unit: Unit) -> Option<Json> {
    Some(match (infinity(text), unit) {
        (Some(which), Unit::Iso) => {
            json!(format_date(i128::from(INFINITE_DAYS[which]) * DAY) + "Z")
        }
        (Some(which), _) => json!(INFINITE_DAYS[which]),
        (None, Unit::Iso) => json!(format_date(instant(text)?.0) + "Z"),
        (None, _) => json!(i32::try_from(instant(text)?.0 / DAY).ok()?),
    })
}

/// The time since midnight. MySQL's can be negative, or over a day.
pub fn time(text: &str, unit: Unit, unfit: Unfit, report: Report) -> Option<Json> {
    match (signed_clock(text)?, unit) {
        (nanos @ 0..DAY, Unit::Iso) => Some(Json::String(format_utc(nanos, 0))),
        (_, Unit::Iso) => None,
        (nanos, Unit::Connect) if !(0..=DAY).contains(&nanos) => None,
        (nanos, _) => unit.count(nanos, unfit, report),
    }
}

/// The time since 1970.
pub fn timestamp(text: &str, unit: Unit, unfit: Unfit, report: Report) -> Option<Json> {
    let infinities = INFINITE_MICROSECONDS.map(|micros| micros * 1000);
    let nanos = match (infinity(text), unit) {
        (Some(which), Unit::Nanos) => return Some(json!([i64::MAX, i64::MIN][which])),
        (Some(which), _) => infinities[which],
        (None, _) => Some(instant(text)?.0).filter(|nanos| !infinities.contains(nanos))?,
    };
    match unit {
        Unit::Iso => Some(Json::String(format_instant(nanos, 0))),
        _ => unit.count(nanos, unfit, report),
    }
}

/// A time of day in UTC, with the fewest fractional digits that are exact.
pub fn time_tz(text: &str, report: Report) -> Option<String> {
    let mut scanner = Scanner(text.as_bytes());
    let (local, offset) = scanner.zoned_clock().and_then(|both| scanner.end(both))?;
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
    Some(format_instant(nanos, precision))
}

fn format_date(nanos: i128) -> String {
    let days = nanos.div_euclid(DAY);
    let date = EPOCH + SignedDuration::from_hours(24 * days.rem_euclid(CYCLE_DAYS) as i64);
    let year = i64::from(date.year()) + days.div_euclid(CYCLE_DAYS) as i64 * CYCLE_YEARS;
    match year {
        0..=9999 => format!("{year:04}-{:02}-{:02}", date.month(), date.day()),
        _ => format!("{year:+05}-{:02}-{:02}", date.month(), date.day()),
    }
}

fn format_instant(nanos: i128, precision: u32) -> String {
    format_date(nanos) + "T" + &format_utc(nanos.rem_euclid(DAY), precision)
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
    let micros = i64::try_from(nanos / 1000).ok().filter(|_| nanos % 1000 == 0)?;
    if has_months {
        report(Loss::Months);
    }
    Some(micros)
}

/// For an infinity, its index in [`INFINITE_DAYS`] and [`INFINITE_MICROSECONDS`].
fn infinity(text: &str) -> Option<usize> {
    ["infinity", "-infinity"].iter().position(|name| *name == text)
}

/// Parses a date with an optional time, offset and `BC`. Returns the nanoseconds since 1970 in UTC,
/// and the offset.
fn instant(text: &str) -> Option<(i128, i128)> {
    let before_christ = text.strip_suffix(" BC");
    let mut scanner = Scanner(before_christ.unwrap_or(text).as_bytes());
    let year = scanner.sign() * i64::from(i32::try_from(scanner.number()?).ok()?);
    let year = if before_christ.is_some() { 1 - year } else { year };
    let mut part = || scanner.take(b'-').then(|| scanner.number()?.try_into().ok())?;
    let date = Date::new(year.rem_euclid(CYCLE_YEARS) as i16, part()?, part()?).ok()?;
    let cycles = i128::from(year.div_euclid(CYCLE_YEARS)) * CYCLE_DAYS * DAY;
    let has_time = scanner.take(b'T') || scanner.take(b' ');
    let (time, offset) = if has_time { scanner.zoned_clock()? } else { (0, 0) };
    scanner.end((cycles + date.duration_since(EPOCH).as_nanos() + time - offset, offset))
}

fn signed_clock(text: &str) -> Option<i128> {
    let mut scanner = Scanner(text.as_bytes());
    scanner.signed_clock().and_then(|nanos| scanner.end(nanos))
}

/// The rest of a text that is read from the left.
struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    fn take(&mut self, sign: u8) -> bool {
        self.0.strip_prefix(&[sign]).map(|rest| self.0 = rest).is_some()
    }

    fn end<T>(&self, read: T) -> Option<T> {
        self.0.is_empty().then_some(read)
    }

    fn sign(&mut self) -> i64 {
        if self.take(b'+') || !self.take(b'-') { 1 } else { -1 }
    }

    fn number(&mut self) -> Option<u64> {
        let digits;
        (digits, self.0) =
            self.0.split_at(self.0.iter().take_while(|own| own.is_ascii_digit()).count());
        let fits = (1..=u64::MAX.ilog10() as usize).contains(&digits.len());
        fits.then(|| digits.iter().fold(0, |all, digit| 10 * all + u64::from(digit - b'0')))
    }

    /// Reads `H[:MM[:SS[.fraction]]]`, with any sign and any number of hours, as nanoseconds.
    fn signed_clock(&mut self) -> Option<i128> {
        let (sign, mut nanos) = (self.sign(), i128::from(self.number()?) * 3600 * SECOND);
        for unit in [60 * SECOND, SECOND] {
            if self.take(b':') {
                nanos += i128::from(self.number()?) * unit;
            }
        }
        if self.take(b'.') {
            let (before, fraction) = (self.0.len(), self.number()?);
            nanos += i128::from(fraction)
                * 10_i128.pow(9_usize.checked_sub(before - self.0.len())? as u32);
        }
        Some(i128::from(sign) * nanos)
    }

    /// A time of day and its offset, which is zero if it has none.
    fn zoned_clock(&mut self) -> Option<(i128, i128)> {
        let time = self.signed_clock()?;
        Some((time, if self.0.is_empty() || self.take(b'Z') { 0 } else { self.signed_clock()? }))
    }
}

fn format_utc(nanos: i128, precision: u32) -> String {
    let (nanos, second) = (nanos as u64, SECOND as u64);
    let (seconds, fraction) = (nanos / second, format!("{:09}", nanos % second));
    let fraction = &fraction[..fraction.trim_end_matches('0').len().max(precision as usize)];
    let point = if fraction.is_empty() { "" } else { "." };
    format!("{:02}:{:02}:{:02}{point}{fraction}Z", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
