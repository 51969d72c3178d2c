//! Streams what one node makes as of one moment: a backup, or a script. A stream that breaks cannot be resumed on
//! another node.

use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::time::timeout;
use tonic::Status;

use crate::{
    Client, Error, Reason, Result, Streaming,
    transport::{Timeout, encode},
    v1::{BackupResponse, UndoResponse},
};

/// One part of such a stream.
pub(crate) trait Part: Message + Default + 'static {
    const PATH: &str;
    /// What the parts make up.
    const WHOLE: &str;

    /// Only this tells the end of the stream from a break.
    fn is_last(&self) -> bool;
}

impl Part for BackupResponse {
    const PATH: &str = "/sillage.v1.ClusterService/Backup";
    const WHOLE: &str = "backup";

    fn is_last(&self) -> bool {
        !self.lsn.is_empty()
    }
}

impl Part for UndoResponse {
    const PATH: &str = "/sillage.v1.ChangeService/Undo";
    const WHOLE: &str = "script";

    fn is_last(&self) -> bool {
        self.last
    }
}

/// Starts the call, failing over until the first part arrives.
pub(crate) async fn open<P: Part>(client: &Client, request: &impl Message) -> Result<Streaming<P>> {
    let request = &encode(&[request])?;
    let attempt = |index| async move {
        let mut parts = client.nodes.node(index).server_streaming(P::PATH, request.clone()).await?;
        Ok((next_part::<P>(&mut parts).await?, parts, index))
    };
    let (first, parts, index) = client.nodes.retry(Timeout::LONG, attempt).await?;
    let state = (!first.is_last()).then(|| (client.clone(), parts));
    let rest = stream::try_unfold(state, move |state| async move {
        let Some((client, mut parts)) = state else { return Ok(None) };
        let part = timeout(Timeout::LONG.limit(), next_part(&mut parts)).await;
        let part = part.unwrap_or_else(|_| Err(Status::deadline_exceeded("no part in time")));
        match part.map_err(Error::from) {
            Ok(part) => {
                let state = (!part.is_last()).then_some((client, parts));
                Ok(Some((part, state)))
            }
            Err(error) if error.is_retryable() => {
                client.nodes.fail_over(index);
                let message = format!("the {} broke off ({error}); take it again", P::WHOLE);
                Err(Error::new(Reason::Unavailable, message))
            }
            Err(error) => Err(error),
        }
    });
    Ok(Streaming::new(stream::iter([Ok(first)]).chain(rest)))
}

async fn next_part<P: Part>(parts: &mut tonic::Streaming<P>) -> Result<P, Status> {
    parts.message().await?.ok_or_else(|| Status::unavailable("its last part did not come"))
}
