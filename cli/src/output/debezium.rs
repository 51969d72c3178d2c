//! Changes in Debezium's envelope, one to a line, as its JSON converter writes them with no schema.
//!
//! Values are in Debezium's default forms, but for decimals, which are strings. One that its form
//! cannot hold exactly stays as our text. Schema events have no envelope, and are left out.

use std::io::{self, Write};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{Timestamp, civil::DateTime, tz::Offset};
use serde_json::{Value as Json, json};
use sillage_client::v1::{ChangeKind, ChangeSchema, Page, Row, TypeKind, Value, value::Kind};
use sillage_proto::types;

use super::Cell;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

fn micros(time: DateTime) -> Option<i64> {
    let nanos = time.duration_since(EPOCH).as_nanos();
    (nanos % 1000 == 0).then_some((nanos / 1000) as i64)
}

fn temporal(text: &str, kind: TypeKind) -> Option<Json> {
    Some(match kind {
        TypeKind::Date => json!(types::parse_date(text).ok()?.since(EPOCH.date()).ok()?.get_days()),
        TypeKind::Time => json!(micros(EPOCH.date().to_datetime(types::parse_time(text).ok()?))?),
        TypeKind::Timestamp => json!(micros(types::parse_timestamp(text).ok()?)?),
        TypeKind::TimestampTz => {
            let (local, offset): (_, Offset) = types::parse_timestamp_tz(text).ok()?;
            json!(offset.to_timestamp(local).ok()?.to_string())
        }
        _ => return None,
    })
}

fn value(value: &Value, kind: TypeKind) -> Json {
    let own = match &value.kind {
        Some(Kind::BytesValue(bytes)) => Some(json!(BASE64_STANDARD.encode(bytes))),
        Some(Kind::TextValue(text)) => temporal(text, kind),
        _ => None,
    };
    own.unwrap_or_else(|| json!(Cell::Value(value)))
}

fn image(row: &Row, schema: &ChangeSchema) -> Json {
    let cells = schema.columns.iter().zip(&row.values);
    // The NULLs of such an instance are not the row's values.
    let cells = cells.filter(|(column, _)| !schema.keys_only || schema.key.contains(&column.name));
    cells.map(|(column, cell)| (&column.name, value(cell, column.column_type().kind()))).collect()
}

/// Prints a page of `database`, and flushes.
pub fn print_debezium(out: &mut impl Write, database: &str, page: &Page) -> Result<()> {
    let now = Timestamp::now();
    for change in &page.changes {
        let op = match change.kind() {
            ChangeKind::Insert => "c",
            ChangeKind::Update => "u",
            ChangeKind::Delete => "d",
            _ => continue,
        };
        let schema = (page.schemas.iter().find(|schema| schema.id == change.schema_id))
            .context("the node sent a change without its schema; see the node's log")?;
        let time = change
            .origin
            .as_ref()
            .and_then(|origin| origin.time)
            .or(change.time)
            .unwrap_or_default();
        let time = Timestamp::new(time.seconds, time.nanos)?;
        let envelope = json!({
            "before": change.before.as_ref().map(|row| image(row, schema)),
            "after": change.after.as_ref().map(|row| image(row, schema)),
            "source": {
                "version": env!("CARGO_PKG_VERSION"),
                "connector": "sillage",
                "name": schema.instance,
                "ts_ms": time.as_millisecond(),
                "ts_us": time.as_microsecond(),
                "snapshot": "false",
                "db": database,
                "schema": schema.table_schema,
                "table": schema.table_name,
                "commit_lsn": change.lsn,
                "event_serial_no": change.seqval,
            },
            "transaction": null,
            "op": op,
            "ts_ms": now.as_millisecond(),
            "ts_us": now.as_microsecond(),
        });
        serde_json::to_writer(&mut *out, &envelope).map_err(io::Error::from)?;
        out.write_all(b"\n")?;
    }
    Ok(out.flush()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_take_debeziums_forms_where_those_are_exact() {
        for (kind, text, expected) in [
            (TypeKind::Date, "1969-12-31", json!(-1)),
            (TypeKind::Date, "2011-06-12", json!(15137)),
            (TypeKind::Date, "infinity", json!("infinity")),
            (TypeKind::Time, "00:01:00.5", json!(60_500_000)),
            (TypeKind::Timestamp, "2018-06-20T15:13:16.945104", json!(1_529_507_596_945_104_i64)),
            (
                TypeKind::Timestamp,
                "2018-06-20T15:13:16.9451041",
                json!("2018-06-20T15:13:16.9451041"),
            ),
            (TypeKind::TimestampTz, "2018-06-20T15:13:16+02:00", json!("2018-06-20T13:13:16Z")),
            (TypeKind::Decimal, "1.10", json!("1.10")),
            (TypeKind::Text, "2011-06-12", json!("2011-06-12")),
        ] {
            assert_eq!(value(&text.into(), kind), expected);
        }
        assert_eq!(value(&vec![0_u8, 255].into(), TypeKind::Bytes), json!("AP8="));
    }
}
