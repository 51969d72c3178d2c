//! A connection's prepared statements or portals, by name.
//!
//! Named entries are limited in number and in total size. The unnamed entry, whose name is empty,
//! is replaced by the next one, so the size of a message bounds it. All entries draw on the node's
//! memory budget.

use std::collections::HashMap;

use sillage_memory::Lease;
use sillage_proto::{Error, Result, excerpt};

use crate::{error::coded, limits::PREPARED_BYTES};

pub struct Registry<T> {
    /// What errors call an entry.
    noun: &'static str,
    most: usize,
    unknown_sqlstate: &'static str,
    duplicate_sqlstate: &'static str,
    /// Each entry, with its size in bytes.
    items: HashMap<String, (T, usize)>,
    /// The total size of `items`.
    bytes: usize,
    lease: Lease,
}

impl<T> Registry<T> {
    pub fn new(
        noun: &'static str,
        most: usize,
        unknown_sqlstate: &'static str,
        duplicate_sqlstate: &'static str,
        lease: Lease,
    ) -> Registry<T> {
        let items = HashMap::new();
        Registry { noun, most, unknown_sqlstate, duplicate_sqlstate, items, bytes: 0, lease }
    }

    pub fn add(&mut self, name: String, item: T, bytes: usize) -> Result<()> {
        let (noun, most) = (self.noun, self.most);
        let bytes = bytes + name.len();
        if name.is_empty() {
            self.remove("");
        } else {
            if self.items.contains_key(&name) {
                let message = format!("{noun} {} already exists; close it first", excerpt(&name));
                return Err(coded(self.duplicate_sqlstate, message));
            }
            if self.items.len() - usize::from(self.items.contains_key("")) >= most {
                let message = format!("the connection has {most} {noun}s; close some");
                return Err(Error::limit(most, message));
            }
            if self.bytes - self.unnamed_bytes() + bytes > PREPARED_BYTES {
                let message = format!("the connection's {noun}s are too large; close some");
                return Err(Error::limit(PREPARED_BYTES, message));
            }
        }
        self.lease.resize(self.bytes + bytes)?;
        self.put_back(name, (item, bytes));
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<&T> {
        self.items.get(name).map(|(item, _)| item).ok_or_else(|| self.unknown(name))
    }

    /// Takes out an entry and its size, for a later [`Registry::put_back`]. The lease still covers
    /// the entry.
    pub fn take(&mut self, name: &str) -> Result<(T, usize)> {
        let taken = self.items.remove(name).ok_or_else(|| self.unknown(name))?;
        self.bytes -= taken.1;
        Ok(taken)
    }

    pub fn put_back(&mut self, name: String, taken: (T, usize)) {
        self.bytes += taken.1;
        self.items.insert(name, taken);
    }

    pub fn remove(&mut self, name: &str) -> Option<(T, usize)> {
        self.items.remove(name).inspect(|(_, bytes)| self.shrink_to(self.bytes - bytes))
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.shrink_to(0);
    }

    pub fn clear_named(&mut self) {
        self.items.retain(|name, _| name.is_empty());
        self.shrink_to(self.unnamed_bytes());
    }

    fn unnamed_bytes(&self) -> usize {
        self.items.get("").map_or(0, |(_, bytes)| *bytes)
    }

    fn shrink_to(&mut self, bytes: usize) {
        self.bytes = bytes;
        // Shrinking never fails.
        let _ = self.lease.resize(bytes);
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.values().map(|(item, _)| item)
    }

    fn unknown(&self, name: &str) -> Error {
        coded(self.unknown_sqlstate, format!("{} {} does not exist", self.noun, excerpt(name)))
    }
}
