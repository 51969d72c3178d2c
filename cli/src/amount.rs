//! Parses and prints durations, sizes and limits. A bare number is refused as a duration or a size,
//! because its unit would be a guess; only a duration may be a bare 0.

use std::time::Duration;

use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo};
use serde_json::{Value, json};

use crate::output::Format;

const DURATIONS: &str = "write a duration such as 3d, 90m, \"1 day 12 hours\" or 500ms";
const SIZES: &str = "write a size such as 500MB or 2GiB, or none";

/// An option's value, or advice on how to write it.
type Parsed<T> = Result<T, String>;

/// The value of an option that sets a limit, or lifts it with `none`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit<T> {
    /// `None` is no limit.
    pub max: Option<T>,
}

/// Reads a duration. A day is 24 hours.
pub fn parse_duration(text: &str) -> Parsed<sillage_proto::Duration> {
    let text = text.trim();
    match text.parse::<f64>() {
        Ok(0.0) => return Ok(Default::default()),
        Ok(_) => return Err(format!("a bare number has no unit; {DURATIONS}")),
        Err(_) => {}
    }
    // "1M" could mean a month, so only words are folded to lower case.
    let has_words = text.split(|c: char| !c.is_alphabetic()).any(|word| word.len() > 1);
    let text = if has_words { text.to_lowercase() } else { text.to_owned() };
    let span: Span = text.parse().or(Err(DURATIONS))?;
    let duration = (span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .or(Err("months and years vary in length; write days, such as 30d or 365d"))?;
    if duration.is_negative() {
        return Err(format!("it cannot be negative; {DURATIONS}"));
    }
    Ok(sillage_proto::Duration { seconds: duration.as_secs(), nanos: duration.subsec_nanos() })
}

/// Reads a size in bytes, or `none`.
pub fn parse_size(text: &str) -> Parsed<Limit<u64>> {
    parse_limit(text, |text| match text.parse::<f64>() {
        Ok(_) => Err(format!("a bare number has no unit; {SIZES}")),
        Err(_) => Ok(text.parse::<ByteSize>().or(Err(SIZES))?.as_u64()),
    })
}

/// Reads a count from 1, or `none`.
pub fn parse_count(text: &str) -> Parsed<Limit<u32>> {
    parse_limit(text, |text| {
        let count = text.parse().ok().filter(|&count| count > 0);
        count.ok_or_else(|| format!("write a whole number from 1 to {}, or none", u32::MAX))
    })
}

fn parse_limit<T>(text: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Limit<T>> {
    let text = text.trim();
    (!text.eq_ignore_ascii_case("none")).then(|| parse(text)).transpose().map(|max| Limit { max })
}

/// Formats a duration as `3d 12h`, which [`parse_duration`] reads back.
pub fn duration_text(duration: sillage_proto::Duration) -> String {
    const DAY: u64 = 24 * 3600;
    let duration = Duration::try_from(duration).unwrap_or_default();
    let days = duration.as_secs() / DAY;
    let rest = duration - Duration::from_secs(days * DAY);
    let rest_text = jiff::fmt::friendly::SpanPrinter::new().unsigned_duration_to_string(&rest);
    match days {
        0 => rest_text,
        _ if rest.is_zero() => format!("{days}d"),
        _ => format!("{days}d {rest_text}"),
    }
}

/// Like [`duration_cell`], but truncated to whole seconds, and null if there is no duration.
pub fn seconds_cell(format: Format, duration: Option<sillage_proto::Duration>) -> Value {
    let whole = duration.map(|duration| sillage_proto::Duration { nanos: 0, ..duration });
    whole.map_or(Value::Null, |whole| duration_cell(format, Some(whole)))
}

/// A size as `1.5 GiB`.
pub fn size_text(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// A duration as a cell of a record: with its unit in a table, and in seconds in JSON and CSV.
pub fn duration_cell(format: Format, duration: Option<sillage_proto::Duration>) -> Value {
    let duration = duration.unwrap_or_default();
    match format {
        Format::Table => json!(duration_text(duration)),
        _ if duration.nanos == 0 => json!(duration.seconds),
        _ => json!(duration.seconds as f64 + f64::from(duration.nanos) / 1e9),
    }
}

/// A size as a cell of a record: with its unit in a table, and in bytes in JSON and CSV.
pub fn size_cell(format: Format, bytes: u64) -> Value {
    if format == Format::Table { json!(size_text(bytes)) } else { json!(bytes) }
}

/// A limit as a cell of a record. No limit is `none` in a table, and null in JSON and CSV.
pub fn limit_cell(format: Format, limit: Option<Value>) -> Value {
    limit.unwrap_or_else(|| json!((format == Format::Table).then_some("none")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_back_as_they_print() {
        for (typed, printed) in [
            ("3d", "3d"),
            ("90m", "1h 30m"),
            ("1 Day", "1d"),
            ("2 weeks", "14d"),
            ("36h", "1d 12h"),
            ("1.5s", "1s 500ms"),
            ("0", "0s"),
        ] {
            let duration = parse_duration(typed).unwrap();
            assert_eq!(duration_text(duration), printed);
            assert_eq!(parse_duration(printed), Ok(duration));
        }
    }

    #[test]
    fn a_duration_of_no_certain_length_is_refused() {
        for (typed, why) in [
            ("30", "no unit"),
            ("1 month", "vary in length"),
            ("1M", "write a duration"),
            ("2h ago", "negative"),
            ("", "write a duration"),
        ] {
            assert!(parse_duration(typed).unwrap_err().contains(why), "{typed}");
        }
    }

    #[test]
    fn a_size_has_a_unit_or_is_none() {
        assert_eq!(parse_size("500MB"), Ok(Limit { max: Some(500_000_000) }));
        assert_eq!(parse_size("1.5 gib"), Ok(Limit { max: Some(3 << 29) }));
        assert_eq!(parse_size("None"), Ok(Limit { max: None }));
        assert!(parse_size("500").unwrap_err().contains("no unit"));
        assert!(parse_size("-1MB").is_err());
    }
}
