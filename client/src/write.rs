//! Writes. A transaction gets its request id before its first attempt, and every retry sends the
//! same bytes. A streamed transaction is not kept, so only its caller can send it again.

use std::{borrow::Borrow, time::SystemTime};

use bytes::Bytes;
use tokio::{sync::mpsc, task::JoinHandle, time::timeout};
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    Client, Error, Lsn, Reason, Result, Timestamp, Transaction, required,
    transport::{Patience, encode},
    v1::{self, *},
};

/// A request id that no other request has, first sent now.
pub fn new_request_id() -> RequestId {
    // Ids that rise with time are the cheapest for the cluster to keep.
    let token = uuid::Uuid::now_v7().simple().to_string();
    RequestId { token, first_sent: Some(SystemTime::now().into()) }
}

/// What a transaction did. A majority of the nodes has it on disk.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Commit {
    /// Its LSN.
    pub lsn: Lsn,
    /// The leader's time. It never decreases along LSNs.
    pub time: Timestamp,
    /// The rows that it added.
    pub inserted: u64,
    /// The rows that its updates and upserts found, whether or not a value changed.
    pub updated: u64,
    /// The rows that it removed.
    pub deleted: u64,
}

impl Commit {
    fn from_wire(commit: Option<v1::Commit>) -> Result<Commit> {
        let v1::Commit { lsn, time, inserted, updated, deleted } = required(commit)?;
        Ok(Commit { lsn: lsn.parse()?, time: required(time)?, inserted, updated, deleted })
    }
}

impl Client {
    /// Runs a transaction of up to 128 MiB, given by value or by reference. Small ones that are
    /// made at the same moment, through a client and its clones, share a call.
    pub async fn write(&self, transaction: impl Borrow<Transaction>) -> Result<Commit> {
        let request = self.encode_write(transaction.borrow())?;
        drop(transaction);
        Commit::from_wire(self.nodes.write(request).await?)
    }

    /// The bytes also read as a `WriteStreamRequest`, which has the same first fields.
    fn encode_write(&self, transaction: &Transaction) -> Result<Bytes> {
        let head = WriteRequest {
            database: self.database().into(),
            request_id: transaction.request.request_id.is_none().then(new_request_id),
            ..Default::default()
        };
        encode(&[&head, &transaction.request])
    }

    /// Starts a transaction of any size, with `first` as its first part. That part may be empty; it
    /// gives the whole transaction its context and its request id.
    ///
    /// The parts are not kept, so a failure is not retried. After [`Reason::TransactionAborted`]
    /// or an error that [is retryable](Error::is_retryable), send all parts again with the same
    /// request id, and the transaction takes effect once.
    ///
    /// ```no_run
    /// use sillage_client::{Client, Commit, Reason, Result, Transaction, new_request_id, row};
    ///
    /// async fn load(client: &Client, first: &Transaction) -> Result<Commit> {
    ///     let mut stream = client.write_stream(first).await?;
    ///     for start in (0..10_000_000).step_by(50_000) {
    ///         let rows = (start..start + 50_000).map(|id| row![id]);
    ///         stream.send(Transaction::new().insert("numbers", rows)).await?;
    ///     }
    ///     stream.commit().await
    /// }
    ///
    /// # async fn example(client: Client) -> Result<()> {
    /// let first = Transaction::new().request_id(new_request_id());
    /// let commit = match load(&client, &first).await {
    ///     Err(error) if error.is_retryable() || error.reason == Reason::TransactionAborted => {
    ///         load(&client, &first).await?
    ///     }
    ///     result => result?,
    /// };
    /// # Ok(())
    /// # }
    /// ```
    pub async fn write_stream(&self, first: impl Borrow<Transaction>) -> Result<WriteStream> {
        let place = self.working_node().await?;
        let (parts, receiver) = mpsc::channel(1);
        let nodes = self.nodes.clone();
        let call = tokio::spawn(async move {
            let path = "/sillage.v1.TableService/WriteStream";
            let response = nodes.node(place).send(path, ReceiverStream::new(receiver)).await;
            let response: WriteStreamResponse = response.map_err(|status| {
                let error = Error::from(status);
                if error.reason == Reason::Unavailable {
                    nodes.leave(place);
                }
                error
            })?;
            Commit::from_wire(response.commit)
        });
        let mut stream = WriteStream { parts, call, outcome: None };
        let first = self.encode_write(first.borrow())?;
        stream.push(first).await?;
        Ok(stream)
    }
}

/// A streamed transaction, from [`Client::write_stream`]. Until it commits it locks the tables that
/// it writes or checks. Dropping it, or 30 seconds without a part, aborts it.
#[derive(Debug)]
#[must_use = "a streamed transaction writes nothing until it commits"]
pub struct WriteStream {
    parts: mpsc::Sender<Bytes>,
    call: JoinHandle<Result<Commit>>,
    /// Set once the call has ended, or a part was lost. Nothing is sent after that. It is a commit
    /// before the last part if the request id had committed already.
    outcome: Option<Result<Commit>>,
}

impl WriteStream {
    /// Sends the operations of `part`, and waits if the cluster is behind. About 1 MiB a part works
    /// best. An error can be about an earlier part, and ends the transaction.
    pub async fn send(&mut self, part: Transaction) -> Result<()> {
        let part = WriteStreamRequest { operations: part.request.operations, ..Default::default() };
        match encode(&[&part]) {
            Ok(bytes) => {
                drop(part);
                self.push(bytes).await
            }
            Err(error) => self.outcome.get_or_insert(Err(error)).clone().map(drop),
        }
    }

    /// Commits all that was sent.
    pub async fn commit(mut self) -> Result<Commit> {
        let last = encode(&[&WriteStreamRequest { commit: true, ..Default::default() }])?;
        self.push(last).await?;
        let WriteStream { parts, mut call, outcome } = self;
        drop(parts);
        match outcome {
            Some(outcome) => outcome,
            None => finish(&mut call).await,
        }
    }

    async fn push(&mut self, part: Bytes) -> Result<()> {
        if self.outcome.is_none() {
            self.outcome = tokio::select! {
                biased;
                outcome = finish(&mut self.call) => Some(outcome),
                Ok(()) = self.parts.send(part) => None,
            };
        }
        self.outcome.clone().transpose().map(drop)
    }
}

async fn finish(call: &mut JoinHandle<Result<Commit>>) -> Result<Commit> {
    match timeout(Patience::LONG.limit(), &mut *call).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_)) | Err(_) => {
            call.abort();
            let message = "the transaction got no answer; send it again with the same request id";
            Err(Error::new(Reason::Unavailable, message))
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::row;

    #[test]
    fn a_write_reads_as_the_first_part_of_a_stream() {
        let client = Client::builder(["db:1"]).database("shop").build().unwrap();
        let id = new_request_id();
        let first = Transaction::new().context("why").request_id(id.clone()).insert("t", [row![1]]);
        let expected = WriteStreamRequest {
            database: "shop".into(),
            operations: first.request.operations.clone(),
            request_id: Some(id),
            context: "why".into(),
            commit: false,
        };
        assert_eq!(WriteStreamRequest::decode(client.encode_write(&first).unwrap()), Ok(expected));
    }

    #[test]
    fn each_write_without_an_id_gets_its_own() {
        let client = Client::new(["db:1"]).unwrap();
        let token = || {
            let bytes = client.encode_write(&Transaction::new()).unwrap();
            WriteRequest::decode(bytes).unwrap().request_id.unwrap().token
        };
        assert_ne!(token(), token());
    }
}
