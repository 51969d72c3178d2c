//! The messages of `COPY ... FROM STDIN`.
//!
//! Whatever goes wrong is handed to the session, which fails the statement with it. So a copy always
//! ends through the session's events, as any statement does.

use pgwire::messages::{PgWireFrontendMessage as Request, copy::CopyInResponse};
use sillage_proto::{Error, Reason, Result, excerpt, v1::Row};

use super::{Connection, Fault};
use crate::{
    CopyIn,
    copy::Decoder,
    reply::{self, unsupported, violation},
    wire::Hangup,
};

impl Connection<'_> {
    pub(super) async fn copy_in(&mut self, copy: CopyIn) -> Result<(), Hangup> {
        match self.feed(copy).await {
            Ok(()) => self.give(Ok(None)).await,
            Err(Fault::Refused(error) | Fault::Failed(error)) => self.give(Err(error)).await,
            Err(Fault::Hangup(hangup)) => Err(hangup),
        }
    }

    /// Fails a copy that comes when the client is not listening to its text.
    pub(super) async fn refuse_copy(&mut self) -> Result<(), Hangup> {
        self.give(Err(unsupported("COPY cannot follow unread rows; send it by itself"))).await
    }

    async fn feed(&mut self, copy: CopyIn) -> Result<(), Fault> {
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
                Request::Terminate(_) => return Err(Hangup::Gone.into()),
                _ => return Err(Hangup::Fatal(violation("end the copy first")).into()),
            };
            while decoder.fill_batch()? {
                self.give(Ok(Some(decoder.take_batch()))).await?;
            }
            // Rows do not wait for a slow client's next ones.
            if last || self.wire.is_dry() {
                let rows = decoder.take_batch();
                if !rows.is_empty() {
                    self.give(Ok(Some(rows))).await?;
                }
            }
            if last {
                return Ok(decoder.finish()?);
            }
        }
    }

    async fn give(&mut self, rows: Result<Option<Vec<Row>>>) -> Result<(), Hangup> {
        self.wire.during(self.session.copy(rows)).await
    }
}
