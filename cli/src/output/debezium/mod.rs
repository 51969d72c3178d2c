//! Prints changes in Debezium's envelope, one to a line, as its JSON converter writes them with
//! schemas disabled.
//!
//! Each value is converted to its column's [`Form`]. Each kind of [`Loss`] is reported on stderr
//! once for each column. Schema events have no envelope, and are left out. A gap event has the
//! envelope of a logical decoding message, which no reader of Debezium takes for a row.

mod form;

use std::{
    collections::HashSet,
    io::{self, Write},
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::{Map, Value as Json, json};
use sillage_client::v1::{ChangeKind, ChangeSchema, Page, Row};
use sillage_proto::excerpt;

use self::form::{Form, Loss};
use super::{changes::schema_index, note, provenance};

/// Prints pages of the changes of a database.
pub struct DebeziumPrinter<W: Write> {
    out: W,
    database: String,
    /// The losses that have been reported, by instance and column id.
    reported: HashSet<(String, u32, Loss)>,
}

impl<W: Write> DebeziumPrinter<W> {
    /// Starts a list of changes.
    pub fn new(out: W, database: &str) -> Self {
        DebeziumPrinter { out, database: database.into(), reported: HashSet::new() }
    }

    /// Prints a page, and flushes.
    pub fn page(&mut self, page: &Page) -> Result<()> {
        let now = Timestamp::now();
        let forms = |schema: &ChangeSchema| Vec::from_iter(schema.columns.iter().map(Form::of));
        let forms = Vec::from_iter(page.schemas.iter().map(forms));
        for change in &page.changes {
            let op = match change.kind() {
                ChangeKind::Insert => "c",
                ChangeKind::Update => "u",
                ChangeKind::Delete => "d",
                ChangeKind::Gap => "m",
                _ => continue,
            };
            let at = schema_index(page, change)?;
            let (schema, forms) = (&page.schemas[at], &forms[at]);
            let origin = change.origin.as_ref();
            let time = origin.and_then(|origin| origin.time).or(change.time);
            let time = time.unwrap_or_default();
            let time = Timestamp::new(time.seconds, time.nanos)?;
            let mut envelope = json!({
                "before": change.before.as_ref().map(|row| self.image(row, schema, forms)),
                "after": change.after.as_ref().map(|row| self.image(row, schema, forms)),
                "source": {
                    "version": env!("CARGO_PKG_VERSION"),
                    "connector": "sillage",
                    "name": schema.instance,
                    "ts_ms": time.as_millisecond(),
                    "ts_us": time.as_microsecond(),
                    "snapshot": "false",
                    "db": self.database,
                    "schema": schema.table_schema,
                    "table": schema.table_name,
                    "txId": origin.and_then(|origin| origin.transaction.parse::<u64>().ok()),
                    "lsn": origin.and_then(|origin| wal_offset(&origin.position)),
                    "commit_lsn": change.lsn,
                    "event_serial_no": change.seqval,
                },
                "transaction": null,
                "op": op,
                "ts_ms": now.as_millisecond(),
                "ts_us": now.as_microsecond(),
            });
            if let Some(gap) = &change.gap {
                let content = BASE64_STANDARD.encode(provenance::gap(gap).to_string());
                envelope["message"] = json!({"prefix": "sillage.gap", "content": content});
            }
            serde_json::to_writer(&mut self.out, &envelope).map_err(io::Error::from)?;
            self.out.write_all(b"\n")?;
        }
        Ok(self.out.flush()?)
    }

    fn image(&mut self, row: &Row, schema: &ChangeSchema, forms: &[Form]) -> Map<String, Json> {
        let mut image = Map::new();
        for ((column, form), value) in schema.columns.iter().zip(forms).zip(&row.values) {
            // A keys-only instance has NULLs in place of the other values, so omit them.
            if schema.keys_only && !schema.key.contains(&column.name) {
                continue;
            }
            let json = form.convert(value, &mut |loss| {
                if self.reported.insert((schema.instance.clone(), column.id, loss)) {
                    let (column, instance) = (excerpt(&column.name), &schema.instance);
                    note(format_args!("In the column {column} of {instance}, {loss}."));
                }
            });
            image.insert(column.name.clone(), json);
        }
        image
    }
}

/// PostgreSQL's position, such as `0/16B3748`, as the number that Debezium gives.
fn wal_offset(position: &str) -> Option<u64> {
    let (high, low) = position.split_once('/')?;
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
    Some(half(high)? << 32 | half(low)?)
}
