//! MySQL and MariaDB as the [`Upstream`](sillage_source::Upstream) of a source, by their binlog.
//!
//! An offset is a place in the `binlog`, and a transaction's id is the offset that it starts at. Tables and
//! columns have no ids there, so the `schema` gives them some. A source owns nothing at the `server`, and
//! writes nothing there.
//!
//! `upstream` ties together the `stream`, which `resume` finds the place of, the `survey` and the `read`s of
//! tables. The last two wait for the stream's `progress`, as only that tells what a table is.

mod binlog;
mod check;
mod progress;
mod read;
mod resume;
mod schema;
mod server;
mod stream;
mod survey;
mod undo;
mod upstream;
mod value;

use std::{convert::Infallible, sync::Arc};

use async_trait::async_trait;
use sillage_connector::{
    CheckOutcome, Driver, JobContext, OtherJob, RunContext, problem_from,
    undo::{Table, Target},
};
use sillage_proto::Result;

use self::{server::Server, upstream::Mysql};
use crate::connection::Endpoint;

/// The driver of sources that read MySQL or MariaDB.
pub struct SourceDriver;

#[async_trait]
impl Driver for SourceDriver {
    async fn check(&self, context: &JobContext, _: &[OtherJob]) -> Result<CheckOutcome> {
        let endpoint = Endpoint::new(&context.address)?;
        let look = async {
            let server = Server::meet(endpoint, context.temp.clone()).await?;
            let mut examiner = check::Examiner::connect(server, context).await?;
            sillage_source::check(context, &mut examiner).await
        };
        look.await.or_else(|error| {
            let mut outcome = CheckOutcome::default();
            outcome
                .report
                .problems
                .push(problem_from(&error.message, "check the URL and the password"));
            Ok(outcome)
        })
    }

    async fn run(&self, context: &JobContext, run: &mut RunContext) -> Result<Infallible> {
        let server = Server::meet(Endpoint::new(&context.address)?, context.temp.clone()).await?;
        let upstream = Mysql::new(server, sillage_source::settings_of(&context.job)?);
        sillage_source::run(context, run, Arc::new(upstream)).await
    }

    async fn dialect(&self, context: &JobContext, tables: Vec<Table>) -> Result<Target> {
        undo::target(
            &Server::meet(Endpoint::new(&context.address)?, context.temp.clone()).await?,
            tables,
        )
        .await
    }

    async fn remove(&self, _: &JobContext) -> Result<String> {
        Ok(String::new())
    }
}
