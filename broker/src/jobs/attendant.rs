//! Keeps watch on each source's database, apart from the source's runs.
//!
//! A paused or stopped source still has its slot and its publication there. The slot then grows
//! fastest, and the publication can still get in the application's way.

use std::{sync::Arc, time::Duration};

use sillage_connector::Attendance;
use sillage_log::JobDef;
use tokio::{sync::watch, task::JoinHandle, time::sleep};

use super::{Jobs, drivers};

const RETRY: Duration = Duration::from_secs(1);

/// Stops when it is dropped.
pub struct Attendant {
    pub revision: u64,
    pub found: watch::Receiver<Attendance>,
    task: JoinHandle<()>,
}

impl Attendant {
    pub fn start(jobs: Arc<Jobs>, def: Arc<JobDef>) -> Attendant {
        let (report, found) = watch::channel(Attendance::default());
        let (revision, runtime) = (def.revision, jobs.runtime.clone());
        let task = crate::task::spawn_on(&runtime, async move {
            loop {
                let attempt = async {
                    let context = jobs.context(&def.job, Some(def.id))?;
                    drivers::of(&def.job)?.attend(&context, &report).await
                };
                let Err(error) = attempt.await;
                tracing::debug!(job = def.job.name, "its database is not watched: {error}");
                report.send_replace(Attendance::default());
                sleep(RETRY).await;
            }
        });
        Attendant { revision, found, task }
    }
}

impl Drop for Attendant {
    fn drop(&mut self) {
        self.task.abort();
    }
}
