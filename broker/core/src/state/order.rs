//! An order-preserving encoding of values, for keys: the bytes sort as the values do. It is a
//! stored format.
//!
//! No encoding is a prefix of another of the same type, so concatenated encodings sort as tuples.
//! Equal values have one encoding, however they were written: 1.10 and 1.1, 0.0 and -0.0, or one
//! instant at two offsets.

use bytes::BufMut;
use sillage_proto::{
    types::{self, Decimal},
    v1::{TypeKind, Value, value::Kind},
};

const DAY_NANOS: i128 = 86_400_000_000_000;

/// Appends the encoding of a value that a column of `kind` has admitted. NULL appends nothing.
pub fn put(kind: TypeKind, value: &Value, out: &mut Vec<u8>) {
    match &value.kind {
        None => {}
        Some(Kind::BoolValue(value)) => out.put_u8((*value).into()),
        Some(Kind::IntegerValue(value)) => out.put_u64(*value as u64 ^ 1 << 63),
        Some(Kind::DoubleValue(value)) => {
            let bits = if value.is_nan() { f64::NAN.abs() } else { value + 0.0 }.to_bits();
            out.put_u64(if bits >> 63 == 1 { !bits } else { bits | 1 << 63 });
        }
        Some(Kind::BytesValue(value)) => put_bytes(value, out),
        Some(Kind::TextValue(text)) if kind == TypeKind::Decimal => match Decimal::parse(text) {
            Some(decimal) => put_decimal(&decimal, out),
            None => put_foreign(text, out),
        },
        Some(Kind::TextValue(text)) => match nanos(kind, text) {
            Some(nanos) => put_nanos(nanos, out),
            None if matches!(
                kind,
                TypeKind::Date | TypeKind::Time | TypeKind::Timestamp | TypeKind::TimestampTz
            ) =>
            {
                match types::after_partial_date(text) {
                    // No value of MySQL's has that many digits, so this is the prefix of none.
                    Some(next) => {
                        put_nanos(next.duration_since(Default::default()).as_nanos() - 1, out);
                        put_bytes(text.as_bytes(), out)
                    }
                    None => put_foreign(text, out),
                }
            }
            None => put_bytes(text.as_bytes(), out),
        },
    }
}

fn put_nanos(nanos: i128, out: &mut Vec<u8>) {
    out.put_slice(&(nanos + (1 << 71)).to_be_bytes()[7..]);
}

/// Encodes a number, date or time that only a source can supply, such as "NaN". It sorts below or
/// above all ordinary values.
fn put_foreign(text: &str, out: &mut Vec<u8>) {
    out.put_slice(&[if types::is_below_all(text) { 0 } else { 0xFF }; 3]);
    put_bytes(text.as_bytes(), out);
}

/// A date or a time as nanoseconds. `None` for other types, and for text that does not parse.
fn nanos(kind: TypeKind, text: &str) -> Option<i128> {
    match kind {
        TypeKind::Date | TypeKind::Timestamp => {
            Some(types::parse_timestamp(text).ok()?.duration_since(Default::default()).as_nanos())
        }
        TypeKind::Time => Some(
            types::parse_time(text).ok()?.duration_since(Default::default()).as_nanos() % DAY_NANOS,
        ),
        TypeKind::TimestampTz => {
            let (time, offset) = types::parse_timestamp_tz(text).ok()?;
            Some(
                time.duration_since(Default::default()).as_nanos()
                    - i128::from(offset.seconds()) * 1_000_000_000,
            )
        }
        _ => None,
    }
}

/// Escapes each zero byte as 00 FF, and ends the value with 00 00.
fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    for run in bytes.split_inclusive(|&byte| byte == 0) {
        out.put_slice(run);
        if run.ends_with(&[0]) {
            out.put_u8(0xFF);
        }
    }
    out.put_slice(&[0, 0]);
}

/// Appends the sign, the exponent, the digits and a terminator. For a negative number, all after
/// the sign is inverted.
fn put_decimal(decimal: &Decimal, out: &mut Vec<u8>) {
    let (digits, exponent) = decimal.significant();
    out.put_u8(if decimal.negative { 0 } else { 1 + u8::from(!digits.is_empty()) });
    let start = out.len();
    out.put_u16((exponent + 0x8000) as u16);
    out.put_slice(digits.as_bytes());
    out.put_u8(0);
    if decimal.negative {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

#[cfg(test)]
mod tests {
    use sillage_proto::v1::ColumnType;

    use super::*;

    /// Values in ascending order, with `=` between those that are equal.
    const LADDERS: &[(TypeKind, &str)] = &[
        (TypeKind::Bool, "false true"),
        (TypeKind::Int64, "-9223372036854775808 -1 0 1 256 9223372036854775807"),
        (TypeKind::Float64, "-Infinity -2.5 -1e-300 -0.0=0.0 1e-300 2.5 Infinity NaN=-NaN"),
        (
            TypeKind::Decimal,
            "-100 -99.9 -1.11 -1.1=-1.10 -0.01 0=0.00 0.001 0.01 1=1.0 1.01 9 10 1e999",
        ),
        (TypeKind::Text, "A a a\0 a\0\0 a\x01 ab b é"),
        (TypeKind::Bytes, "0x 0x00 0x0000 0x00FF 0x01 0xFF 0xFF00"),
        (TypeKind::Date, "-009999-01-01 -000001-12-31 0001-01-01 2011-06-12 9999-12-31"),
        (TypeKind::Time, "00:00:00 09:00:00 09:00:00.000000001 09:00:00.5 23:59:59"),
        (
            TypeKind::Timestamp,
            "1969-12-31T23:59:59.9 1970-01-01 1970-01-01T00:00:00.25 9999-12-31T23:59:59",
        ),
        (
            TypeKind::TimestampTz,
            "2011-06-12T11:00:00+02:00 2011-06-12T10:00:00Z=2011-06-12T05:00:00-05:00",
        ),
    ];

    #[test]
    fn mysqls_partial_dates_sort_among_the_real_ones() {
        let ladder = "0000-00-00 2020-12-31 2021-00-05 2021-01-00 2021-01-01 2021-02-28 2021-02-30 2021-03-01";
        let form = |text: &str| {
            let mut out = Vec::new();
            put(TypeKind::Date, &text.into(), &mut out);
            out
        };
        assert!(
            ladder.split(' ').map(form).is_sorted_by(|a, b| [&a[..], &[0xFF; 9]].concat() < *b)
        );
    }

    #[test]
    fn forms_sort_as_values_do_whatever_follows_them() {
        for &(kind, ladder) in LADDERS {
            let form = |text: &str| {
                let (mut value, mut out) = (Value::from(text), Vec::new());
                ColumnType::from(kind).admit(&mut value).unwrap();
                put(kind, &value, &mut out);
                out
            };
            let rungs: Vec<Vec<_>> =
                ladder.split(' ').map(|rung| rung.split('=').map(form).collect()).collect();
            assert!(rungs.iter().all(|rung| rung.iter().all(|form| *form == rung[0])), "{ladder}");
            for (n, pair) in rungs.windows(2).enumerate() {
                assert!([&pair[0][0][..], &[0xFF; 9]].concat() < pair[1][0], "{ladder}: rung {n}");
            }
        }
    }
}
