//! Watches how much log the other databases keep for sources. That grows fastest while a source does
//! not run, so it is asked apart from the runs.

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
            let setting = self.setting(&def.job, Some(def.id)).ok()?;
            let bytes = timeout(EVERY, drivers::of(&def.job).ok()?.slot_bytes(&setting)).await;
            Some((def.id, bytes.ok()?.ok()??))
        };
        loop {
            sleep(EVERY).await;
            let mut sources = self.all();
            sources
                .retain(|def| self.node.leads() && matches!(def.job.kind, Some(Kind::Source(_))));
            let slots = join_all(sources.into_iter().map(measure)).await;
            *self.slots.lock() = slots.into_iter().flatten().collect();
        }
    }
}
