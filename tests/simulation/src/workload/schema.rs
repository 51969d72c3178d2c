//! The tables of the table API's clients, and random values for them. Keys come from small sets, so
//! that transactions collide.

use fastrand::Rng;
use sillage_proto::v1::{
    Column, CreateTable, DisableCapture, EnableCapture, EnableDatabaseCapture, Operation, TypeKind,
    UniqueIndex, Value, disable_capture::Target, operation::Kind,
};

use crate::{cluster::FILEGROUP, model::PASSING_INSTANCE};

pub fn operation(kind: Kind) -> Operation {
    Operation { kind: Some(kind) }
}

pub fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

fn table(name: &str, columns: Vec<Column>, key: &[&str], unique: Option<&str>) -> Kind {
    let index = |column| UniqueIndex { name: format!("by_{column}"), columns: names(&[column]) };
    let (table, primary_key) = (name.into(), names(key));
    let unique_indexes = Vec::from_iter(unique.map(index));
    let create = CreateTable { table, columns, primary_key, unique_indexes, ..Default::default() };
    Kind::CreateTable(create)
}

pub fn capture(table: &str, instance: &str, columns: &[&str], index: &str) -> Kind {
    let (table, instance, index) = (table.into(), instance.to_owned(), index.into());
    let columns = names(columns);
    let filegroup = if instance == "lines" { FILEGROUP.into() } else { String::new() };
    let enable = EnableCapture { table, instance, columns, index, filegroup, ..Default::default() };
    Kind::EnableCapture(enable)
}

pub fn create_all() -> Vec<Operation> {
    use TypeKind::*;
    let (required, optional) = (|name, kind| Column::new(name, kind).required(), Column::new);
    let every_type = [
        Bool,
        Int16,
        Int32,
        Int64,
        Float64,
        Decimal,
        Text,
        Bytes,
        Date,
        Time,
        Timestamp,
        TimestampTz,
        Uuid,
        Json,
    ];
    let every_type = every_type.map(|kind| Column::new(format!("a_{kind:?}"), kind));
    let accounts = vec![
        required("id", Int64),
        required("code", Text),
        optional("n", Int32),
        optional("note", Text),
    ];
    let lines = vec![
        required("region", Text),
        required("line", Int16),
        optional("n", Int32),
        optional("tag", Int32),
        optional("memo", Bytes),
    ];
    let kinds = [
        Kind::EnableDatabaseCapture(EnableDatabaseCapture {}),
        table("accounts", accounts, &["id"], Some("code")),
        table("lines", lines, &["region", "line"], Some("tag")),
        table("events", vec![optional("region", Text), optional("n", Int32)], &[], None),
        table("samples", [&[required("line", Int16)], &every_type[..]].concat(), &["line"], None),
        capture("accounts", "accounts", &[], ""),
        capture("accounts", "codes", &["code", "n"], "by_code"),
        capture("lines", "lines", &[], ""),
        capture("events", "events", &[], ""),
        capture("samples", "samples", &[], ""),
    ];
    kinds.into_iter().map(operation).collect()
}

pub fn switch_passing_instance(on: bool) -> Operation {
    let target = Some(Target::Instance(PASSING_INSTANCE.into()));
    operation(match on {
        true => capture("lines", PASSING_INSTANCE, &["region", "line", "tag"], ""),
        false => Kind::DisableCapture(DisableCapture { target }),
    })
}

/// A random value in the form that its column stores. Many are edge cases, which any conversion on
/// the way would damage.
pub fn value(column: &Column, random: &mut Rng) -> Value {
    use TypeKind::*;
    fn any<T: Into<Value> + Copy>(random: &mut Rng, values: &[T]) -> Value {
        values[random.usize(..values.len())].into()
    }
    if !column.not_null && random.u32(..5) == 0 {
        return Value::NULL;
    }
    match (column.name.as_str(), column.column_type().kind()) {
        ("id", _) => random.i64(-4..16).into(),
        ("code", _) => format!("c{}", random.u32(..60)).into(),
        ("region", _) => any(random, &["", "a", "a\0", "é"]),
        ("line", _) => random.i32(-1..4).into(),
        ("n", _) => random.i32(0..4).into(),
        ("tag", _) => random.i32(0..60).into(),
        (_, Bool) => random.bool().into(),
        (_, Int16) => any(random, &[-32768, 0, 32767]),
        (_, Int32) => any(random, &[i32::MIN, 0, i32::MAX]),
        (_, Int64) => any(random, &[i64::MIN, 0, (1 << 53) + 1, i64::MAX]),
        (_, Float64) => any(random, &[0.0, -0.0, 0.1, 5e-324, f64::NAN, f64::NEG_INFINITY]),
        (_, Decimal) => {
            any(random, &["1.10", "1.1", "-0.000000000000000000001", "9007199254740993"])
        }
        (_, Text) if random.u32(..12) == 0 => "long ".repeat(random.usize(..120)).into(),
        (_, Text) => any(random, &["", " 007 ", "NULL", "e\u{301}", "\u{e9}", "a\0\r\n", "🌊"]),
        (_, Bytes) => (0..random.usize(..9)).map(|_| random.u8(..)).collect::<Vec<_>>().into(),
        (_, Date) => any(random, &["0001-01-01", "2024-02-29", "9999-12-31"]),
        (_, Time) => any(random, &["00:00:00", "23:59:59.999999999"]),
        (_, Timestamp) => any(random, &["2026-03-29T02:30:00", "1582-10-10T10:00:00.25"]),
        (_, TimestampTz) => any(random, &["2011-06-12T10:00:00+05:45", "2011-06-12T04:15:00Z"]),
        (_, Uuid) => format!("{:08x}-0000-4000-8000-00000000000a", random.u32(..)).into(),
        _ => any(random, &["{\"b\": 1.10,  \"a\":1e400}", "null", "[ ]"]),
    }
}
