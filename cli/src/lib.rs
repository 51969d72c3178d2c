//! The `sillage` command: parses the command line and dispatches it.
//!
//! Results go to stdout, progress and errors go to stderr, and a failure exits non-zero. A closed
//! stdout, as with `| head`, is not a failure.

mod amount;
mod backups;
mod certs;
mod commands;
mod demo;
mod import;
mod login;
mod moment;
mod output;
mod restore;
mod serve;
mod settings;
mod signals;
mod sql;
mod tls;

use std::{io, process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand, parser::ValueSource};
use sillage_client::Client;

use crate::{
    commands::{
        backup, capture, changes, cleanup, consumer, database, export, history, jobs, member,
        retention, status, table, topic, undo,
    },
    login::Login,
    output::FormatName,
    tls::Tls,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long to try to reach a first node, unless `--retry-for` is given. It is long enough for a
/// node that has just been started, and short enough to report a wrong address quickly.
const CONNECT_FOR: Duration = Duration::from_secs(2);

/// A distributed change-stream broker: it hosts tables, and serves their changes by LSN range
#[derive(Parser)]
#[command(
    name = "sillage",
    bin_name = "sillage",
    version,
    after_help = "To see it at work, run: sillage demo"
)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// The nodes to call, as host:port
    #[arg(long, global = true, env = "SILLAGE_ENDPOINTS", value_name = "A,B,C")]
    #[arg(value_delimiter = ',', default_value = "127.0.0.1:7400")]
    endpoints: Vec<String>,
    /// The database to work in
    #[arg(long, global = true, value_name = "NAME", default_value = "main")]
    database: String,
    /// How to print results
    #[arg(long, global = true, value_enum, default_value_t)]
    format: FormatName,
    /// How long to go on retrying a call while the cluster cannot take it
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 30)]
    retry_for: u64,
    #[command(flatten)]
    login: Login,
    #[command(flatten)]
    tls: Tls,
}

#[derive(Subcommand)]
enum Command {
    /// Start three nodes, write orders, kill the leader, and check that nothing was lost
    Demo(demo::Args),
    /// Make a CA, and certificates for TLS
    Certs(certs::Args),
    /// Run a node: alone, unless it is told of a cluster
    Serve(Box<serve::Args>),
    /// Make the data folder of a new one-node cluster from a backup
    Restore(restore::Args),
    #[command(flatten)]
    Client(ClientCommand),
    /// Print the completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// The commands that call a cluster.
#[derive(Subcommand)]
enum ClientCommand {
    /// Show what is failing, the nodes, and the flow with its rates and lag
    Status,
    /// Run SQL from the command line, a file or standard input, or at a prompt
    Sql(sql::Args),
    /// Load a CSV, TSV, JSON Lines or Parquet file into a table, as one transaction
    Import(Box<import::Args>),
    /// Print a table as of one commit, with that commit's LSN on stderr
    Export(export::Args),
    /// Print the SQL that takes a commit back
    Undo(undo::Args),
    /// Choose the tables whose changes are kept
    #[command(subcommand)]
    Capture(capture::Command),
    /// Print the changes of capture instances
    Changes(changes::Args),
    /// Print every kept change of one row, with who made it
    History(history::Args),
    /// Manage named consumers, whose positions the cluster stores
    #[command(subcommand)]
    Consumer(consumer::Command),
    /// Serve tables to Kafka's clients, in Debezium's format
    #[command(subcommand)]
    Topic(topic::Command),
    /// Mirror tables of PostgreSQL or MySQL into a database, and follow their changes
    #[command(subcommand)]
    Source(Box<jobs::Command<jobs::NewSource>>),
    /// Keep tables of PostgreSQL, MySQL, SQLite, Iceberg or another cluster in step with ours, or call a webhook
    #[command(subcommand)]
    Sync(Box<jobs::SyncCommand>),
    /// Compare the two ends of a sync or a source. It fails unless they are equal
    Verify(jobs::verify::Args),
    /// Say how long changes are kept
    #[command(subcommand)]
    Retention(retention::Command),
    /// Remove old changes now
    Cleanup(cleanup::Args),
    /// Manage databases
    #[command(subcommand)]
    Database(database::Command),
    /// List, describe and drop tables
    #[command(subcommand)]
    Table(table::Command),
    /// Add, remove and compare nodes, and choose the leader
    #[command(subcommand)]
    Member(member::Command),
    /// Write all databases, with their changes and consumers, to one file, here or in S3
    Backup(backup::Args),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    match settings::matches(Cli::command()).and_then(|matches| run(&matches)) {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            if let Some(command) = error.downcast_ref().and_then(commands::next_step) {
                output::note(format_args!("see: sillage {command}"));
            }
            if let Some(advice) = error.downcast_ref().and_then(login::advice) {
                output::note(advice);
            }
            let interrupted = error.downcast_ref::<signals::Interrupted>();
            interrupted.map_or(ExitCode::FAILURE, |signal| signal.exit_code.into())
        }
    }
}

fn run(matches: &ArgMatches) -> Result<ExitCode> {
    let Cli { global, command } = Cli::from_arg_matches(matches)?;
    let done = match command {
        Command::Demo(args) => block_on(demo::run(args)),
        Command::Certs(args) => certs::run(args),
        Command::Serve(args) => return serve::run(*args, global.login, &global.tls),
        Command::Restore(args) => restore::run(args),
        Command::Client(command) => block_on(call(global, matches, command)),
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sillage", &mut script);
            Ok(io::Write::write_all(&mut io::stdout(), &script)?)
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}

/// Runs a command on this thread, and the connections on the runtime's workers. So a command that
/// blocks on a slow reader of stdout never stalls the connections.
fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}

async fn call(global: Global, matches: &ArgMatches, command: ClientCommand) -> Result<()> {
    let Global { endpoints, database, format, retry_for, login, tls } = global;
    let retry_for = Duration::from_secs(retry_for);
    let is_explicit = matches.value_source("retry_for") == Some(ValueSource::CommandLine);
    let builder = Client::builder(endpoints)
        .database(database)
        .retry_for(retry_for)
        .connect_for(if is_explicit { retry_for } else { CONNECT_FOR });
    let client = login.apply(tls.apply(builder)?, matches)?.build()?;
    let name = format;
    let format = match (name.of_records(), &command, name) {
        (Some(format), ..) => format,
        (None, ClientCommand::Changes(_), _)
        | (None, ClientCommand::Export(_), FormatName::Parquet) => output::Format::Json,
        (None, _, FormatName::Parquet) => {
            bail!("that format is only for `sillage export` and `sillage changes`; use csv")
        }
        (None, ..) => bail!("that format is only for `sillage changes`; use json"),
    };
    match command {
        ClientCommand::Status => status::run(&client, format).await,
        ClientCommand::Sql(args) => sql::run(args, &client, format).await,
        ClientCommand::Import(args) => import::run(*args, &client, format).await,
        ClientCommand::Export(args) => export::run(args, &client, name).await,
        ClientCommand::Undo(args) => undo::run(args, &client, format).await,
        ClientCommand::Capture(command) => capture::run(command, &client, format).await,
        ClientCommand::Changes(args) => changes::run(args, &client, name).await,
        ClientCommand::History(args) => history::run(args, &client, format).await,
        ClientCommand::Consumer(command) => consumer::run(command, &client, format).await,
        ClientCommand::Source(command) => jobs::run(*command, &client, format).await,
        ClientCommand::Topic(command) => topic::run(command, &client, format).await,
        ClientCommand::Sync(command) => jobs::run_sync(*command, &client, format).await,
        ClientCommand::Verify(args) => jobs::verify::run(args, &client, format).await,
        ClientCommand::Retention(command) => retention::run(command, &client, format).await,
        ClientCommand::Cleanup(args) => cleanup::run(args, &client, format).await,
        ClientCommand::Database(command) => database::run(command, &client, format).await,
        ClientCommand::Table(command) => table::run(command, &client, format).await,
        ClientCommand::Member(command) => member::run(command, &client, format).await,
        ClientCommand::Backup(args) => backup::run(args, &client, format).await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Cli, clap::Error> {
        Cli::try_parse_from(line.split(' '))
    }

    #[test]
    fn the_options_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn global_options_go_before_or_after_the_command() {
        let cli = parse("sillage --endpoints a:1,b:2 consumer list --format json").unwrap();
        assert_eq!(cli.global.endpoints, ["a:1", "b:2"]);
        assert_eq!(cli.global.format, FormatName::Json);
    }

    #[test]
    fn options_that_contradict_each_other_are_refused() {
        for line in [
            "sillage changes t --mask",
            "sillage changes t --net --mask --merge",
            "sillage changes t --from oldest --after 0x000000000000002A0000",
            "sillage changes t --ops truncate",
            "sillage sql -c x -f y",
            "sillage sql --param x",
            "sillage consumer create c",
            "sillage capture disable",
            "sillage capture job tune",
            "sillage retention set --instance t",
        ] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
