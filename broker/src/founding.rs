//! Bootstrap: how a node with an empty data folder finds its cluster, or founds one.
//!
//! The node greets the peers that it knows of. If any of them belongs to a cluster, the node joins
//! that cluster. It founds a new one only if every named founder answers that it has no cluster,
//! and its own name sorts first among them. So a node whose disk was wiped can never start a second
//! cluster. Founders are voters from the start, under the ids in their greetings. Every other node
//! joins as a learner.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use sillage_client::{Client, Reason};
use sillage_core::replication::{Member, MemberChange, MemberEdit, Members, Seat};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Request, Response, Status, Streaming};

use crate::{
    Config, Failure, Stop,
    node::Profile,
    peer::{
        Peers,
        wire::{
            self, Ask, Greeting,
            peer_server::{Peer, PeerServer},
        },
    },
    sockets::Sockets,
    web,
};

const POLL: Duration = Duration::from_millis(100);
const LISTEN: Duration = Duration::from_millis(700);
const REMIND: Duration = Duration::from_secs(5);

/// The members and the history to start from. `None` if the node was stopped first.
pub async fn find_cluster(
    config: &Config,
    own: &Profile,
    sockets: &Sockets,
    mut stop: Stop,
) -> Result<Option<(Members, u64)>, Failure> {
    let mut founders: Vec<_> =
        config.initial_cluster.iter().map(|founder| founder.name.clone()).collect();
    founders.sort();
    let seeds = config.initial_cluster.iter().filter(|founder| founder.name != own.name);
    let newcomer = Arc::new(Newcomer {
        greeting: Greeting {
            id: own.id,
            name: own.name.clone(),
            founders,
            level: sillage_log::LEVEL,
            ..Greeting::default()
        },
        callers: Mutex::default(),
        seeds: Mutex::new(seeds.map(|founder| founder.address.clone()).collect()),
    });
    let (callers, peers) = (sockets.callers()?, sockets.peers()?);
    crate::task::spawn(web::serve_while_joining(callers));
    let service = tower::util::BoxCloneService::new(PeerServer::from_arc(newcomer.clone()));
    crate::task::spawn(crate::net::serve(service, peers, false, Box::pin(std::future::pending())));

    if config.initial_cluster.len() < 2 && config.join.is_empty() && !config.standby {
        // A lone node may have grown into a cluster before it lost its disk. Its peers then call.
        sleep(LISTEN).await;
    }
    let (peers, mut remind_at) = (Peers::new(sockets.tls.clone()), Instant::now() + REMIND / 5);
    loop {
        let waiting_for = tokio::select! {
            _ = stop.wait_for(|&stop| stop) => return Ok(None),
            tried = newcomer.try_once(config, own, &peers) => match tried? {
                Ok(found) => return Ok(Some(found)),
                Err(waiting_for) => waiting_for,
            },
        };
        if Instant::now() >= remind_at {
            tracing::info!("waiting for {waiting_for}");
            remind_at = Instant::now() + REMIND;
        }
        sleep(POLL).await;
    }
}

struct Newcomer {
    greeting: Greeting,
    /// The peer addresses that it knows of.
    seeds: Mutex<BTreeSet<String>>,
    /// Those of nodes that have called its address, but under another id.
    callers: Mutex<BTreeSet<String>>,
}

impl Newcomer {
    /// The inner error says what it is waiting for.
    async fn try_once(
        &self,
        config: &Config,
        own: &Profile,
        peers: &Peers,
    ) -> Result<Result<(Members, u64), String>, Failure> {
        let mut silence = String::new();
        for endpoint in &config.join {
            let addresses = peer_addresses(endpoint, config).await?.unwrap_or_else(|cause| {
                silence = cause;
                Vec::new()
            });
            self.seeds
                .lock()
                .extend(addresses.into_iter().filter(|address| *address != own.peer_address));
        }
        let callers = std::mem::take(&mut *self.callers.lock());
        for address in callers {
            let members = peers.hello(&address).await.ok().and_then(|greeting| greeting.members);
            if members.is_some_and(|members| members.named(&own.name).is_some()) {
                self.seeds.lock().insert(address);
            }
        }
        let seeds = self.seeds.lock().clone();
        let greetings = join_all(seeds.iter().map(|address| peers.hello(address))).await;
        let answered: Vec<_> = seeds
            .iter()
            .zip(greetings)
            .filter_map(|(address, greeting)| Some((address, greeting.ok()?)))
            .collect();

        let clusters = answered.iter().filter_map(|(address, greeting)| {
            Some((*address, greeting, greeting.members.as_ref()?))
        });
        if let Some((address, greeting, members)) =
            clusters.clone().max_by_key(|(_, greeting, members)| (members.index, greeting.leads))
        {
            if let Some((other, ..)) =
                clusters.clone().find(|(.., theirs)| theirs.cluster != members.cluster)
            {
                return Err(Failure::Join(format!(
                    "{address} and {other} are in different clusters; name the nodes of one"
                )));
            }
            if members.get(own.id).is_some() {
                tracing::info!("joined cluster {:016x}", members.cluster);
                return Ok(Ok((members.clone(), greeting.history)));
            }
            if config.standby {
                return Ok(Err("`sillage member add`".into()));
            }
            let seat = if config.replica { Seat::Replica } else { Seat::Learner };
            let ask = Ask::ChangeMembers(MemberChange {
                edit: Some(MemberEdit::Add(own.as_member(seat))),
            });
            return match peers.call(address, members.cluster, greeting.id, ask).await {
                Err(error) if !error.is_retryable() => Err(Failure::Join(error.message)),
                Err(error) => Ok(Err(format!("the cluster to add this node: {error}"))),
                Ok(_) => Ok(Err("the cluster to add this node".into())),
            };
        }
        if config.standby {
            return Ok(Err(format!("`sillage member add {}`", own.peer_address)));
        }
        if !config.join.is_empty() {
            return Ok(Err(format!("a node at {} to answer{silence}", config.join.join(" or "))));
        }
        if let Some(stray) = seeds
            .iter()
            .find(|seed| config.initial_cluster.iter().all(|founder| founder.address != **seed))
        {
            return Ok(Err(format!("{stray}, whose cluster has a member of this name, to answer")));
        }
        self.found(config, own, &answered)
    }

    fn found(
        &self,
        config: &Config,
        own: &Profile,
        answered: &[(&String, Greeting)],
    ) -> Result<Result<(Members, u64), String>, Failure> {
        let mut list = vec![own.as_member(Seat::Voter)];
        for founder in config.initial_cluster.iter().filter(|founder| founder.name != own.name) {
            let (name, address) = (founder.name.clone(), founder.address.clone());
            let Some((_, greeting)) = answered.iter().find(|(other, _)| **other == address) else {
                return Ok(Err(format!("{name} to answer at {address}")));
            };
            if greeting.name != name {
                let theirs = &greeting.name;
                return Err(Failure::Usage(format!(
                    "the node at {address} is named {theirs}, not {name}; correct --initial-cluster"
                )));
            }
            if greeting.founders != self.greeting.founders || !greeting.founders.contains(&own.name)
            {
                return Ok(Err(format!(
                    "{name} and this node to have one --initial-cluster that names both"
                )));
            }
            list.push(Member { id: greeting.id, name, address, seat: Seat::Voter.into() });
        }
        list.sort_by(|a, b| a.name.cmp(&b.name));
        if list[0].id != own.id {
            return Ok(Err(format!("{} to found the cluster", list[0].name)));
        }
        let cluster = fastrand::u64(1..);
        tracing::info!("founded cluster {cluster:016x}");
        Ok(Ok((Members { cluster, index: 0, list }, cluster)))
    }
}

/// The peer addresses of the cluster that takes calls at `endpoint`. The inner error is what to add
/// to "it does not answer".
async fn peer_addresses(
    endpoint: &str,
    config: &Config,
) -> Result<Result<Vec<String>, String>, Failure> {
    let mut client = Client::builder([endpoint]).retry_for(Duration::ZERO);
    if let Some((cert, key)) = &config.tls.identity {
        client = client.tls_identity(cert, key);
        client = config.tls.ca.iter().fold(client, |client, ca| client.tls_ca(ca));
    }
    client = match (&config.join_token, &config.join_password, &config.admin_password) {
        (Some(token), ..) => client.token(token),
        (_, Some((user, password)), _) => client.password(user, password),
        (.., Some(password)) => client.password("admin", password),
        _ => client,
    };
    let client = client.build().map_err(|error| Failure::Usage(error.message))?;
    let Ok(status) = timeout(REMIND, client.status()).await else { return Ok(Err(String::new())) };
    match status {
        Ok(status) => Ok(Ok(status.nodes.into_iter().map(|node| node.peer_address).collect())),
        Err(error) if error.reason == Reason::Unauthenticated => Err(Failure::Usage(format!(
            "the cluster at {endpoint} says: {error}. To join, give this node certificates if that \
             has them, and set SILLAGE_TOKEN or SILLAGE_PASSWORD"
        ))),
        Err(error) if error.reason == Reason::Unspecified => Err(Failure::Usage(format!(
            "{endpoint} does not serve Sillage's API; give --join a member's --listen address, not its peer address"
        ))),
        Err(error) if error.message.contains("invalid peer certificate") => {
            Err(Failure::Join(error.message))
        }
        Err(error) if config.tls.identity.is_some() => Ok(Err(format!(" ({error})"))),
        Err(_) => Ok(Err(String::new())),
    }
}

fn not_yet() -> Status {
    sillage_proto::Error::new(
        sillage_proto::Reason::Unavailable,
        "the node has not joined a cluster yet",
    )
    .into()
}

#[tonic::async_trait]
impl Peer for Newcomer {
    async fn hello(&self, _: Request<wire::Nothing>) -> Result<Response<Greeting>, Status> {
        Ok(Response::new(self.greeting.clone()))
    }

    /// A leader that calls this node by its id has added it.
    async fn raft(
        &self,
        request: Request<Streaming<wire::Envelope>>,
    ) -> Result<Response<wire::Nothing>, Status> {
        let opening = request.into_inner().message().await?.and_then(|envelope| envelope.opening);
        if let Some(opening) = opening {
            let known = if opening.to == self.greeting.id { &self.seeds } else { &self.callers };
            known.lock().insert(opening.from_address);
        }
        Err(not_yet())
    }

    type ImageStream = futures_util::stream::Empty<Result<wire::Reply, Status>>;

    async fn raft_snapshot(
        &self,
        _: Request<wire::Call>,
    ) -> Result<Response<Self::ImageStream>, Status> {
        Err(not_yet())
    }

    async fn call(&self, _: Request<wire::Call>) -> Result<Response<wire::Reply>, Status> {
        Err(not_yet())
    }
}
