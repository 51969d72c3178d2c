//! A script as it is written: whole statements, in parts that wait in a temporary file.

use std::collections::VecDeque;

use sillage_connector::{
    join,
    undo::{Dialect, Step, Table},
};
use sillage_proto::{Lsn, Result, excerpt, v1::Value};

use super::spool::{Span, Spool};

const PART_BYTES: usize = 256 << 10;

/// How many of a row's values name it, if it has no key.
const NAMING_VALUES: usize = 4;

pub struct Writer<'a> {
    tables: &'a [Table],
    dialect: Box<dyn Dialect>,
    lsn: Lsn,
    /// Whether all rows have been written, so that a check is of the script's own work.
    pub is_ending: bool,
    part: String,
    parts: Parts,
}

pub struct Parts {
    spool: Spool,
    spans: VecDeque<Span>,
}

impl Parts {
    /// The next part, and whether it is the last.
    pub fn take(&mut self) -> Result<Option<(String, bool)>> {
        let bytes = self.spans.pop_front().map(|span| self.spool.read(span)).transpose()?;
        Ok(bytes.map(|bytes| (String::from_utf8_lossy(&bytes).into(), self.spans.is_empty())))
    }
}

impl<'a> Writer<'a> {
    /// Begins with `comments`, a line each.
    pub fn new(
        tables: &'a [Table],
        dialect: Box<dyn Dialect>,
        lsn: Lsn,
        comments: &[String],
        spool: Spool,
    ) -> Writer<'a> {
        // A line break in a name would end the comment.
        let part =
            join(comments, "", |line| format!("-- {}\n", line.replace(char::is_control, " ")))
                + &dialect.begin();
        Writer {
            tables,
            dialect,
            lsn,
            is_ending: false,
            part,
            parts: Parts { spool, spans: VecDeque::new() },
        }
    }

    pub fn has_triggers(&self) -> bool {
        self.dialect.has_triggers()
    }

    /// Names a row by its key.
    pub fn name(&self, table: usize, row: &[Value]) -> String {
        let table = &self.tables[table];
        let places = if table.key.is_empty() {
            &Vec::from_iter(0..row.len().min(NAMING_VALUES))
        } else {
            &table.key
        };
        let value = |value: &Value| {
            value.as_text().map_or_else(|| value.to_string().chars().take(64).collect(), excerpt)
        };
        format!(
            "the row ({}) of {}",
            join(places, ", ", |&place| format!(
                "{}={}",
                table.columns[place].name,
                value(&row[place])
            )),
            table.name
        )
    }

    pub fn step(&mut self, table: usize, row: &[Value], step: Step<'_>) -> Result<()> {
        let (name, lsn) = (self.name(table, row), self.lsn);
        let failure = match step {
            Step::Children(link, ..) => format!(
                "{name} has other rows of {} referring to it than commit {lsn} left",
                link.child.0
            ),
            _ if self.is_ending => {
                format!("a trigger has changed {name}; drop the trigger while you undo")
            }
            _ => format!("{name} has changed since commit {lsn}"),
        };
        if self.part.len() >= PART_BYTES {
            self.close_part()?;
        }
        self.part += &self.dialect.step((table, &self.tables[table]), row, step, &failure)?;
        Ok(())
    }

    fn close_part(&mut self) -> Result<()> {
        self.parts
            .spans
            .push_back(self.parts.spool.add(std::mem::take(&mut self.part).as_bytes())?);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Parts> {
        self.part += &self.dialect.end();
        self.close_part().map(|()| self.parts)
    }
}
