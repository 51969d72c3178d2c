//! The PostgreSQL source, which keeps mirrors equal to PostgreSQL's tables by logical replication.
//!
//! A source owns one publication and one replication slot. Its mirrors always equal the tables as
//! of one WAL LSN, the source's *position*, which is committed atomically with the rows. Only
//! positions that are durable here are confirmed to the slot, so a slot that is ahead of the
//! position proves that changes were missed.
//!
//! A run first makes any outstanding copies ([`load`]), and then follows the stream ([`follow`]).
//! The stream omits much that can happen to a table, so the catalog is polled beside it. A change
//! that cannot be interpreted with certainty stops the source until a person asks for a recopy.

mod attnum;
mod batch;
mod catalog;
mod check;
mod compare;
mod error;
mod estimate;
mod follow;
mod inspect;
mod load;
mod migration;
mod replication;
mod run;
mod schema;
mod slot;
mod snapshot;
mod stored;
mod types;
mod writer;

use std::convert::Infallible;

use async_trait::async_trait;
use sillage_connector::{CheckOutcome, Driver, JobContext, OtherJob, RunContext};
use sillage_proto::Result;

use self::run::SourceRun;

/// The driver of sources that read PostgreSQL.
pub struct SourceDriver;

#[async_trait]
impl Driver for SourceDriver {
    async fn check(&self, context: &JobContext, _: &[OtherJob]) -> Result<CheckOutcome> {
        check::check(context).await
    }

    async fn run(&self, context: &JobContext, run: &mut RunContext) -> Result<Infallible> {
        let work = async {
            let mut source = SourceRun::open(context, run).await?;
            let confirmed = load::catch_up(&mut source, run.recopies).await?;
            follow::follow(source, confirmed, &mut run.verifications).await
        };
        work.await.map_err(|error| error::explain(error, &context.job.name))
    }

    async fn remove(&self, context: &JobContext) -> Result<()> {
        slot::remove(context).await
    }

    async fn slot_bytes(&self, context: &JobContext) -> Result<Option<u64>> {
        slot::kept_bytes(context).await
    }
}
