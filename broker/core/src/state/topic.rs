//! What is stored of a topic beside its definition, and what a table's topic would be.
//!
//! A topic's records are its [`InitialRows`], and then its instance's changes. Each partition numbers its own
//! records, so an offset is known only by counting from a [`Milestone`]. The *floor* is the milestone before the
//! oldest record that is kept, and every cleanup raises it in the commit that removes those records.

use std::{
    ops::{Bound, ControlFlow},
    sync::Arc,
};

use bytes::Bytes;
use prost::Message;
use sillage_log::{Id, InstanceDef, Mark, image, time::Micros};
use sillage_proto::{Error, Reason, excerpt, v1::TopicSettings};
use sillage_storage::{Result, store::prefix_end};

use super::{
    Catalog, Database, Table, View,
    cells::Cells,
    keys::{self, Stored, TopicPart},
};

/// Kafka's limit.
const NAME_BYTES: usize = 249;

/// A place between two records of a topic, with all that is needed to count on from there. It is a stored format.
#[derive(Clone, PartialEq, Message)]
pub struct Milestone {
    /// The last change before it, or else the topic's start.
    #[prost(message, required, tag = "1")]
    pub mark: Mark,
    /// How many chunks of initial rows lie before it.
    #[prost(uint64, tag = "2")]
    pub chunk: u64,
    /// For each partition, the offset after its last record.
    #[prost(uint64, repeated, tag = "3")]
    pub ends: Vec<u64>,
    /// The commit time of `mark`.
    #[prost(int64, tag = "4")]
    pub time: Micros,
    /// The size of all rows and changes before it.
    #[prost(uint64, tag = "5")]
    pub bytes: u64,
    /// How many changes of rows the commit of `mark` has before it.
    #[prost(uint64, tag = "6")]
    pub in_commit: u64,
    /// The last gap event before it.
    #[prost(message, optional, tag = "7")]
    pub gap: Option<Mark>,
    /// How many records lie before it, in all partitions.
    #[prost(uint64, tag = "8")]
    pub records: u64,
}

impl Milestone {
    /// Sorts as the milestones of one topic do.
    pub fn place(&self) -> (Mark, u64) {
        (self.mark, self.chunk)
    }

    pub(crate) fn key(&self, topic: Id) -> Bytes {
        let place = [&self.mark.to_bytes()[..], &self.chunk.to_be_bytes()].concat();
        keys::topic_part(topic, TopicPart::Milestones, &place)
    }

    pub(crate) fn floor(cells: &(impl Cells + ?Sized), topic: Id) -> Result<Option<Milestone>> {
        let stored = cells.cell(&keys::topic_part(topic, TopicPart::Floor, &[]))?;
        stored.map(|stored| keys::decode(&stored.body)).transpose()
    }
}

/// One chunk of the rows that a topic starts with. It is a stored format.
#[derive(Clone, PartialEq, Message)]
pub struct InitialRows {
    /// Their images, with the columns that the instance had at the topic's start.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub images: Vec<Bytes>,
}

/// The error for a topic that a database lacks.
pub fn unknown_topic(database: &Database, name: &str) -> Error {
    let (database, name) = (excerpt(&database.name), excerpt(name));
    Error::new(
        Reason::UnknownObject,
        format!("database {database} has no topic {name}; list its topics"),
    )
}

/// The topic that a table would get.
pub struct TopicPlan {
    /// The topic's name.
    pub name: String,
    /// The instance that it would be a view of, unless capture must first be enabled.
    pub instance: Option<Arc<InstanceDef>>,
}

impl TopicPlan {
    /// Whether Kafka allows no such character in a topic's name.
    pub(crate) fn forbids(sign: char) -> bool {
        !sign.is_ascii_alphanumeric() && !"._-".contains(sign)
    }

    /// The name of a table's topic.
    pub fn name_of(table: &Table, settings: &TopicSettings) -> String {
        let name = format!("{}.{}.{}", settings.prefix, table.def.schema, table.def.name);
        name.replace(TopicPlan::forbids, "_")
    }

    /// Fails if the table cannot get that topic.
    pub(crate) fn of(
        catalog: &Catalog,
        database: &Database,
        table: &Table,
        settings: &TopicSettings,
    ) -> Result<TopicPlan, Error> {
        let instances =
            Vec::from_iter(database.instances().filter(|def| def.table == table.def.id));
        let name = TopicPlan::name_of(table, settings);
        if name.len() > NAME_BYTES {
            let message = format!(
                "the topic of {} would have a name of over 249 characters; give a shorter prefix",
                table.quoted()
            );
            return Err(Error::limit(NAME_BYTES, message));
        } else if catalog.topic(&name).is_some() {
            let message = format!(
                "there is already a topic {name}, of another table or with other settings; drop that, or give another prefix"
            );
            return Err(Error::new(Reason::AlreadyExists, message));
        }
        let whole = instances.iter().filter(|def| def.filter.is_empty() && !def.schema.keys_only);
        let instance =
            whole.min_by_key(|def| (!def.projection.is_empty(), def.key != table.def.primary_key));
        if instance.is_none() && !instances.is_empty() {
            return Err(Error::invalid(format!(
                "table {} is captured only with a filter, or with keys only; enable an instance with neither",
                table.quoted()
            )));
        }
        Ok(TopicPlan { name, instance: instance.map(|def| (*def).clone()) })
    }

    /// The tables that a database's rule has yet to give a topic, each with that topic or with why it can have none.
    pub fn due<'a>(
        catalog: &'a Catalog,
        database: &'a Database,
    ) -> impl Iterator<Item = (&'a Arc<Table>, Result<TopicPlan, Error>)> {
        let rule = database
            .topic_rule
            .iter()
            .filter_map(|rule| Some((&rule.served, rule.settings.as_ref()?)));
        rule.flat_map(move |(served, settings)| {
            let is_due = |table: &&Arc<Table>| {
                !table.def.hidden && served.binary_search(&table.def.id).is_err()
            };
            database
                .tables()
                .filter(is_due)
                .map(move |table| (table, TopicPlan::of(catalog, database, table, settings)))
        })
    }
}

impl View {
    /// The floor of a topic that is ready.
    pub fn floor(&self, topic: Id) -> Result<Option<Milestone>> {
        Milestone::floor(&*self.store, topic)
    }

    /// The stored milestones of a topic that lie after `from`, in order.
    pub fn milestones(&self, topic: Id, from: &Milestone) -> Result<Vec<Milestone>> {
        let (from, mut found) = (from.key(topic), Vec::new());
        let end = prefix_end(&keys::topic_part(topic, TopicPart::Milestones, &[]));
        self.store.scan(
            (Bound::Excluded(&from), end.as_ref().map(Vec::as_slice)),
            &mut |_, value| {
                found.push(keys::decode(Stored::split(value).1));
                ControlFlow::Continue(())
            },
        )?;
        found.into_iter().collect()
    }

    /// A chunk of a topic's initial rows, if it is kept.
    pub fn initial_rows(&self, topic: Id, chunk: u64) -> Result<Option<InitialRows>> {
        let stored =
            self.store.cell(&keys::topic_part(topic, TopicPart::Rows, &chunk.to_be_bytes()))?;
        let decode = |stored: Stored| InitialRows::decode(stored.body).map_err(keys::damaged);
        stored.map(decode).transpose()
    }

    /// About `bytes` of a table's rows after the stored key `after`, with the columns of `instance`. Moves `after` on.
    pub fn next_rows(
        &self,
        table: &Table,
        instance: &InstanceDef,
        after: &mut Vec<u8>,
        bytes: usize,
    ) -> Result<InitialRows> {
        let prefix = keys::table_part(table.def.id, keys::Part::Rows);
        let (from, end) = (std::mem::take(after).max(prefix.clone()), prefix_end(&prefix));
        let (mut images, mut left) = (Vec::new(), bytes);
        after.clone_from(&from);
        self.store.scan(
            (Bound::Excluded(&from), end.as_ref().map(Vec::as_slice)),
            &mut |key, value| {
                let row = table.upgrade(Stored::decode(Bytes::copy_from_slice(value))).body;
                left = left.saturating_sub(row.len() + size_of::<Bytes>());
                images.push(if instance.projection.is_empty() {
                    row
                } else {
                    image::project(&row, &instance.projection)
                });
                key.clone_into(after);
                if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            },
        )?;
        Ok(InitialRows { images })
    }
}
