//! PostgreSQL as the [`Upstream`](sillage_source::Upstream) of a source, by logical replication.
//!
//! An offset is an LSN of the WAL, a table's id is its OID, and a column's is its attnum. A source owns
//! one replication slot and, unless it is given a publication, two of those (`publication`).
//!
//! `upstream` ties together the `slot`, its `stream`, the `survey` of the `catalog`, and the `read`s
//! of tables. The `guard` keeps the publications right, whether or not the source runs.

mod catalog;
mod check;
mod describe;
mod estimate;
mod guard;
mod publication;
mod read;
mod session;
mod slot;
mod stored;
mod stream;
mod survey;
mod undo;
mod upstream;
mod walsender;

use std::{convert::Infallible, sync::Arc};

use async_trait::async_trait;
use sillage_connector::{
    Attendance, CheckOutcome, Driver, JobContext, OtherJob, RunContext, problem_from,
    undo::{Table, Target},
};
use sillage_proto::Result;
use tokio::sync::watch;

use self::{session::Site, upstream::Postgres};
use crate::connection::Server;

/// The driver of sources that read PostgreSQL.
pub struct SourceDriver;

#[async_trait]
impl Driver for SourceDriver {
    async fn check(&self, context: &JobContext, _: &[OtherJob]) -> Result<CheckOutcome> {
        Server::new(&context.address)?;
        let look = async {
            let mut examiner = check::Examiner::connect(Site::find(context).await?).await?;
            sillage_source::check(context, &mut examiner).await
        };
        look.await.or_else(|error| {
            let mut outcome = CheckOutcome::default();
            let fix = "check the URL, the password and pg_hba.conf";
            outcome.report.problems.push(problem_from(&error.message, fix));
            Ok(outcome)
        })
    }

    async fn run(&self, context: &JobContext, run: &mut RunContext) -> Result<Infallible> {
        let site = Site::find(context).await?.after(run.failures);
        let upstream = Postgres::new(site, run.status.clone());
        sillage_source::run(context, run, Arc::new(upstream)).await
    }

    async fn remove(&self, context: &JobContext) -> Result<String> {
        slot::remove(context).await
    }

    async fn dialect(&self, context: &JobContext, tables: Vec<Table>) -> Result<Target> {
        undo::target(&Site::find(context).await?, tables).await
    }

    async fn attend(
        &self,
        context: &JobContext,
        found: &watch::Sender<Attendance>,
    ) -> Result<Infallible> {
        guard::attend(Site::find(context).await?, found).await
    }
}
