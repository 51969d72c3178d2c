//! `sillage consumer`: manages named consumers. Reading through a consumer is `changes --consumer`.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use sillage_client::{
    Client, Lsn, NewConsumer,
    v1::{Consumer, Start},
};

use super::{
    filter::{self, Filter},
    recovery::{self, LostReader},
};
use crate::{
    amount,
    moment::Moment,
    output::{self, Format},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a consumer
    Create {
        /// Its name
        name: String,
        /// The capture instances that it reads
        #[arg(required = true, value_name = "INSTANCE")]
        instances: Vec<String>,
        #[command(flatten)]
        start: StartOptions,
        #[command(flatten)]
        filter: Filter,
        /// Never stop at a gap, where a source has missed changes
        #[arg(long)]
        accept_gaps: bool,
        /// Split it by key into this many shards, which the processes that read as it share
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=sillage_proto::limits::PARTITIONS as i64))]
        shards: Option<u32>,
        /// Such a process loses its shards once it has been silent for this long [default: 30]
        #[arg(long, value_name = "SECONDS", requires = "shards")]
        holder_timeout: Option<u64>,
        /// Do nothing if a consumer of these instances has this name
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List the consumers, with how far each is behind
    List,
    /// Move a consumer. A process that is reading as it is stopped
    Seek {
        /// The consumer
        name: String,
        #[command(flatten)]
        start: StartOptions,
    },
    /// Hold back a consumer's changes. A process that is reading as it waits
    Pause {
        /// The consumer
        name: String,
    },
    /// Let a paused consumer go on
    Resume {
        /// The consumer
        name: String,
    },
    /// Let a consumer go on past the gap that it waits at, where a source has missed changes
    AcceptGap {
        /// The consumer
        name: String,
    },
    /// Drop a consumer. Its changes stay
    Drop {
        /// The consumer
        name: String,
        /// Do nothing if it does not exist
        #[arg(long)]
        if_exists: bool,
    },
}

/// Where a consumer goes on from.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("start").args(["from", "after", "snapshot"])))]
pub struct StartOptions {
    /// Go on from here, inclusive. A new consumer starts at `oldest` by default
    #[arg(long, visible_alias = "to", value_name = "oldest|now|LSN|TIME")]
    #[arg(value_parser = Moment::parse_start)]
    from: Option<Moment>,
    /// Go on just after this LSN, such as that of an export
    #[arg(long, value_name = "LSN")]
    after: Option<Lsn>,
    /// Go on just after this snapshot, from `export --keep-snapshot`
    #[arg(long, value_name = "ID")]
    snapshot: Option<String>,
    /// Take the TIME as one at which the source committed
    #[arg(long, requires = "from", conflicts_with_all = ["after", "snapshot"])]
    source_time: bool,
}

impl StartOptions {
    fn wire(self) -> Option<Start> {
        (self.from.map(|from| from.start(self.source_time)))
            .or(self.after.map(Start::after_lsn))
            .or(self.snapshot.map(Start::snapshot))
    }
}

pub async fn run(command: Command, client: &Client, format: Format) -> Result<()> {
    let consumers = match command {
        Command::Create {
            name,
            instances,
            start,
            filter,
            accept_gaps,
            shards,
            holder_timeout,
            if_not_exists,
        } => {
            let start = start.wire().unwrap_or_else(Start::oldest);
            let new = NewConsumer::new(&name, &instances, start).shards(shards.unwrap_or(0));
            let new = holder_timeout
                .map(Duration::from_secs)
                .into_iter()
                .fold(new, NewConsumer::holder_timeout);
            let new = filter.wire().into_iter().fold(new, NewConsumer::filter);
            let new = if if_not_exists { new.if_not_exists() } else { new };
            let new = if accept_gaps { new.accept_gaps() } else { new };
            let created = client.create_consumer_with(new).await;
            let reader = LostReader::NewConsumer(&name, &filter);
            vec![recovery::explain(created, client, reader, &instances).await?]
        }
        Command::Pause { name } => vec![client.pause_consumer(&name, true).await?],
        Command::Resume { name } => vec![client.pause_consumer(&name, false).await?],
        Command::AcceptGap { name } => {
            let lsn = client.accept_gap(&name).await?;
            output::note(format_args!("Consumer {name} accepts the gap at {lsn}."));
            vec![client.get_consumer(&name).await?]
        }
        Command::List => client.list_consumers().await?,
        Command::Seek { name, start } => {
            let advice =
                "say where to move it, with --to oldest|now|LSN|TIME, --after or --snapshot";
            let start = start.wire().context(advice)?;
            let instances = client.get_consumer(&name).await?.instances;
            let moved = client.seek_consumer(&name, start).await;
            vec![recovery::explain(moved, client, LostReader::Consumer(&name), &instances).await?]
        }
        Command::Drop { name, if_exists } => {
            if if_exists {
                client.drop_consumer_if_exists(&name).await?;
            } else {
                client.drop_consumer(&name).await?;
            }
            output::note(format_args!("Consumer {name} is gone"));
            return Ok(());
        }
    };
    let record = |consumer: &Consumer| {
        let lag = consumer.lag_time.and_then(|lag| Duration::try_from(lag).ok());
        json!([
            consumer.name,
            consumer.instances,
            consumer.through_lsn,
            consumer.lag_changes,
            lag.unwrap_or_default().as_millis() as f64 / 1000.0,
            output::time(consumer.update_time),
            output::unless_empty(&consumer.problem),
            output::unless_empty(&consumer.owner),
            output::unless_empty(&filter::describe(&consumer.filters)),
            consumer.paused,
            amount::seconds_cell(format, consumer.expires_in),
            consumer.accept_gaps,
            Some(consumer.shards).filter(|count| *count > 0),
            (consumer.shards > 0 || consumer.position.is_empty()).then_some(consumer.holders),
            Some(&consumer.topics).filter(|topics| !topics.is_empty())
        ])
    };
    let names =
        ["name", "instances", "through_lsn", "lag_changes", "lag_seconds", "updated", "problem"];
    let names = [
        &names[..],
        &["owner", "filter", "paused", "expires_in", "accept_gaps"],
        &["shards", "holders", "topics"],
    ]
    .concat();
    output::records(format, &names, consumers.iter().map(record))?;
    advise(client, &consumers).await;
    Ok(())
}

/// Prints recovery steps for each consumer that cannot continue, and warns of each that will end at
/// the drop of an instance.
async fn advise(client: &Client, consumers: &[Consumer]) {
    for Consumer { name, dropped_instances, problem, .. } in consumers {
        if problem.is_empty() && !dropped_instances.is_empty() {
            let dropped = dropped_instances.join(" and ");
            output::note(format_args!("Consumer {name} ends at the drop of {dropped}."));
        }
    }
    // The problem of a Kafka group, or of one that waits at a gap, names its own next step.
    let is_lost =
        |own: &&Consumer| !own.problem.is_empty() && own.gap.is_none() && own.topics.is_empty();
    let stuck = Vec::from_iter(consumers.iter().filter(is_lost));
    if !stuck.is_empty()
        && let Ok(known) = client.list_instances().await
    {
        for Consumer { name, instances, dropped_instances, .. } in stuck {
            if !dropped_instances.is_empty() {
                output::note(format_args!(
                    "Consumer {name} has ended at a drop. `sillage status` says how to go on."
                ));
                continue;
            }
            let reader = LostReader::Consumer(name);
            if let Some(steps) = recovery::steps(client.database(), &known, reader, instances) {
                output::note(format_args!("Consumer {name} has lost its place. {steps}"));
            }
        }
    }
}
