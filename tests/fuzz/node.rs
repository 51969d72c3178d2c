//! The production core as a one-node cluster, stepped by hand.

use std::sync::Arc;

use prost::Message as _;
use sillage_capture::{Limits, Query, Selection};
use sillage_core::{
    Command, Folder, MachineOutput, Now, Outcome, Parts, Request, Settings,
    replication::{Message, NodeId, Proposal, RaftStatus, ReplicaOutput},
    state::View,
};
use sillage_log::Index;
use sillage_proto::v1::{PageLimits, ReadMode, ScanRequest, Start, TimeRelation};
use sillage_storage::{
    Dir,
    fault::Result,
    store::{MemoryEngines, OsEngines},
};

pub const ID: NodeId = 7;
/// Ample for a sound node. One whose members are changed may never lead.
const MOST_STEPS: usize = 40;
const EPOCH: i64 = 1_700_000_000_000_000;

/// So small that the sample has fragments, and several of each kind of segment and block.
pub fn settings() -> Settings {
    let mut settings = Settings {
        entry_bytes: 600,
        log_segment_bytes: 1500,
        log_cache_bytes: 0,
        ..Settings::default()
    };
    (settings.capture.block_bytes, settings.capture.segment_bytes) = (400, 700);
    settings
}

pub fn folder(dir: Dir) -> Result<Folder> {
    Ok(Folder::open(dir, Arc::new(MemoryEngines), ID, "n1")?)
}

/// A folder on the real disk, with the real stores.
pub fn real_folder(dir: Dir) -> Result<Folder> {
    Ok(Folder::open(dir, Arc::new(OsEngines), ID, "n1")?)
}

pub fn restore(raft_snapshot: &[u8], dir: Dir) -> Result<Folder> {
    let mut folder = folder(dir)?;
    let mut incoming = folder.receive(&settings())?;
    raft_snapshot.chunks(1000).try_for_each(|chunk| incoming.push(chunk))?;
    folder.restore(incoming.finish()?, 1, "n1:1", EPOCH, &settings())?;
    Ok(folder)
}

pub struct Node {
    pub parts: Parts<(), ()>,
    now: Now,
}

#[derive(Default)]
struct Output {
    proposals: Vec<Proposal>,
    outcome: Option<Outcome>,
}

impl Node {
    /// Recovers, wins its election, and applies and captures its whole log.
    pub fn start(mut folder: Folder) -> Result<Node> {
        let mut node =
            Node { parts: folder.start(&settings(), 0)?, now: Now { wall: EPOCH, steady: 0 } };
        (0..MOST_STEPS).try_for_each(|_| node.step().map(drop))?;
        Ok(node)
    }

    fn step(&mut self) -> Result<Option<Outcome>> {
        let (Parts { replica, machine, reader }, mut out) = (&mut self.parts, Output::default());
        self.now = Now { wall: self.now.wall + 1000, steady: self.now.steady + 1000 };
        let wal = replica.wal().clone();
        machine.observe(replica.status());
        machine.step(&wal, self.now, &mut out)?;
        reader.step(&*wal, replica.status().committed, self.now.steady)?;
        out.proposals.drain(..).for_each(|proposal| replica.propose(proposal));
        replica.flush(&mut out)?;
        replica.tick()?;
        Ok(out.outcome)
    }

    pub fn request(&mut self, command: Command) -> Result<Outcome> {
        self.parts.machine.submit(Request::of_cluster("", command), ());
        for _ in 0..MOST_STEPS {
            if let Some(outcome) = self.step()? {
                return Ok(outcome.into_result()?);
            }
        }
        Err(sillage_proto::Error::invalid("no answer").into())
    }

    pub fn raft_snapshot(&self) -> Result<Vec<u8>> {
        let mut raft_snapshot = Vec::new();
        let mut keep = |chunk| {
            raft_snapshot.extend(chunk);
            Ok(())
        };
        self.parts
            .raft_snapshot_source()
            .export(|| self.parts.replica.status().clone(), &mut keep)?;
        Ok(raft_snapshot)
    }

    /// Reads all that the node has, in every way, and gives the rows and changes.
    pub fn read_all(&self) -> Result<Vec<Vec<u8>>> {
        let (changes, mut found) = (self.parts.reader.changes(), Vec::new());
        let scan = ScanRequest { table: "t".into(), ..Default::default() };
        let view = self.parts.machine.state().view();
        view.fingerprint(changes)?;
        let rows = view.scan(scan)?.rows;
        found.extend(rows.iter().map(|row| row.encode_to_vec()));
        for (_, instance) in changes.instances("main")? {
            let name = instance.schema.unwrap_or_default().instance;
            let selection = Selection { database: "main".into(), instances: vec![name] };
            changes.bounds(&selection)?;
            let limits = Limits::new(Some(PageLimits { max_rows: Some(25), max_bytes: None }))?;
            for mode in [ReadMode::All, ReadMode::NetWithMask] {
                let mut query = Query {
                    filters: None,
                    gap_stop: None,
                    shards: None,
                    selection: selection.clone(),
                    from: Start::oldest(),
                    to: None,
                    mode,
                    limits,
                };
                loop {
                    let page = changes.read(&query, self.now.wall)?;
                    let page = sillage_proto::v1::Page::decode(&page.bytes[..]).unwrap_or_default();
                    found.extend(page.changes.iter().map(|change| change.encode_to_vec()));
                    if !page.more {
                        break;
                    }
                    query.from = Start::position(&page.position);
                }
            }
        }
        changes.time_to_lsn(
            "main",
            TimeRelation::LargestLessThan,
            sillage_log::time::to_timestamp(EPOCH + 100_000),
        )?;
        Ok(found)
    }
}

impl MachineOutput<()> for Output {
    fn propose(&mut self, proposal: Proposal) {
        self.proposals.push(proposal);
    }

    fn applied(&mut self, _: &Arc<View>) {}

    fn answer(&mut self, (): (), outcome: Outcome) {
        self.outcome = Some(outcome);
    }
}

/// The node has no peers and no readers that wait.
impl ReplicaOutput<()> for Output {
    fn send(&mut self, _: NodeId, _: Message) {}

    fn status(&mut self, _: &RaftStatus) {}

    fn barrier(&mut self, (): (), _: Option<Index>) {}

    fn needs_raft_snapshot(&mut self, _: NodeId) {}
}
