//! The messages of `COPY ... FROM STDIN` and `COPY ... TO STDOUT`.
//!
//! Any error in the input is handed to the session, which fails the statement with it. So a COPY always ends
//! through the session's events, as every other statement does.

use pgwire::messages::{
    PgWireFrontendMessage as Request,
    copy::{CopyData, CopyDone, CopyInResponse, CopyOutResponse},
};
use sillage_frontend::{Copying, Event};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    v1::{Row, sql_result::Kind},
};

use super::{Abort, Connection};
use crate::{
    copy::{Decoder, Encoder},
    error::{unsupported, violation},
    reply,
    wire::Disconnect,
};

pub fn misplaced() -> Error {
    unsupported("COPY cannot follow unread rows; send it by itself")
}

impl Connection<'_> {
    /// Sends the rows of a COPY, and returns the event that follows them.
    async fn copy_out(&mut self, copy: Copying) -> Result<Event, Abort> {
        let columns = reply::count(&copy.columns)?;
        let mut encoder = Encoder::new(copy)?;
        let format = i8::from(encoder.is_binary());
        self.wire.send(CopyOutResponse::new(
            format,
            columns,
            vec![format.into(); columns as usize],
        ))?;
        encoder.header().map(|line| self.wire.send(CopyData::new(line))).transpose()?;
        loop {
            match self.next().await? {
                Event::Result(Kind::Rows(rows)) => {
                    for row in rows.rows {
                        self.wire.send(CopyData::new(encoder.row(row)?))?;
                    }
                }
                Event::Result(Kind::Notice(_)) => {}
                done @ Event::Result(Kind::Done(_)) => {
                    encoder
                        .trailer()
                        .map(|bytes| self.wire.send(CopyData::new(bytes)))
                        .transpose()?;
                    self.wire.send(CopyDone::new())?;
                    return Ok(done);
                }
                failed => return Ok(failed),
            }
        }
    }

    /// The running text's next event, after any COPY that comes first has been carried out.
    pub(super) async fn next_after_copy(&mut self) -> Result<Event, Abort> {
        loop {
            match self.next().await? {
                Event::CopyIn(copy) => self.copy_in(copy).await?,
                Event::CopyOut(copy) => return self.copy_out(copy).await,
                other => return Ok(other),
            }
        }
    }

    async fn copy_in(&mut self, copy: Copying) -> Result<(), Disconnect> {
        match self.receive_copy(copy).await {
            Ok(()) => self.send_rows(Ok(None)).await,
            Err(Abort::Refused(error) | Abort::Failed(error)) => self.send_rows(Err(error)).await,
            Err(Abort::Disconnect(disconnect)) => Err(disconnect),
        }
    }

    /// Fails a COPY that starts while its text is being drained or buffered, when the client will
    /// send no data.
    pub(super) async fn refuse_copy(&mut self) -> Result<(), Disconnect> {
        self.send_rows(Err(misplaced())).await
    }

    async fn receive_copy(&mut self, copy: Copying) -> Result<(), Abort> {
        let columns = reply::count(&copy.columns)?;
        let mut decoder = Decoder::new(copy)?;
        let format = i8::from(decoder.is_binary());
        let formats = vec![format.into(); columns as usize];
        self.wire.send(CopyInResponse::new(format, columns, formats))?;
        loop {
            let last = match self.wire.receive().await?.request {
                Request::CopyData(data) => {
                    decoder.push(&data.data);
                    false
                }
                Request::CopyDone(_) => {
                    decoder.end();
                    true
                }
                Request::CopyFail(fail) => {
                    let message = format!("the client ended the copy: {}", excerpt(&fail.message));
                    return Err(Error::new(Reason::Canceled, message).into());
                }
                // Drivers send these after Execute, before they know that it starts a copy.
                Request::Flush(_) | Request::Sync(_) => continue,
                Request::Terminate(_) => return Err(Disconnect::Gone.into()),
                _ => return Err(Disconnect::Fatal(violation("end the copy first")).into()),
            };
            while decoder.fill_batch()? {
                self.send_rows(Ok(Some(decoder.take_batch()))).await?;
            }
            // Pass on a partial batch rather than wait for a slow client.
            if last || self.wire.needs_input() {
                let rows = decoder.take_batch();
                if !rows.is_empty() {
                    self.send_rows(Ok(Some(rows))).await?;
                }
            }
            if last {
                return Ok(decoder.finish()?);
            }
        }
    }

    async fn send_rows(&mut self, rows: Result<Option<Vec<Row>>>) -> Result<(), Disconnect> {
        self.wire.wait_for(self.session.copy(rows)).await
    }
}
