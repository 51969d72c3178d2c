//! The client side of the peers' service: greetings, forwarded calls, and Raft messages.
//!
//! Raft messages have their own connection to each peer, so no large call delays a heartbeat. The
//! server side is [`service::peer`](crate::service::peer).

mod link;
pub mod wire;

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use hyper_util::rt::TokioIo;
pub use link::Link;
use parking_lot::Mutex;
use sillage_core::replication::NodeId;
use sillage_proto::{Error, Reason, Result, limits};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::transport::{Channel, Endpoint};
use wire::{Ask, Call, Greeting, Nothing, peer_client::PeerClient};

use crate::net::Tls;

/// The largest message between peers: a forwarded request or a page, and its wrapping.
pub const MESSAGE_BYTES: usize = limits::RESPONSE_BYTES;
const GREETING_TIMEOUT: Duration = Duration::from_secs(1);

/// A connection that is made when it is first used, and again when it has broken. The name is
/// looked up anew each time, and the certificates are those of that time.
fn client(address: &str, tls: &Arc<Tls>) -> Result<PeerClient<Channel>> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .map_err(|error| Error::invalid(error.to_string()))?
        .connect_timeout(Duration::from_secs(1))
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(Duration::from_secs(3))
        .initial_stream_window_size(2 << 20)
        .initial_connection_window_size(16 << 20);
    let (address, tls) = (address.to_owned(), tls.clone());
    let channel = match tls.current().to_peers {
        None if tls.is_insecure => endpoint.connect_lazy(),
        None => endpoint
            .connect_with_connector_lazy(tower::service_fn(move |_| dial_own(address.clone()))),
        Some(_) => endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            dial(address.clone(), tls.clone())
        })),
    };
    Ok(PeerClient::new(channel).max_decoding_message_size(MESSAGE_BYTES))
}

/// While a member is down, another user could listen in its place.
async fn dial_own(address: String) -> io::Result<TokioIo<TcpStream>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    crate::net::owner::check_listener(&socket).map(|()| TokioIo::new(socket))
}

async fn dial(address: String, tls: Arc<Tls>) -> io::Result<TokioIo<TlsStream<TcpStream>>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let config = tls.current().to_peers.clone().ok_or(io::ErrorKind::NotFound)?;
    Ok(TokioIo::new(TlsConnector::from(config).connect(tls.peer_name.clone(), socket).await?))
}

/// Calls peers.
pub struct Peers {
    tls: Arc<Tls>,
    /// By address.
    clients: Mutex<BTreeMap<String, PeerClient<Channel>>>,
    /// Where each node last said that it is. That is newer than any list of members.
    pub heard_at: Mutex<BTreeMap<NodeId, String>>,
    /// The level of the log's format that each last said that it reads.
    pub levels: Mutex<BTreeMap<NodeId, u32>>,
}

impl Peers {
    pub fn new(tls: Arc<Tls>) -> Peers {
        Peers {
            tls,
            clients: Mutex::default(),
            heard_at: Mutex::default(),
            levels: Mutex::default(),
        }
    }

    pub fn client(&self, address: &str) -> Result<PeerClient<Channel>> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(address) {
            return Ok(client.clone());
        }
        if clients.len() > 4 * limits::MEMBERS {
            clients.clear();
        }
        Ok(clients.entry(address.to_owned()).or_insert(client(address, &self.tls)?).clone())
    }

    pub async fn hello(&self, address: &str) -> Result<Greeting> {
        let silent =
            |_| Error::new(Reason::Unavailable, format!("{address} did not answer in time"));
        let greeting =
            tokio::time::timeout(GREETING_TIMEOUT, self.client(address)?.hello(Nothing {})).await;
        Ok(greeting.map_err(silent)??.into_inner())
    }

    pub async fn call(&self, address: &str, cluster: u64, to: NodeId, ask: Ask) -> Result<Bytes> {
        let reply = self.client(address)?.call(Call { cluster, to, ask: Some(ask), from: 0 }).await;
        reply.map(|reply| reply.into_inner().answer).map_err(|status| match Error::from(status) {
            // Whatever else went wrong on the way, the call may have arrived.
            error if error.reason == Reason::Unspecified => {
                Error::new(Reason::Unavailable, error.message)
            }
            error => error,
        })
    }
}

/// Reads a peer's message.
pub fn decode<M: prost::Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes)
        .map_err(|error| Error::new(Reason::Internal, format!("a peer sent nonsense: {error}")))
}
