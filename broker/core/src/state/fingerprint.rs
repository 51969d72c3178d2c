//! Hashes of all that replicas must agree on, as of one LSN, so that nodes can be compared.
//! Computing them reads every row and every retained change, so it also finds damage on disk.

use std::{collections::BTreeMap, ops::ControlFlow};

use prost::Message;
use sillage_capture::Changes;
use sillage_proto::excerpt;
use sillage_storage::fault::Result;
use xxhash_rust::xxh3::Xxh3;

use super::{
    View,
    keys::{self, Part, TopicPart},
};

/// The hashes of one node.
#[derive(Clone, PartialEq, Message)]
pub struct Fingerprint {
    /// The hash of each part, by a description of that part. A part that could not be hashed has 0,
    /// which no real hash is.
    #[prost(btree_map = "string, fixed64", tag = "1")]
    pub parts: BTreeMap<String, u64>,
}

impl View {
    fn hash(&self, prefix: &[u8]) -> Result<u64> {
        let mut hash = Xxh3::new();
        self.store.scan_prefix(prefix, &mut |key, value| {
            for part in [key, value] {
                hash.update(&(part.len() as u64).to_be_bytes());
                hash.update(part);
            }
            ControlFlow::Continue(())
        })?;
        Ok(hash.digest() | 1)
    }

    /// Hashes this view, and the change tables up to its LSN. Keys that await garbage collection
    /// are left out, as each node collects at its own pace.
    pub fn fingerprint(&self, changes: &Changes) -> Result<Fingerprint> {
        let mut parts = BTreeMap::new();
        // The change tables come first, before cleanup can remove what is to be hashed.
        for database in self.catalog.databases() {
            let through = changes
                .captured(&database.name)
                .map_or(self.lsn, |captured| captured.min(self.lsn));
            for instance in database.instances() {
                let (name, database) =
                    (excerpt(&instance.schema.instance), excerpt(&database.name));
                let hash = changes.verified_hash(instance.id, through)?.map_or(0, |hash| hash | 1);
                let part = format!("instance {name} of database {database} up to {through}");
                parts.insert(part, hash);
            }
        }
        changes.verify_timelines()?;
        for database in self.catalog.databases() {
            let name = excerpt(&database.name);
            let consumers = self.hash(&keys::consumer(database.id, ""))?;
            parts.insert(format!("the consumers of database {name}"), consumers);
            for def in database.topics.values() {
                let floor = self.floor(def.id)?;
                let has_rows = floor.is_none_or(|floor| floor.chunk < def.chunks);
                let own = [TopicPart::Floor, TopicPart::Milestones].into_iter();
                let hash = own.chain(has_rows.then_some(TopicPart::Rows)).try_fold(
                    0,
                    |all: u64, part| {
                        self.hash(&keys::topic_part(def.id, part, &[]))
                            .map(|hash| all.rotate_left(1) ^ hash)
                    },
                )?;
                parts.insert(format!("topic {}", def.name), hash | 1);
            }
            for table in database.tables() {
                let id = table.def.id;
                let own = [Part::Rows, Part::Counter, Part::Hashes, Part::Identity]
                    .map(|part| keys::table_part(id, part));
                let mut prefixes = own
                    .into_iter()
                    .chain(table.def.indexes.iter().map(|index| keys::index(id, index.id)));
                let hash = prefixes.try_fold(0, |all: u64, prefix| {
                    self.hash(&prefix).map(|hash| all.rotate_left(1) ^ hash)
                })?;
                parts.insert(format!("table {} of database {name}", table.quoted()), hash | 1);
            }
        }
        let mut buckets = Vec::new();
        self.store.scan_prefix(keys::BUCKETS, &mut |key, _| {
            buckets.push(keys::join(&[keys::RECEIPTS, &key[1..]]));
            ControlFlow::Continue(())
        })?;
        let receipts = buckets
            .iter()
            .try_fold(1, |all, bucket| self.hash(bucket).map(|hash| (all ^ hash) | 1))?;
        parts.insert("the request ids".into(), receipts);
        parts.insert("the positions of sources".into(), self.hash(keys::SOURCES)?);
        parts.insert("the members of Kafka groups".into(), self.hash(keys::KAFKA)?);
        let catalog = self.hash(keys::CATALOG)? ^ self.hash(keys::MARKER)?;
        parts.insert("the catalog".into(), catalog | 1);
        Ok(Fingerprint { parts })
    }
}
