//! The tower layer that every call passes: it traces the call, and sheds load.
//!
//! A call takes room for itself, and for its request as soon as the size of that is known, which is
//! before it is read. With no room it is refused at once, and can be retried. So the memory of the
//! calls in progress is bounded, however many callers there are.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use sillage_proto::{Error, Reason, limits};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Status, body::Body};
use tower::{Layer, Service};
use tracing::Instrument;

const ROOM_BYTES: usize = 2 * limits::REQUEST_BYTES;
/// What a call counts for beside its request.
const CALL_BYTES: usize = 8 << 10;
/// A gRPC message starts with a flag and its length.
const PREFIX_BYTES: usize = 5;

#[derive(Clone)]
pub struct Gate {
    /// `None` while the node has no cluster.
    room: Option<Arc<Semaphore>>,
}

impl Gate {
    pub fn open() -> Gate {
        Gate { room: Some(Arc::new(Semaphore::new(ROOM_BYTES))) }
    }

    pub fn closed() -> Gate {
        Gate { room: None }
    }

    /// Gives a body that takes room for each message, and what holds that room.
    fn admit(&self, body: Body) -> Result<(Body, Arc<Mutex<Meter>>), Error> {
        let joining = || {
            Error::new(
                Reason::Unavailable,
                "this node has not joined its cluster yet; start its peers, or try another node",
            )
        };
        let room = self.room.clone().ok_or_else(joining)?;
        let meter = Arc::new(Mutex::new(Meter {
            held: Some(take(&room, 0)?),
            room,
            prefix: Vec::new(),
            body_left: 0,
        }));
        let shared = meter.clone();
        let frames =
            futures_util::StreamExt::map(http_body_util::BodyStream::new(body), move |frame| {
                let frame = frame?;
                frame.data_ref().map_or(Ok(()), |data| shared.lock().see(data))?;
                Ok::<_, Status>(frame)
            });
        Ok((Body::new(http_body_util::StreamBody::new(frames).boxed_unsync()), meter))
    }
}

fn take(room: &Arc<Semaphore>, bytes: usize) -> Result<OwnedSemaphorePermit, Error> {
    if bytes > limits::REQUEST_BYTES {
        let message = "the request is over 128 MiB; send it as a streamed transaction, in parts of about 1 MiB";
        return Err(Error::limit(limits::REQUEST_BYTES, message));
    }
    let busy =
        |_| Error::new(Reason::Overloaded, "this node has more calls than it can take; try again");
    room.clone().try_acquire_many_owned((CALL_BYTES + bytes) as u32).map_err(busy)
}

/// Follows the messages of one call, and holds room for the latest.
struct Meter {
    room: Arc<Semaphore>,
    held: Option<OwnedSemaphorePermit>,
    prefix: Vec<u8>,
    body_left: usize,
}

impl Meter {
    fn see(&mut self, mut data: &[u8]) -> Result<(), Error> {
        loop {
            let skipped = self.body_left.min(data.len());
            (self.body_left, data) = (self.body_left - skipped, &data[skipped..]);
            let (start, rest) = data.split_at(data.len().min(PREFIX_BYTES - self.prefix.len()));
            self.prefix.extend_from_slice(start);
            let &[_, a, b, c, d] = &self.prefix[..] else { return Ok(()) };
            (self.body_left, data) = (u32::from_be_bytes([a, b, c, d]) as usize, rest);
            self.prefix.clear();
            self.held = None;
            self.held = Some(take(&self.room, self.body_left)?);
        }
    }
}

impl<S> Layer<S> for Gate {
    type Service = Gated<S>;

    fn layer(&self, inner: S) -> Gated<S> {
        Gated { gate: self.clone(), inner }
    }
}

#[derive(Clone)]
pub struct Gated<S> {
    gate: Gate,
    inner: S,
}

impl<S> Service<http::Request<Body>> for Gated<S>
where
    S: Service<
            http::Request<Body>,
            Response = http::Response<Body>,
            Future: Send + 'static,
            Error: Send + 'static,
        >,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        // Health and reflection answer whatever the load.
        if !request.uri().path().starts_with("/sillage.") {
            return Box::pin(self.inner.call(request));
        }
        let span = tracing::debug_span!("call", path = request.uri().path());
        let (head, body) = request.into_parts();
        let (body, meter) = match self.gate.admit(body) {
            Ok(admitted) => admitted,
            Err(error) => return Box::pin(std::future::ready(Ok(Status::from(error).into_http()))),
        };
        let response = self.inner.call(http::Request::from_parts(head, body));
        let answer = async move {
            let response = response.await;
            drop(meter);
            tracing::debug!(status = ?response.as_ref().ok().and_then(|response| response.headers().get("grpc-status")));
            response
        };
        Box::pin(answer.instrument(span))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_follows_the_messages_however_they_are_cut() {
        let stream = [&[0, 0, 0, 0, 3, 9, 9, 9][..], &[0; 5], &[0, 0, 0, 1, 0]].concat();
        for size in 1..stream.len() {
            let room = Arc::new(Semaphore::new(CALL_BYTES + 300));
            let mut meter =
                Meter { room: room.clone(), held: None, prefix: Vec::new(), body_left: 0 };
            stream.chunks(size).for_each(|chunk| meter.see(chunk).unwrap());
            assert_eq!(room.available_permits(), 300 - 256);
            meter.see(&[9; 256]).unwrap();
            assert_eq!(meter.see(&[0, 0, 0, 2, 0]).unwrap_err().reason, Reason::Overloaded);
        }
    }
}
