//! Intervals. An interval is not a SQL value here, and is only ever added to a date or a time. As
//! in PostgreSQL it has months, days and microseconds, each with its own sign, which are added in
//! that order.

use jiff::Span;
use sillage_proto::{Result, excerpt};

use super::{Datum, time};
use crate::error::bad_value;

const SECOND: i64 = 1_000_000;

/// Months, days and microseconds.
#[derive(Clone, Copy, Default)]
pub struct Interval([i64; 3]);

/// The part of an [`Interval`] that a unit counts in, and how much of that part one unit is.
fn unit(name: &str) -> Option<(usize, i64)> {
    Some(match name {
        "y" | "yr" | "yrs" | "year" | "years" => (0, 12),
        "mo" | "mon" | "mons" | "month" | "months" => (0, 1),
        "w" | "week" | "weeks" => (1, 7),
        "d" | "day" | "days" => (1, 1),
        "h" | "hr" | "hrs" | "hour" | "hours" => (2, 3600 * SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => (2, 60 * SECOND),
        "s" | "sec" | "secs" | "second" | "seconds" => (2, SECOND),
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => (2, 1000),
        "us" | "usec" | "usecs" | "microsecond" | "microseconds" => (2, 1),
        _ => return None,
    })
}

/// Multiplies an unsigned decimal number by `worth`. `None` unless the product is an integer.
fn times(number: &str, worth: i64) -> Option<i64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let scaled = [whole, fraction].concat().parse::<i128>().ok()?.checked_mul(worth.into())?;
    let divisor = 10_i128.checked_pow(fraction.len().try_into().ok()?)?;
    (scaled / divisor).try_into().ok().filter(|_| scaled % divisor == 0)
}

impl Interval {
    /// Reads an interval such as `1 day -2 hours`, `3 days 04:05:06`, `1 year ago` or `P1DT2H`.
    pub fn parse(text: &str) -> Result<Interval> {
        let text = text.trim_ascii();
        let read = if text.starts_with('P') { Interval::iso } else { Interval::words };
        read(text).ok_or_else(|| {
            let message = format!("{} is no interval; write it as '1 day 2 hours'", excerpt(text));
            bad_value("22007", message)
        })
    }

    fn iso(text: &str) -> Option<Interval> {
        let span: Span = text.parse().ok()?;
        let clock = span.years(0).months(0).weeks(0).days(0);
        let clock = jiff::SignedDuration::try_from(clock).ok()?;
        let months = i64::from(span.get_years()) * 12 + i64::from(span.get_months());
        let days = i64::from(span.get_weeks()) * 7 + i64::from(span.get_days());
        let micros = clock.as_micros().try_into().ok().filter(|_| clock.as_nanos() % 1000 == 0)?;
        Some(Interval([months, days, micros]))
    }

    fn words(text: &str) -> Option<Interval> {
        let text = text.to_ascii_lowercase();
        let ahead = text.strip_suffix(" ago");
        let (mut rest, mut sum) = (ahead.unwrap_or(&text), Interval::default());
        loop {
            let sign = if rest.starts_with('-') { -1 } else { 1 };
            let unsigned = rest.strip_prefix(['-', '+']).unwrap_or(rest);
            let after = unsigned.trim_start_matches(|c| matches!(c, '0'..='9' | '.' | ':'));
            let (number, after) = (&unsigned[..unsigned.len() - after.len()], after.trim_start());
            rest = after.trim_start_matches(|c: char| c.is_ascii_alphabetic());
            let name = &after[..after.len() - rest.len()];
            rest = rest.trim_start_matches([' ', ',']);
            let (part, amount) = match (&Vec::from_iter(number.splitn(4, ':'))[..], name) {
                (&[hours, minutes, ref seconds @ ..], "") if seconds.len() < 2 => {
                    // PostgreSQL reads 1:2.5 as minutes and seconds.
                    let minutes = minutes.parse::<i64>().ok().filter(|minutes| *minutes < 60)?;
                    let seconds = times(seconds.first().unwrap_or(&"0"), SECOND)?;
                    let hours = hours.parse::<i64>().ok()?.checked_mul(3600 * SECOND)?;
                    (2, hours.checked_add(minutes * 60 * SECOND)?.checked_add(seconds)?)
                }
                (_, "") if rest.is_empty() && number.len() + 1 >= text.len() => {
                    (2, times(number, SECOND)?)
                }
                _ => unit(name).and_then(|(part, worth)| Some((part, times(number, worth)?)))?,
            };
            sum.0[part] = sum.0[part].checked_add(sign * amount)?;
            if rest.is_empty() {
                return sum.times(if ahead.is_some() { -1 } else { 1 });
            }
        }
    }

    /// Whether it has no months or days, and so is as long in every time zone.
    pub fn is_of_clock(self) -> bool {
        self.0[..2] == [0, 0]
    }

    pub fn times(self, factor: i64) -> Option<Interval> {
        let [months, days, micros] = self.0.map(|part| part.checked_mul(factor));
        Some(Interval([months?, days?, micros?]))
    }

    /// Adds the interval to a date or a time. An instant is moved in UTC, and keeps its offset.
    pub fn add_to(self, datum: &Datum) -> Result<Datum> {
        let (none, [months, days, micros]) = (Span::new(), self.0);
        if let Datum::Instant(_, offset) = *datum {
            let moved = time::civil(&self.add_to(&Datum::Timestamp(time::civil(datum)?))?)?;
            return Ok(Datum::Instant(time::to_utc(moved, -offset)?, offset));
        }
        let spans = [none.try_months(months), none.try_days(days), none.try_microseconds(micros)];
        let mut spans = spans.into_iter().map(|span| span.map_err(time::overflow));
        spans.try_fold(datum.clone(), |datum, span| time::add(&datum, span?))
    }
}
