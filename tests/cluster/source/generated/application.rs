//! The application: three sessions that run a script's SQL. Any statement that fails ends the seed.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::time::sleep;
use tokio_postgres::{Client, Error, error::SqlState};

use crate::support::Postgres;

pub const DATABASE: &str = "shop";
/// The sessions never wait for each other, so a wait for a lock is one for the source.
const LOCK_TIMEOUT: &str = "SET lock_timeout = '10s'";
/// For the source to stop publishing a table, which should take it about a second.
const PROBE_DEADLINE: Duration = Duration::from_secs(10);
const WRITER_REST: Duration = Duration::from_millis(5);

pub struct Application {
    pub main: Client,
    writer: Client,
    lingerer: Client,
}

impl Application {
    pub async fn connect(postgres: &Postgres) -> Application {
        let connect = async || {
            let session = postgres.connect_to(DATABASE).await;
            session.batch_execute(LOCK_TIMEOUT).await.unwrap();
            session
        };
        Application { main: connect().await, writer: connect().await, lingerer: connect().await }
    }

    pub async fn run(&self, sql: &str, probes: &[String]) -> Result<()> {
        execute(&self.main, sql).await?;
        let start = Instant::now();
        for probe in probes {
            while let Err(error) = self.main.batch_execute(probe).await {
                if !is_refusal(&error) || start.elapsed() > PROBE_DEADLINE {
                    return Err(blame(&error, probe));
                }
                sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(())
    }

    pub async fn write(&self, transactions: &[String]) -> Result<()> {
        for sql in transactions {
            execute(&self.writer, sql).await?;
            sleep(WRITER_REST).await;
        }
        Ok(())
    }

    pub async fn linger(&self, sql: &str) -> Result<()> {
        execute(&self.lingerer, sql).await
    }
}

async fn execute(session: &Client, sql: &str) -> Result<()> {
    session.batch_execute(sql).await.map_err(|error| blame(&error, sql))
}

/// Whether a publication has made PostgreSQL refuse a write.
fn is_refusal(error: &Error) -> bool {
    let codes = [SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, SqlState::INVALID_COLUMN_REFERENCE];
    error.code().is_some_and(|code| codes.contains(code))
}

fn blame(error: &Error, sql: &str) -> anyhow::Error {
    let waits = [SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED];
    let verdict = if is_refusal(error) || error.code().is_some_and(|code| waits.contains(code)) {
        "harmless: a statement of the application failed"
    } else {
        "a statement failed; the script is at fault if this seed also fails with no source"
    };
    match error.as_db_error() {
        Some(error) => anyhow!("{verdict}\n{} {error}\nin: {sql}", error.code().code()),
        None => anyhow!("{verdict}\n{error}\nin: {sql}"),
    }
}
