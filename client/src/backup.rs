//! Streams a backup. One node makes a backup as of one moment, so a stream that breaks cannot be
//! resumed on another node.

use futures_util::{StreamExt, stream};
use tokio::time::timeout;
use tonic::Status;

use crate::{
    Client, Error, Reason, Result, Streaming,
    transport::{Timeout, encode},
    v1::{BackupRequest, BackupResponse},
};

type Parts = tonic::Streaming<BackupResponse>;

/// Starts a backup, failing over until the first part arrives. Only the last part has an LSN, which
/// is how the end of the stream is recognized.
pub(crate) async fn open(client: &Client, local: bool) -> Result<Streaming<BackupResponse>> {
    let request = &encode(&[&BackupRequest { local }])?;
    let attempt = |index| async move {
        let path = "/sillage.v1.ClusterService/Backup";
        let mut parts = client.nodes.node(index).server_streaming(path, request.clone()).await?;
        Ok((next_part(&mut parts).await?, parts, index))
    };
    let (first, parts, index) = client.nodes.retry(Timeout::LONG, attempt).await?;
    let state = first.lsn.is_empty().then(|| (client.clone(), parts));
    let rest = stream::try_unfold(state, move |state| async move {
        let Some((client, mut parts)) = state else { return Ok(None) };
        let part = timeout(Timeout::LONG.limit(), next_part(&mut parts)).await;
        let part = part.unwrap_or_else(|_| Err(Status::deadline_exceeded("no part in time")));
        match part.map_err(Error::from) {
            Ok(part) => {
                let state = part.lsn.is_empty().then_some((client, parts));
                Ok(Some((part, state)))
            }
            Err(error) if error.is_retryable() => {
                client.nodes.fail_over(index);
                let message = format!("the backup broke off ({error}); take it again");
                Err(Error::new(Reason::Unavailable, message))
            }
            Err(error) => Err(error),
        }
    });
    Ok(Streaming::new(stream::iter([Ok(first)]).chain(rest)))
}

async fn next_part(parts: &mut Parts) -> Result<BackupResponse, Status> {
    parts.message().await?.ok_or_else(|| Status::unavailable("its last part did not come"))
}
