//! `sillage topic`: manages the topics that Kafka's clients read.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::json;
use sillage_client::{
    Client,
    v1::{DebeziumFormat, DecimalMode, TimeMode, Topic, TopicSettings},
};
use sillage_proto::excerpt;

use crate::output::{self, Format};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give tables a topic each, named DATABASE.SCHEMA.TABLE
    Add(Add),
    /// List the topics
    List,
    /// Let a topic's readers go on past the gap that it ends at, where a source has missed changes
    #[command(group(clap::ArgGroup::new("which").required(true)))]
    AcceptGap {
        /// The topic
        #[arg(group = "which")]
        name: Option<String>,
        /// Every topic of the database that ends at a gap
        #[arg(long, group = "which")]
        all: bool,
    },
    /// Drop topics. Their tables and changes stay
    #[command(group(clap::ArgGroup::new("which").required(true)))]
    Drop {
        /// The topics
        #[arg(group = "which", value_name = "NAME")]
        names: Vec<String>,
        /// Every topic of the database, whose later tables then get none
        #[arg(long, group = "which")]
        all: bool,
    },
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true)))]
pub struct Add {
    /// A table. Repeat it for more
    #[arg(long, group = "which", value_name = "SCHEMA.TABLE")]
    table: Vec<String>,
    /// Every table, those that are created later too
    #[arg(long, group = "which")]
    all: bool,
    /// How many partitions each topic has
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=sillage_proto::limits::PARTITIONS as i64))]
    partitions: u32,
    /// Begin with the next change, and not with the table's rows
    #[arg(long)]
    no_initial_rows: bool,
    /// The first part of each name, as Debezium's topic.prefix [default: the database]
    #[arg(long)]
    prefix: Option<String>,
    /// Wrap keys and values as {schema, payload}, which Kafka Connect's sinks need
    #[arg(long)]
    schemas: bool,
    /// As Debezium's decimal.handling.mode
    #[arg(long, value_enum, value_name = "MODE", default_value = "precise")]
    decimals: Decimals,
    /// As Debezium's time.precision.mode [default: that of its connector]
    #[arg(long, value_enum, value_name = "MODE")]
    times: Option<Times>,
    /// Fill each value's `transaction`, as Debezium's provide.transaction.metadata does
    #[arg(long)]
    transactions: bool,
    /// Send no tombstone after a delete
    #[arg(long)]
    no_tombstones: bool,
    /// Never stop at a gap, where a source has missed changes
    #[arg(long)]
    accept_gaps: bool,
    /// Return at once, and not when the topics can be read
    #[arg(long)]
    no_wait: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Decimals {
    Precise = DecimalMode::Precise as isize,
    Double = DecimalMode::Double as isize,
    String = DecimalMode::String as isize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Times {
    Adaptive = TimeMode::Adaptive as isize,
    AdaptiveTimeMicroseconds = TimeMode::AdaptiveTimeMicroseconds as isize,
    Connect = TimeMode::Connect as isize,
    Isostring = TimeMode::Isostring as isize,
    Microseconds = TimeMode::Microseconds as isize,
    Nanoseconds = TimeMode::Nanoseconds as isize,
}

pub async fn run(command: Command, client: &Client, format: Format) -> Result<()> {
    match command {
        Command::Add(new) => add(new, client, format).await,
        Command::List => print(&client.list_topics().await?, format),
        Command::AcceptGap { name, .. } => {
            let mut topics = client.list_topics().await?;
            topics.retain(|topic| {
                name.as_ref().map_or(topic.gap.is_some(), |name| *name == topic.name)
            });
            if topics.is_empty() {
                let lacks = name
                    .map_or("ends at a gap".into(), |name| format!("is named {}", excerpt(&name)));
                bail!("no topic of the database {lacks}; see `sillage topic list`");
            }
            for Topic { name, gap, .. } in topics {
                let gap = gap.with_context(|| {
                    format!("topic {name} has no gap to accept; see `sillage topic list`")
                })?;
                client.accept_topic_gap(&name, gap.lsn.parse()?).await?;
                output::note(format_args!("Topic {name} accepts the gap at {}.", gap.lsn));
            }
            Ok(())
        }
        Command::Drop { names, all } => {
            match all {
                true => client.drop_all_topics().await?,
                false => client.drop_topics(&names).await?,
            }
            output::note(format_args!(
                "Dropped {}",
                if all { "all topics".into() } else { names.join(", ") }
            ));
            Ok(())
        }
    }
}

async fn add(new: Add, client: &Client, format: Format) -> Result<()> {
    let Add {
        partitions, no_initial_rows, schemas, transactions, no_tombstones, accept_gaps, ..
    } = new;
    let (decimals, times) = (new.decimals as i32, new.times.map_or(0, |mode| mode as i32));
    let (prefix, form) =
        (new.prefix.unwrap_or_default(), DebeziumFormat { schemas, decimals, times, transactions });
    let settings = TopicSettings {
        partitions,
        no_initial_rows,
        prefix,
        format: Some(form),
        no_tombstones,
        accept_gaps,
    };
    match new.all {
        true => client.add_all_topics(settings).await?,
        false => client.add_topics(new.table, settings).await?,
    }
    let bar = output::spinner("{spinner} {elapsed} storing the initial rows of {msg}");
    let topics = loop {
        let topics = client.list_topics().await?;
        let Some(next) =
            topics.iter().find(|topic| !(new.no_wait || topic.ready) && topic.problem.is_empty())
        else {
            break topics;
        };
        bar.set_message(next.name.clone());
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    drop(bar);
    print(&topics, format)?;
    let nodes = client.status().await?.nodes;
    let ports =
        Vec::from_iter(nodes.into_iter().filter_map(|node| {
            node.report.map(|own| own.kafka_address).filter(|own| !own.is_empty())
        }));
    match &ports[..] {
        [] => output::note(
            "No node has a Kafka port yet; start the nodes with --kafka-listen HOST:PORT.",
        ),
        _ => output::note(format_args!("Read with bootstrap.servers={}", ports.join(","))),
    }
    match topics.iter().find(|topic| new.all && topic.instance.is_empty()) {
        Some(Topic { name, problem, .. }) => bail!("topic {name} was not added: {problem}"),
        None => Ok(()),
    }
}

fn print(topics: &[Topic], format: Format) -> Result<()> {
    let record = |topic: &Topic| {
        let settings = topic.settings.clone().unwrap_or_default();
        let form = settings.format.unwrap_or_default();
        let state = match topic {
            Topic { gap: Some(_), .. } => "gap",
            Topic { problem, .. } if !problem.is_empty() => "blocked",
            Topic { ready: false, .. } => "copying",
            _ => "ready",
        };
        let flags = [
            (settings.no_initial_rows, "--no-initial-rows".into()),
            (form.schemas, "--schemas".into()),
            (
                form.decimals() > DecimalMode::Precise,
                format!("--decimals {}", output::label(form.decimals().as_str_name())),
            ),
            (
                form.times != 0,
                format!(
                    "--times {}",
                    form.times().as_str_name().trim_start_matches("TIME_MODE_").to_lowercase()
                ),
            ),
            (form.transactions, "--transactions".into()),
            (settings.no_tombstones, "--no-tombstones".into()),
            (settings.accept_gaps, "--accept-gaps".into()),
        ];
        let options =
            Vec::from_iter(flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)))
                .join(" ");
        let [instance, options, problem] =
            [&topic.instance, &options, &topic.problem].map(|own| output::unless_empty(own));
        json!([topic.name, instance, settings.partitions, state, topic.records, options, problem])
    };
    let names = ["name", "instance", "partitions", "state", "records", "options", "problem"];
    Ok(output::records(format, &names, topics.iter().map(record))?)
}
