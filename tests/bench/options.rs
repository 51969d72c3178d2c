//! The command line. `--quick` only changes the defaults of the sizes.

use std::{path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum, builder::RangedU64ValueParser};

use crate::workload::Name;

/// Measures Sillage beside its peers. Data goes to the temporary folder: set TMPDIR to choose the disk
#[derive(Parser)]
#[command(name = "peers", bin_name = "cargo bench --bench peers --")]
pub struct Options {
    /// What to run [default: all comparisons, or with --quick, all]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Name>,
    /// Use tiny sizes, to show that the program works
    #[arg(long)]
    pub quick: bool,
    /// The etcd server
    #[arg(long, value_name = "PROGRAM", default_value = "etcd")]
    pub etcd: PathBuf,
    /// The NATS server, 2.10 or later
    #[arg(long, value_name = "PROGRAM", default_value = "nats-server")]
    pub nats: PathBuf,
    /// A folder with the jars of Debezium's embedded engine, and its connectors for PostgreSQL and MySQL
    #[arg(long, value_name = "DIR")]
    pub debezium: Option<PathBuf>,
    /// The folder of mysqldump and mysql [default: on the PATH]
    #[arg(long, value_name = "DIR")]
    pub mysql_clients: Option<PathBuf>,
    /// A Python that has DuckDB, with the packages of its extensions
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    pub python: PathBuf,
    /// Peers to leave out
    #[arg(long, value_name = "PEER", value_delimiter = ',')]
    without: Vec<Peer>,
    /// Draws the ratios and their aims into this SVG file
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,
    /// Runs to take the median of
    #[arg(long, value_parser = positive::<usize>())]
    #[arg(default_value = "3", default_value_if("quick", "true", "1"))]
    pub runs: usize,
    /// Writers, each with one request in flight
    #[arg(long, value_parser = positive::<usize>(), default_value = "64")]
    pub clients: usize,
    /// Connections that the writers share
    #[arg(long, value_parser = positive::<usize>(), default_value = "1")]
    pub connections: usize,
    /// Worker threads of the load generator
    #[arg(long, value_parser = positive::<usize>(), default_value = "1")]
    pub threads: usize,

    /// single: rows to write
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "100000", default_value_if("quick", "true", "500"))]
    pub single_rows: u64,
    /// batch: rows to write
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "500000", default_value_if("quick", "true", "10000"))]
    pub batch_rows: u64,
    /// replay: changes in the backlog. etcd's rate falls as it grows
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "200000", default_value_if("quick", "true", "10000"))]
    pub replay_rows: u64,
    /// latency: rows to write
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "5000", default_value_if("quick", "true", "100"))]
    pub latency_rows: u64,
    /// subscribers: how many
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "100", default_value_if("quick", "true", "5"))]
    pub subscribers: u64,
    /// subscribers: rows to write
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "20000", default_value_if("quick", "true", "200"))]
    pub subscriber_rows: u64,
    /// net: changes in the range
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "10000000", default_value_if("quick", "true", "5000"))]
    pub fold_changes: u64,
    /// net: distinct keys in the range
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "1000000", default_value_if("quick", "true", "1000"))]
    pub fold_keys: u64,
    /// postgres, kafka, mysql, lake: transactions of 100 rows
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "10000", default_value_if("quick", "true", "20"))]
    pub backlog_transactions: u64,
    /// lake-scale: rows in the table. A tenth of them are updated
    #[arg(long, value_parser = RangedU64ValueParser::<u64>::new().range(1000..))]
    #[arg(default_value = "10000000", default_value_if("quick", "true", "1000"))]
    pub lake_rows: u64,

    /// failover: leaders to stop in each way, to take the median of
    #[arg(long, value_parser = positive::<usize>())]
    #[arg(default_value = "7", default_value_if("quick", "true", "1"))]
    pub failovers: usize,
    /// failover: how long to count elections under full load
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    #[arg(default_value = "30", default_value_if("quick", "true", "1"))]
    pub load_for: Duration,

    /// memory, mysql-memory: rows in the transaction
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "5000000", default_value_if("quick", "true", "20000"))]
    pub transaction_rows: u64,
    /// memory: changes in the net range
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "20000000", default_value_if("quick", "true", "25000"))]
    pub net_changes: u64,
    /// memory: distinct keys in the net range
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "5000000", default_value_if("quick", "true", "10000"))]
    pub net_keys: u64,

    /// growth, rows: the least size. Changes grow to 100 times this, and rows to 10 times
    #[arg(long, value_parser = RangedU64ValueParser::<u64>::new().range(1000..))]
    #[arg(default_value = "1000000", default_value_if("quick", "true", "1000"))]
    pub growth_unit: u64,
    /// crowd: how many capture instances, and how many idle consumers
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "1000", default_value_if("quick", "true", "10"))]
    pub crowd: u64,

    /// past: changes in the short history. The long one has a hundred times as many
    #[arg(long, value_parser = RangedU64ValueParser::<u64>::new().range(1000..))]
    #[arg(default_value = "1000000", default_value_if("quick", "true", "1000"))]
    pub past_changes: u64,

    /// scale: how many tables. Half as many partitions are tried too
    #[arg(long, value_parser = RangedU64ValueParser::<u64>::new().range(2..))]
    #[arg(default_value = "2000", default_value_if("quick", "true", "10"))]
    pub scale_tables: u64,
    /// scale: single-row transactions in the backlog
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "400000", default_value_if("quick", "true", "100"))]
    pub scale_commits: u64,
    /// scale: how many large rows
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "80", default_value_if("quick", "true", "2"))]
    pub large_rows: u64,
    /// scale: the size of each
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "14000000", default_value_if("quick", "true", "100000"))]
    pub large_row_bytes: u64,

    /// soak: how long to run. Request ids pile up for the first ten minutes
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    #[arg(default_value = "1200", default_value_if("quick", "true", "6"))]
    pub soak_for: Duration,
    /// soak: the time between samples
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    #[arg(default_value = "60", default_value_if("quick", "true", "3"))]
    pub soak_interval: Duration,
    /// soak: how long changes are kept
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    #[arg(default_value = "30", default_value_if("quick", "true", "5"))]
    pub soak_retention: Duration,
    /// soak: rows in the table
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "100000", default_value_if("quick", "true", "1000"))]
    pub soak_keys: u64,
    /// soak: rows to update each second
    #[arg(long, value_parser = positive::<u64>())]
    #[arg(default_value = "10000", default_value_if("quick", "true", "1000"))]
    pub soak_rate: u64,

    /// `cargo bench` passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Peer {
    Etcd,
    Jetstream,
    Debezium,
}

impl Options {
    pub fn has(&self, peer: Peer) -> bool {
        !self.without.contains(&peer)
    }

    pub fn workloads(&self) -> Vec<Name> {
        if !self.workloads.is_empty() {
            return self.workloads.clone();
        }
        let all = Name::value_variants().iter().copied();
        all.filter(|name| self.quick || name.is_comparison()).collect()
    }
}

fn positive<T: TryFrom<u64> + Clone + Send + Sync>() -> RangedU64ValueParser<T> {
    RangedU64ValueParser::new().range(1..)
}

fn seconds(text: &str) -> Result<Duration, std::num::ParseIntError> {
    Ok(Duration::from_secs(text.parse::<std::num::NonZeroU32>()?.get().into()))
}
