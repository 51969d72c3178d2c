//! The life cycle of a node's process: lock the data folder, found or join a cluster, serve, and
//! stop.
//!
//! Each phase has its own tokio runtimes, and dropping them cancels every task of that phase. A
//! node leaves the serving phase and enters it again to install a Raft snapshot, or to recover from
//! a full disk. The sockets outlive the phases, so a caller that connects in between is only
//! delayed.

use std::{
    net::TcpListener,
    sync::Arc,
    time::{Duration, Instant},
};

use sillage_core::{Folder, raft_snapshot::Received};
use sillage_storage::Error;
use tokio::runtime::Runtime;

use crate::{
    Config, Failure, Stop, data, founding,
    monitor::Monitor,
    node::{self, Profile, disk, raft_snapshots},
    reserve::Reserve,
    service::{self, Api},
    sockets::Sockets,
    task, web,
};

/// How often a node starts again for lack of disk, and within how long, before it gives up.
const RESTARTS: (usize, Duration) = (5, Duration::from_secs(60));
/// How long calls may take to finish when the node stops.
const DRAIN: Duration = Duration::from_secs(1);

/// Runs a node until it is asked to stop, or fails.
pub fn run(config: &Config, stop: &Stop) -> Result<(), Failure> {
    let sockets = |is_new| Sockets::open(config, is_new);
    let (_lock, mut folder, sockets) = data::open(
        (&config.data, crate::memory::store_bytes(config.memory)),
        config.new_name(),
        &config.filegroups,
        sockets,
    )?;
    let identity = folder.identity().clone();
    if config.name.as_ref().is_some_and(|name| *name != identity.name) {
        let (path, name) = (config.data.display(), &identity.name);
        return Err(Failure::Usage(format!(
            "{path} is the data folder of node {name}; pass that --name, or another --data"
        )));
    }
    let bound = |socket: &TcpListener| socket.local_addr().map_err(Failure::internal);
    let mut profile = Profile {
        kafka_address: String::new(),
        id: identity.id,
        api_address: bound(&sockets.api)?.to_string(),
        peer_address: config.advertised(
            &identity.name,
            bound(&sockets.peers)?,
            folder.members()?.as_ref(),
        )?,
        name: identity.name,
    };
    if let Some(socket) = &sockets.kafka {
        profile.kafka_address =
            config.advertised_to_kafka(bound(socket)?, &profile.peer_address)?;
    }
    sillage_storage::disk::time_syncs(|took| {
        crate::meters::METERS.fsync.observe(took.as_secs_f64())
    });
    tracing::info!(name = %profile.name, listen = %profile.api_address, peers = %profile.peer_address, "starting");

    if !folder.has_data() {
        let found = runtime("founding", 1)?.block_on(founding::find_cluster(
            config,
            &profile,
            &sockets,
            stop.clone(),
        ))?;
        let Some((members, history)) = found else { return Ok(()) };
        folder.format(members, history)?;
    }
    let (reserve, mut restarts) = (Arc::new(Reserve::new(config)), Vec::<Instant>::new());
    loop {
        reserve.check()?;
        let served = serve(config, &profile, &mut folder, &reserve, &sockets, stop).and_then(
            |raft_snapshot| match raft_snapshot {
                Some(raft_snapshot) => Ok(Some(folder.install(raft_snapshot, &config.settings)?)),
                None => Ok(None),
            },
        );
        restarts.retain(|restart| restart.elapsed() < RESTARTS.1);
        match served {
            Ok(None) => return Ok(()),
            Ok(Some(true)) => tracing::info!("going on from the copy"),
            Ok(Some(false)) => tracing::info!("the copy is not needed, as the log has caught up"),
            // A write that found no room has changed nothing that recovery cannot cope with.
            Err(Failure::Storage(fault @ Error::Io { .. }))
                if restarts.len() < RESTARTS.0 && (fault.is_disk_full() | reserve.check()?) =>
            {
                tracing::warn!("{fault}; recovering now, on the reserved space");
                reserve.give_up()?;
                folder.abandon_generation()?;
                restarts.push(Instant::now());
            }
            Err(failure) => return Err(failure),
        }
    }
}

fn runtime(name: &str, workers: usize) -> Result<Runtime, Failure> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .thread_name(name)
        .worker_threads(workers)
        .max_blocking_threads(64 + sillage_proto::limits::SESSIONS)
        .enable_all()
        .build()
        .map_err(Failure::internal)
}

/// Serves until the node is asked to stop, or until it has a Raft snapshot to go on from.
fn serve(
    config: &Config,
    profile: &Profile,
    folder: &mut Folder,
    reserve: &Arc<Reserve>,
    sockets: &Sockets,
    stop: &Stop,
) -> Result<Option<Received>, Failure> {
    // Raft's messages have a thread of their own, so that no call, however large, delays a heartbeat.
    // The core's threads need cores too.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // Jobs have their own too, so that a copy delays no call, and a source does not starve a sync.
    let workers = runtime("jobs", cores.div_ceil(2).max(2))?;
    let (runtime, links) = (runtime("calls", cores.div_ceil(2))?, runtime("peers", 1)?);
    let parts = folder.start(&config.settings, fastrand::u64(..))?;
    let (node, threads, mut failures) = links.block_on(async {
        node::threads::start(config, profile.clone(), sockets.tls.clone(), parts)
    })?;
    let jobs = Arc::new(crate::jobs::Jobs::new(node.clone(), workers.handle().clone()));
    task::spawn_on(workers.handle(), jobs.clone().supervise());
    let served = runtime.block_on(async {
        disk::set_own(&node, reserve.check()?);
        let monitor = Arc::new(Monitor::new(node.clone(), jobs.clone(), config.data.clone()));
        task::spawn(monitor.clone().take_samples());
        task::spawn(node::admin::secure(node.clone(), config.clone(), sockets.has_far_callers()));
        let api = Api { node: node.clone(), jobs: jobs.clone(), monitor };
        let api = task::spawn(web::serve(api, config.allowed_hosts.clone(), sockets.callers()?));
        if let Some(socket) = &sockets.sql {
            let socket = socket.try_clone().and_then(tokio::net::TcpListener::from_std);
            task::spawn(crate::sql::serve(jobs.clone(), socket.map_err(Failure::internal)?));
        }
        if let Some(clients) = sockets.kafka_clients()? {
            task::spawn(crate::kafka::serve(node.clone(), clients));
        }
        let peers = {
            let _inside = links.enter();
            sockets.peers()?
        };
        task::spawn_on(links.handle(), service::peer::serve(
            node.clone(),
            jobs.clone(),
            peers,
            runtime.handle().clone(),
        ));
        task::spawn(node::chores::run(node.clone(), config.clone(), reserve.clone()));

        let mut stop = stop.clone();
        let raft_snapshot = tokio::select! {
            Some(failure) = failures.recv() => return Err(failure),
            raft_snapshot = raft_snapshots::fetch(&node, folder, &config.settings) => Some(raft_snapshot?),
            _ = stop.wait_for(|&stop| stop) => None,
        };
        tracing::info!(
            "{}",
            if raft_snapshot.is_some() { "changing over to the copy" } else { "stopping" }
        );
        node.membership.retire().await;
        let _ = tokio::time::timeout(DRAIN, api).await;
        Ok(raft_snapshot)
    });
    node.reads.changes.allow_spilling(false);
    workers.shutdown_timeout(DRAIN);
    drop(jobs);
    drop(links);
    match served {
        // The folder may be opened again, so all that reads it must end first.
        Ok(Some(_)) | Err(Failure::Storage(Error::Io { .. })) => drop(runtime),
        Ok(None) => runtime.shutdown_timeout(DRAIN),
        // Nothing more is written: it could hide what went wrong.
        Err(_) => {
            runtime.shutdown_background();
            return served;
        }
    }
    threads.finish()?;
    // A last sync may have failed. That outranks a write that found no room.
    let mut later = std::iter::from_fn(|| failures.try_recv().ok());
    later
        .find(|failure| served.is_ok() || !matches!(failure, Failure::Storage(Error::Io { .. })))
        .map_or(served, Err)
}
