//! The messages of `COPY ... FROM STDIN`.
//!
//! Any error is handed to the session, which fails the statement with it. So a COPY always ends
//! through the session's events, as every other statement does.

use pgwire::messages::{PgWireFrontendMessage as Request, copy::CopyInResponse};
use sillage_frontend::CopyIn;
use sillage_proto::{Error, Reason, Result, excerpt, v1::Row};

use super::{Abort, Connection};
use crate::{
    copy::Decoder,
    error::{unsupported, violation},
    reply,
    wire::Disconnect,
};

impl Connection<'_> {
    pub(super) async fn copy_in(&mut self, copy: CopyIn) -> Result<(), Disconnect> {
        match self.receive_copy(copy).await {
            Ok(()) => self.send_rows(Ok(None)).await,
            Err(Abort::Refused(error) | Abort::Failed(error)) => self.send_rows(Err(error)).await,
            Err(Abort::Disconnect(disconnect)) => Err(disconnect),
        }
    }

    /// Fails a COPY that starts while its text is being drained or buffered, when the client will
    /// send no data.
    pub(super) async fn refuse_copy(&mut self) -> Result<(), Disconnect> {
        self.send_rows(Err(unsupported("COPY cannot follow unread rows; send it by itself"))).await
    }

    async fn receive_copy(&mut self, copy: CopyIn) -> Result<(), Abort> {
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
