//! Benchmarks of Sillage beside its peers: `cargo bench --bench peers -- --help`.
//!
//! Every run starts a fresh cluster with fsync on, and fails unless what comes
//! out is what went in. Systems take turns run by run, so that a drift of the machine falls on all
//! alike. A new peer is a [`system::System`], and a new comparison a [`workload::Workload`].
//! Figures about processes come from `/proc`, so this runs on Linux only.

mod aims;
mod digest;
mod load;
mod options;
mod process;
mod report;
mod rows;
mod system;
mod workload;

use anyhow::{Context, Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    options::{Options, Peer},
    system::{Etcd, JetStream, debezium},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let options = Options::parse();
    // The allocator has turned huge pages off, which the peers would inherit.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_thp_disable(false)?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(options.threads).enable_all().build()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        // Dropping the run stops its cluster and removes its folders.
        tokio::select! {
            outcome = run(&options) => outcome,
            _ = interrupt.recv() => bail!("interrupted"),
            _ = terminate.recv() => bail!("terminated"),
        }
    })
}

async fn run(options: &Options) -> Result<()> {
    let names = options.workloads();
    println!("Sillage {}", env!("CARGO_PKG_VERSION"));
    for peer in [Peer::Etcd, Peer::Jetstream, Peer::Debezium] {
        if options.has(peer) && names.iter().any(|name| name.needs(peer)) {
            let version = match peer {
                Peer::Etcd => Etcd::version(options),
                Peer::Jetstream => JetStream::version(options),
                Peer::Debezium => debezium::version(options),
            };
            println!("{}", version?);
        }
    }
    println!(
        "{} cores, fsync on, data in {}",
        std::thread::available_parallelism()?,
        std::env::temp_dir().display()
    );
    println!(
        "Rows of {} bytes on average; connections, all to the leader: {}",
        rows::mean_bytes(),
        options.connections
    );
    if options.quick || cfg!(debug_assertions) {
        println!("A quick or unoptimized run shows that the program works, and measures nothing.");
    }
    let mut standings = Vec::new();
    for name in names {
        let run = name.run(options).await;
        standings.extend(run.with_context(|| format!("the workload {name:?} failed"))?);
    }
    if standings.is_empty() {
        return Ok(());
    }
    aims::print(&standings);
    // Such a ratio would count as met, and the plot's axis would never end.
    if let Some(empty) = standings.iter().find(|own| !own.ratio.is_normal()) {
        bail!("{}: one side has measured nothing; give it more work", empty.work);
    }
    options.plot.as_ref().map_or(Ok(()), |path| aims::plot(&standings, path))
}
