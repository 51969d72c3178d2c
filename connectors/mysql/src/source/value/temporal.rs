//! Dates and times. One that is real is written as a mirror stores it. A zero or partial date, and a time
//! outside a day, are written as MySQL prints them, with no zeros at the end of a fraction.

use std::fmt::Write;

use jiff::{Timestamp, civil::Date, tz::Offset};

use super::decimal::put_digits;
use crate::{connection::Reader, source::schema::table::Base};

/// A value of any temporal type.
#[derive(Clone, Copy, Default)]
pub struct Parts {
    is_negative: bool,
    /// The year, the month and the day.
    date: [u32; 3],
    /// The hours, the minutes and the seconds.
    time: [u32; 3],
    micros: u32,
}

fn by_hundreds(digits: u64) -> [u32; 3] {
    [digits / 10_000, digits / 100 % 100, digits % 100].map(|part| part as u32)
}

/// The fraction that follows the seconds of a column with so many `digits`, in microseconds.
fn fraction(bytes: &mut &[u8], digits: usize) -> Option<i64> {
    let count = digits.div_ceil(2);
    Some(bytes.big(count)? as i64 * 100i64.pow(3u32.checked_sub(count as u32)?))
}

impl Parts {
    /// From the server's own form of all: the fields of the date and the time, then 24 bits of microseconds.
    pub fn packed(packed: i64) -> Parts {
        let (whole, micros) =
            (packed.unsigned_abs() >> 24, packed.unsigned_abs() as u32 & 0xFF_FFFF);
        let date =
            [(whole >> 22) / 13, (whole >> 22) % 13, whole >> 17 & 31].map(|part| part as u32);
        let time = [whole >> 12 & 31, whole >> 6 & 63, whole & 63].map(|part| part as u32);
        Parts { is_negative: packed < 0, date, time, micros }
    }

    /// The same for a time, whose hours take the place of the date too.
    pub fn packed_time(packed: i64) -> Parts {
        let mut parts = Parts::packed(packed);
        (parts.date, parts.time[0]) = ([0; 3], (packed.unsigned_abs() >> 36 & 1023) as u32);
        parts
    }

    pub fn date(mut bytes: &[u8]) -> Option<Parts> {
        let bits = bytes.little(3)? as u32;
        Some(Parts { date: [bits >> 9, bits >> 5 & 15, bits & 31], ..Parts::default() })
    }

    pub fn datetime(mut bytes: &[u8], digits: usize) -> Option<Parts> {
        let whole = bytes.big(5)? as i64 - (1 << 39);
        Some(Parts::packed((whole << 24) + fraction(&mut bytes, digits)?))
    }

    /// The whole, fraction and all, is one number that is offset by half its range.
    pub fn time(mut bytes: &[u8], digits: usize) -> Option<Parts> {
        let count = Some(digits.div_ceil(2) as u32).filter(|count| *count <= 3)?;
        let signed = bytes.big(3 + count as usize)? as i64 - (1 << (23 + 8 * count));
        let (whole, rest) = (signed.abs() >> (8 * count), signed.abs() % (1 << (8 * count)));
        Some(Parts::packed_time(signed.signum() * ((whole << 24) + rest * 100i64.pow(3 - count))))
    }

    pub fn timestamp(mut bytes: &[u8], digits: usize) -> Option<Parts> {
        Parts::instant(bytes.big(4)?, fraction(&mut bytes, digits)? as u32)
    }

    pub fn instant(seconds: u64, micros: u32) -> Option<Parts> {
        if (seconds, micros) == (0, 0) {
            return Some(Parts::default());
        }
        let at = Offset::UTC.to_datetime(Timestamp::from_second(seconds as i64).ok()?);
        let date = [at.year() as u32, at.month() as u32, at.day() as u32];
        let time = [at.hour(), at.minute(), at.second()].map(|part| part as u32);
        Some(Parts { is_negative: false, date, time, micros })
    }

    /// From the decimal digits that a table of before MySQL 5.6 has.
    pub fn digits(signed: i64) -> Parts {
        let (date, time) = (signed.unsigned_abs() / 1_000_000, signed.unsigned_abs() % 1_000_000);
        Parts {
            is_negative: signed < 0,
            date: by_hundreds(date),
            time: by_hundreds(time),
            micros: 0,
        }
    }

    pub fn time_digits(signed: i64) -> Parts {
        Parts {
            is_negative: signed < 0,
            time: by_hundreds(signed.unsigned_abs()),
            ..Parts::default()
        }
    }

    /// From what a query gives.
    pub fn parse(text: &[u8], base: Base) -> Option<Parts> {
        let mut parts = Parts { is_negative: text.starts_with(b"-"), ..Parts::default() };
        let mut fields =
            text[usize::from(parts.is_negative)..].split(|byte| !byte.is_ascii_digit());
        let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse::<u32>().ok();
        let date = parts.date.iter_mut().filter(|_| base != Base::Time);
        for part in date.chain(parts.time.iter_mut().filter(|_| base != Base::Date)) {
            *part = number(fields.next()?)?;
        }
        if let Some(digits) = fields.next() {
            parts.micros = number(digits)? * 10u32.pow(6u32.checked_sub(digits.len() as u32)?);
        }
        Some(parts)
    }

    /// As a value of a column.
    pub fn text(self, base: Base) -> String {
        let [year, month, day] = self.date;
        let is_real = year < 10_000 && Date::new(year as i16, month as i8, day as i8).is_ok();
        let mut text = self.print(base, if is_real { 'T' } else { ' ' });
        if self.micros > 0 {
            let _ = write!(text, ".{:06}", self.micros);
            text.truncate(text.trim_end_matches('0').len());
        }
        text.extend((base == Base::Timestamp && is_real).then_some('Z'));
        text
    }

    /// As JSON has it.
    pub fn in_full(self, base: Base) -> String {
        let text = self.print(base, ' ');
        if base == Base::Date { text } else { format!("{text}.{:06}", self.micros) }
    }

    fn print(self, base: Base, between: char) -> String {
        let mut text = String::with_capacity(27);
        let mut put = |number: u32, digits: usize, after: Option<char>| {
            put_digits(&mut text, number, digits);
            text.extend(after);
        };
        if base != Base::Time {
            put(self.date[0], 4, Some('-'));
            put(self.date[1], 2, Some('-'));
            put(self.date[2], 2, (base != Base::Date).then_some(between));
        }
        if base != Base::Date {
            put(self.time[0], 2, Some(':'));
            put(self.time[1], 2, Some(':'));
            put(self.time[2], 2, None);
        }
        if self.is_negative {
            text.insert(0, '-');
        }
        text
    }
}
