//! Exact: a value arrives as it was written, by every way of reading it, or is refused.

mod expressions;
pub mod oracle;
mod queries;

use TypeKind as T;

use crate::support::*;

/// Values of each type in their stored form. Those of a type that can be a key are ascending.
fn samples() -> Vec<(TypeKind, Row)> {
    let wide = "123456789012345678901234567890123456789012345678901234567890.000000000000000000001";
    vec![
        (T::Bool, row![false, true]),
        (T::Int16, row![-32768, 0, 32767]),
        (T::Int32, row![i32::MIN, -1, i32::MAX]),
        (T::Int64, row![i64::MIN, -1, 0, 9_007_199_254_740_993_i64, i64::MAX]),
        (
            T::Float64,
            row![f64::NEG_INFINITY, -0.1, -0.0, 5e-324, f64::MAX, f64::INFINITY, f64::NAN],
        ),
        (T::Decimal, row!["-10", "-1.10", "0.000", "0.0012", "9.5", "10.50", wide]),
        (T::Text, row!["", "\0", " ", "K", "NULL", "k", "k ", "\u{e9}", "\u{ffff}", "\u{1f30a}"]),
        (T::Bytes, row![vec![], vec![0], vec![0, 0], vec![0, 255], vec![255]]),
        (T::Date, row!["0001-01-01", "1500-01-01", "2024-02-29", "9999-12-31"]),
        (T::Time, row!["00:00:00", "10:00:00", "10:00:00.25", "23:59:59.999999999"]),
        (T::Timestamp, row!["1969-12-31T23:59:59.999999999", "2026-03-29T02:30:00"]),
        (T::TimestampTz, row!["2026-01-05T10:00:00+05:45", "2026-01-05T06:00:00-03:30"]),
        (
            T::Uuid,
            row!["00000000-0000-0000-0000-000000000000", "f1e2d3c4-0a0b-4c0d-8e0f-101112131415"],
        ),
        (T::Json, row!["null", "{\"n\":  1234567890123456789012, \"n\": 1.0}", " [ ] "]),
    ]
}

/// Unlike `==`, it tells 0 from -0 and finds NaN equal to itself.
fn exactly(rows: impl IntoIterator<Item = Option<Row>>) -> Vec<String> {
    rows.into_iter().map(|row| format!("{:?}", row.unwrap().values)).collect()
}

#[tokio::test]
async fn every_type_comes_back_exactly_from_another_node() {
    let (cluster, writer) = start(3).await;
    let reader = cluster[2].client();
    for (kind, sample) in samples() {
        let table = kind.as_str_name();
        let values = sample.values.into_iter().chain([Value::NULL]);
        let written = Vec::from_iter((0..).zip(values).map(|(id, value)| row![id, value]));
        let keys = Vec::from_iter((0..written.len() as i64).map(|id| row![id]));
        let create = tx().create_table(table, [int("id"), Column::new("v", kind)], ["id"]);
        commit(&writer, create.enable_capture(table).insert(table, written.clone())).await;
        let written = exactly(written.into_iter().map(Some));

        let mut got = Vec::new();
        for key in &keys {
            got.push(reader.get(table, key.clone()).await.unwrap().unwrap().row);
        }
        assert_eq!(exactly(got), written);
        let scan = reader.scan(Scan::new(table)).try_next().await.unwrap().unwrap();
        assert_eq!(exactly(scan.rows.into_iter().map(|stored| stored.row)), written);
        let snapshot = reader.create_snapshot([table]).await.unwrap();
        let held = snapshot_rows(&reader, SnapshotRead::new(&snapshot.id, table)).await.unwrap();
        assert_eq!(exactly(held.into_iter().map(Some)), written);

        commit(&writer, tx().delete(table, keys)).await;
        let read = Read::new([format!("dbo_{table}")], Start::oldest());
        let images = raw_changes(&reader, read).await.into_iter().map(|c| c.before.or(c.after));
        assert_eq!(exactly(images), [written.clone(), written].concat());
    }
}

#[tokio::test]
async fn keys_sort_in_the_order_of_their_type() {
    let (_cluster, client) = start(1).await;
    for (kind, sample) in samples() {
        let table = kind.as_str_name();
        let create = tx().create_table(table, [Column::new("k", kind)], ["k"]);
        if kind == T::Json {
            refused(client.write(create).await, Reason::InvalidRequest);
            continue;
        }
        let descending = sample.values.iter().rev().map(|value| row![value.clone()]);
        commit(&client, create.insert(table, descending)).await;
        let ascending = Vec::from_iter(sample.values.iter().map(ToString::to_string));
        assert_eq!(rows(&client, table).await, ascending);
    }
}

#[tokio::test]
async fn text_is_read_as_the_column_type_and_nothing_is_rounded_or_cut() {
    let (_cluster, client) = start(1).await;
    let money = ColumnType { precision: Some(6), scale: Some(4), ..T::Decimal.into() };
    let short = ColumnType { max_length: Some(3), ..T::Text.into() };
    let cases: [(ColumnType, &str, Value, Value); 10] = [
        (T::Bool.into(), "true", true.into(), 2.into()),
        (T::Int16.into(), "-7", (-7).into(), 32768.into()),
        (T::Int64.into(), "9007199254740993", 9_007_199_254_740_993_i64.into(), 1.5.into()),
        (T::Float64.into(), "0.1", 0.1.into(), i64::MAX.into()),
        (money, "10.5", "10.5000".into(), "10.00005".into()),
        (short, "\u{e9}t\u{e9}", "\u{e9}t\u{e9}".into(), "four".into()),
        (T::Bytes.into(), "0x00ff", vec![0, 255].into(), "0xABC".into()),
        (T::Date.into(), "2024-02-29", "2024-02-29".into(), "2026-02-29".into()),
        (
            T::Timestamp.into(),
            "2026-01-05 10:00:00",
            "2026-01-05T10:00:00".into(),
            "2026-01-05T10:00:00+02:00".into(),
        ),
        (T::Json.into(), "[1.0]", "[1.0]".into(), "{".into()),
    ];
    for (number, (column_type, given, stored, misfit)) in cases.into_iter().enumerate() {
        let table = &format!("c{number}");
        let create = tx().create_table(table, [int("id"), Column::new("v", column_type)], ["id"]);
        commit(&client, create.insert(table, [row![1, given]])).await;
        let found = client.get(table, row![1]).await.unwrap().unwrap();
        assert_eq!(found.row, Some(row![1, stored]));
        let error = refused(
            client.write(tx().insert(table, [row![2, misfit]])).await,
            Reason::InvalidValue,
        );
        assert_eq!(error.facts["column"], "v");
    }
}

#[tokio::test]
async fn one_key_written_in_two_ways_is_a_duplicate() {
    let (_cluster, client) = start(1).await;
    for (kind, one, other) in [
        (T::Decimal, "1.10", "1.1"),
        (T::TimestampTz, "2026-01-05T10:00:00Z", "2026-01-05T12:00:00+02:00"),
        (T::Float64, "0.0", "-0.0"),
    ] {
        let table = kind.as_str_name();
        let create = tx().create_table(table, [Column::new("k", kind)], ["k"]);
        commit(&client, create.insert(table, [row![one]])).await;
        refused(client.write(tx().insert(table, [row![other]])).await, Reason::DuplicateKey);
        assert_eq!(rows(&client, table).await, [one]);
    }
}
