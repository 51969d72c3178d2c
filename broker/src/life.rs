//! The life of a node's process: lock the folder, found or join a cluster, serve, and stop.
//!
//! Each phase has a runtime of its own, and dropping that ends all that the phase began. The
//! sockets outlive the phases, so a caller that comes in between is only delayed.

use std::{fs, net::TcpListener, sync::Arc, time::Duration};

use sillage_core::Folder;
use sillage_storage::{Dir, Error, disk::OsDisk, store::OsEngines};
use tokio::sync::watch;
use tonic::transport::{Server, server::TcpIncoming};

use crate::{
    Config, Failure, founding,
    node::{self, Node, Profile},
    peer, service,
};

/// How long calls may take to finish when the node stops.
const DRAIN: Duration = Duration::from_secs(1);

/// Becomes true when the node is asked to stop.
pub type Stop = watch::Receiver<bool>;

pub struct Sockets {
    api: TcpListener,
    peers: TcpListener,
}

/// Runs a node until it is asked to stop, or fails.
pub fn run(config: &Config, stop: &Stop) -> Result<(), Failure> {
    let name = config.new_name();
    fs::create_dir_all(&config.data).map_err(Error::io(&config.data))?;
    let dir = Dir::new(Arc::new(OsDisk), &config.data);
    let name = if Folder::exists(&dir)? { "" } else { check_empty(&dir).and(name)? };
    let _lock = lock(config)?;
    let sockets = Sockets {
        api: bind(&config.listen, "--listen")?,
        peers: bind(&config.peer_listen, "--peer-listen")?,
    };
    let mut folder = Folder::open(dir, Arc::new(OsEngines), fastrand::u64(1..), name)?;
    let identity = folder.identity().clone();
    if config.name.as_ref().is_some_and(|name| *name != identity.name) {
        let (path, name) = (config.data.display(), &identity.name);
        return Err(Failure::Usage(format!(
            "{path} is the data folder of node {name}; pass that --name, or another --data"
        )));
    }
    let bound = |socket: &TcpListener| socket.local_addr().map_err(Failure::internal);
    let profile = Profile {
        id: identity.id,
        api_address: bound(&sockets.api)?.to_string(),
        peer_address: config.advertised(
            &identity.name,
            bound(&sockets.peers)?,
            folder.members()?.as_ref(),
        )?,
        name: identity.name,
    };
    tracing::info!(name = %profile.name, listen = %profile.api_address, peers = %profile.peer_address, "starting");

    if !folder.has_data() {
        let Some((members, history)) =
            phase(founding::find_cluster(config, &profile, &sockets, stop.clone()))?
        else {
            return Ok(());
        };
        folder.format(members, history)?;
    }
    serve(config, profile, &mut folder, &sockets, stop)
}

/// A node removes what it does not know from parts of its folder, so it takes none that is in use.
fn check_empty(dir: &Dir) -> Result<(), Failure> {
    let is_harmless = |name: &String| {
        ["lock", "lost+found", "identity.new"].contains(&&**name) || name.starts_with('.')
    };
    match dir.list()?.into_iter().find(|name| !is_harmless(name)) {
        None => Ok(()),
        Some(name) => Err(Failure::Usage(format!(
            "{} holds {name:?}, and is no node's data folder; give --data an empty or new folder",
            dir.path().display()
        ))),
    }
}

fn lock(config: &Config) -> Result<fs::File, Failure> {
    let path = config.data.join("lock");
    let file = fs::File::create(&path).map_err(Error::io(&path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(fs::TryLockError::WouldBlock) => Err(Failure::FolderInUse(config.data.clone())),
        Err(fs::TryLockError::Error(cause)) => Err(Error::io(&path)(cause).into()),
    }
}

fn bind(address: &str, flag: &'static str) -> Result<TcpListener, Failure> {
    let socket =
        TcpListener::bind(address).and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
    socket.map_err(|cause| Failure::Listen { address: address.into(), flag, cause })
}

impl Sockets {
    /// The connections of callers, and of peers.
    pub fn incoming(&self) -> Result<[TcpIncoming; 2], Failure> {
        let incoming = |socket: &TcpListener| {
            let socket = socket.try_clone().and_then(tokio::net::TcpListener::from_std);
            Ok::<_, Failure>(
                TcpIncoming::from(socket.map_err(Failure::internal)?).with_nodelay(Some(true)),
            )
        };
        Ok([incoming(&self.api)?, incoming(&self.peers)?])
    }
}

/// A server with the HTTP/2 settings of both ports.
pub fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(Some(2 << 20))
        .initial_connection_window_size(Some(16 << 20))
        .max_frame_size(Some(256 << 10))
        .max_concurrent_streams(Some(4096))
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        .http2_keepalive_timeout(Some(Duration::from_secs(60)))
}

fn phase<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.enable_all().max_blocking_threads(64).build().map_err(Failure::internal)?.block_on(work)
}

fn serve(
    config: &Config,
    profile: Profile,
    folder: &mut Folder,
    sockets: &Sockets,
    stop: &Stop,
) -> Result<(), Failure> {
    let parts = folder.start(&config.settings, fastrand::u64(..))?;
    let mut threads = None;
    let served = phase(async {
        let (node, started, mut failures) = Node::start(config, profile, parts)?;
        threads = Some(started);
        let [callers, peers] = sockets.incoming()?;
        let api = tokio::spawn(service::serve(node.clone(), callers));
        tokio::spawn(peer::server::serve(node.clone(), peers));
        tokio::spawn(node::chores::run(node.clone(), config.clone()));

        let mut stop = stop.clone();
        tokio::select! {
            Some(failure) = failures.recv() => return Err(failure),
            _ = stop.wait_for(|&stop| stop) => tracing::info!("stopping"),
        }
        node.retire().await;
        let _ = tokio::time::timeout(DRAIN, api).await;
        Ok(())
    });
    // After a failure nothing more is written: it could hide what went wrong.
    served.and_then(|()| threads.map_or(Ok(()), node::Threads::finish))
}
