//! The workloads by name, each with the aims that were set for it.

mod backlog;
mod cpu;
mod elections;
mod failover;
mod growth;
mod lake;
mod large_rows;
mod latency;
mod memory;
mod mirrored;
mod mysql;
mod own;
mod past;
mod replay;
mod scale;
mod soak;
mod subscribers;
mod topics;
mod turns;
mod writes;

use anyhow::Result;

pub use self::subscribers::take;
use self::{
    elections::Elections,
    failover::Failover,
    latency::Latency,
    replay::Replay,
    scale::Layout,
    subscribers::{Delivery, Subscribers},
    turns::{Workload, alone, compare, rounds},
    writes::Writes,
};
use crate::{
    aims::Standing,
    load::BATCH_ROWS,
    options::{Options, Peer},
    report::Table,
    system::{Etcd, JetStream, Sillage, Stop, System, debezium, duckdb, kcat},
};

const TO_ETCD: [&str; 2] = [Sillage::NAME, Etcd::NAME];
const TO_JETSTREAM: [&str; 2] = [Sillage::NAME, JetStream::NAME];

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Name {
    /// Single-row writes from many clients
    Single,
    /// 100-row transactions from many clients
    Batch,
    /// The time to commit, and to reach a subscriber, for one client
    Latency,
    /// One subscriber reads a backlog
    Replay,
    /// Many live subscribers
    Subscribers,
    /// A backlog of PostgreSQL, captured
    Postgres,
    /// That backlog, synced into another PostgreSQL beside its own logical replication
    Sync,
    /// That backlog to a Kafka client, and a topic beside a gRPC subscription
    Kafka,
    /// A backlog of MySQL, captured, and a first copy beside mysqldump
    Mysql,
    /// Peak memory in one huge transaction of MySQL (Sillage only)
    MysqlMemory,
    /// That backlog of PostgreSQL to Iceberg, and a first load beside DuckDB
    Lake,
    /// A large table in Iceberg: its load, its scans under updates, and the node's memory (one run)
    LakeScale,
    /// Net changes, beside a replay of the same range
    Net,
    /// Writes with capture, beside writes without
    Capture,
    /// The gaps after kill -9 and SIGTERM of the leader, and elections under full load
    Failover,
    /// Costs as retained changes grow (Sillage only)
    Growth,
    /// One key's past in a long history, beside a short one (Sillage only)
    Past,
    /// Costs as hosted rows grow (Sillage only)
    Rows,
    /// Costs with many capture instances, and many idle consumers (Sillage only)
    Crowd,
    /// Peak memory in a huge transaction and a huge net range (Sillage only)
    Memory,
    /// A source with many tables, many partitions, and large rows (Sillage only)
    Scale,
    /// Disk, memory, open files and restart time under steady updates (Sillage only)
    Soak,
}

impl Name {
    pub fn is_comparison(self) -> bool {
        !matches!(
            self,
            Name::Growth
                | Name::Past
                | Name::Rows
                | Name::Crowd
                | Name::Memory
                | Name::MysqlMemory
                | Name::LakeScale
                | Name::Scale
                | Name::Soak
        )
    }

    pub fn needs(self, peer: Peer) -> bool {
        match self {
            Name::Single | Name::Replay => peer != Peer::Debezium,
            Name::Batch | Name::Latency | Name::Subscribers | Name::Failover => peer == Peer::Etcd,
            Name::Postgres | Name::Kafka | Name::Mysql | Name::Lake => peer == Peer::Debezium,
            _ => false,
        }
    }

    pub async fn run(self, options: &Options) -> Result<Vec<Standing>> {
        let Options { clients, connections, runs, .. } = *options;
        let backlog = format!("a backlog of {} rows", 100 * options.backlog_transactions);
        let mut standings = Vec::new();
        let mut aim = |table: &Table, work: &str, measure, systems: [&str; 2], aim| {
            let work = format!("{work}, to {}", systems[1]);
            standings.extend(table.merit(measure, systems).map(|ratio| Standing {
                work,
                ratio,
                aim,
            }));
        };
        match self {
            Name::Single => {
                let rows = options.single_rows;
                let title = format!("single: {rows} single-row writes from {clients} clients");
                let table = compare(
                    &title,
                    Writes { rows, rows_per_transaction: 1, connections },
                    runs,
                    options,
                )
                .await?;
                aim(&table, "Single-row writes", 0, TO_ETCD, 3.0);
                aim(&table, "Single-row writes", 0, TO_JETSTREAM, 1.0);
                let apart =
                    Writes { rows: rows / 2, rows_per_transaction: 1, connections: clients };
                let table = compare(
                    "single: half as many, with a connection for each client",
                    apart,
                    runs,
                    options,
                )
                .await?;
                aim(&table, "The same, a connection each", 0, TO_ETCD, 3.0);
                aim(&table, "The same, a connection each", 0, TO_JETSTREAM, 1.0);
            }
            Name::Batch => {
                let (rows, rows_per_transaction) = (options.batch_rows, BATCH_ROWS);
                let title = format!(
                    "batch: {rows} rows, {BATCH_ROWS} a transaction, from {clients} clients"
                );
                let table = compare(
                    &title,
                    Writes { rows, rows_per_transaction, connections },
                    runs,
                    options,
                )
                .await?;
                aim(&table, "100-row transactions", 0, TO_ETCD, 3.0);
            }
            Name::Latency => {
                let rows = options.latency_rows;
                let title = format!("latency: {rows} single-row writes from one client");
                let table = compare(&title, Latency, runs, options).await?;
                aim(&table, "Commit latency p50", 0, TO_ETCD, 1.0);
                aim(&table, "Commit latency p99", 1, TO_ETCD, 1.0);
                let title = "latency: from sending such a write to a subscriber's having it";
                let table = compare(title, Delivery, runs, options).await?;
                aim(&table, "Write to subscriber p50", 0, TO_ETCD, 1.0);
                aim(&table, "Write to subscriber p99", 1, TO_ETCD, 1.0);
            }
            Name::Replay => {
                let rows = options.replay_rows;
                let title = format!("replay: {rows} changes, {BATCH_ROWS} a transaction");
                let table = compare(&title, Replay, runs, options).await?;
                aim(&table, "Replay", 0, TO_ETCD, 4.0);
                aim(&table, "Replay", 0, TO_JETSTREAM, 4.0);
                aim(&table, "The same, values copied", 1, TO_ETCD, 4.0);
                aim(&table, "The same, values copied", 1, TO_JETSTREAM, 4.0);
            }
            Name::Subscribers => {
                let Options { subscribers, subscriber_rows, .. } = *options;
                let title =
                    format!("subscribers: {subscribers} get {subscriber_rows} single-row writes");
                let table = compare(&title, Subscribers, runs, options).await?;
                aim(&table, &format!("{subscribers} subscribers"), 0, TO_ETCD, 2.0);
            }
            Name::Postgres => {
                let round = async |table: &mut Table| {
                    table.add("1 node", backlog::capture(1, options).await?);
                    table.add("3 nodes", backlog::capture(3, options).await?);
                    add_debezium(table, options).await
                };
                let table = rounds(&format!("postgres: {backlog}"), runs, round).await?;
                aim(&table, "PostgreSQL capture on 1 node", 0, ["1 node", debezium::NAME], 2.5);
                aim(&table, "Its memory", 1, ["1 node", debezium::NAME], 2.0);
                aim(&table, "PostgreSQL capture on 3 nodes", 0, ["3 nodes", debezium::NAME], 1.0);
            }
            Name::Sync => {
                let systems = [Sillage::NAME, "built-in replication"];
                let round = async |table: &mut Table| {
                    table.add(systems[0], backlog::through_sillage(options).await?);
                    table.add(systems[1], backlog::built_in(options).await?);
                    Ok(())
                };
                let table = rounds(&format!("sync: {backlog}"), runs, round).await?;
                aim(&table, "PostgreSQL to PostgreSQL", 0, systems, 0.6);
            }
            Name::Kafka => {
                let systems = [Sillage::NAME, debezium::NAME];
                let round = async |table: &mut Table| {
                    table.add(systems[0], backlog::to_kafka(options).await?);
                    add_debezium(table, options).await
                };
                let table =
                    rounds(&format!("kafka: {backlog}, from PostgreSQL"), runs, round).await?;
                aim(&table, "PostgreSQL to a Kafka client", 0, systems, 2.0);
                let (systems, many) = ([kcat::NAME, "gRPC"], "16 partitions");
                let round = async |table: &mut Table| {
                    table.add_both(systems, topics::replay(1, options).await?);
                    let [figures, _] = topics::replay(16, options).await?;
                    table.add(many, figures);
                    Ok(())
                };
                let table = rounds("kafka: a replay of as many", runs, round).await?;
                aim(&table, "Replay of a topic", 0, systems, 0.2);
                aim(&table, "CPU of 16 partitions", 1, [many, kcat::NAME], 0.5);
                for (node, is_on_leader) in [("the leader", true), ("a follower", false)] {
                    let round = async |table: &mut Table| {
                        table.add_both(systems, topics::latency(is_on_leader, options).await?);
                        Ok(())
                    };
                    let title = format!("kafka: from sending a write to its being read on {node}");
                    aim(
                        &rounds(&title, runs, round).await?,
                        &format!("Write to a topic on {node} p50"),
                        0,
                        systems,
                        0.5,
                    );
                }
            }
            Name::Mysql => {
                let systems = [Sillage::NAME, debezium::NAME];
                let round = async |table: &mut Table| {
                    table.add(systems[0], mysql::capture(options).await?);
                    if options.has(Peer::Debezium) {
                        table.add(systems[1], mysql::by_debezium(options).await?);
                    }
                    Ok(())
                };
                let table = rounds(&format!("mysql: {backlog}"), runs, round).await?;
                aim(&table, "MySQL capture", 0, systems, 3.0);
                aim(&table, "Its memory", 1, systems, 2.0);
                let systems = [Sillage::NAME, "mysqldump | mysql"];
                let round = async |table: &mut Table| {
                    table.add_both(systems, mysql::first_copy(options).await?);
                    Ok(())
                };
                let table = rounds("mysql: a first copy of as many", runs, round).await?;
                aim(&table, "A first copy of MySQL", 0, systems, 1.0);
            }
            Name::MysqlMemory => {
                let (rows, budget) = (options.transaction_rows, mysql::BUDGET_MIB);
                for (kind, is_compressed) in [("plain", false), ("compressed", true)] {
                    let title =
                        format!("mysql-memory: {rows} rows at once, {kind}, in {budget} MiB");
                    alone(&title, mysql::transaction(options, is_compressed).await?);
                }
            }
            Name::Lake => {
                let systems = [Sillage::NAME, debezium::NAME];
                let round = async |table: &mut Table| {
                    table.add(systems[0], lake::backlog(options).await?);
                    add_debezium(table, options).await
                };
                aim(
                    &rounds(&format!("lake: {backlog}"), runs, round).await?,
                    "PostgreSQL to Iceberg",
                    0,
                    systems,
                    2.0,
                );
                let systems = [Sillage::NAME, duckdb::NAME];
                let round = async |table: &mut Table| {
                    table.add_both(systems, lake::first_load(options).await?);
                    Ok(())
                };
                aim(
                    &rounds("lake: a first load of as many", runs, round).await?,
                    "A first load of Iceberg",
                    0,
                    systems,
                    1.0,
                );
            }
            Name::LakeScale => {
                let (large, rows) = (lake::large(options).await?, options.lake_rows);
                for (work, systems, figures, wanted) in [
                    ("A large first load", [Sillage::NAME, duckdb::NAME], large.first_load, 1.0),
                    ("A scan after updates", ["updated", "a fresh table"], large.scans, 1.0 / 1.5),
                ] {
                    let mut table = Table::default();
                    table.add_both(systems, figures);
                    table.print(&format!("lake-scale: {}, of {rows} rows", work.to_lowercase()));
                    aim(&table, work, 0, systems, wanted);
                }
                alone(&format!("lake-scale: all that in {} MiB", lake::BUDGET_MIB), large.costs);
            }
            Name::Net => {
                let systems = ["net", "a replay"];
                let round = async |table: &mut Table| {
                    table.add_both(systems, own::net_and_replay(options).await?);
                    Ok(())
                };
                let title =
                    format!("net: {} changes of {} keys", options.fold_changes, options.fold_keys);
                aim(&rounds(&title, runs, round).await?, "Net changes", 0, systems, 0.5);
            }
            Name::Capture => {
                let systems = ["capture", "no capture"];
                let round = async |table: &mut Table| {
                    table.add(systems[0], own::writes(true, options).await?);
                    table.add(systems[1], own::writes(false, options).await?);
                    Ok(())
                };
                let table = rounds("capture: its cost to writers", runs, round).await?;
                aim(&table, "Single-row writes", 0, systems, 0.85);
                aim(&table, "100-row transactions", 1, systems, 0.85);
            }
            Name::Failover => {
                for (signal, how) in [("kill -9", Stop::Kill), ("SIGTERM", Stop::Terminate)] {
                    let title = format!("failover: {signal} of the leader");
                    compare(&title, Failover(how), options.failovers, options).await?;
                }
                let title = format!("failover: {:?} of full load, and no fault", options.load_for);
                compare(&title, Elections, 1, options).await?;
            }
            Name::Growth => growth::changes(options).await?,
            Name::Rows => growth::hosted_rows(options).await?,
            Name::Crowd => {
                growth::instances(options).await?;
                growth::idle_consumers(options).await?;
            }
            Name::Memory => {
                let Options { transaction_rows, net_changes, net_keys, .. } = *options;
                let title = format!("memory: one streamed transaction of {transaction_rows} rows");
                alone(&title, memory::transaction(options).await?);
                let keys = net_keys.min(net_changes);
                let title =
                    format!("memory: net changes over {net_changes} changes of {keys} keys");
                alone(&title, memory::net_changes(options).await?);
            }
            Name::Past => {
                let sizes = [100 * options.past_changes, options.past_changes];
                let [long, short] = sizes.map(|changes| format!("{changes} changes"));
                let (mut table, keys) = (Table::default(), options.past_changes / 10);
                let mut histories = [
                    past::History::write(sizes[0], keys).await?,
                    past::History::write(sizes[1], keys).await?,
                ];
                for _ in 0..runs {
                    table.add_both(
                        [&long, &short],
                        [histories[0].time().await?, histories[1].time().await?],
                    );
                }
                table.print("past: one key as of a moment");
                for (measure, work) in
                    ["One key's recent past", "One key's earlier past"].into_iter().enumerate()
                {
                    aim(&table, &format!("{work} among {long}"), measure, [&long, &short], 0.5);
                }
            }
            Name::Scale => {
                let Options { scale_tables, scale_commits, large_rows, large_row_bytes, .. } =
                    *options;
                let layouts = [
                    ("1 table".into(), Layout::Tables(1)),
                    (format!("{scale_tables} tables"), Layout::Tables(scale_tables)),
                    (
                        format!("{} partitions", scale_tables / 2),
                        Layout::Partitions(scale_tables / 2),
                    ),
                ];
                let round = async |table: &mut Table| {
                    for (name, layout) in &layouts {
                        table.add(name, scale::run(*layout, scale_commits).await?);
                    }
                    Ok(())
                };
                let title = format!("scale: a source's start, and {scale_commits} small commits");
                let table = rounds(&title, runs, round).await?;
                for (name, _) in &layouts[1..] {
                    let systems = [name.as_str(), &layouts[0].0];
                    aim(&table, &format!("Small commits with {name}"), 0, systems, 1.0 / 1.2);
                }
                let title = format!("scale: {large_rows} rows of {large_row_bytes} bytes");
                alone(&title, large_rows::run(options).await?);
            }
            Name::Soak => {
                let Options { soak_rate, soak_keys, soak_for, soak_retention, .. } = *options;
                println!(
                    "\nsoak: {soak_rate} updates/s over {soak_keys} keys for {soak_for:?}, \
                     each kept {soak_retention:?}"
                );
                soak::run(options).await?;
            }
        }
        Ok(standings)
    }
}

/// Adds Debezium's figures for PostgreSQL's backlog, unless that peer is left out.
async fn add_debezium(table: &mut Table, options: &Options) -> Result<()> {
    if options.has(Peer::Debezium) {
        table.add(debezium::NAME, backlog::by_debezium(options).await?);
    }
    Ok(())
}
