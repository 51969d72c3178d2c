//! What a webhook stores. It is a stored format.

use std::collections::BTreeMap;

use prost::Message;
use sillage_proto::v1::{Column, SkippedChange, Table};

#[derive(Clone, PartialEq, Message)]
pub struct State {
    #[prost(message, repeated, tag = "1")]
    pub tables: Vec<Tracked>,
    /// Every change up to this LSN has been delivered. Empty before the first snapshot.
    #[prost(string, tag = "2")]
    pub through: String,
    /// The last event that was delivered, of the changes or of the table that is being copied.
    #[prost(message, required, tag = "3")]
    pub delivered: Place,
    /// How many events the batch after that has. 0 if none has been posted.
    #[prost(uint32, tag = "4")]
    pub in_flight: u32,
    /// The id of the snapshot that the due tables are copied from. Empty if none is open.
    #[prost(string, tag = "5")]
    pub snapshot: String,
    /// For the first of those tables, the token of the page that is being posted, and how many rows come before it.
    #[prost(string, tag = "6")]
    pub page: String,
    #[prost(uint64, tag = "7")]
    pub rows_before: u64,
    /// The requests that have been served.
    #[prost(uint64, tag = "8")]
    pub recopies: u64,
    #[prost(btree_map = "string, uint64", tag = "9")]
    pub table_recopies: BTreeMap<String, u64>,
    #[prost(uint64, tag = "10")]
    pub replays: u64,
    /// The changes that were skipped, by the number of the record that has each one's JSON.
    #[prost(btree_map = "uint32, message", tag = "11")]
    pub skipped: BTreeMap<u32, SkippedChange>,
}

/// Sorts as events do.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Place {
    #[prost(string, tag = "1")]
    pub lsn: String,
    /// A change's seqval, or a row's number in its table's snapshot.
    #[prost(uint64, tag = "2")]
    pub number: u64,
}

/// A table whose changes the consumer reads.
#[derive(Clone, PartialEq, Message)]
pub struct Tracked {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// Its name when it was first meant, which the settings and the events go by.
    #[prost(string, tag = "2")]
    pub listed: String,
    #[prost(string, tag = "3")]
    pub instance: String,
    /// The ids of the columns to leave out, so that they stay out when they are renamed.
    #[prost(uint32, repeated, tag = "4")]
    pub excluded: Vec<u32>,
    /// Whether its rows have yet to be posted.
    #[prost(bool, tag = "5")]
    pub is_due: bool,
    /// While it is due, the table as the snapshot has it.
    #[prost(message, optional, tag = "6")]
    pub copied: Option<Copied>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Copied {
    #[prost(string, tag = "1")]
    pub name: String,
    /// With only their names and ids.
    #[prost(message, repeated, tag = "2")]
    pub columns: Vec<Column>,
    #[prost(string, repeated, tag = "3")]
    pub key: Vec<String>,
}

impl Copied {
    pub fn of(table: &Table) -> Copied {
        let columns = table.columns.iter().map(|own| Column {
            name: own.name.clone(),
            id: own.id,
            ..Column::default()
        });
        Copied {
            name: table.full_name().to_string(),
            columns: columns.collect(),
            key: table.primary_key.clone(),
        }
    }
}
