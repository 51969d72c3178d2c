//! Backups. Each is made by one node at one moment, so no other node can go on with a broken one.

use futures_util::{StreamExt, stream};
use tokio::time::timeout;
use tonic::Status;

use crate::{
    Client, Error, Reason, Result, Streaming,
    transport::{Patience, encode},
    v1::{BackupRequest, BackupResponse},
};

type Parts = tonic::Streaming<BackupResponse>;

impl Client {
    /// Streams a backup of all databases. The parts' data, joined, is the file that
    /// `sillage restore` reads, and the last part has its LSN. A `local` backup is what one node
    /// has: it needs no majority, and may lack the last writes.
    ///
    /// The call fails over until the first part has come. If the stream breaks later, it ends with
    /// a [retryable](Error::is_retryable) error: drop what came, and call again. A stream that ends
    /// without an error is whole.
    pub async fn backup(&self, local: bool) -> Result<Streaming<BackupResponse>> {
        let request = &encode(&[&BackupRequest { local }])?;
        let attempt = |place| async move {
            let path = "/sillage.v1.ClusterService/Backup";
            let mut parts = self.nodes.node(place).open(path, request.clone()).await?;
            Ok((next_part(&mut parts).await?, parts, place))
        };
        let (first, parts, place) = self.nodes.retry(Patience::LONG, attempt).await?;
        let state = first.lsn.is_empty().then(|| (self.clone(), parts));
        let rest = stream::try_unfold(state, move |state| async move {
            let Some((client, mut parts)) = state else { return Ok(None) };
            let part = timeout(Patience::LONG.limit(), next_part(&mut parts)).await;
            let part = part.unwrap_or_else(|_| Err(Status::deadline_exceeded("no part in time")));
            match part.map_err(Error::from) {
                Ok(part) => {
                    let state = part.lsn.is_empty().then_some((client, parts));
                    Ok(Some((part, state)))
                }
                Err(error) if error.is_retryable() => {
                    client.nodes.leave(place);
                    let message = format!("the backup broke off ({error}); take it again");
                    Err(Error::new(Reason::Unavailable, message))
                }
                Err(error) => Err(error),
            }
        });
        Ok(Streaming::new(stream::iter([Ok(first)]).chain(rest)))
    }
}

async fn next_part(parts: &mut Parts) -> Result<BackupResponse, Status> {
    parts.message().await?.ok_or_else(|| Status::unavailable("its last part did not come"))
}
