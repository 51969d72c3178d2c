//! One attempt at a table's next snapshot, and the names of the files that it writes.
//!
//! A name has a *tag*, which gives the table, the sequence number and the snapshot that the file is for. So a
//! listing tells which files are ours, and which of those can no longer become part of the table. The names
//! have Iceberg's usual forms, as some buckets take no others.

use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    catalog::Loaded,
    files::{Files, name_of},
    spec::metadata::Metadata,
};

pub struct Attempt {
    pub files: Files,
    pub snapshot: i64,
    pub sequence: i64,
    location: String,
    tag: Uuid,
    /// The files to delete if it ends before its commit is sent.
    written: Vec<String>,
}

/// A snapshot's id has 48 bits, to fit in a tag.
pub fn random_id() -> i64 {
    (Uuid::new_v4().as_u128() >> 80) as i64
}

/// A UUID of version 8, which no engine names its files by: the snapshot, a checksum, and the sequence number.
fn tag(table_uuid: &str, sequence: i64, snapshot: i64) -> Uuid {
    let sum = xxh3_64(format!("{table_uuid} {sequence} {snapshot}").as_bytes()) >> 24;
    let bits = (snapshot as u128) << 80 | u128::from(sum) << 40 | sequence as u128;
    uuid::Builder::from_custom_bytes(bits.to_be_bytes()).into_uuid()
}

/// Gives the sequence number and the snapshot that a file was written for, if we wrote it for this table.
pub fn origins(metadata: &Metadata) -> impl Fn(&str) -> Option<(i64, i64)> + use<> {
    let table = metadata.table_uuid.clone();
    move |location| {
        let (text, last) = match name_of(location).rsplit_once('.')? {
            (stem, "parquet") => stem.strip_prefix("sillage-")?.rsplit_once('-')?,
            (stem, "avro") if stem.starts_with("snap-") => (stem.splitn(4, '-').last()?, "0"),
            (stem, "avro") => stem.split_once("-m")?,
            _ => return None,
        };
        let found = Uuid::try_parse(text).ok().filter(|_| last.parse::<u64>().is_ok())?;
        let (sequence, snapshot) =
            ((found.as_u128() % (1 << 40)) as i64, (found.as_u128() >> 80) as i64);
        (found == tag(&table, sequence, snapshot)).then_some((sequence, snapshot))
    }
}

impl Attempt {
    pub fn new(Loaded { metadata, files, .. }: &Loaded) -> Attempt {
        let (snapshot, sequence) = (random_id(), metadata.last_sequence_number + 1);
        let (location, tag) =
            (metadata.location.clone(), tag(&metadata.table_uuid, sequence, snapshot));
        Attempt { files: files.clone(), snapshot, sequence, location, tag, written: Vec::new() }
    }

    fn name(&mut self, path: String) -> String {
        let name = format!("{}/{path}", self.location);
        self.written.push(name.clone());
        name
    }

    pub fn parquet(&mut self) -> String {
        self.name(format!("data/sillage-{}-{}.parquet", self.tag, self.written.len()))
    }

    pub fn manifest(&mut self) -> String {
        self.name(format!("metadata/{}-m{}.avro", self.tag, self.written.len()))
    }

    pub fn manifest_list(&mut self) -> String {
        self.name(format!("metadata/snap-{}-1-{}.avro", self.snapshot, self.tag))
    }

    /// Leaves its files to the commit. If that fails, a sweep finds them.
    pub fn send(mut self) {
        self.written.clear();
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !self.written.is_empty() {
            self.files.discard(std::mem::take(&mut self.written));
        }
    }
}
