//! What a run knows of one table: its stored record, and the walk that is under way.

use std::{collections::HashSet, sync::Arc, time::Duration};

use sillage_proto::v1::{TableComparison, TableState, job_report::Problem};
use tokio::time::Instant;

use crate::{
    plan::window::{Cascades, Touches},
    stored::{Cursor, Heal, Record},
    upstream::{Read, Watermark},
};

/// The least time between two searches for drift in one table.
const DRIFT_ROUND: Duration = Duration::from_secs(30);

/// The cause of a heal that adds no row, so that the mirror can be trusted to have them all.
pub const CASCADE: &str = "a cascade may have missed rows of it";

/// Rows of a table with no key, encoded.
pub type Doubts = Arc<HashSet<Vec<u8>>>;

pub struct Table {
    pub record: Record,
    pub walk: Option<Walk>,
    /// Whether a survey has described the table since the stream last changed it.
    pub is_surveyed: bool,
    /// The transaction in which the stream last did that.
    pub reshaped_in: Option<u64>,
    /// Why the mirror takes no changes, if it does not.
    pub refusal: Option<String>,
    /// Why the last read failed, if it did.
    pub failure: Option<String>,
    /// Whether a gap has been noted since the last heal.
    pub has_gap: bool,
    /// No read starts before this.
    pub not_before: Instant,
    /// When a comparison is next due, although nothing has asked for one.
    pub next_round: Instant,
    /// The rows of the copies and the heals that have ended in this run.
    pub copied_rows: u64,
    pub total_rows: Option<u64>,
    pub notes: Vec<Problem>,
}

/// Why a table is walked, from the most urgent reason to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Heal,
    Verify,
    Copy,
    Drift,
}

/// A pass over a table. Dropping it discards its reads, and the next goes on from the stored cursor.
pub struct Walk {
    pub id: u64,
    pub purpose: Purpose,
    /// The offset from which `touches` is complete.
    pub since: u64,
    pub touches: Touches,
    pub cascades: Cascades,
    /// A moment no later than that of any read that has yet to take effect.
    pub proof: Watermark,
    /// How far its reads have taken effect, and how far they have been made.
    pub applied: Cursor,
    pub ahead: Cursor,
    /// How many reads lie between those.
    pub outstanding: usize,
    /// When it last began a read, if it has.
    pub last_read: Option<Instant>,
    /// For a table with no key, whether its comparison has taken its view of the mirror.
    pub is_pinned: bool,
    /// For such a table, the rows that its earlier reads could not count, if there have been any reads.
    pub doubts: Option<Doubts>,
    /// Whether its present read has to be made again in full.
    pub is_spoilt: bool,
    /// How many surveys had begun when it had read everything.
    pub done_after: u64,
    pub found: TableComparison,
    /// When it began, and how many rows were done by then.
    pub began: (Instant, u64),
}

impl Table {
    pub fn new(record: Record) -> Table {
        let pause = if record.unstreamed.is_some() { Duration::ZERO } else { DRIFT_ROUND };
        Table {
            record,
            walk: None,
            is_surveyed: false,
            reshaped_in: None,
            refusal: None,
            failure: None,
            has_gap: false,
            not_before: Instant::now(),
            next_round: Instant::now() + pause,
            copied_rows: 0,
            total_rows: None,
            notes: Vec::new(),
        }
    }

    /// Makes sure that every row is compared, from now on.
    pub fn heal(&mut self, cause: impl Into<String>) {
        let has_read = self.walk.as_ref().is_some_and(|walk| walk.last_read.is_some());
        match &mut self.record.heal {
            Some(heal) => {
                heal.again |= has_read || heal.cursor != Cursor::default() || heal.cause == CASCADE
            }
            None => self.heal_anew(cause),
        }
    }

    /// As [`Table::heal`], for rows that a cascade may have missed.
    pub fn heal_after_cascade(&mut self) {
        match &mut self.record.heal {
            Some(heal) => heal.after_cascade = true,
            None => self.heal_anew(CASCADE),
        }
    }

    /// As [`Table::heal`], for when what a heal has done so far no longer counts.
    pub fn heal_anew(&mut self, cause: impl Into<String>) {
        let Heal { is_requested, suspected, .. } = self.record.heal.take().unwrap_or_default();
        self.record.heal = Some(Heal { is_requested, suspected, ..Heal::new(cause) });
        (self.record.drift, self.walk) = Default::default();
    }

    /// Sets when the next comparison is due, after one that took `took`.
    pub fn end_round(&mut self, took: Duration) {
        let pause = match self.record.unstreamed {
            Some(_) => Duration::from_secs(1).max(10 * took),
            None => DRIFT_ROUND,
        };
        self.next_round = Instant::now() + pause;
    }

    /// Its state, and the cause of that.
    pub fn state(&self) -> (TableState, &str) {
        let record = &self.record;
        let failure = self.failure.as_ref().filter(|_| record.heal.is_some());
        if let Some(cause) = self.refusal.as_ref().or(failure) {
            return (TableState::Blocked, cause);
        }
        let awaits = "an open transaction has written to it from before it was published";
        let cause = (record.unstreamed.as_deref())
            .or(record.heal.as_ref().map(|heal| &*heal.cause))
            .or((!record.awaited.is_empty()).then_some(awaits));
        match cause {
            _ if record.is_hidden => (TableState::Copying, ""),
            Some(cause) => (TableState::Healing, cause),
            None => (TableState::Following, ""),
        }
    }

    /// What to ask the upstream for.
    pub fn read(&self) -> Read {
        let record = &self.record;
        let columns = record.columns.iter();
        let columns = columns.filter_map(|own| Some((record.field(own.id)?.clone(), own.clone())));
        Read { table: record.id, columns: columns.collect(), key: record.key_places().collect() }
    }
}
