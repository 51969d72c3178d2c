//! The PostgreSQL source: it keeps mirrors equal to tables of PostgreSQL, by logical replication.
//!
//! A source owns one publication and one slot. Its mirrors are always the tables as of one place in
//! the WAL, its *position*, which is stored in the same commit as the rows. The slot is told only
//! of positions that are durable here, so a slot that is ahead of the position proves a gap.
//!
//! A run first makes the copies that it owes ([`load`]), and then follows the stream ([`follow`]).
//! The stream is silent about much that can happen to a table, so the catalog is watched beside it.
//! What cannot be told for sure stops the source, until a person asks for a recopy.

#![deny(missing_docs)]

mod attnum;
mod batch;
mod catalog;
mod check;
mod compare;
mod error;
mod estimate;
mod follow;
mod load;
mod recast;
mod replication;
mod reshape;
mod slot;
mod snapshot;
mod source;
mod stored;
mod types;
mod writer;

use std::convert::Infallible;

use async_trait::async_trait;
use sillage_connector::{Checked, Driver, Neighbour, Run, Setting};
use sillage_proto::Result;

use crate::source::Source;

/// The driver of sources with a `postgres://` URL.
pub struct Postgres;

#[async_trait]
impl Driver for Postgres {
    async fn check(&self, setting: &Setting, _: &[Neighbour]) -> Result<Checked> {
        check::check(setting).await
    }

    async fn run(&self, setting: &Setting, run: &mut Run) -> Result<Infallible> {
        let work = async {
            let mut source = Source::open(setting, run).await?;
            let confirmed = load::catch_up(&mut source, run.recopies).await?;
            follow::follow(source, confirmed, &mut run.verifications).await
        };
        work.await.map_err(|error| error::explain(error, &setting.job.name))
    }

    async fn remove(&self, setting: &Setting) -> Result<()> {
        slot::remove(setting).await
    }

    async fn slot_bytes(&self, setting: &Setting) -> Result<Option<u64>> {
        slot::kept_bytes(setting).await
    }
}
