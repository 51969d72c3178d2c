//! The connector for webhooks: a sync that posts changes to a URL, signed as Standard Webhooks says.
//!
//! A receiver cannot store a position, or be read back, so this connector has an engine of its own and not the
//! one that databases share. Its state is in the cluster.
//!
//! Invariants:
//!
//! - One batch is in flight at a time, and batches go in order. So each key's changes do too.
//! - A batch's extent is stored before it is posted, and its id follows from that. So any retry, by any run, has the
//!   same id and the same changes.
//! - The position passes a change only once the receiver has taken that, or a person has had it skipped.
//!
//! `event` is the JSON, `post` one request, `state` what is stored, `courier` delivers events, `tables` says which
//! tables are meant, and `run` feeds the courier.

#![deny(missing_docs)]

mod check;
mod courier;
mod event;
mod post;
mod run;
mod state;
mod tables;

use std::convert::Infallible;

use async_trait::async_trait;
use sillage_connector::{CheckOutcome, Connector, Driver, JobContext, OtherJob, RunContext};
use sillage_proto::{Error, Reason, Result};

/// The connector for `https://` and `http://` URLs.
pub const CONNECTOR: Connector =
    Connector { schemes: &["https"], aliases: &["http"], source: None, sync: Some(&Webhook) };

struct Webhook;

#[async_trait]
impl Driver for Webhook {
    async fn check(&self, context: &JobContext, _: &[OtherJob]) -> Result<CheckOutcome> {
        check::check(context).await
    }

    async fn run(&self, context: &JobContext, run: &mut RunContext) -> Result<Infallible> {
        let work = run::Run::new(context, run)?.run();
        let refuse = async {
            while let Some(asked) = run.verifications.recv().await {
                let message = "a webhook's receiver cannot be read back; run `sillage sync recopy` to post all rows again";
                let _ = asked.answer.send(Err(Error::new(Reason::Unsupported, message)));
            }
            std::future::pending().await
        };
        tokio::select! {
            failed = work => failed,
            never = refuse => never,
        }
    }

    async fn remove(&self, context: &JobContext) -> Result<String> {
        context.client.drop_consumer_if_exists(&context.consumer()).await.map(|()| String::new())
    }
}
