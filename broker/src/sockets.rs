//! Opens a node's ports: the API, SQL, Kafka's, and the one for peers.
//!
//! Unless the node is configured as insecure, no port listens beyond loopback without TLS, and none
//! but the peers' does until "admin" has a secret.

use std::{net::TcpListener, sync::Arc};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    Config, Failure,
    net::{self, Incoming, Port, Tls},
};

/// Many nodes on one machine need no port each, unless they are to speak SQL.
const SQL_ADDRESS: &str = "127.0.0.1:7432";
const PEER_CONNECTIONS: usize = 1024;

pub struct Sockets {
    pub api: TcpListener,
    pub peers: TcpListener,
    pub sql: Option<TcpListener>,
    pub kafka: Option<TcpListener>,
    pub tls: Arc<Tls>,
    max_connections: usize,
}

fn bind(address: &str, flag: &'static str) -> Result<TcpListener, Failure> {
    let socket =
        TcpListener::bind(address).and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
    socket.map_err(|cause| Failure::Listen { address: address.into(), flag, cause })
}

fn is_exposed(socket: &TcpListener) -> bool {
    !socket.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback())
}

impl Sockets {
    /// `is_new` says that the node has no data, and so no stored secret.
    pub fn open(config: &Config, is_new: bool) -> Result<Sockets, Failure> {
        // The usual soft limit is 1,024, which connections would take from the data's files.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let taken = |_: &_| {
            tracing::warn!(
                "{SQL_ADDRESS} is taken, so PostgreSQL's protocol is off; choose a port with --sql-listen"
            )
        };
        let sockets = Sockets {
            api: bind(&config.listen, "--listen")?,
            peers: bind(&config.peer_listen, "--peer-listen")?,
            sql: match config.sql_listen.as_deref() {
                Some("off") => None,
                Some(address) => Some(bind(address, "--sql-listen")?),
                None => bind(SQL_ADDRESS, "--sql-listen").inspect_err(taken).ok(),
            },
            kafka: config
                .kafka_listen
                .as_deref()
                .filter(|own| *own != "off")
                .map(|own| bind(own, "--kafka-listen"))
                .transpose()?,
            tls: Arc::new(Tls::open(config.tls.clone(), config.insecure)?),
            max_connections: config.max_connections,
        };
        let lacks_tls = (sockets.has_far_callers() && config.tls.identity.is_none())
            || (is_exposed(&sockets.peers) && config.tls.peer_identity.is_none());
        let founds = is_new && config.join.is_empty() && !config.standby;
        let lacks_secret = sockets.has_far_callers() && founds && config.admin_password.is_none();
        if (lacks_tls || lacks_secret) && !config.insecure {
            return Err(Failure::Exposed { lacks_tls, lacks_secret });
        }
        match &sockets.tls.current().peer_problem {
            Some(problem) if config.is_alone() => tracing::warn!("{problem}"),
            Some(problem) => return Err(Failure::Usage(problem.clone())),
            None => {}
        }
        Ok(sockets)
    }

    /// Whether callers on other machines can reach the node.
    pub fn has_far_callers(&self) -> bool {
        [&self.api].into_iter().chain(&self.sql).chain(&self.kafka).any(is_exposed)
    }

    pub fn callers(&self) -> Result<Incoming, Failure> {
        net::accept(&self.api, Port::Api, self.tls.clone(), self.max_connections)
    }

    pub fn kafka_clients(&self) -> Result<Option<Incoming>, Failure> {
        let accept =
            |socket| net::accept(socket, Port::Kafka, self.tls.clone(), self.max_connections);
        self.kafka.as_ref().map(accept).transpose()
    }

    pub fn peers(&self) -> Result<Incoming, Failure> {
        net::accept(&self.peers, Port::Peer, self.tls.clone(), PEER_CONNECTIONS)
    }
}
