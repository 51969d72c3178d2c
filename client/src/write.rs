//! Request ids, commits, and streamed transactions.
//!
//! A transaction gets its request id before its first attempt, and every retry sends the same
//! bytes. The parts of a streamed transaction are not kept, so only the caller can send it again.

use std::time::SystemTime;

use bytes::Bytes;
use tokio::{sync::mpsc, task::JoinHandle, time::timeout};
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    Client, Error, Lsn, Reason, Result, Timestamp, Transaction,
    transport::{Timeout, encode},
    v1::{self, *},
    wire::required,
};

/// Returns a unique request id, with the current time as the time when it was first sent.
pub fn new_request_id() -> RequestId {
    // Ids that rise with time are the cheapest for the cluster to keep.
    let token = uuid::Uuid::now_v7().simple().to_string();
    RequestId { token, first_sent: Some(SystemTime::now().into()) }
}

/// The outcome of a committed transaction, which a majority of the nodes has on disk.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Commit {
    /// The LSN of the commit.
    pub lsn: Lsn,
    /// The time of the commit by the leader's clock. It never decreases as LSNs increase.
    pub time: Timestamp,
    /// How many rows the transaction inserted.
    pub inserted: u64,
    /// How many existing rows its updates and upserts matched, whether or not a value changed.
    pub updated: u64,
    /// How many rows the transaction deleted.
    pub deleted: u64,
}

impl Commit {
    pub(crate) fn from_wire(commit: Option<v1::Commit>) -> Result<Commit> {
        let v1::Commit { lsn, time, inserted, updated, deleted } = required(commit)?;
        Ok(Commit { lsn: lsn.parse()?, time: required(time)?, inserted, updated, deleted })
    }
}

/// Encodes a `WriteRequest`, with a new request id unless the transaction has its own. The bytes
/// also decode as a `WriteStreamRequest`, whose first fields are the same.
pub(crate) fn encode_write(client: &Client, transaction: &Transaction) -> Result<Bytes> {
    let head = WriteRequest {
        database: client.database().into(),
        request_id: transaction.request.request_id.is_none().then(new_request_id),
        ..Default::default()
    };
    encode(&[&head, &transaction.request])
}

/// A streamed transaction, from [`Client::write_stream`]. Until it commits, it locks the tables
/// that it writes or checks. It is aborted if it is dropped, or if no part is sent for 30 seconds.
#[derive(Debug)]
#[must_use = "a streamed transaction writes nothing until it commits"]
pub struct WriteStream {
    parts: mpsc::Sender<Bytes>,
    call: JoinHandle<Result<Commit>>,
    /// Set once the call has ended or a part could not be sent, after which nothing more is sent.
    /// It can be a commit before the last part, if the request id had committed already.
    outcome: Option<Result<Commit>>,
}

impl WriteStream {
    pub(crate) async fn open(client: &Client, first: &Transaction) -> Result<WriteStream> {
        let index = client.working_node().await?;
        let (parts, receiver) = mpsc::channel(1);
        let nodes = client.nodes.clone();
        let call = tokio::spawn(async move {
            let path = "/sillage.v1.TableService/WriteStream";
            let response =
                nodes.node(index).client_streaming(path, ReceiverStream::new(receiver)).await;
            let response: WriteStreamResponse = response.map_err(|status| {
                let error = Error::from(status);
                if error.reason == Reason::Unavailable {
                    nodes.fail_over(index);
                }
                error
            })?;
            Commit::from_wire(response.commit)
        });
        let mut stream = WriteStream { parts, call, outcome: None };
        let first = encode_write(client, first)?;
        stream.push(first).await?;
        Ok(stream)
    }

    /// Sends the operations of `part`, and waits if the cluster applies backpressure. Parts of
    /// about 1 MiB work best. An error ends the transaction, and may be about an earlier part.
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

    /// Commits all the parts that were sent, atomically.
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
    match timeout(Timeout::LONG.limit(), &mut *call).await {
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
        assert_eq!(
            WriteStreamRequest::decode(encode_write(&client, &first).unwrap()),
            Ok(expected)
        );
    }

    #[test]
    fn each_write_without_an_id_gets_its_own() {
        let client = Client::new(["db:1"]).unwrap();
        let token = || {
            let bytes = encode_write(&client, &Transaction::new()).unwrap();
            WriteRequest::decode(bytes).unwrap().request_id.unwrap().token
        };
        assert_ne!(token(), token());
    }
}
