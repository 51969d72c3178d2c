//! Advice for error messages and notes. Given a value that is nearly a number, a date or a NULL, it
//! names the convention that the value follows and the option that reads it.

use sillage_proto::{excerpt, types};

use crate::{DateOrder, DecimalMark, notation};

pub const MARK_IN_DOUBT: &str = "its mark may part decimals or thousands, and no other value settles \
                                 it; pass --decimal-mark point or comma";

/// Whether `text` is a common placeholder for a missing value.
pub fn is_missing(text: &str) -> bool {
    const MISSING: [&str; 12] =
        ["null", "(null)", "\\N", "na", "n/a", "#n/a", "nan", "none", "nil", "-", "?", "."];
    MISSING.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Advice for a field on `line` that is not data: a placeholder for NULL, a spreadsheet's error, or
/// the label of a row of totals.
pub fn not_a_value(text: &str, line: u64) -> Option<String> {
    if is_missing(text) {
        Some(format!("if it means NULL, pass --null '' --null '{text}'"))
    } else if text.starts_with('#') && text.ends_with(['!', '?', '#']) {
        Some(format!("it is a spreadsheet's error; mend it, or pass --null {}", excerpt(text)))
    } else if is_total(text) {
        Some(format!("if the row holds totals, pass --last-line {}", line - 1))
    } else {
        None
    }
}

/// Whether `text` is the label of a row of totals.
pub fn is_total(text: &str) -> bool {
    let text = text.trim_end_matches(':');
    ["total", "totals", "grand total", "sum"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Advice on reading `text` as a number, if it looks like a number in a notation other than `mark`.
pub fn number(text: &str, mark: Option<DecimalMark>) -> Option<&'static str> {
    if !text.contains(char::is_numeric) {
        return None;
    }
    let reads = |text, mark| notation::number(text, mark).is_some();
    let either = |text| reads(text, DecimalMark::Point) || reads(text, DecimalMark::Comma);
    if mark.is_some_and(|mark| reads(text, mark)) {
        return None;
    }
    match (reads(text, DecimalMark::Point), reads(text, DecimalMark::Comma)) {
        (true, true) if text.contains(['.', ',']) => Some(MARK_IN_DOUBT),
        _ if mark.is_none() && types::Decimal::parse(text).is_some() => None,
        (true, _) => Some("to read numbers written like 1,234.5, pass --decimal-mark point"),
        (_, true) => Some("to read numbers with a decimal comma, pass --decimal-mark comma"),
        _ if text.contains(|c| matches!(c, '０'..='９')) => Some("write it in the digits 0 to 9"),
        _ if either(text.trim_matches(['(', ')', '-', '−', '–'])) => {
            Some("write a negative number with a plain - before it")
        }
        _ if either(without_unit(text)) => Some("a number cannot have a currency sign or a unit"),
        _ => None,
    }
}

fn without_unit(text: &str) -> &str {
    match text.rsplit_once(' ') {
        Some((number, unit)) if unit.len() <= 3 && unit.chars().all(char::is_alphabetic) => number,
        _ => text.trim_start_matches('-').trim_matches(['$', '€', '£', '¥', '%', ' ', '\u{A0}']),
    }
}

/// Advice on reading `text` as a date, if all that is unknown is the order of its day and month.
pub fn date(text: &str) -> Option<&'static str> {
    let reads = |order| notation::is_date(text, order);
    match (reads(DateOrder::Dmy), reads(DateOrder::Mdy)) {
        _ if notation::date(text, None).is_some() => None,
        (true, true) => Some(
            "its day may come first or second, and no other date settles it; pass --date-order dmy or mdy",
        ),
        (true, false) => Some("to read dates with the day first, pass --date-order dmy"),
        (false, true) => Some("to read dates with the month first, pass --date-order mdy"),
        (false, false) => None,
    }
}
