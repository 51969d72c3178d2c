//! The coordinator of consumer groups. It keeps their members in memory, and stores a group's roster at the end of
//! each rebalance. A node that becomes the coordinator starts from the stored rosters.

mod rebalance;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
pub use rebalance::{Group, Join, Joined};
use sillage_core::{Command, Request, state::Roster};
use sillage_proto::Reason;
use tokio::time::{Instant, sleep};

use crate::{
    code::{self, Code},
    host::Host,
};

/// How often timeouts are looked for.
const TICK: Duration = Duration::from_millis(200);

pub type Groups = BTreeMap<String, Group>;

pub struct Coordinator {
    host: Arc<dyn Host>,
    /// The groups, and the Raft term in which they were loaded. `None` while another node coordinates.
    state: Mutex<Option<(u64, Groups)>>,
}

impl Coordinator {
    pub fn new(host: Arc<dyn Host>) -> Coordinator {
        Coordinator { host, state: Mutex::default() }
    }

    /// Works on the groups, if this node coordinates them.
    pub async fn with<T>(
        &self,
        work: impl FnOnce(&mut Groups, Instant) -> Result<T, Code>,
    ) -> Result<T, Code> {
        let term = self.host.cluster().coordinates_in;
        self.state.lock().take_if(|(loaded, _)| Some(*loaded) != term);
        let term = term.ok_or(code::NOT_COORDINATOR)?;
        loop {
            if let Some((_, groups)) = &mut *self.state.lock() {
                return work(groups, Instant::now());
            }
            let view = self.host.latest().await.map_err(|_| code::NOT_COORDINATOR)?;
            let stored = view.rosters().map_err(|fault| self.host.report(fault.into()));
            let stored = stored.map_err(|_| code::NOT_COORDINATOR)?.into_iter();
            let groups =
                stored.map(|roster| (roster.group.clone(), Group::stored(roster, Instant::now())));
            self.state.lock().get_or_insert((term, groups.collect()));
        }
    }

    /// Stores a roster, and tells its group how that went.
    pub async fn save(&self, roster: Roster) {
        let (name, generation) = (roster.group.clone(), roster.generation);
        let saved =
            self.host.submit(Request::of_cluster("", Command::SaveRoster(Box::new(roster)))).await;
        let mut state = self.state.lock();
        let Some((_, groups)) = &mut *state else { return };
        let Some(group) = groups.get_mut(&name).filter(|own| own.roster.generation == generation)
        else {
            return;
        };
        match saved {
            // Another node has coordinated meanwhile, so nothing in memory can be trusted.
            Err(error) if error.reason == Reason::ConsumerFenced => *state = None,
            Ok(_) if group.roster.members.is_empty() => drop(groups.remove(&name)),
            saved => group.saved(saved.is_ok(), Instant::now()),
        }
    }

    /// Ends the members that have timed out, and forgets the groups that have none.
    pub async fn expire(&self) {
        let emptied = self.with(|groups, now| {
            groups.values_mut().for_each(|group| group.expire(now));
            let empty = groups.values().filter(|group| group.roster.members.is_empty());
            Ok(Vec::from_iter(empty.map(|group| group.roster.clone())))
        });
        let saves = emptied.await.unwrap_or_default().into_iter().map(|roster| self.save(roster));
        futures_util::future::join_all(saves).await;
    }

    pub async fn keep_time(&self) {
        loop {
            sleep(TICK).await;
            self.expire().await;
        }
    }
}
