//! Prints changes in Debezium's envelope, one to a line, as its JSON converter writes them with
//! schemas disabled.
//!
//! Each kind of [`Loss`] is reported on stderr once for each column. Schema events have no envelope, and are
//! left out. A gap event has the envelope of a logical decoding message, which no reader of Debezium takes for a row.

use std::{collections::HashSet, io::Write, time::SystemTime};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use sillage_client::v1::{ChangeKind, ChangeSchema, DebeziumFormat, DecimalMode, Page};
use sillage_debezium::{Commit, Encoder, Event, Loss, Op, Subject, Unfit, Upstream};
use sillage_proto::{EncodedRow, excerpt};

use super::{changes::schema_index, note, provenance};

/// Prints pages of the changes of a database.
pub struct DebeziumPrinter<W: Write> {
    out: W,
    database: String,
    /// The losses that have been reported, by instance and column.
    reported: HashSet<(String, String, Loss)>,
}

impl<W: Write> DebeziumPrinter<W> {
    /// Starts a list of changes.
    pub fn new(out: W, database: &str) -> Self {
        DebeziumPrinter { out, database: database.into(), reported: HashSet::new() }
    }

    fn encoder(&self, schema: &ChangeSchema) -> Encoder {
        let (prefix, database) = (&*schema.instance, &*self.database);
        let subject = Subject { upstream: Upstream::Sillage, prefix, topic: "", database };
        let format = DebeziumFormat { decimals: DecimalMode::String.into(), ..Default::default() };
        Encoder::new(subject, schema, format, Unfit::Text)
    }

    /// Prints a page, and flushes.
    pub fn page(&mut self, page: &Page) -> Result<()> {
        let (time, mut line) = (SystemTime::now().into(), Vec::new());
        let encoders = Vec::from_iter(page.schemas.iter().map(|schema| self.encoder(schema)));
        for change in &page.changes {
            let op = match change.kind() {
                ChangeKind::Insert => Op::Create,
                ChangeKind::Update => Op::Update,
                ChangeKind::Delete => Op::Delete,
                ChangeKind::Gap => Op::Message,
                _ => continue,
            };
            let (at, commit_time) = (schema_index(page, change)?, change.time.unwrap_or_default());
            let origin = change.origin.as_ref();
            let commit =
                Commit { lsn: change.lsn.parse()?, time, commit_time, origin, is_snapshot: false };
            let message = change.gap.as_ref().map(|gap| {
                let content = BASE64_STANDARD.encode(provenance::gap(gap).to_string());
                json!({"prefix": "sillage.gap", "content": content})
            });
            let [before, after] =
                [&change.before, &change.after].map(|row| row.as_ref().map(EncodedRow::from));
            let [before, after] = [&before, &after].map(|row| row.as_ref().map(EncodedRow::bytes));
            let event = Event {
                op,
                before,
                after,
                seqval: change.seqval,
                in_table: 0,
                message: message.as_ref(),
            };
            let instance = &page.schemas[at].instance;
            line.clear();
            encoders[at].commit(&commit).value(&event, &mut line, &mut |lost| {
                if self.reported.insert((instance.clone(), lost.column.into(), lost.loss)) {
                    note(format_args!(
                        "In the column {} of {instance}, {}.",
                        excerpt(lost.column),
                        lost.loss
                    ));
                }
            });
            line.push(b'\n');
            self.out.write_all(&line)?;
        }
        Ok(self.out.flush()?)
    }
}
