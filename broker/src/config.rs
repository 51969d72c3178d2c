//! A node's configuration, as the command line and the settings file give it.

use std::{net::SocketAddr, path::PathBuf, str::FromStr, time::Duration};

use sillage_core::{Settings, replication::Members};
use sillage_proto::{excerpt, name};

use crate::{Failure, TlsFiles};

/// Becomes true when the node is asked to stop.
pub type Stop = tokio::sync::watch::Receiver<bool>;

/// The name of a node that was given none.
pub const DEFAULT_NAME: &str = "n1";

/// The settings of one node.
#[derive(Clone)]
pub struct Config {
    /// Its data folder, which is made if it is missing.
    pub data: PathBuf,
    /// Its name. A data folder keeps the one that it was made with.
    pub name: Option<String>,
    /// Where it takes calls, as host:port.
    pub listen: String,
    /// Where it listens for its peers.
    pub peer_listen: String,
    /// Where it speaks PostgreSQL's protocol, or "off". `None` is the usual port, if that is free.
    pub sql_listen: Option<String>,
    /// Where it speaks Kafka's protocol, if it does.
    pub kafka_listen: Option<String>,
    /// Where Kafka's clients reach it, if not there.
    pub kafka_address: Option<String>,
    /// Whether it may listen beyond loopback with no TLS, and with no secret for "admin".
    pub insecure: bool,
    /// Its certificates.
    pub tls: TlsFiles,
    /// The password that "admin" gets if it has no secret.
    pub admin_password: Option<String>,
    /// The names under which a browser may reach it without TLS, beside localhost and addresses.
    pub allowed_hosts: Vec<String>,
    /// The most connections to its API port, and to its Kafka port.
    pub max_connections: usize,
    /// Where its peers reach it, if not there.
    pub peer_address: Option<String>,
    /// The nodes that found a cluster, unless one of them has one.
    pub initial_cluster: Vec<Founder>,
    /// The endpoints of a cluster to join.
    pub join: Vec<String>,
    /// What it logs in with there, to ask where the members are.
    pub join_token: Option<String>,
    /// Or else this user and password.
    pub join_password: Option<(String, String)>,
    /// Whether it waits to be added to a cluster.
    pub standby: bool,
    /// Whether it joins as a member that never votes.
    pub replica: bool,
    /// The least time without a leader before it calls an election.
    pub election_timeout: Duration,
    /// Other directories for change tables.
    pub filegroups: Vec<Filegroup>,
    /// How much of each disk it keeps back, for when that is full.
    pub disk_reserve: u64,
    /// The memory that it may use in all.
    pub memory: u64,
    /// How often it compares the replicas while it leads. Zero is never.
    pub compare_every: Duration,
    /// The sizes of its core.
    pub settings: Settings,
}

/// One of the nodes that found a cluster.
#[derive(Clone, PartialEq)]
pub struct Founder {
    /// Its name.
    pub name: String,
    /// Where its peers reach it.
    pub address: String,
}

impl FromStr for Founder {
    type Err = String;

    fn from_str(text: &str) -> Result<Founder, String> {
        let (name, address) = text.split_once('=').ok_or("write each node as NAME=HOST:PORT")?;
        let (name, address) = (name.trim(), address.trim().trim_start_matches("http://"));
        check_name(name).and_then(|()| check_address(address))?;
        Ok(Founder { name: name.into(), address: address.into() })
    }
}

/// A named directory for change tables.
#[derive(Clone)]
pub struct Filegroup {
    /// The name that instances choose it by.
    pub name: String,
    /// It must exist, so that a disk that is not mounted is noticed.
    pub path: PathBuf,
}

impl FromStr for Filegroup {
    type Err = String;

    fn from_str(text: &str) -> Result<Filegroup, String> {
        let (name, path) = text.split_once('=').ok_or("write a filegroup as NAME=DIR")?;
        check_name(name).map(|()| Filegroup { name: name.into(), path: path.into() })
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    if (1..=63).contains(&name.len()) && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(format!(
        "{} cannot be the name; use up to 63 letters, digits, dots, - and _",
        excerpt(name)
    ))
}

pub(crate) fn check_address(address: &str) -> Result<(), String> {
    match address.parse::<http::uri::Authority>() {
        Ok(authority) if authority.port().is_some() => Ok(()),
        _ => Err(format!(
            "{} is not an address; write HOST:PORT, such as 10.0.0.1:7401",
            excerpt(address)
        )),
    }
}

impl Config {
    /// Whether it is told of no other node.
    pub(crate) fn is_alone(&self) -> bool {
        self.initial_cluster.is_empty() && self.join.is_empty() && !self.standby
    }

    /// The name for a new data folder.
    pub(crate) fn new_name(&self) -> Result<&str, Failure> {
        let by_address =
            self.initial_cluster.iter().find(|founder| founder.address == self.peer_listen);

        let name = self.name.as_deref().or(by_address.map(|founder| &*founder.name));
        let name = name.or(self.is_alone().then_some(DEFAULT_NAME));
        let name = name
            .ok_or_else(|| Failure::Usage("a node of a cluster needs a name; add --name".into()))?;
        check_name(name).map_err(Failure::Usage)?;
        let founders = &self.initial_cluster;
        for (n, founder) in founders.iter().enumerate() {
            if founders[..n].iter().any(|other| {
                name::matches(&other.name, &founder.name) || other.address == founder.address
            }) {
                return Err(Failure::Usage(
                    "--initial-cluster has a name or an address twice; give each node its own"
                        .into(),
                ));
            }
        }
        if founders.len() > sillage_proto::limits::MEMBERS {
            return Err(Failure::Usage(
                "--initial-cluster names over 32 nodes; name three or five".into(),
            ));
        }
        Ok(name)
    }

    /// Where Kafka's clients reach the port that listens at `bound`. They go wherever a broker tells them to, so a
    /// port on all addresses needs a name: the node's own among its peers will do, unless that is loopback.
    pub(crate) fn advertised_to_kafka(
        &self,
        bound: SocketAddr,
        peer_address: &str,
    ) -> Result<String, Failure> {
        let is_loopback = peer_address.starts_with("localhost:")
            || peer_address.parse().is_ok_and(|own: SocketAddr| own.ip().is_loopback());
        let named = peer_address
            .rsplit_once(':')
            .filter(|_| !is_loopback)
            .map(|(host, _)| format!("{host}:{}", bound.port()));
        let own = if bound.ip().is_unspecified() { named } else { Some(bound.to_string()) };
        let address = self.kafka_address.clone().or(own).ok_or_else(|| {
            Failure::Usage(format!("Kafka's clients cannot reach a node at {bound}; say where they can with --kafka-address HOST:PORT"))
        })?;
        check_address(&address).map(|()| address).map_err(Failure::Usage)
    }

    /// Where peers reach the node `name`, which listens at `bound`.
    pub(crate) fn advertised(
        &self,
        name: &str,
        bound: SocketAddr,
        members: Option<&Members>,
    ) -> Result<String, Failure> {
        let founder = self.initial_cluster.iter().find(|founder| founder.name == name);
        let given = self.peer_address.clone().or(founder.map(|founder| founder.address.clone()));
        let own = (!bound.ip().is_unspecified()).then(|| bound.to_string());
        let stored = members.and_then(|members| Some(members.named(name)?.address.clone()));
        let address = given.or(own).or(stored).ok_or_else(|| {
            Failure::Usage(format!("peers cannot reach a node at {bound}; say where they can with --peer-address HOST:PORT"))
        })?;
        check_address(&address).map_err(Failure::Usage)?;
        Ok(address)
    }
}
