//! `sillage sql`: runs a script, or the text typed at a prompt, in one session. A script is sent
//! whole and the node splits it into statements, so exit code 0 means that all of it ran.

mod entry;
mod history;
mod parameters;
mod prompt;
mod script;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;
use sillage_client::{Client, Error, Reason, Session, v1::TransactionState};

use self::parameters::{Parameter, Parameters};
use crate::{
    output::{self, CsvOptions, Format, ResultPrinter},
    signals,
};

/// How long an interrupted script waits for the node to confirm that it has stopped.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Run this text
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    command: Option<String>,
    /// Run this file, or standard input for -
    #[arg(short, long, conflicts_with = "command")]
    file: Option<PathBuf>,
    /// The encoding of a file with no byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    #[arg(value_parser = sillage_import::parse_encoding)]
    encoding: Option<&'static Encoding>,
    /// The value of @NAME, or with 1=VALUE of $1. It is never read as SQL; repeat it for several
    #[arg(long = "param", value_name = "NAME=VALUE")]
    parameters: Vec<Parameter>,
    #[command(flatten)]
    csv: CsvOptions,
}

pub async fn run(args: Args, client: &Client, format: Format) -> Result<()> {
    let Args { command, file, encoding, parameters, csv } = args;
    let (parameters, csv) = (Parameters::new(parameters)?, csv.check(format)?);
    let runner = SqlRunner { parameters, format, csv, tags: io::stderr().is_terminal() };
    let script = match (command, &file) {
        (Some(text), _) => Some(text),
        (None, Some(file)) => Some(script::read(file, encoding)?),
        (None, None) if io::stdin().is_terminal() => None,
        (None, None) => Some(script::read(Path::new("-"), encoding)?),
    };
    let mut session = client.session().await?;
    match script {
        Some(text) => run_script(&mut session, &runner, text).await?,
        None => prompt::run(client, &mut session, &runner).await?,
    }
    ensure!(
        session.transaction() == TransactionState::Unspecified,
        "the SQL ended inside a transaction, which is rolled back; end it with COMMIT"
    );
    Ok(())
}

async fn run_script(session: &mut Session, runner: &SqlRunner, text: String) -> Result<()> {
    // Handle signals on another task, as this thread may be blocked on a full pipe.
    let (signal, canceller) = (signals::catch()?, session.canceller());
    let (tell, mut told) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let interrupted = signal.await;
        let exit_code = interrupted.exit_code;
        let _ = tell.send(interrupted);
        tokio::join!(canceller.cancel(), async {
            tokio::time::sleep(CANCEL_TIMEOUT).await;
            std::process::exit(exit_code.into())
        });
    });

    runner.run(session, text).await.map_err(|error| {
        let canceled = error.downcast_ref().is_some_and(|e: &Error| e.reason == Reason::Canceled);
        match told.try_recv() {
            Ok(interrupted) if canceled => with_line(error).context(interrupted),
            _ => with_line(error),
        }
    })
}

/// Prefixes an error with the line of the SQL text that it is about, if it names one.
fn with_line(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().and_then(|error: &Error| error.fact::<u64>("line")) {
        Some(line) => error.context(format!("line {line}")),
        None => error,
    }
}

/// Runs texts with the same parameters and output options.
struct SqlRunner {
    parameters: Parameters,
    format: Format,
    csv: CsvOptions,
    /// Whether to print each statement's command tag, which is done only for a terminal.
    tags: bool,
}

impl SqlRunner {
    /// Runs a text to its end, and prints its results.
    async fn run(&self, session: &mut Session, text: String) -> Result<()> {
        let mut running = session.run(self.parameters.bind(text)).await?;
        let mut printer = ResultPrinter::new(output::stdout(), self.format, self.csv, self.tags);
        let mut printed = Ok(());
        while let Some(part) = running.try_next().await? {
            // A closed pipe stops the printing, but must not cut the script short.
            printed = printed.and_then(|()| printer.part(&part));
            if printed.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe) {
                running.cancel().await;
                return printed
                    .context("the results could not be written, so the SQL was canceled");
            }
        }
        Ok(())
    }
}
