//! How a client reads: on any node, and on another node if the first gives no answer.
//!
//! As in the server, a `latest` read asks for a read barrier and then waits until the node has come
//! that far, and a local read that is refused is retried as `latest`.

use std::sync::Arc;

use prost::Message;
use sillage_core::state::View;
use sillage_log::{Index, time::Micros};
use sillage_proto::{
    Lsn, Reason,
    v1::{ChangeKind, Freshness, ReadMode},
};
use sillage_storage::fault::Fault;

use crate::{
    check::{self, Page, PageRead},
    cluster::{Cluster, Process, ReplicaInput},
    env::{MILLI, SECOND},
    event::Slot,
    ledger::Ledger,
    paths::Path,
    sim::Sim,
    verdict::Verdict,
};

const PATIENCE: Micros = 5 * SECOND;

/// Which part of a node a read needs to be up to date.
#[derive(Clone, Copy)]
pub enum Side {
    Tables,
    Changes,
}

impl Side {
    fn has_reached(self, process: &Process, index: Index) -> bool {
        match self {
            Side::Tables => process.view().lsn.index() >= index,
            Side::Changes => process.changes().has_captured("", index),
        }
    }
}

impl Sim {
    /// Waits until node `n` holds all that was committed when the call began, and returns whether
    /// it got there in time.
    pub async fn catch_up(&self, n: usize, side: Side) -> Verdict<bool> {
        let caller = Slot::default();
        let (committed, starts) = self.with(|cluster| {
            cluster.tell_replica(n, ReplicaInput::Barrier(caller.clone()));
            (cluster.ledger.committed(), cluster.nodes[n].starts)
        });
        let has_died = |cluster: &Cluster| !cluster.nodes[n].lives_since(starts);
        let answer = |cluster: &mut Cluster| caller.take().or(has_died(cluster).then_some(None));
        let Some(Some(index)) = self.until(PATIENCE, answer).await else { return Ok(false) };
        check::linearizable_barrier(index, committed)?;
        let reached = |cluster: &mut Cluster| match has_died(cluster) {
            true => Some(false),
            false => side.has_reached(cluster.serving(n)?, index).then_some(true),
        };
        let has_reached = self.until(PATIENCE / 4, reached).await == Some(true);
        if has_reached && matches!(side, Side::Changes) {
            self.on(n, |ledger, process| {
                check::linearizable_capture(ledger, process.changes(), index)
            })?;
        }
        Ok(has_reached)
    }

    /// A node that holds all that was committed when the call began.
    pub async fn fresh_node(&self, side: Side) -> Verdict<usize> {
        loop {
            let n = self.with(Cluster::any_member);
            if self.catch_up(n, side).await? {
                return Ok(n);
            }
            self.sleep(30 * MILLI).await;
        }
    }

    /// The view of a node that has applied all that was committed when the call began.
    pub async fn fresh_view(&self) -> Verdict<Arc<View>> {
        Ok(self.view_on(self.fresh_node(Side::Tables).await?))
    }

    pub fn view_on(&self, n: usize) -> Arc<View> {
        self.on(n, |_, process| process.view().clone())
    }

    /// Looks at a node that is running.
    pub fn on<T>(&self, n: usize, look: impl FnOnce(&Ledger, &Process) -> T) -> T {
        self.with(|cluster| {
            look(&cluster.ledger, cluster.nodes[n].process.as_ref().expect("the node runs"))
        })
    }

    /// Reads and checks a page on node `n`. `None` if the node cannot give it yet.
    pub fn page_on(
        &self,
        n: usize,
        ask: &PageRead,
    ) -> Verdict<Option<sillage_proto::Result<Page>>> {
        self.with(|Cluster { env, ledger, nodes, .. }| {
            let Some(process) = nodes[n].serving(env.now) else { return Ok(None) };
            let read = ask.read(process.changes());
            env.reach_if(nodes[n].disk.spilled(), Path::NetSpilled);
            let page = match read {
                Ok(page) => page,
                Err(Fault::Refused(error)) if error.is_retryable() => return Ok(None),
                Err(Fault::Refused(error)) => return Ok(Some(Err(error))),
                Err(Fault::Storage(_)) if nodes[n].disk.memory.is_out() => return Ok(None),
                Err(fault) => return Err(fault.into()),
            };
            env.add_to_digest((page.wire.encoded_len(), &page.wire.position));
            env.reach(if page.changes.is_empty() { Path::EmptyPage } else { Path::Page });
            env.reach_if(page.wire.partial_transaction, Path::PartialPage);
            if page.changes.iter().any(|change| change.kind == ChangeKind::Schema) {
                let is_net = ask.mode != ReadMode::All;
                env.reach(if is_net { Path::NetRangeReshaped } else { Path::SchemaEventRead });
            }
            // A range stays open while its end waits for a stopped or paced job.
            let captured = process.changes().captured("")?;
            let to = ask.to.filter(|to| to.index() <= captured.index());
            if ask.mode == ReadMode::All {
                check::page(ledger, &PageRead { to, ..ask.clone() }, &page)?;
            }
            Ok((to == ask.to).then_some(Ok(page)))
        })
    }

    /// Reads and checks a page on any node. If the range has expired, gives the lowest valid LSN.
    pub async fn page(&self, ask: &PageRead, freshness: Freshness) -> Verdict<Result<Page, Lsn>> {
        if freshness == Freshness::Local {
            match self.page_on(self.with(Cluster::any_member), ask)? {
                Some(Ok(page)) => return Ok(Ok(page)),
                Some(Err(error)) if error.reason == Reason::LsnInFuture => {
                    self.reach(Path::LocalReadBehind)
                }
                _ => {}
            }
        }
        loop {
            let n = self.fresh_node(Side::Changes).await?;
            match self.page_on(n, ask)? {
                Some(Ok(page)) => return Ok(Ok(page)),
                Some(Err(error)) => {
                    self.reach(Path::ReadExpired);
                    return self.on(n, |ledger, process| {
                        let at = process.changes().frontier();
                        check::resumable_unless_removed(ledger, at, ask, &error).map(Err)
                    });
                }
                None => self.sleep(200 * MILLI).await,
            }
        }
    }
}
