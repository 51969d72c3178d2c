//! Dates and times over the whole of PostgreSQL's range: from 4713 BC to the year 5874897, the two
//! infinities, and the time 24:00.
//!
//! A value has one of two texts. "Our" form is the ISO 8601 that columns normally store, which
//! covers only part of that range. The "foreign" form is PostgreSQL's text for the other values.
//!
//! MySQL has two more sorts of value. A *span* is a time below zero, or of a day or more. A *partial* date
//! has a month or a day of zero, or a day that its month lacks. It is no moment, and sorts by its digits.

use std::fmt;

use jiff::{
    SignedDuration,
    civil::{self, Date, DateTime, Time},
};

use super::{parse_date, parse_time, parse_timestamp, parse_timestamp_tz};
use crate::v1::TypeKind;

const EPOCH: Date = civil::date(2000, 1, 1);
/// The calendar repeats after 400 years.
const CYCLE_DAYS: i64 = 146_097;
const DAY_SECONDS: i64 = 86_400;
const DAY_NANOS: i64 = DAY_SECONDS * 1_000_000_000;
const ERA: &str = " BC";

/// A date, a time, a timestamp or an instant in UTC. It prints as PostgreSQL prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// Which of the four temporal kinds the value is.
    pub kind: TypeKind,
    /// Days since the start of 2000. `i32::MIN` and `i32::MAX` are the infinities. For a time of
    /// day this is 0, or 1 at 24:00, and any for a span.
    pub day: i32,
    /// Nanoseconds since the start of that day.
    pub nanos: i64,
}

impl Moment {
    /// The moment `nanos` after the start of 2000, if that is within the range of `kind`.
    pub fn from_nanos(kind: TypeKind, nanos: i128) -> Option<Moment> {
        let day = i32::try_from(nanos.div_euclid(DAY_NANOS.into())).ok()?;
        let moment = Moment { kind, day, nanos: nanos.rem_euclid(DAY_NANOS.into()) as i64 };
        // PostgreSQL's last days: 5874897-12-31 and 294276-12-31.
        let days = match kind {
            TypeKind::Time => 0..=i32::from(moment.nanos == 0),
            TypeKind::Date => i32::MIN + 1..=2_145_031_948,
            _ => -106_751_982..=106_751_982,
        };
        days.contains(&day).then_some(moment)
    }

    /// `infinity`, or `-infinity`.
    pub fn infinite(kind: TypeKind, is_negative: bool) -> Moment {
        Moment { kind, day: if is_negative { i32::MIN } else { i32::MAX }, nanos: 0 }
    }

    /// The moment of a date and time in UTC.
    pub fn from_civil(kind: TypeKind, at: DateTime) -> Moment {
        let day = (at.date().duration_since(EPOCH).as_secs() / DAY_SECONDS) as i32;
        let nanos = at.time().duration_since(Time::MIN).as_nanos() as i64;
        Moment { kind, day: if kind == TypeKind::Time { 0 } else { day }, nanos }
    }

    /// Reads a stored value: in our form, or as PostgreSQL printed it.
    pub fn parse(kind: TypeKind, text: &str) -> Option<Moment> {
        Moment::parse_ours(kind, text).or_else(|| Moment::parse_foreign(kind, text))
    }

    fn parse_ours(kind: TypeKind, text: &str) -> Option<Moment> {
        let (at, offset) = match kind {
            TypeKind::Date => (parse_date(text).ok()?.into(), 0),
            TypeKind::Time => (EPOCH.to_datetime(parse_time(text).ok()?), 0),
            TypeKind::Timestamp => (parse_timestamp(text).ok()?, 0),
            TypeKind::TimestampTz => {
                parse_timestamp_tz(text).ok().map(|(at, offset)| (at, offset.seconds()))?
            }
            _ => return None,
        };
        let local = Moment::from_civil(kind, at).total_nanos();
        Moment::from_nanos(kind, local - i128::from(offset) * 1_000_000_000)
    }

    /// Reads PostgreSQL's text of a value that our form cannot spell, or spells differently: an
    /// infinity, 24:00, a year BC, or a year after 9999.
    pub fn parse_foreign(kind: TypeKind, text: &str) -> Option<Moment> {
        match kind {
            TypeKind::Time => {
                let zeros = text.strip_prefix("24:00")?.bytes().all(|byte| b":.0".contains(&byte));
                return zeros.then_some(Moment { kind, day: 1, nanos: 0 });
            }
            TypeKind::Date | TypeKind::Timestamp | TypeKind::TimestampTz => {}
            _ => return None,
        }
        if text.strip_prefix(['-', '+']).unwrap_or(text).eq_ignore_ascii_case("infinity") {
            return Some(Moment::infinite(kind, text.starts_with('-')));
        }
        let before = text.strip_suffix(ERA);
        let (year, rest) = before.unwrap_or(text).split_once('-').filter(|(y, _)| y.len() >= 4)?;
        let year = match (i64::from(year.parse::<u32>().ok()?), before) {
            (year @ 1..=4714, Some(_)) => 1 - year,
            (year @ 10_000.., None) => year,
            _ => return None,
        };
        let near = Moment::parse_ours(kind, &format!("{}-{rest}", 2000 + year.rem_euclid(400)))?;
        let days = (year.div_euclid(400) - 5) * CYCLE_DAYS;
        Moment::from_nanos(kind, near.total_nanos() + i128::from(days) * i128::from(DAY_NANOS))
    }

    /// Reads a time that may be a span, such as `-100:00:02.5`.
    pub fn parse_span(text: &str) -> Option<Moment> {
        let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (hours, rest) = text.split_once(':')?;
        let rest = parse_time(&format!("00:{rest}")).ok()?.duration_since(Time::MIN);
        let nanos = sign * (rest + SignedDuration::from_hours(hours.parse::<u16>().ok()?.into()));
        let nanos = nanos.as_nanos() as i64;
        let day = nanos.div_euclid(DAY_NANOS) as i32;
        Some(Moment { kind: TypeKind::Time, day, nanos: nanos.rem_euclid(DAY_NANOS) })
    }

    /// Nanoseconds since the start of 2000, by which moments sort.
    pub fn total_nanos(self) -> i128 {
        i128::from(self.day) * i128::from(DAY_NANOS) + i128::from(self.nanos)
    }

    /// Whether the moment is neither of the infinities.
    pub fn is_finite(self) -> bool {
        self.day != i32::MIN && self.day != i32::MAX
    }

    /// The moment's date and time, if our kinds can hold it.
    pub fn civil(self) -> Option<DateTime> {
        let since =
            SignedDuration::new(i64::from(self.day) * DAY_SECONDS, 0) + self.since_midnight();
        let at = DateTime::from(EPOCH).checked_add(since).ok();
        at.filter(|_| self.kind != TypeKind::Time || self.day == 0)
    }

    /// The moment's text in our form, if our kinds can hold it.
    pub fn ours(self) -> Option<String> {
        self.civil().map(|at| match self.kind {
            TypeKind::Date => at.date().to_string(),
            TypeKind::Time => at.time().to_string(),
            TypeKind::TimestampTz => format!("{at}Z"),
            _ => at.to_string(),
        })
    }

    /// Whether the moment lies in the years 1 to 9999, which a mirror stores in our form.
    pub fn is_ordinary(self) -> bool {
        self.civil().is_some_and(|at| at.year() > 0)
    }

    fn since_midnight(self) -> SignedDuration {
        SignedDuration::from_nanos(self.nanos)
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = Time::MIN.wrapping_add(self.since_midnight());
        match (self.kind, self.day) {
            (TypeKind::Time, 0) => return time.fmt(f),
            (TypeKind::Time, _) => {
                let span = SignedDuration::from_nanos(self.total_nanos().abs() as i64);
                let (sign, rest) =
                    (if self.day < 0 { "-" } else { "" }, Time::MIN.wrapping_add(span));
                return write!(f, "{sign}{:02}{}", span.as_hours(), &rest.to_string()[2..]);
            }
            (_, i32::MIN) => return f.write_str("-infinity"),
            (_, i32::MAX) => return f.write_str("infinity"),
            _ => {}
        }
        let day = i64::from(self.day);
        let near = EPOCH
            .saturating_add(SignedDuration::from_secs(day.rem_euclid(CYCLE_DAYS) * DAY_SECONDS));
        let year = i64::from(near.year()) + day.div_euclid(CYCLE_DAYS) * 400;
        let (year, era) = if year > 0 { (year, "") } else { (1 - year, ERA) };
        write!(f, "{year:04}-{:02}-{:02}", near.month(), near.day())?;
        match self.kind {
            TypeKind::Date => f.write_str(era),
            TypeKind::TimestampTz => write!(f, " {time}+00{era}"),
            _ => write!(f, " {time}{era}"),
        }
    }
}

/// The first real date after a partial one, such as `2021-00-05` or `2021-02-30 12:00:00`.
pub fn after_partial_date(text: &str) -> Option<Date> {
    let part = |at: std::ops::Range<usize>| text.get(at)?.parse::<i16>().ok();
    let (year, month, day) = (part(0..4)?, part(5..7)? as i8, part(8..10)? as i8);
    if text.as_bytes()[4] != b'-' || text.ends_with(ERA) || Date::new(year, month, day).is_ok() {
        return None;
    }
    let first = Date::new(year, month.max(1), 1).ok()?;
    if month == 0 || day == 0 { Some(first) } else { first.last_of_month().tomorrow().ok() }
}
