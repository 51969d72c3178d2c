//! Parses and prints dates and times in ISO 8601. The parsers fail rather than discard part of the
//! text, such as a leap second, or the offset of a value for a column with no time zone.

use jiff::{
    civil::{Date, DateTime, Time},
    fmt::temporal::{Pieces, PiecesOffset},
    tz::Offset,
};

type Parsed<T> = Result<T, &'static str>;

fn pieces(text: &str) -> Option<Pieces<'_>> {
    Pieces::parse(text).ok().filter(|_| !text.contains('[') && !text.contains(":60"))
}

/// Reads a date. A time of midnight may follow it.
pub fn parse_date(text: &str) -> Parsed<Date> {
    let pieces = pieces(text).ok_or("write a date that exists, as 2011-06-12")?;
    if pieces.offset().is_some() || pieces.time().is_some_and(|time| time != Time::midnight()) {
        return Err("a date has no time or zone; use a timestamp column");
    }
    Ok(pieces.date())
}

/// Reads a time of day.
pub fn parse_time(text: &str) -> Parsed<Time> {
    let plain = text.contains(':') && text.chars().all(|c| matches!(c, '0'..='9' | ':' | '.'));
    (text.parse().ok().filter(|_| plain && !text.contains(":60")))
        .ok_or("write a time of day with no zone, as 14:30:00")
}

/// Reads a date and time with no zone. A date alone means its midnight.
pub fn parse_timestamp(text: &str) -> Parsed<DateTime> {
    match plain(text.as_bytes()) {
        Some((at, b'T' | b' ')) => Ok(at),
        _ => parse_any_timestamp(text),
    }
}

pub(super) fn parse_any_timestamp(text: &str) -> Parsed<DateTime> {
    let pieces = pieces(text).ok_or("write a time that exists, as 2011-06-12T14:30:00")?;
    if pieces.offset().is_some() {
        return Err("its zone would be lost; use a timestamptz column");
    }
    Ok(pieces.date().to_datetime(pieces.time().unwrap_or_default()))
}

/// Reads a date and time with its offset from UTC.
pub fn parse_timestamp_tz(text: &str) -> Parsed<(DateTime, Offset)> {
    const FORM: &str = "write a time that exists with its offset, as 2011-06-12T14:30:00+02:00";
    let pieces = pieces(text).ok_or(FORM)?;
    let offset = pieces.offset().as_ref().map(PiecesOffset::to_numeric_offset).ok_or(FORM)?;
    Ok((pieces.date().to_datetime(pieces.time().ok_or(FORM)?), offset))
}

/// The stored form of a timestamp, or `None` if `text` is already in that form. Most input is, or
/// differs only by a space for the `T`, as databases print it. Such input is checked without a full
/// parse.
pub(super) fn timestamp_text(text: &str) -> Parsed<Option<String>> {
    Ok(match plain(text.as_bytes()).map(|own| own.1) {
        Some(b'T') => None,
        Some(b' ') => Some([&text[..10], "T", &text[11..]].concat()),
        _ => Some(parse_any_timestamp(text)?.to_string()),
    })
}

/// A date and a time with the byte between them, if both are valid and already in their stored forms.
fn plain(text: &[u8]) -> Option<(DateTime, u8)> {
    let (head, fraction) = text.split_first_chunk::<19>()?;
    let two = |at: usize| match [head[at], head[at + 1]].map(|digit| digit.wrapping_sub(b'0')) {
        [tens @ 0..10, ones @ 0..10] => Some((tens * 10 + ones).cast_signed()),
        _ => None,
    };
    let date = Date::new(i16::from(two(0)?) * 100 + i16::from(two(2)?), two(5)?, two(8)?).ok()?;
    let nanos = match fraction {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 9 && !matches!(digits, [] | [.., b'0']) => {
            let add =
                |all: i32, own: &u8| own.is_ascii_digit().then(|| all * 10 + i32::from(own - b'0'));
            digits.iter().try_fold(0, add)? * 10i32.pow(9 - digits.len() as u32)
        }
        _ => return None,
    };
    let time = Time::new(two(11)?, two(14)?, two(17)?, nanos).ok()?;
    ([4, 7, 13, 16].map(|at| head[at]) == *b"--::").then_some((date.to_datetime(time), head[10]))
}

pub(super) fn timestamp_tz_text(text: &str) -> Parsed<String> {
    parse_timestamp_tz(text).map(|(local, offset)| format_timestamp_tz(local, offset))
}

/// The stored form of a date and time with its offset.
pub fn format_timestamp_tz(local: DateTime, offset: Offset) -> String {
    let seconds = offset.seconds().abs();
    let sign = if offset.is_negative() { '-' } else { '+' };
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, 0) => format!("{local}Z"),
        (hours, minutes, 0) => format!("{local}{sign}{hours:02}:{minutes:02}"),
        (hours, minutes, seconds) => format!("{local}{sign}{hours:02}:{minutes:02}:{seconds:02}"),
    }
}
