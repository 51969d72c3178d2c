//! Accepts connections, and runs each in its own task from login to close.
//!
//! No task outlives [`serve`]. A task drops its session before it tells the client why it is
//! closing, so a client that does not read cannot keep a transaction open past shutdown.

use std::{net::IpAddr, pin::pin, sync::Arc, time::Duration};

use sillage_proto::{Error, Reason};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Backend,
    cancel::Cancelers,
    connection::Connection,
    error::coded,
    limits::{CONNECTIONS, LOGIN_TIME},
    login::log_in,
    wire::{Disconnect, Wire},
};

/// A failed accept, as when descriptors run out, would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// TCP keepalive frees the session of a client whose machine has vanished.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Serves PostgreSQL clients until `stop` resolves, and then ends their sessions.
pub async fn serve(
    listener: TcpListener,
    backend: Arc<dyn Backend>,
    stop: impl Future<Output = ()> + Send,
) {
    let mut stop = pin!(stop);
    let (stopping, stopped) = watch::channel(());
    let cancelers = Arc::new(Cancelers::default());
    let mut tasks = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            biased;
            () = &mut stop => break,
            Some(_) = tasks.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((socket, _)) if tasks.len() >= CONNECTIONS => {
                let message = format!("this node has {CONNECTIONS} connections; close some");
                Wire::reject(socket, &coded("53300", message));
            }
            Ok((socket, from)) => {
                let wire = prepare(socket, from.ip());
                tasks.spawn(handle(wire, backend.clone(), cancelers.clone(), stopped.clone()));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a SQL connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop((listener, stopping));
    while tasks.join_next().await.is_some() {}
}

fn prepare(socket: TcpStream, from: IpAddr) -> Wire {
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
    if let Err(error) =
        socket.set_nodelay(true).and(SockRef::from(&socket).set_tcp_keepalive(&keepalive))
    {
        tracing::debug!(%error, "cannot set the options of a SQL connection");
    }
    Wire::new(socket, from.to_canonical())
}

async fn handle(
    mut wire: Wire,
    backend: Arc<dyn Backend>,
    cancelers: Arc<Cancelers>,
    mut stopped: watch::Receiver<()>,
) {
    let end = tokio::select! {
        end = run_session(&mut wire, &*backend, &cancelers) => end,
        _ = stopped.changed() => {
            Err(coded("57P01", "the node is stopping; connect to another").into())
        }
    };
    if let Err(Disconnect::Fatal(error)) = end {
        tracing::debug!(%error, "closing a SQL connection");
        wire.close(&error).await;
    }
}

async fn run_session(
    wire: &mut Wire,
    backend: &dyn Backend,
    cancelers: &Cancelers,
) -> Result<(), Disconnect> {
    let late = |_| {
        let message = format!("the login took more than {} s", LOGIN_TIME.as_secs());
        Error::new(Reason::Canceled, message)
    };
    let login = timeout(LOGIN_TIME, log_in(wire, backend, cancelers)).await.map_err(late)?;
    let Some(session) = login? else { return Ok(()) };
    let key = cancelers.register(session.canceler())?;
    wire.send(key.message())?;
    Connection::new(wire, session).run().await
}
