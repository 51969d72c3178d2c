//! Serves one connection: reads a request, answers it, and so on, as Kafka's brokers do.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use sillage_proto::{Error, Reason, Result};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    time::timeout,
};

use crate::{
    api::{self, Api, Call, Server},
    code::{self, Code},
    host::{Gate, User},
    login::{self, Exchange, Step},
    wire::{Reader, Writer},
};

/// The largest request, before a login and after. Assigning a hundred thousand partitions takes a megabyte.
const REQUEST_BYTES: [usize; 2] = [16 << 10, 4 << 20];
/// How many times its size a request can take in memory, with its answer.
const COPIES: usize = 8;
/// How long the rest of a request, or the client's taking of a response, may take.
const PATIENCE: Duration = Duration::from_secs(60);

enum State {
    New,
    /// `is_bare` says that its messages come with no header, as after a handshake of version 0.
    LoggingIn {
        exchange: Exchange,
        is_bare: bool,
    },
    Open(User),
    /// It ends after the next response.
    Refused(Error),
}

/// Serves a client until it leaves, or is refused. The error says why it was.
pub async fn serve(
    server: Arc<Server>,
    socket: impl AsyncRead + AsyncWrite + Unpin,
    gate: &dyn Gate,
) -> Result<()> {
    let (mut socket, mut state) = (BufReader::new(socket), State::New);
    while let Ok(length) = socket.read_u32().await {
        let most = REQUEST_BYTES[usize::from(matches!(state, State::Open(_)))];
        if length as usize > most {
            return Err(Error::limit(
                most,
                format!(
                    "a request has {length} bytes, which is over {most}; check that the client is Kafka's"
                ),
            ));
        }
        let lease = server.host.lease(COPIES * length as usize).await?;
        let mut request = vec![0; length as usize];
        let Ok(Ok(_)) = timeout(PATIENCE, socket.read_exact(&mut request)).await else { break };
        let (response, _lease) = match state {
            State::LoggingIn { exchange, is_bare: true } => {
                let (answer, step) = exchange.step(gate, &request).await?;
                state = State::after(step, true);
                ([&(answer.len() as u32).to_be_bytes(), answer.as_bytes()].concat(), lease)
            }
            _ => {
                let mut reader = Reader::new(Bytes::from(request));
                let (key, version, correlation) = (reader.i16()?, reader.i16()?, reader.i32()?);
                let (client, mut out) = (reader.string()?, Writer::new(correlation, version));
                reader.version = version;
                let mut lease = lease;
                match Api::find(key, version)? {
                    Api::ApiVersions => api::versions(&mut out),
                    Api::SaslHandshake => state = handshake(state, gate, &mut reader, &mut out)?,
                    Api::SaslAuthenticate => {
                        state = authenticate(state, gate, &mut reader, &mut out).await?
                    }
                    api => {
                        if let State::New = state {
                            state = State::Open(gate.log_in(None).await?);
                        }
                        let State::Open(user) = &state else { return Err(out_of_turn()) };
                        let call =
                            Call { server: &server, user, client, address: gate.address(), lease };
                        (out, lease) = api::answer(api, call, &mut reader, out).await?;
                    }
                }
                (out.finish(), lease)
            }
        };
        let send = async { socket.write_all(&response).await.and(socket.flush().await) };
        let Ok(Ok(())) = timeout(PATIENCE, send).await else { break };
        if let State::Refused(error) = state {
            return Err(error);
        }
    }
    Ok(())
}

impl State {
    fn after(step: Step, is_bare: bool) -> State {
        match step {
            Step::More(exchange) => State::LoggingIn { exchange, is_bare },
            Step::Done(user) => State::Open(user),
        }
    }
}

fn out_of_turn() -> Error {
    Error::new(
        Reason::Unauthenticated,
        "a request is out of turn in the login; check sasl.mechanism",
    )
}

fn handshake(
    state: State,
    gate: &dyn Gate,
    request: &mut Reader,
    out: &mut Writer,
) -> Result<State> {
    let (State::New, mechanism) = (state, request.string()?) else { return Err(out_of_turn()) };
    let (exchange, offered) = (Exchange::begin(gate, &mechanism), login::mechanisms(gate));
    out.i16(if exchange.is_some() { code::NONE } else { code::UNSUPPORTED_SASL_MECHANISM });
    out.array(offered, |out, name| out.string(name));
    let other = || {
        Error::new(
            Reason::Unauthenticated,
            format!("the SASL mechanism is not offered; use {}", offered.join(" or ")),
        )
    };
    Ok(exchange.map_or_else(
        || State::Refused(other()),
        |exchange| State::LoggingIn { exchange, is_bare: request.version == 0 },
    ))
}

async fn authenticate(
    state: State,
    gate: &dyn Gate,
    request: &mut Reader,
    out: &mut Writer,
) -> Result<State> {
    let State::LoggingIn { exchange, .. } = state else { return Err(out_of_turn()) };
    let (code, answer, state): (Code, _, _) = match exchange.step(gate, &request.bytes()?).await {
        Ok((answer, step)) => (code::NONE, answer, State::after(step, false)),
        // A client takes a failed login for final, and a lost connection not.
        Err(error) if error.is_retryable() => return Err(error),
        Err(error) => (code::SASL_AUTHENTICATION_FAILED, String::new(), State::Refused(error)),
    };
    let message = if let State::Refused(error) = &state { Some(&*error.message) } else { None };
    out.i16(code).nullable_string(message).bytes(answer.as_bytes()).since(1, |out| out.i64(0));
    Ok(state)
}
