//! Copes with a wrong wall clock.
//!
//! Cleanup goes by a clock that ignores jumps ([`CleanupClock`]), which is saved here across
//! restarts. And when a wrong clock has left commit time in the future, the leader sets it back,
//! once most members agree on the real time.

use std::{fs::OpenOptions, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

use prost::Message;
use sillage_core::{
    CLOCK_TOLERANCE, Command, Request,
    state::{CleanupClock, SavedClock},
};
use sillage_log::{REWIND_LEVEL, time::Micros};

use super::{Node, now};

const FILE: &str = "clock";

/// The clock as it was last saved. Without that file, the last commit tells the time.
pub fn load(data: &Path, last_commit: Micros) -> CleanupClock {
    let bytes = std::fs::read(data.join(FILE)).ok().filter(|bytes| !bytes.is_empty());
    let saved = bytes.and_then(|bytes| SavedClock::decode(&bytes[..]).ok());
    let first = SavedClock { believed: last_commit.min(now().wall), stood: 0 };
    saved
        .or(Some(first).filter(|_| last_commit > 0))
        .map_or_else(CleanupClock::default, |saved| CleanupClock::resume(saved, now()))
}

/// It is a few bytes of one length, written in place, and needs no sync: an older copy only
/// puts cleanup off.
pub fn save(node: &Node, data: &Path) {
    let saved = node.membership.cleanup_clock.lock().save(now()).encode_to_vec();
    let mut options = OpenOptions::new();
    let file = options.write(true).create(true).mode(0o600).open(data.join(FILE));
    if let Err(error) = file.and_then(|mut file| file.write_all(&saved)) {
        tracing::debug!("the clock is not saved: {error}");
    }
}

pub async fn rewind_if_ahead(node: &Node) {
    let is_ahead = |clock: Micros| node.reads.own_view().time - clock > CLOCK_TOLERANCE;
    if !node.raft.leads()
        || !is_ahead(now().wall)
        || node.membership.cleanup_clock.lock().jump(now()) < 0
    {
        return;
    }
    // It may be this node's clock that is wrong, so most of the members must agree with it.
    let members = node.membership.survey().await;
    let clocks =
        members.iter().filter_map(|(_, greeting)| greeting.as_ref()?.report.as_ref()?.time);
    let agree = |time: &_| (sillage_log::time::floor(*time) - now().wall).abs() <= CLOCK_TOLERANCE;
    let can_read_it = node.membership.first_below(&members, REWIND_LEVEL).is_none();
    if 2 * clocks.filter(agree).count() > members.len() && can_read_it {
        match node.writes.submit(Request::of_cluster("", Command::RewindTime(()))).await {
            Ok(_) => {
                tracing::warn!("a wrong clock left commit time in the future; it is set back")
            }
            Err(error) => tracing::debug!("commit time is not set back yet: {error}"),
        }
    }
}
