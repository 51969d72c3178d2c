//! Transcodes unary calls from and to protobuf's standard JSON mapping. Each request becomes a gRPC
//! call to the same services, so the two APIs cannot differ. Request and response bodies count
//! against the memory budget for as long as they are in memory.
//!
//! `Undo` is the one stream that is served, for the console. Each of its messages is a line of JSON.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::{BufMut, Bytes};
use http::{HeaderMap, Method, StatusCode, request::Parts};

use futures_util::TryStreamExt;
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use prost::Message;
use prost_reflect::{
    DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions,
};
use sillage_memory::Memory;
use sillage_proto::{Error, Reason, Result, excerpt};
use tokio::{sync::Semaphore, time::timeout};
use tonic::{Code, Status, body::Body};
use tower::ServiceExt;

use super::{Request, Response, has_type, reply};
use crate::{
    node::Caller,
    service::{Held, Room, Services},
};

const JSON: &str = "application/json";
/// The largest request, and the largest response as protobuf. Converting either takes many times
/// its size.
const MESSAGE_BYTES: usize = 8 << 20;
const ROOM_BYTES: usize = 256 << 20;
/// The memory that a call is charged in addition to its body.
const CALL_BYTES: usize = 8 << 10;
/// How many times larger a message is as a tree of values.
const GROWTH: usize = 32;
const UPLOAD: Duration = Duration::from_secs(60);
/// A gRPC message starts with a flag and its length.
const PREFIX_BYTES: usize = 5;

static API: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(sillage_proto::DESCRIPTORS).expect("the build made these descriptors")
});

#[derive(Clone)]
pub struct Transcoder {
    room: Room,
    memory: Memory,
    converters: Arc<Semaphore>,
}

fn too_large(what: &str, advice: &str) -> Error {
    Error::limit(MESSAGE_BYTES, format!("the {what} is over 8 MiB, the most in JSON; {advice}"))
}

fn internal(cause: impl ToString) -> Error {
    Error::new(Reason::Internal, cause.to_string())
}

fn method(head: &Parts) -> Result<MethodDescriptor> {
    let path = head.uri.path();
    let found = path[1..].split_once('/').and_then(|(service, method)| {
        API.get_service_by_name(service)?.methods().find(|known| known.name() == method)
    });
    let found = found.ok_or_else(|| {
        let message = format!("there is no call {}; see the protos for the names", excerpt(path));
        Error::new(Reason::UnknownObject, message)
    })?;
    if found.is_client_streaming() || (found.is_server_streaming() && found.name() != "Undo") {
        let message = format!("{} is a stream; call it over gRPC", found.name());
        return Err(Error::new(Reason::Unsupported, message));
    }
    // A form or an `<img>` on another site cannot send such a request.
    if head.method != Method::POST || !has_type(head, JSON) {
        return Err(Error::invalid(format!(
            "a call is a POST with Content-Type: {JSON}; send that"
        )));
    }
    Ok(found)
}

fn to_frame(text: &[u8], of: MessageDescriptor) -> Result<Bytes> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
    let mut reader =
        serde_json::Deserializer::from_slice(if text.is_empty() { b"{}" } else { text });
    let message = DynamicMessage::deserialize(of.clone(), &mut reader)
        .and_then(|message| reader.end().map(|()| message))
        .map_err(|cause| {
            let cause = excerpt(&cause.to_string());
            Error::invalid(format!("the body is no {}: {cause}; correct it", of.name()))
        })?;
    let mut frame = vec![0];
    frame.put_u32(message.encoded_len() as u32);
    message.encode(&mut frame).map_err(internal)?;
    Ok(frame.into())
}

fn to_text(frame: &[u8], of: MessageDescriptor) -> Result<Bytes> {
    let message = DynamicMessage::decode(of, frame.get(PREFIX_BYTES..).unwrap_or_default());
    let (mut text, options) = (Vec::new(), SerializeOptions::new().skip_default_fields(false));
    let writer = &mut serde_json::Serializer::new(&mut text);
    message.map_err(internal)?.serialize_with_options(writer, &options).map_err(internal)?;
    text.push(b'\n');
    Ok(text.into())
}

fn check_status(headers: &HeaderMap) -> Result<()> {
    let failure = Status::from_header_map(headers).filter(|status| status.code() != Code::Ok);
    failure.map_or(Ok(()), |status| Err(status.into()))
}

impl Transcoder {
    pub fn new(memory: Memory) -> Transcoder {
        let room = Room::new("the call", ROOM_BYTES, 1, &memory);
        Transcoder { room, memory, converters: Arc::new(Semaphore::new(2)) }
    }

    /// Runs the conversion of a message of `bytes` on a blocking thread, with a lease for its
    /// memory.
    async fn convert(
        &self,
        bytes: usize,
        work: impl FnOnce() -> Result<Bytes> + Send + 'static,
    ) -> Result<Bytes> {
        let turn = self.converters.clone().acquire_owned().await;
        let lease = self.memory.take("the call", bytes * GROWTH)?;
        tokio::task::spawn_blocking(move || (work(), turn, lease).0).await.map_err(internal)?
    }

    /// Reads the request's body. Memory is reserved as the bytes arrive, so merely announcing a
    /// body holds none.
    async fn receive(&self, body: &mut Body) -> Result<(Vec<u8>, Held)> {
        let (mut text, mut room) = (Vec::new(), self.room.take(CALL_BYTES)?);
        while let Some(frame) = body.frame().await {
            let part = frame?.into_data().unwrap_or_default();
            if text.len() + part.len() > MESSAGE_BYTES {
                return Err(too_large("request", "split it, or use gRPC"));
            }
            self.room.grow(&mut room, part.len())?;
            text.extend_from_slice(&part);
        }
        Ok((text, room))
    }

    /// Converts a stream, whose chunks hold whole messages. A failure breaks the connection.
    fn lines(self, answer: Body, of: MessageDescriptor) -> Body {
        let convert = move |chunk: Frame<Bytes>| {
            let (this, of) = (self.clone(), of.clone());
            async move {
                chunk.trailers_ref().map_or(Ok(()), check_status)?;
                let mut frames = chunk.into_data().unwrap_or_default();
                let text = this.convert(frames.len() / 8, move || {
                    let mut text = Vec::new();
                    while let Some(length) = frames.get(1..).and_then(<[u8]>::first_chunk).copied()
                    {
                        let length =
                            frames.len().min(PREFIX_BYTES + u32::from_be_bytes(length) as usize);
                        text.extend(to_text(&frames.split_to(length), of.clone())?);
                    }
                    Ok(text.into())
                });
                Ok::<_, Status>(Frame::data(this.room.hold_answer(text.await?)?))
            }
        };
        Body::new(StreamBody::new(BodyStream::new(answer).and_then(convert)))
    }

    pub async fn call(
        &self,
        services: Services,
        caller: Caller,
        head: Parts,
        body: &mut Body,
    ) -> Result<Response> {
        let method = method(&head)?;
        let slow = |_| Error::invalid("the body did not come in 60 seconds; send it again");
        let (text, _room) = timeout(UPLOAD, self.receive(body)).await.map_err(slow)??;
        let input = method.input();
        let frame = self.convert(text.len(), move || to_frame(&text, input)).await?;

        let mut call = Request::new(Body::new(Full::new(frame)));
        (*call.method_mut(), *call.uri_mut()) = (head.method, head.uri);
        call.extensions_mut().insert(caller);
        let Ok(answer) = services.oneshot(call).await;
        check_status(answer.headers())?;
        if method.is_server_streaming() {
            let mut response = reply(StatusCode::OK, "application/x-ndjson", "");
            *response.body_mut() = self.clone().lines(answer.into_body(), method.output());
            return Ok(response);
        }
        let answer = answer.into_body().collect().await?;
        answer.trailers().map_or(Ok(()), check_status)?;
        let (frame, output) = (answer.to_bytes(), method.output());
        if frame.len() > MESSAGE_BYTES {
            return Err(too_large("answer", "the call has run; ask for less, or use gRPC"));
        }
        let text = self.convert(frame.len(), move || to_text(&frame, output)).await;
        // OVERLOADED would tell the client that the call did not run, but it has.
        let text = text.map_err(|error| match error.reason {
            Reason::Overloaded => Error::new(Reason::Unavailable, error.message),
            _ => error,
        })?;
        Ok(reply(StatusCode::OK, JSON, self.room.hold_answer(text)?))
    }
}

/// An error as a JSON response, with the HTTP status for its gRPC code.
pub fn error_response(error: Error) -> Response {
    let (status, code) = match error.code() {
        Code::InvalidArgument => (StatusCode::BAD_REQUEST, "INVALID_ARGUMENT"),
        Code::FailedPrecondition => (StatusCode::BAD_REQUEST, "FAILED_PRECONDITION"),
        Code::OutOfRange => (StatusCode::BAD_REQUEST, "OUT_OF_RANGE"),
        Code::Cancelled => (StatusCode::BAD_REQUEST, "CANCELLED"),
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "UNAUTHENTICATED"),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, "PERMISSION_DENIED"),
        Code::NotFound => (StatusCode::NOT_FOUND, "NOT_FOUND"),
        Code::AlreadyExists => (StatusCode::CONFLICT, "ALREADY_EXISTS"),
        Code::Aborted => (StatusCode::CONFLICT, "ABORTED"),
        Code::Unimplemented => (StatusCode::NOT_IMPLEMENTED, "UNIMPLEMENTED"),
        Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE"),
        Code::ResourceExhausted => (StatusCode::INSUFFICIENT_STORAGE, "RESOURCE_EXHAUSTED"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL"),
    };
    let body = serde_json::json!({
        "code": code,
        "reason": error.reason.as_str_name().trim_start_matches("ERROR_REASON_"),
        "message": error.message,
        "facts": error.facts,
    });
    reply(status, JSON, format!("{body}\n"))
}
