//! The replicated record of a named consumer: its position, its filters and its lease.

use std::collections::BTreeSet;

use prost::Message;
use sillage_capture::Position;
use sillage_log::{Id, Mark, time::Micros};
use sillage_proto::{Error, Reason, excerpt, limits, name, v1::ChangeFilter};
use sillage_storage::fault::Result;

use super::{Database, cells::Cells, keys};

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

    /// Checks that `lease` is the current holder's, which fences off any earlier holder.
    pub fn check_lease(&self, lease: Option<Mark>) -> Result<(), Error> {
        if lease.is_some() && lease == self.lease {
            return Ok(());
        }
        let message = format!(
            "consumer {} has been taken over by another process, or moved by a seek; stop, or acquire \
             it again and go on from its committed position",
            excerpt(&self.name)
        );
        Err(Error::new(Reason::ConsumerFenced, message))
    }
}
