//! Cleanup: a node works out the cuts from its own change tables, and the leader puts them in the
//! log if no hold has been placed meanwhile.

use std::sync::Arc;

use sillage_core::{CleanUp, Command, Request, state::View};
use sillage_log::{Cleanup, time::Micros};
use sillage_proto::{Lsn, Reason, Result};
use tokio::time::Instant;

use super::{Node, PATIENCE, now};

impl Node {
    async fn submit_cleanup(&self, view: &View, database: &str, cleanup: Cleanup) -> Result<Lsn> {
        let command = Command::CleanUp(CleanUp { cleanup, rules_at: view.lsn.index() });
        let outcome = self.submit(Request::of_cluster(database, command)).await?;
        Ok(outcome.commit.unwrap_or_default().lsn())
    }

    /// What is due at `time` in each database.
    async fn due(&self, view: &Arc<View>, time: Micros) -> Result<Vec<(String, Cleanup)>> {
        let (view, pins) = (view.clone(), self.pins.clone());
        self.read_changes(move |changes| {
            let mut due = Vec::new();
            for database in view.catalog.databases().filter(|database| database.capture_enabled) {
                // The log reader may not know the database yet.
                match view
                    .rules(&database.name, &pins)
                    .and_then(|rules| changes.cleanup_due(&rules, time))
                {
                    Ok(cleanup) => {
                        due.extend(cleanup.map(|cleanup| (database.name.clone(), cleanup)))
                    }
                    Err(sillage_storage::fault::Fault::Refused(_)) => {}
                    Err(fault) => return Err(fault),
                }
            }
            Ok(due)
        })
        .await
    }

    /// The time that at least half of the members who answer have reached. So one clock that is
    /// ahead removes nothing early, and one that is behind holds nothing up.
    async fn agreed_time(&self, own: Micros) -> Micros {
        let mut clocks: Vec<_> =
            self.survey().await.into_iter().filter_map(|(_, greeting)| greeting?.clock).collect();
        clocks.sort_unstable();
        clocks.get(clocks.len().saturating_sub(1) / 2).map_or(own, |&middle| middle.min(own))
    }

    pub(super) async fn clean_up_what_is_due(&self) {
        let own = self.cleanup_clock.lock().read(now());
        let run = async {
            if !self.leads() || self.due(&self.own_view(), own).await?.is_empty() {
                return Ok(());
            }
            let (time, view) = (self.agreed_time(own).await, self.own_view());
            for (database, cleanup) in self.due(&view, time).await? {
                if let Err(error) = self.submit_cleanup(&view, &database, cleanup).await {
                    tracing::debug!(database, "cleanup is put off: {error}");
                }
            }
            Ok::<_, sillage_proto::Error>(())
        };
        run.await.unwrap_or_else(|error| tracing::warn!("cleanup failed: {error}"));
    }

    /// Lets go of the dropped instances that no named consumer has to read, or can hold any longer.
    pub(super) async fn release_dropped(&self) {
        let (view, mut dropped) = (self.own_view(), self.changes.dropped());
        dropped.retain(|one| one.at <= view.lsn);
        if dropped.is_empty() {
            return;
        }
        let (pins, time) = (self.pins.clone(), self.cleanup_clock.lock().read(now()));
        let release = self.read_changes(move |changes| {
            for one in dropped {
                let Ok(database) = view.catalog.database(&one.database) else { continue };
                let mut is_needed = false;
                for hold in view.rules(&one.database, &pins)?.holds {
                    is_needed |= !hold.consumer.is_empty()
                        && hold.instances.contains(&one.id)
                        && changes.is_draining(&one.database, &hold)?;
                }
                if !is_needed || time.saturating_sub(one.time) > database.longest_hold(one.id) {
                    changes.release_dropped(one.id);
                }
            }
            Ok(())
        });
        release.await.unwrap_or_else(|error| tracing::debug!("a release is put off: {error}"));
        let _ = self.wake_reader.try_send(());
    }

    /// Removes the changes before an LSN, and counts them.
    pub async fn clean_up_before(
        &self,
        database: &str,
        instances: &[String],
        before: Lsn,
        force: bool,
    ) -> Result<u64> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let view = self.catch_up(database).await?;
            let (rules_of, pins, name, instances) =
                (view.clone(), self.pins.clone(), database.to_owned(), instances.to_vec());
            let plan = self.read_changes(move |changes| {
                changes.cleanup_before(&rules_of.rules(&name, &pins)?, instances, before, force)
            });
            let (Some(cleanup), count) = plan.await? else { return Ok(0) };
            match self.submit_cleanup(&view, database, cleanup).await {
                Err(error) if error.reason == Reason::Locked && Instant::now() < deadline => {}
                lsn => return self.read_log_through(lsn?.index()).await.map(|()| count),
            }
        }
    }
}
