//! The replicated record of a named consumer: its position, its filters, its lease, and the gaps
//! that it has accepted. One with shards has a [`Sharing`] too, and a Kafka group has offsets in place of all that.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use sillage_capture::{GapStop, Position};
use sillage_log::{Id, Mark, TopicDef, time::Micros};
use sillage_proto::{
    Error, Reason, excerpt, limits, name,
    v1::{ChangeFilter, job::Kind},
};
use sillage_storage::fault::Result;

use super::{Database, cells::Cells, keys, sharing::Sharing};

/// A consumer. It is a stored format.
#[derive(Clone, PartialEq, Message)]
pub struct ConsumerState {
    /// Its name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The names of its instances.
    #[prost(string, repeated, tag = "2")]
    pub instances: Vec<String>,
    /// Its committed position.
    #[prost(message, required, tag = "3")]
    pub position: Position,
    /// The commit by which its holder acquired it, which serves as a fencing token. `None` if it
    /// has no holder.
    #[prost(message, optional, tag = "4")]
    pub lease: Option<Mark>,
    /// When it last changed.
    #[prost(int64, tag = "5")]
    pub update_time: Micros,
    /// The filters that apply to its pulls.
    #[prost(message, repeated, tag = "6")]
    pub filters: Vec<ChangeFilter>,
    /// The user who created it.
    #[prost(uint32, tag = "7")]
    pub owner: Id,
    /// Whether it is paused, in which case its pulls return no changes.
    #[prost(bool, tag = "8")]
    pub paused: bool,
    /// Whether it reads on at every gap. A release below
    /// [`HEALING_LEVEL`](sillage_log::HEALING_LEVEL) would drop this field and the next.
    #[prost(bool, tag = "9")]
    pub accept_gaps: bool,
    /// The end of the last gap's commit that it has accepted since it was created or sought.
    #[prost(message, optional, tag = "10")]
    pub accepted: Option<Mark>,
    /// Set if it has shards. `position` is then the least of theirs, and `lease` the newest holder's.
    #[prost(message, optional, tag = "11")]
    pub sharing: Option<Sharing>,
    /// For a Kafka group, its offsets in each topic of the database. Otherwise empty.
    #[prost(message, repeated, tag = "12")]
    pub topics: Vec<Committed>,
}

/// A Kafka group's place in one topic.
#[derive(Clone, PartialEq, Message)]
pub struct Committed {
    /// The topic's name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The topic's id. A later topic of that name has another.
    #[prost(uint32, tag = "2")]
    pub topic: Id,
    /// By partition, the offset of the next record to read.
    #[prost(btree_map = "uint32, uint64", tag = "3")]
    pub offsets: BTreeMap<u32, u64>,
    /// By partition, the text that was committed with its offset, unless that is empty.
    #[prost(btree_map = "uint32, string", tag = "4")]
    pub metadata: BTreeMap<u32, String>,
    /// Where each partition ended at the group's first commit. One with no offset counts as read that far.
    #[prost(uint64, repeated, tag = "5")]
    pub first_ends: Vec<u64>,
}

impl Committed {
    /// Its topic, unless that has been dropped.
    pub fn topic_in<'a>(&self, database: &'a Database) -> Option<&'a TopicDef> {
        database.topics.get(&self.name).map(|def| &**def).filter(|def| def.id == self.topic)
    }
}

impl ConsumerState {
    pub(crate) fn find(
        cells: &(impl Cells + ?Sized),
        database: Id,
        name: &str,
    ) -> Result<Option<ConsumerState>> {
        if name.len() > 4 * limits::NAME_CHARS {
            return Ok(None);
        }
        let stored = cells.cell(&keys::consumer(database, name))?;
        Ok(stored.map(|stored| keys::decode(&stored.body)).transpose()?)
    }

    pub(crate) fn get(
        cells: &(impl Cells + ?Sized),
        database: &Database,
        name: &str,
    ) -> Result<ConsumerState> {
        ConsumerState::find(cells, database.id, name)?.ok_or_else(|| {
            let (database, name) = (excerpt(&database.name), excerpt(name));
            let message = format!(
                "database {database} has no consumer {name}; list its consumers, or create it"
            );
            Error::new(Reason::UnknownConsumer, message).into()
        })
    }

    /// Whether the consumer reads exactly these instances, and has these filters if any are given.
    pub fn is_as_asked(&self, instances: &[String], filters: &[ChangeFilter]) -> bool {
        let folded =
            |names: &[String]| BTreeSet::from_iter(names.iter().map(|one| name::fold(one)));
        folded(&self.instances) == folded(instances)
            && (filters.is_empty() || self.filters == filters)
    }

    /// Whether it is a Kafka group.
    pub fn is_group(&self) -> bool {
        !self.topics.is_empty()
    }

    /// Refuses a Kafka group, which only Kafka's clients can read through.
    pub fn check_not_group(&self) -> Result<(), Error> {
        if !self.is_group() {
            return Ok(());
        }
        let name = excerpt(&self.name);
        let message = format!(
            "consumer {name} is a Kafka group; use a Kafka client, or name another consumer"
        );
        Err(Error::new(Reason::InUse, message))
    }

    /// Whether a sync of `database` reads through it.
    pub fn is_of_sync(&self, database: &Database) -> bool {
        let name = name::fold(&self.name);
        let job = name.strip_prefix("sync.").and_then(|job| database.jobs.get(job));
        job.is_some_and(|def| matches!(def.job.kind, Some(Kind::Sync(_))))
    }

    /// The gaps at which its pulls of all changes stop. A sync's consumer stops at none, as its
    /// target needs only the rows, which the resync brings.
    pub fn gap_stop(&self, database: &Database) -> Option<GapStop> {
        let accepted = self.accepted.unwrap_or_default();
        let stops = !self.accept_gaps && !self.is_of_sync(database);
        stops.then(|| GapStop { consumer: self.name.clone(), accepted })
    }

    /// Checks that `lease` is the current holder's, which fences off any earlier holder.
    pub fn check_lease(&self, lease: Option<Mark>) -> Result<(), Error> {
        self.check_not_group()?;
        let cause = match (&self.sharing, lease) {
            (None, Some(_)) if lease == self.lease => return Ok(()),
            (Some(sharing), Some(lease)) if sharing.has_holder(lease) => return Ok(()),
            (None, _) => "has been taken over by another process, or moved by a seek",
            (Some(_), _) => {
                "has given this process's shards to others after a timeout, or was moved by a seek"
            }
        };
        let message = format!(
            "consumer {} {cause}; stop, or acquire it again and go on from its committed position",
            excerpt(&self.name)
        );
        Err(Error::new(Reason::ConsumerFenced, message))
    }
}
