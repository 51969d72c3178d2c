//! Measures how much log each source's database retains for it, as in a replication slot.
//!
//! That amount grows fastest while the source is not running, so it is measured apart from the
//! source's runs.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use sillage_log::JobDef;
use sillage_proto::v1::job::Kind;
use tokio::time::{sleep, timeout};

use super::{Jobs, drivers};

const EVERY: Duration = Duration::from_secs(10);

impl Jobs {
    pub async fn watch_slots(self: Arc<Self>) {
        let measure = async |def: Arc<JobDef>| {
            let context = self.context(&def.job, Some(def.id)).ok()?;
            let bytes = timeout(EVERY, drivers::of(&def.job).ok()?.slot_bytes(&context)).await;
            Some((def.id, bytes.ok()?.ok()??))
        };
        loop {
            sleep(EVERY).await;
            let mut sources = self.all();
            sources.retain(|def| {
                self.node.raft.leads() && matches!(def.job.kind, Some(Kind::Source(_)))
            });
            let slots = join_all(sources.into_iter().map(measure)).await;
            *self.slots.lock() = slots.into_iter().flatten().collect();
        }
    }
}
