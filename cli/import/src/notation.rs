//! Respells numbers and dates from the notations that people use into the text that a column's type
//! parses. Only the spelling changes here: the type decides whether the value is valid and fits.

use jiff::{civil::Time, fmt::strtime};
use sillage_proto::{types, v1::TypeKind};

use crate::{DateOrder, DecimalMark};

/// How a column of the file writes its numbers and dates, as far as that is known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Notation {
    pub mark: Option<DecimalMark>,
    pub order: Option<DateOrder>,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

pub fn is_number_type(kind: TypeKind) -> bool {
    use TypeKind as T;
    matches!(kind, T::Int16 | T::Int32 | T::Int64 | T::Decimal | T::Float64)
}

pub fn is_date_type(kind: TypeKind) -> bool {
    matches!(kind, TypeKind::Date | TypeKind::Timestamp | TypeKind::TimestampTz)
}

/// Whether a value of this type can have two readings.
pub fn has_notations(kind: TypeKind) -> bool {
    is_number_type(kind) || is_date_type(kind)
}

/// Whether `text` is one or more ASCII digits.
pub fn digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `text` is digits with at most a minus sign and one point, as most numbers are.
pub fn is_plain_number(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let parts = unsigned.split_once('.');
    parts.map_or(digits(unsigned), |(whole, fraction)| digits(whole) && digits(fraction))
}

/// Whether `text` is a number, a date or a time in any notation.
pub fn is_value(text: &str) -> bool {
    [DecimalMark::Point, DecimalMark::Comma].into_iter().any(|mark| number(text, mark).is_some())
        || [DateOrder::Dmy, DateOrder::Mdy].into_iter().any(|order| is_date(text, order))
        || types::parse_time(text).is_ok()
}

/// Whether `text`, read in `order`, is a day that exists.
pub fn is_date(text: &str, order: DateOrder) -> bool {
    date(text, Some(order)).is_some_and(|iso| {
        types::parse_timestamp(&iso).is_ok() || types::parse_timestamp_tz(&iso).is_ok()
    })
}

/// Respells a number that uses the decimal mark `mark`, with a decimal point and no thousands
/// separators. Digit groups must have three digits, so that a number with the other mark is refused
/// instead of being read a hundred times too large.
pub fn number(text: &str, mark: DecimalMark) -> Option<String> {
    let (point, group) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let (mantissa, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once(point).unzip();
    let mut groups = whole.unwrap_or(unsigned).split([group, ' ', '\u{A0}', '\u{202F}', '\'', '’']);
    let first = groups.next()?;
    let mut plain = format!("{}{first}", &mantissa[..mantissa.len() - unsigned.len()]);
    for group in groups {
        if !(1..=3).contains(&first.len()) || first.starts_with('0') || group.len() != 3 {
            return None;
        }
        plain.push_str(group);
    }
    if plain.contains('.') {
        return None;
    }
    if let Some(fraction) = fraction {
        plain.extend([".", fraction]);
    }
    plain.push_str(exponent);
    types::Decimal::parse(&plain).map(|_| plain)
}

/// The ISO form of a date with a four-digit year, and of the time that may follow it. A date such
/// as 01/02/2020 needs an `order`; 02/02/2020, 2020/02/01, 1 Feb 2020 and Feb 1, 2020 do not.
pub fn date(text: &str, order: Option<DateOrder>) -> Option<String> {
    let (first, rest) = text.split_once(['/', '.', '-', ' '])?;
    let (second, rest) = rest.split_once(['/', '.', '-', ' '])?;
    let (third, time) = rest.split_once([' ', 'T']).unwrap_or((rest, ""));
    let same_marks =
        text.as_bytes()[first.len()] == text.as_bytes()[first.len() + second.len() + 1];
    let spaced = text.as_bytes()[first.len()] == b' ';
    let small = |part: &str| part.parse::<u8>().ok().filter(|_| part.len() <= 2 && digits(part));
    let (year, month, day) = match (month_named(first), month_named(second)) {
        _ if !same_marks => return None,
        (Some(month), _) => (third, month, small(second.trim_end_matches(','))?),
        (_, Some(month)) => (third, month, small(first)?),
        _ if spaced => return None,
        _ if first.len() == 4 => (first, small(second)?, small(third)?),
        _ if small(first)? == small(second)? => (third, small(first)?, small(first)?),
        _ => match order? {
            DateOrder::Dmy => (third, small(second)?, small(first)?),
            DateOrder::Mdy => (third, small(first)?, small(second)?),
        },
    };
    if year.len() != 4 || !digits(year) {
        return None;
    }
    Some(match time {
        "" if third == rest => format!("{year}-{month:02}-{day:02}"),
        time => format!("{year}-{month:02}-{day:02}T{}", clock(time)?),
    })
}

fn month_named(word: &str) -> Option<u8> {
    let named =
        |month: &str| word.eq_ignore_ascii_case(month) || word.eq_ignore_ascii_case(&month[..3]);
    (1..).zip(MONTHS).find_map(|(number, month)| named(month).then_some(number))
}

/// The ISO form of a time such as 9:05, 2:30:00 PM or 14:30:00 +02:00.
pub fn clock(text: &str) -> Option<String> {
    let (hour, _) = text.split_once(':').filter(|(hour, _)| hour.len() <= 2 && digits(hour))?;
    if text.ends_with(['M', 'm']) && !text.contains(":60") {
        let read = |format| strtime::parse(format, text).and_then(|parts| parts.to_time()).ok();
        let time: Time = ["%I:%M:%S%.f %p", "%I:%M %p"].into_iter().find_map(read)?;
        return Some(time.to_string());
    }
    let zero = if hour.len() == 1 { "0" } else { "" };
    Some(format!("{zero}{}", text.replace(" +", "+").replace(" -", "-").replace(" UTC", "Z")))
}
