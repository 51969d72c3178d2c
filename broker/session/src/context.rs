//! A session while it runs one text, and the results that its statements send.

use prost::Message;
use sillage_core::Transaction;
use sillage_frontend::{Copying, Event};
use sillage_proto::{
    Error, Lsn, limits,
    v1::{
        Column, Row, TypeKind,
        sql_result::{Columns, Done, Kind, Rows},
    },
};
use sillage_sql::{Datum, POSTGRES, Variables, syntax::Reading};
use sillage_storage::fault::Result;

use crate::{
    client::{Framing, Text},
    driver::SessionDriver,
    outbox::Outbox,
    session::Session,
};

/// The size at which a batch of rows is sent.
const BATCH_BYTES: usize = 128 << 10;

/// What every statement of a text runs with.
pub struct Context<'a> {
    pub session: &'a mut Session,
    pub outbox: &'a Outbox<'a>,
    pub text: &'a Text,
    /// Whether the text is parsed as a script or as PostgreSQL would.
    pub reading: Reading,
}

impl<'a> Context<'a> {
    pub fn new(session: &'a mut Session, outbox: &'a Outbox<'a>, text: &'a Text) -> Context<'a> {
        let reading =
            if text.framing == Framing::Script { Reading::Script } else { Reading::Postgres };
        Context { session, outbox, text, reading }
    }

    /// Declares the text's parameters as variables for the duration of `run`.
    pub fn with_parameters(&mut self, run: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut names = Vec::new();
        if self.reading == Reading::Postgres {
            self.session.variables.declare(POSTGRES, true.into(), TypeKind::Bool.into())?;
            names.push(POSTGRES.into());
        }
        let ran = self.declare_parameters(&mut names).and_then(|()| run(self));
        names.iter().for_each(|name| self.session.variables.remove(name));
        ran
    }

    /// Adds each name to `names` as it is declared, so that a failure leaves none behind.
    fn declare_parameters(&mut self, names: &mut Vec<String>) -> Result<()> {
        let mut number = 0;
        for parameter in &self.text.parameters {
            let name = match parameter.name.trim_start_matches('@') {
                "" => {
                    number += 1;
                    format!("${number}")
                }
                name => format!("@{name}"),
            };
            let kind = TypeKind::try_from(parameter.r#type).map_err(|_| {
                Error::invalid(format!("the type of {name} is not known here; send it as text"))
            })?;
            let (value, kind) =
                Datum::from_parameter(parameter.value.clone().unwrap_or_default(), kind)?;
            self.session.variables.declare(&name, value, kind.into())?;
            names.push(name);
        }
        Ok(())
    }

    /// See [`Session::with_transaction`].
    pub fn with_transaction<T>(
        &mut self,
        step: impl FnOnce(&mut Transaction, &SessionDriver<'_>, &Variables) -> Result<T>,
    ) -> Result<T> {
        self.session.with_transaction(self.outbox, step)
    }

    pub fn notice(&self, text: impl Into<String>) -> Result<()> {
        Ok(self.outbox.send(Kind::Notice(text.into()))?)
    }

    /// Sends a whole result set, and returns its row count.
    pub fn send_rows(
        &self,
        columns: Vec<Column>,
        rows: impl IntoIterator<Item = Row>,
    ) -> Result<u64> {
        let mut writer = RowWriter::start(self.outbox, columns, None)?;
        rows.into_iter().try_for_each(|row| writer.push(row))?;
        writer.flush()
    }

    /// Ends a statement with its command tag, its row count and the LSN of its commit. A row count
    /// also sets `@@rowcount`.
    pub fn done(&mut self, command: &str, rows: Option<u64>, lsn: Option<Lsn>) -> Result<()> {
        rows.inspect(|&rows| self.session.variables.count_rows(rows));
        let done = Done { command: command.into(), rows, lsn: lsn.map(|lsn| lsn.to_string()) };
        Ok(self.outbox.send(Kind::Done(done))?)
    }
}

/// Streams one result set: the columns, and then the rows in batches.
pub struct RowWriter<'a> {
    outbox: &'a Outbox<'a>,
    rows: Vec<Row>,
    bytes: usize,
    count: u64,
}

impl<'a> RowWriter<'a> {
    /// With `copy`, the rows are the data of a COPY that has those options.
    pub fn start(
        outbox: &'a Outbox<'a>,
        columns: Vec<Column>,
        copy: Option<&[(String, Option<String>)]>,
    ) -> Result<RowWriter<'a>> {
        match copy.map(Vec::from) {
            Some(options) => {
                outbox.client.start_copy(Event::CopyOut(Copying { columns, options }))?
            }
            None => outbox.send(Kind::Columns(Columns { columns }))?,
        }
        Ok(RowWriter { outbox, rows: Vec::new(), bytes: 0, count: 0 })
    }

    pub fn push(&mut self, row: Row) -> Result<()> {
        let bytes = 8 + row.encoded_len();
        if bytes > 2 * limits::ROW_BYTES {
            let message = "a row of the result is over 128 MiB; select less";
            return Err(Error::limit(2 * limits::ROW_BYTES, message).into());
        }
        (self.bytes, self.count) = (self.bytes + bytes, self.count + 1);
        self.rows.push(row);
        if self.bytes >= BATCH_BYTES { self.flush().map(drop) } else { Ok(()) }
    }

    /// Sends the pending rows, and returns the row count so far.
    pub fn flush(&mut self) -> Result<u64> {
        if std::mem::take(&mut self.bytes) > 0 {
            self.outbox.send(Kind::Rows(Rows { rows: std::mem::take(&mut self.rows) }))?;
        }
        Ok(self.count)
    }
}
