//! Parses a point in the log as people type it: an LSN, a time, `oldest` or `now`. A time without a
//! zone is local. Ambiguous text is refused, with a message that shows how to write each meaning.

use jiff::{
    Span, Timestamp, ZonedDateTime, civil::DateTime, fmt::temporal::Pieces, tz::AmbiguousOffset,
};
use sillage_client::{Lsn, v1::Start};
use sillage_proto::types::parse_time;

const FORMS: &str = "write an LSN such as 0x000000000000002A0000, or a time such as \
                     2026-01-05T10:00Z, \"2026-01-05 10:00\", 10:00 or \"15 minutes ago\"";

/// A point in the log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Oldest,
    Now,
    Lsn(Lsn),
    Time(Timestamp),
}

/// Which end of a range is being parsed. A bare date, or `oldest`, is allowed only at the start.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Start,
    End,
}

impl Moment {
    /// Reads the start of a range.
    pub fn parse_start(text: &str) -> Result<Moment, String> {
        parse(text, Side::Start, &ZonedDateTime::now())
    }

    /// Reads the end of a range, which is never [`Moment::Oldest`].
    pub fn parse_end(text: &str) -> Result<Moment, String> {
        parse(text, Side::End, &ZonedDateTime::now())
    }

    /// The start of a range. With `by_source`, a time is one at which a source committed.
    pub fn start(self, by_source: bool) -> Start {
        match self {
            Moment::Time(time) if by_source => Start::source_time(wire_time(time)),
            moment => moment.into(),
        }
    }
}

impl From<Moment> for Start {
    fn from(moment: Moment) -> Start {
        match moment {
            Moment::Oldest => Start::oldest(),
            Moment::Now => Start::now(),
            Moment::Lsn(lsn) => Start::lsn(lsn),
            Moment::Time(time) => Start::time(wire_time(time)),
        }
    }
}

/// Converts a time to the API's type.
pub fn wire_time(time: Timestamp) -> sillage_client::Timestamp {
    let mut wire =
        sillage_client::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() };
    wire.normalize();
    wire
}

fn parse(text: &str, side: Side, now: &ZonedDateTime) -> Result<Moment, String> {
    let text = text.trim();
    let lower = text.to_ascii_lowercase();
    let local = |time: DateTime| local(time, now);
    let day = |date: jiff::civil::Date| match side {
        Side::Start => {
            let midnight = now.time_zone().to_ambiguous_timestamp(date.into());
            midnight.compatible().map_err(|error| error.to_string())
        }
        Side::End => Err(format!(
            "a day could mean its start or its end; write {date}T00:00 or {date}T23:59:59.999999"
        )),
    };
    let time = match lower.as_str() {
        "oldest" if side == Side::Start => return Ok(Moment::Oldest),
        "now" => return Ok(Moment::Now),
        _ if lower.starts_with("0x") || lower.starts_with("\\x") => {
            return text.parse().map(Moment::Lsn).map_err(|error| error.message);
        }
        "today" => day(now.date()),
        "yesterday" => day(now.date().yesterday().map_err(|error| error.to_string())?),
        _ if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            match lower.parse::<Span>() {
                Ok(_) => Err(needs_ago(text)),
                Err(_) => Err(format!("a bare number could be an LSN or a time; {FORMS}")),
            }
        }
        _ if lower.ends_with(" ago") => {
            let span: Span = lower.parse().or(Err(FORMS))?;
            now.checked_add(span).map(|then| then.timestamp()).map_err(|error| error.to_string())
        }
        _ => match (parse_time(text), Pieces::parse(&iso(text))) {
            (Ok(time), _) => local(now.date().to_datetime(time)),
            (_, Ok(pieces)) => match (pieces.time(), pieces.offset()) {
                _ if pieces.time_zone_annotation().is_some() => in_named_zone(&pieces),
                (Some(time), Some(offset)) => (offset.to_numeric_offset())
                    .to_timestamp(pieces.date().to_datetime(time))
                    .map_err(|error| error.to_string()),
                (Some(time), None) => local(pieces.date().to_datetime(time)),
                (None, _) => day(pieces.date()),
            },
            _ if lower.parse::<Span>().is_ok() => Err(needs_ago(text)),
            _ if is_day_and_month(text) => {
                Err("the day and the month could be in either order; write YYYY-MM-DD".to_owned())
            }
            _ => Err(FORMS.to_owned()),
        },
    };
    time.map(Moment::Time)
}

fn needs_ago(text: &str) -> String {
    format!("that is a length of time; for a time in the past, write \"{text} ago\"")
}

/// Removes the space before a zone, as SQL prompts and `date` print it, to make the text ISO 8601.
fn iso(text: &str) -> String {
    match text.rsplit_once(' ') {
        Some((time, zone)) if zone.starts_with(['+', '-']) => format!("{time}{zone}"),
        Some((time, "UTC" | "utc" | "GMT" | "Z")) => format!("{time}Z"),
        _ => text.to_owned(),
    }
}

fn is_day_and_month(text: &str) -> bool {
    let parts: Vec<_> = text.splitn(3, ['/', '.', '-']).collect();
    let short_number = |part: &&str| part.len() <= 2 && part.parse::<u8>().is_ok();
    parts.len() == 3 && parts[..2].iter().all(short_number)
}

fn in_named_zone(pieces: &Pieces<'_>) -> Result<Timestamp, String> {
    pieces.time().ok_or(FORMS)?;
    let parser = jiff::fmt::temporal::DateTimeParser::new();
    let parser = parser.disambiguation(jiff::tz::Disambiguation::Reject);
    let zoned =
        parser.parse_zoned_datetime(pieces.to_string()).map_err(|error| error.to_string())?;
    Ok(zoned.timestamp())
}

fn local(time: DateTime, now: &ZonedDateTime) -> Result<Timestamp, String> {
    let candidates = now.time_zone().to_ambiguous_timestamp(time);
    match candidates.offset() {
        AmbiguousOffset::Unambiguous { offset } => {
            offset.to_timestamp(time).map_err(|error| error.to_string())
        }
        AmbiguousOffset::Fold { before, after } => Err(format!(
            "local clocks showed this time twice; write {time}{before} or {time}{after}"
        )),
        AmbiguousOffset::Gap { before, after } => {
            Err(format!("local clocks skipped this time; write {time}{before} or {time}{after}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    fn read(text: &str, side: Side) -> Result<Moment, String> {
        let paris = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = ZonedDateTime::new("2026-01-05T12:00:00Z".parse().unwrap(), paris);
        parse(text, side, &now)
    }

    #[test]
    fn times_read_as_people_type_them() {
        for (text, utc) in [
            ("2026-01-05T10:00:00.000001Z", "2026-01-05T10:00:00.000001Z"),
            ("2026-01-05 10:00:00 +02:00", "2026-01-05T08:00Z"),
            ("2026-01-05 10:00 UTC", "2026-01-05T10:00Z"),
            (" 2026-07-05 10:00 ", "2026-07-05T08:00Z"),
            ("2026-01-04", "2026-01-03T23:00Z"),
            ("Yesterday", "2026-01-03T23:00Z"),
            ("10:30", "2026-01-05T09:30Z"),
            ("15 minutes ago", "2026-01-05T11:45Z"),
            ("1d 2h ago", "2026-01-04T10:00Z"),
        ] {
            assert_eq!(read(text, Side::Start), Ok(Moment::Time(utc.parse().unwrap())), "{text}");
        }
        assert_eq!(read("0x000000000000002a0000", Side::End), Ok(Moment::Lsn(Lsn::new(42, 0))));
    }

    #[test]
    fn what_could_mean_two_moments_is_refused_with_advice() {
        for (text, advice) in [
            ("01/02/2026", "either order"),
            ("20260105", "bare number"),
            ("000000000000002A0000", "bare number"),
            ("0x2A", "20 hex digits"),
            ("15m", "\"15m ago\""),
            ("1d", "\"1d ago\""),
            ("2026-10-25 02:30", "2026-10-25T02:30:00+02 or 2026-10-25T02:30:00+01"),
            ("2026-03-29 02:30", "skipped"),
            ("2026-01-05", "its start or its end"),
            ("oldest", "write an LSN"),
            ("", "write an LSN"),
        ] {
            let message = read(text, Side::End).unwrap_err();
            assert!(message.contains(advice), "{text}: {message}");
        }
    }
}
