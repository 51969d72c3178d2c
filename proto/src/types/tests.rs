//! Tests which values each column type admits, and the forms in which it stores them.

use super::*;
use TypeKind::*;

fn admitted(column_type: impl Into<ColumnType>, value: impl Into<Value>) -> Option<String> {
    let (column_type, mut value) = (column_type.into(), value.into());
    column_type.admit(&mut value).ok()?;
    let mut again = Value::from(value.to_string());
    column_type.admit(&mut again).expect("the text of a stored value is admitted");
    assert_eq!(again.to_string(), value.to_string());
    Some(value.to_string())
}

#[test]
fn text_is_stored_in_one_form() {
    for (kind, text, stored) in [
        (Bool, "TRUE", "true"),
        (Int16, "-32768", "-32768"),
        (Int64, "9007199254740993", "9007199254740993"),
        (Float64, "-inf", "-Infinity"),
        (Float64, "0.0e5", "0.0"),
        (Float64, "NaN", "NaN"),
        (Decimal, "1.10", "1.10"),
        (Decimal, "+.5", "0.5"),
        (Decimal, "-0.00", "0.00"),
        (Decimal, "1200", "1200"),
        (Decimal, "-0.0012", "-0.0012"),
        (Decimal, "1.50e-3", "0.00150"),
        (Decimal, "12e3", "12000"),
        (Decimal, "0e9", "0"),
        (Bytes, "\\x00ff", "0x00FF"),
        (Date, "2011-06-12 00:00:00.000", "2011-06-12"),
        (Time, "14:30", "14:30:00"),
        (Timestamp, "2011-06-12 14:30:00.123456789", "2011-06-12T14:30:00.123456789"),
        (Timestamp, "2011-06-12", "2011-06-12T00:00:00"),
        (TimestampTz, "2011-06-12 14:30:00-03:30", "2011-06-12T14:30:00-03:30"),
        (TimestampTz, "9999-12-31 23:59:59+00", "9999-12-31T23:59:59Z"),
        (Uuid, "79B65321-39CA-4115-9CBA-8FE0903E12E6", "79b65321-39ca-4115-9cba-8fe0903e12e6"),
        (Json, "{\"n\":  12345678901234567890123}", "{\"n\":  12345678901234567890123}"),
    ] {
        assert_eq!(admitted(kind, text).as_deref(), Some(stored), "{text}");
    }
}

#[test]
fn a_value_that_would_change_is_refused() {
    for (kind, text) in [
        (Bool, "2"),
        (Int16, "32768"),
        (Int64, "1.5"),
        (Float64, "1e999"),
        (Float64, "1e-999"),
        (Decimal, "1,5"),
        (Decimal, "."),
        (Decimal, "1e2000000000"),
        (Decimal, "0e-2000000000"),
        (Bytes, "0xABC"),
        (Date, "2011-02-30"),
        (Date, "2011-06-12T10:00:00"),
        (Time, "14:30:00+02:00"),
        (Time, "23:59:60"),
        (Timestamp, "2011-06-12T14:30:00+02:00"),
        (Timestamp, "2011-06-12T14:30:00.1234567891"),
        (TimestampTz, "2011-06-12T14:30:00"),
        (Json, "{"),
    ] {
        assert_eq!(admitted(kind, text), None, "{text}");
    }
    assert_eq!(admitted(Decimal, 0.1), None);
    assert_eq!(admitted(Float64, i64::MAX), None);
    assert_eq!(admitted(Text, 7), None);
}

#[test]
fn sizes_pad_but_never_cut() {
    let money = ColumnType { precision: Some(6), scale: Some(4), ..Decimal.into() };
    assert_eq!(admitted(money, "10.5").as_deref(), Some("10.5000"));
    assert_eq!(admitted(money, "10.500000").as_deref(), Some("10.5000"));
    assert_eq!(admitted(money, "10.00005"), None);
    assert_eq!(admitted(money, 100), None);
    let short = ColumnType { max_length: Some(3), ..Text.into() };
    assert_eq!(admitted(short, "été").as_deref(), Some("été"));
    assert_eq!(admitted(short, "four"), None);
}

#[test]
fn text_that_is_only_checked_is_what_parsing_and_printing_would_give() {
    let (mut random, mut checked) = (fastrand::Rng::with_seed(8), [0; 2]);
    let mut mistype = |text: &str| {
        let mut chars =
            Vec::from_iter(text.chars().take(random.usize(text.len() / 2..text.len() + 9)));
        for _ in 0..random.u8(..3) {
            let at = random.usize(..chars.len());
            chars[at] = random.choice("00123469 T.:-+eé".chars().collect::<Vec<_>>()).unwrap();
        }
        String::from_iter(chars)
    };
    for _ in 0..20_000 {
        for text in ["2024-02-29T23:59:50", "0001-12-31 20:00:09.1234567891"].map(&mut mistype) {
            let quick = temporal::timestamp_text(&text);
            checked[0] += usize::from(quick == Ok(None));
            let quick = quick.map(|own| own.unwrap_or(text.clone()));
            let parsed = temporal::parse_any_timestamp(&text);
            assert_eq!(quick, parsed.map(|time| time.to_string()), "{text}");
            assert_eq!(parse_timestamp(&text), parsed, "{text}");
        }
        let text = mistype("-120.50");
        for (precision, scale) in [(None, None), (Some(5), Some(2)), (Some(3), Some(0))] {
            if decimal::Decimal::is_fitted(&text, precision, scale) {
                assert_eq!(
                    decimal::Decimal::parse(&text).unwrap().fit(precision, scale).unwrap(),
                    text
                );
                checked[1] += 1;
            }
        }
    }
    assert!(checked.iter().all(|&count| count > 1000), "{checked:?}");
}

#[test]
fn a_variant_lives_in_the_source_type_and_is_not_sent() {
    use prost::Message;
    for (kind, name, variant) in [
        (TypeKind::Float64, "real", Variant::Real),
        (TypeKind::Text, "character(3);collated", Variant::Char),
        (TypeKind::Text, "text;enum", Variant::Foreign(Foreign::Enum)),
        (TypeKind::Text, "character(3)[]", Variant::Foreign(Foreign::Array)),
        (TypeKind::Text, "character varying(3)[]", Variant::Foreign(Foreign::TextArray)),
        (TypeKind::Text, "interval day to second(0)", Variant::Foreign(Foreign::Interval)),
        (TypeKind::Text, "public.ltree", Variant::Foreign(Foreign::Other)),
        (TypeKind::TimestampTz, "timestamp(3) with time zone", Variant::Digits(3)),
    ] {
        let source_type = format!("postgres:{name}");
        let of = Column { source_type, ..Column::new("v", kind) }.column_type();
        assert_eq!(of.variant, variant, "{name}");
        assert_eq!(of.encode_to_vec(), ColumnType::from(kind).encode_to_vec());
        let sent = Column::decode(&*Column::new("v", of).encode_to_vec()).unwrap();
        assert_eq!(sent.column_type(), of, "{name}");
    }
}

#[test]
fn a_declared_column_fits_a_write_to_its_variant() {
    let admitted = |of: ColumnType, mut value: Value| {
        Column::new("v", of).admit(&mut value).ok().map(|()| value.to_string())
    };
    let real = ColumnType::from(TypeKind::Float64).with(Variant::Real);
    let padded = ColumnType { max_length: Some(3), ..TypeKind::Text.into() }.with(Variant::Char);
    let timestamp = ColumnType::from(TypeKind::Timestamp).with(Variant::Digits(6));
    assert_eq!(admitted(real, f64::from(0.1_f32).into()).as_deref(), Some("0.1"));
    assert_eq!(admitted(real, 1e300.into()), None);
    assert_eq!(admitted(padded, "é".into()).as_deref(), Some("é  "));
    assert_eq!(admitted(timestamp, "infinity".into()), None);
}
