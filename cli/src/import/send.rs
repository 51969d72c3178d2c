//! Sends a load as one streamed transaction, and restarts it from the first row if the cluster
//! aborts it.
//!
//! A blocking thread reads the next part while the previous part is being sent. Once a commit may
//! have succeeded, every later attempt keeps the same request id, so the load takes effect exactly
//! once.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use sillage_client::{
    Client, Commit, Error, Reason, Transaction, new_request_id, v1::operation::Kind,
};
use sillage_import::{Load, Part};
use tokio::{sync::mpsc, task};

use crate::output;

/// An import gives up once it has failed `ATTEMPTS` times, and `RETRY_FOR` has passed since the
/// first failure. That time outlasts the table lock of an abandoned stream.
const ATTEMPTS: u32 = 5;
const RETRY_FOR: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(500);

pub struct Uploader<'a> {
    client: &'a Client,
    load: Arc<Load>,
    /// The operations that come before the rows.
    setup: Vec<Kind>,
    progress: &'a ProgressBar,
    /// Whether an attempt may have committed without an answer.
    in_doubt: bool,
}

enum Failure {
    /// The cluster refused or dropped the transaction.
    Cluster(Error),
    /// No further attempt can help.
    Final(anyhow::Error),
}

impl<'a> Uploader<'a> {
    pub fn new(
        client: &'a Client,
        load: Arc<Load>,
        setup: Vec<Kind>,
        progress: &'a ProgressBar,
    ) -> Self {
        Uploader { client, load, setup, progress, in_doubt: false }
    }

    /// Commits the load, and returns the commit with the notes from reading the file.
    pub async fn send(mut self) -> Result<(Commit, Vec<String>)> {
        let (mut id, mut first_failure, mut attempts) = (new_request_id(), None, 0);
        loop {
            let first = Transaction::new().request_id(id.clone());
            let error = match self.attempt(first).await {
                Ok(done) => return Ok(done),
                Err(Failure::Cluster(error)) => error,
                Err(Failure::Final(error)) => return Err(self.with_doubt(error)),
            };
            let first_failure = *first_failure.get_or_insert_with(Instant::now);
            attempts += 1;
            match error.reason {
                _ if attempts >= ATTEMPTS && first_failure.elapsed() >= RETRY_FOR => {}
                // A long load can outlive its request id. A new id is safe if no attempt can have
                // committed.
                Reason::RequestTooOld if !self.in_doubt => {
                    id = new_request_id();
                    continue;
                }
                _ if is_transient(&error) => {
                    if attempts == 1 {
                        let cause = error.message.split(';').next().unwrap_or_default();
                        let note = format!("note: {cause}; starting again");
                        self.progress.suspend(|| output::note(note));
                    }
                    tokio::time::sleep(PAUSE).await;
                    continue;
                }
                _ => {}
            }
            return Err(self.explain(error).await);
        }
    }

    async fn attempt(&mut self, first: Transaction) -> Result<(Commit, Vec<String>), Failure> {
        self.progress.set_message("loading");
        // The client has already waited for a leader by the time this fails.
        let stream = self.client.write_stream(first).await;
        let mut stream = stream.map_err(|error| Failure::Final(error.into()))?;
        stream.send(transaction(self.setup.iter().cloned())).await.map_err(Failure::Cluster)?;

        let (sender, mut parts) = mpsc::channel::<Part>(1);
        let load = self.load.clone();
        let reader = task::spawn_blocking(move || -> Result<Vec<String>> {
            let mut parts = load.parts()?;
            for part in &mut parts {
                if sender.blocking_send(part?).is_err() {
                    break;
                }
            }
            Ok(parts.notes())
        });
        while let Some(part) = parts.recv().await {
            let kinds = part.operations.into_iter().filter_map(|operation| operation.kind);
            stream.send(transaction(kinds)).await.map_err(Failure::Cluster)?;
        }
        let notes =
            reader.await.unwrap_or_else(|error| Err(error.into())).map_err(Failure::Final)?;

        self.progress.set_message("committing");
        match stream.commit().await {
            Ok(commit) => Ok((commit, notes)),
            Err(error) => {
                self.in_doubt |= matches!(error.reason, Reason::Unavailable | Reason::Internal);
                Err(Failure::Cluster(error))
            }
        }
    }

    /// Reports a row that the cluster refused by its line in the file, instead of by its index in
    /// the transaction.
    async fn explain(&self, error: Error) -> anyhow::Error {
        let operation =
            error.fact::<usize>("operation").and_then(|n| n.checked_sub(self.setup.len()));
        let Some((operation, row)) = operation.zip(error.fact("row")) else {
            return self.with_doubt(error.into());
        };
        self.progress.set_message("finding the refused row");
        let load = self.load.clone();
        let line = task::spawn_blocking(move || load.line_of(operation, row)).await.ok().flatten();
        sillage_import::Error { line, column: error.fact("column"), message: error.message }.into()
    }

    /// Adds a warning to `error` if an earlier attempt may have committed.
    fn with_doubt(&self, error: anyhow::Error) -> anyhow::Error {
        if !self.in_doubt {
            return error;
        }
        anyhow!(
            "{error:#}\nthe commit got no answer, so the table has either all of the rows or none; \
             look before you import again"
        )
    }
}

fn is_transient(error: &Error) -> bool {
    error.is_retryable() || error.reason == Reason::TransactionAborted
}

fn transaction(kinds: impl Iterator<Item = Kind>) -> Transaction {
    kinds.fold(Transaction::new(), Transaction::operation)
}
