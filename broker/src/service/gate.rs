//! Admission control: the tower layer that traces every call, and sheds load.
//!
//! A call leases memory for itself, and for its request message as soon as the length prefix
//! arrives, before the message is read. If there is none left, the call is refused at once with a
//! retryable error. So the memory of the calls in progress is bounded, however many callers there
//! are. Large responses lease from a separate pool until they are sent, so stalled readers never
//! keep out a writer.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use parking_lot::Mutex;
use sillage_memory::{Lease, Memory};
use sillage_proto::{Error, Reason, limits};
use tonic::{Status, body::Body};
use tower::{Layer, Service};
use tracing::Instrument;

use super::{Held, Room};

const ROOM_BYTES: usize = 2 * limits::REQUEST_BYTES;
const ANSWER_ROOM_BYTES: usize = 4 * limits::REQUEST_BYTES;
/// An answer up to this size takes no room.
const SMALL_ANSWER_BYTES: usize = 16 << 10;
/// What a call counts for beside its request.
const CALL_BYTES: usize = 8 << 10;
/// A gRPC message starts with a flag and its length.
const PREFIX_BYTES: usize = 5;

#[derive(Clone)]
pub struct Gate {
    /// `None` while the node has no cluster.
    room: Option<Room>,
    answer_room: Room,
}

impl Gate {
    pub fn open(memory: &Memory) -> Gate {
        Gate {
            // A request is read, and encoded again for the leader.
            room: Some(Room::new("the request", ROOM_BYTES, 2, memory)),
            answer_room: Room::new("the answer", ANSWER_ROOM_BYTES, 1, memory),
        }
    }

    pub fn closed() -> Gate {
        Gate { room: None, ..Gate::open(&Memory::default()) }
    }

    /// Gives a body that takes room for each message, and what holds that room.
    fn admit(&self, body: Body) -> Result<(Body, Arc<Mutex<Meter>>), Error> {
        let message =
            "this node has not joined its cluster yet; start its peers, or try another node";
        let joining = || Error::new(Reason::Unavailable, message);
        let room = self.room.clone().ok_or_else(joining)?;
        let held = Some(take(&room, 0)?);
        let meter = Arc::new(Mutex::new(Meter { room, held, prefix: Vec::new(), body_left: 0 }));
        let shared = meter.clone();
        let frames = futures_util::StreamExt::map(BodyStream::new(body), move |frame| {
            let frame = frame?;
            frame.data_ref().map_or(Ok(()), |data| shared.lock().see(data))?;
            Ok::<_, Status>(frame)
        });
        Ok((Body::new(StreamBody::new(frames).boxed_unsync()), meter))
    }
}

fn take(room: &Room, bytes: usize) -> Result<Held, Error> {
    if bytes > limits::REQUEST_BYTES {
        let message = "the request is over 128 MiB; send it as a streamed transaction, in parts of about 1 MiB";
        return Err(Error::limit(limits::REQUEST_BYTES, message));
    }
    room.take(CALL_BYTES + bytes)
}

/// With no room for a message, the answer ends with an error in its place. `unencoded` is the lease
/// of a first message, which ends as that comes to need room here.
fn meter_answer(body: Body, room: Room, mut unencoded: Option<Arc<Lease>>) -> Body {
    Body::new(body.map_frame(move |frame| {
        drop(unencoded.take());
        match frame.into_data() {
            Ok(data) if data.len() > SMALL_ANSWER_BYTES => match room.hold_answer(data) {
                Ok(held) => Frame::data(held),
                Err(error) => {
                    let mut trailers = http::HeaderMap::new();
                    let _ = Status::from(error).add_header(&mut trailers);
                    Frame::trailers(trailers)
                }
            },
            Ok(data) => Frame::data(data),
            Err(frame) => frame,
        }
    }))
}

/// Follows the messages of one call, and holds room for the latest.
struct Meter {
    room: Room,
    held: Option<Held>,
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
        let room = self.gate.answer_room.clone();
        let answer = async move {
            let response = response.await;
            drop(meter);
            tracing::debug!(status = ?response.as_ref().ok().and_then(|response| response.headers().get("grpc-status")));
            response.map(|mut response| {
                let lease = response.extensions_mut().remove();
                let is_refusal = response.headers().contains_key("grpc-status");
                if is_refusal {
                    response
                } else {
                    response.map(|body| meter_answer(body, room, lease))
                }
            })
        };
        Box::pin(answer.instrument(span))
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[tokio::test]
    async fn an_answer_holds_its_room_until_it_is_sent_and_the_next_is_told_to_retry() {
        let room = Room::new("it", 3 * SMALL_ANSWER_BYTES, 1, &Memory::default());
        let answer = async || {
            let page = http_body_util::Full::new(Bytes::from(vec![0; 2 * SMALL_ANSWER_BYTES]));
            meter_answer(Body::new(page), room.clone(), None).frame().await.unwrap().unwrap()
        };
        let unsent = answer().await.into_data().unwrap();
        let status = Status::from_header_map(answer().await.trailers_ref().unwrap()).unwrap();
        assert!(Error::from(status).is_retryable());
        drop(unsent);
        assert!(answer().await.is_data());
    }

    #[test]
    fn room_follows_the_messages_however_they_are_cut() {
        let stream = [&[0, 0, 0, 0, 3, 9, 9, 9][..], &[0; 5], &[0, 0, 0, 1, 0]].concat();
        for size in 1..stream.len() {
            let room = Room::new("it", CALL_BYTES + 300, 1, &Memory::default());
            let mut meter =
                Meter { room: room.clone(), held: None, prefix: Vec::new(), body_left: 0 };
            stream.chunks(size).for_each(|chunk| meter.see(chunk).unwrap());
            assert!(room.take(300 - 256).is_ok() && room.take(300 - 255).is_err());
            meter.see(&[9; 256]).unwrap();
            assert_eq!(meter.see(&[0, 0, 0, 2, 0]).unwrap_err().reason, Reason::Overloaded);
        }
    }
}
