//! `sillage serve`: runs one node until a signal stops it.

use std::{io::IsTerminal, path::PathBuf, time::Duration};

use anyhow::Result;
use sillage_broker::{Config, Filegroup, Founder};
use tokio::sync::watch;
use tracing_subscriber::EnvFilter;

use crate::signals;

/// The stores say much that is of no use to an operator.
const DEFAULT_LOG: &str = "warn,sillage_broker=info";

#[derive(clap::Args)]
pub struct Args {
    /// The node's data folder, which is made if it is missing
    #[arg(long, value_name = "DIR", default_value = "sillage-data")]
    data: PathBuf,
    /// The node's name in its cluster [default: that of the data folder, or n1]
    #[arg(long)]
    name: Option<String>,
    /// Where to take calls
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7400")]
    listen: String,
    /// Where to listen for the other nodes
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7401")]
    peer_listen: String,
    /// Where to speak PostgreSQL's protocol, or off [default: 127.0.0.1:7432, if that is free]
    #[arg(long, value_name = "HOST:PORT")]
    sql_listen: Option<String>,

    /// Let callers on other machines in as admin, for as long as admin has no password or token
    #[arg(long)]
    insecure: bool,

    /// Where the other nodes reach this one [default: as in --initial-cluster, or --peer-listen]
    #[arg(long, value_name = "HOST:PORT")]
    peer_address: Option<String>,
    /// Found a cluster of these nodes, or join the one that they have
    #[arg(long, value_name = "NAME=PEER,...", value_delimiter = ',', group = "cluster")]
    initial_cluster: Vec<Founder>,
    /// Join the cluster of the node that takes calls here
    #[arg(long, value_name = "ENDPOINT", value_delimiter = ',', group = "cluster")]
    join: Vec<String>,
    /// Wait to be added to a cluster by `sillage member add`
    #[arg(long, group = "cluster")]
    standby: bool,
    /// Join as a read-only replica, which serves reads and never votes
    #[arg(long, requires = "join")]
    replica: bool,
    /// Call an election after this long without a leader, or up to 75% longer
    #[arg(long, value_name = "MS", default_value_t = 400)]
    #[arg(value_parser = clap::value_parser!(u64).range(80..=60_000))]
    election_timeout: u64,
    /// A directory that capture instances can choose by name for their changes; repeat for more
    #[arg(long, value_name = "NAME=DIR")]
    filegroup: Vec<Filegroup>,
    /// Keep this much disk back, so that reads and cleanup still work when the rest is full
    #[arg(long, value_name = "SIZE", default_value = "128MiB")]
    disk_reserve: bytesize::ByteSize,
    /// Compare the members' data this often, while this node leads; 0s never does
    #[arg(long, value_name = "TIME", default_value = "6h", value_parser = pause)]
    compare_every: Duration,
}

fn pause(text: &str) -> Result<Duration> {
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    Ok(text.parse::<jiff::Span>()?.to_duration(days)?.try_into()?)
}

pub fn run(args: Args, token: Option<String>) -> Result<()> {
    let filter = std::env::var("SILLAGE_LOG").unwrap_or_else(|_| DEFAULT_LOG.into());
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(filter)?)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let config = Config {
        data: args.data,
        name: args.name,
        listen: args.listen,
        peer_listen: args.peer_listen,
        sql_listen: args.sql_listen,
        insecure: args.insecure,
        join_token: token.filter(|token| !token.is_empty()),
        peer_address: args.peer_address,
        initial_cluster: args.initial_cluster,
        join: args.join,
        standby: args.standby,
        replica: args.replica,
        election_timeout: Duration::from_millis(args.election_timeout),
        filegroups: args.filegroup,
        disk_reserve: args.disk_reserve.as_u64(),
        compare_every: args.compare_every,
        settings: Default::default(),
    };

    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let signal = runtime.block_on(async { signals::catch() })?;
    let (ask_to_stop, stop) = watch::channel(false);
    std::thread::spawn(move || {
        runtime.block_on(signal);
        ask_to_stop.send_replace(true);
    });
    Ok(sillage_broker::run(&config, &stop)?)
}
