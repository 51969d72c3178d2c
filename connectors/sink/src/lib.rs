//! Syncs: named consumers that keep tables of another database equal to ours, as of one commit.
//!
//! The target is the only record of progress. Each of its transactions checks the lease, writes
//! whole source transactions, and stores the position that they reach. So a run can end at any
//! moment, and the next one reads where to go on. The consumer only holds cleanup back, and gives
//! out leases. After any error the connection is dropped, which rolls its transaction back.
//!
//! A first load, a recopy and a repair are one thing: [`reconcile`] makes tables equal to a
//! snapshot. All that is particular to a kind of database is behind [`target::Target`].

#![deny(missing_docs)]

mod batch;
mod check;
mod drain;
mod evolve;
mod exchange;
mod follow;
mod gone;
mod load;
mod loops;
mod plan;
mod reconcile;
mod session;
mod spool;
mod state;
mod table;
mod target;
mod unordered;
mod value;

use std::convert::Infallible;

use async_trait::async_trait;
use sillage_connector::{Checked, Driver, Neighbour, Run, Setting};
use sillage_proto::{Error, Reason, Result};

use crate::session::Session;

/// The driver of syncs.
pub struct Sync;

#[async_trait]
impl Driver for Sync {
    async fn check(&self, setting: &Setting, neighbours: &[Neighbour]) -> Result<Checked> {
        check::check(setting, neighbours).await
    }

    async fn run(&self, setting: &Setting, run: &mut Run) -> Result<Infallible> {
        loop {
            match Session::start(setting, run).await?.serve(&mut run.verifications).await {
                Err(error) if !error.is_retryable() => {
                    return Err(check::missing_table(setting).await.unwrap_or(error));
                }
                served => served?,
            }
        }
    }

    async fn remove(&self, setting: &Setting) -> Result<()> {
        setting.client.drop_consumer_if_exists(&consumer_name(setting)).await?;
        let mut target = target::connect(setting, target::Access::Existing).await?;
        match target.stored().await? {
            Some(_) => target.forget().await,
            None => Ok(()),
        }
    }
}

fn consumer_name(setting: &Setting) -> String {
    format!("sync.{}", setting.job.name)
}

/// A failure that needs a person.
fn stop(message: impl Into<String>) -> Error {
    Error::new(Reason::JobFailed, message)
}

/// A failure that a new run can get past.
fn again(message: impl Into<String>) -> Error {
    Error::new(Reason::Unavailable, message)
}
