//! Finds the addresses of a host, and opens a socket that notices when its peer is dead.

use std::{io, time::Duration};

use sillage_connector::retry;
use sillage_proto::Result;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream, lookup_host},
    time::timeout,
};

use super::{
    error::unreachable,
    parameters::{Host, Place, Probes, Server},
};

/// For a lookup or a TCP handshake, unless the URL has `connect_timeout`.
const REACH: Duration = Duration::from_secs(10);

pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

async fn reach<T>(server: &Server, work: impl Future<Output = io::Result<T>>) -> Result<T> {
    let done = timeout(server.connect_timeout.unwrap_or(REACH), work).await;
    done.map_err(|_| unreachable("it does not answer"))?.map_err(unreachable)
}

pub async fn places(server: &Server, host: &Host) -> Result<Vec<Place>> {
    if let Some(place) = &host.place {
        return Ok(vec![place.clone()]);
    }
    Ok(reach(server, lookup_host((&*host.name, host.port))).await?.map(Place::Tcp).collect())
}

pub async fn open(server: &Server, place: &Place) -> Result<Box<dyn Socket>> {
    match place {
        Place::Tcp(address) => {
            let socket = reach(server, TcpStream::connect(address)).await?;
            watch(&socket, &server.probes).map_err(|cause| {
                retry(format!(
                    "the system refuses the socket's settings ({cause}); check the URL's keepalives \
                     options"
                ))
            })?;
            Ok(Box::new(socket))
        }
        Place::Unix(path) => {
            let path = path.strip_prefix('@').map_or(path.clone(), |name| format!("\0{name}"));
            Ok(Box::new(reach(server, UnixStream::connect(path)).await?))
        }
    }
}

fn watch(socket: &TcpStream, probes: &Probes) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let socket = SockRef::from(socket);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(probes.user_timeout))?;
    if !probes.keeps_alive {
        return Ok(());
    }
    let mut keepalive = TcpKeepalive::new();
    if !probes.idle.is_zero() {
        keepalive = keepalive.with_time(probes.idle);
    }
    if !probes.interval.is_zero() {
        keepalive = keepalive.with_interval(probes.interval);
    }
    if probes.count > 0 {
        keepalive = keepalive.with_retries(probes.count);
    }
    socket.set_tcp_keepalive(&keepalive)
}
