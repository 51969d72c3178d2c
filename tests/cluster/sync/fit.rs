//! How a value is converted for a column of each kind of target, with no database running.

use sillage_mysql::DIALECT as MYSQL;
use sillage_postgres::DIALECT as POSTGRES;
use sillage_proto::v1::{Column, TypeKind as T, Value};
use sillage_sink::DataType;
use sillage_sqlite::{Affinity, DIALECT as SQLITE};

#[test]
fn a_value_keeps_its_meaning_or_is_refused() {
    let money = DataType::Decimal { precision: Some(5), scale: Some(2) };
    let code = DataType::Text { chars: Some(3), bytes: None, padded: true };
    let name = DataType::Text { chars: Some(3), bytes: None, padded: false };
    let numeric = Affinity::Numeric.data_type();
    let real = DataType::Float32;
    for (dialect, data_type, kind, given, expected) in [
        (MYSQL, &money, T::Decimal, "1.5", Some("1.50")),
        (MYSQL, &money, T::Decimal, "1.505", None),
        (MYSQL, &money, T::Decimal, "NaN", None),
        (MYSQL, &code, T::Text, "äöü", Some("äöü")),
        (MYSQL, &code, T::Text, "ab ", None),
        (MYSQL, &code, T::Text, "abcd", None),
        (MYSQL, &DataType::signed(8), T::Decimal, "127.0", Some("127")),
        (MYSQL, &DataType::signed(8), T::Decimal, "128", None),
        (MYSQL, &DataType::Time(0), T::Time, "10:00:00.5", None),
        (POSTGRES, &DataType::TEXT, T::Text, "a\0", None),
        (POSTGRES, &DataType::Date, T::Date, "0000-01-01", None),
        (POSTGRES, &DataType::Uuid, T::Uuid, "x", None),
        (POSTGRES, &DataType::Timestamp(6), T::Timestamp, "0000-01-01T00:00:00", None),
        (MYSQL, &DataType::Timestamp(0), T::Timestamp, "2020-01-01T00:00:00.5", None),
        (MYSQL, &DataType::Timestamp(1), T::Timestamp, "2020-01-01T00:00:00.25", None),
        (
            MYSQL,
            &DataType::Timestamp(1),
            T::Timestamp,
            "2020-01-01 00:00:00.50",
            Some("2020-01-01T00:00:00.5"),
        ),
        (
            MYSQL,
            &DataType::Timestamp(0),
            T::TimestampTz,
            "2020-01-01T03:00:00+02:00",
            Some("2020-01-01T01:00:00"),
        ),
        (MYSQL, &name, T::Text, "äöü", Some("äöü")),
        (MYSQL, &name, T::Text, "abcd", None),
        (MYSQL, &DataType::Timestamp(1), T::Text, "2020-01-01 00:00:00,25", None),
        (POSTGRES, &real, T::Float64, "0.1", Some("0.1")),
        (POSTGRES, &real, T::Float64, "0.1234567891", None),
        (
            POSTGRES,
            &DataType::Instant(6),
            T::TimestampTz,
            "2020-01-01 01:00:00.50+02",
            Some("2019-12-31T23:00:00.5Z"),
        ),
        (SQLITE, &numeric, T::Decimal, "0.990", Some("0.99")),
        (SQLITE, &numeric, T::Decimal, "0.1234567890123456", None),
        (SQLITE, &numeric, T::Text, "007", None),
    ] {
        let (ours, mut value) = (Column::new("c", kind), Value::from(given));
        let fitted = data_type.fit(&dialect, &ours, &mut value);
        assert_eq!(fitted.is_ok(), expected.is_some(), "{given}");
        assert_eq!(value.to_string(), expected.unwrap_or(given));
    }
}
