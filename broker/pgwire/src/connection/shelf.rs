//! A connection's statements or portals, by name.
//!
//! The named ones are bounded in number and in size. The unnamed one, whose name is empty, is
//! replaced by the next, so the size of a message bounds it.

use std::collections::HashMap;

use sillage_proto::{Error, Result, excerpt};

use crate::{limits::PREPARED_BYTES, reply::coded};

pub struct Shelf<T> {
    noun: &'static str,
    most: usize,
    unknown_sqlstate: &'static str,
    duplicate_sqlstate: &'static str,
    /// Each with the bytes that it counts for.
    items: HashMap<String, (T, usize)>,
    /// The sum of those.
    bytes: usize,
}

impl<T> Shelf<T> {
    pub fn new(
        noun: &'static str,
        most: usize,
        unknown_sqlstate: &'static str,
        duplicate_sqlstate: &'static str,
    ) -> Shelf<T> {
        Shelf { noun, most, unknown_sqlstate, duplicate_sqlstate, items: HashMap::new(), bytes: 0 }
    }

    pub fn add(&mut self, name: String, item: T, bytes: usize) -> Result<()> {
        let (noun, most) = (self.noun, self.most);
        let bytes = if name.is_empty() { 0 } else { bytes + name.len() };
        if !name.is_empty() {
            if self.items.contains_key(&name) {
                let message = format!("{noun} {} already exists; close it first", excerpt(&name));
                return Err(coded(self.duplicate_sqlstate, message));
            }
            if self.items.len() - usize::from(self.items.contains_key("")) >= most {
                let message = format!("the connection has {most} {noun}s; close some");
                return Err(Error::limit(most, message));
            }
            if self.bytes + bytes > PREPARED_BYTES {
                let message = format!("the connection's {noun}s are too large; close some");
                return Err(Error::limit(PREPARED_BYTES, message));
            }
        }
        self.put_back(name, (item, bytes));
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<&T> {
        self.items.get(name).map(|(item, _)| item).ok_or_else(|| self.unknown(name))
    }

    /// Takes an item and its size off the shelf, for [`Shelf::put_back`].
    pub fn take(&mut self, name: &str) -> Result<(T, usize)> {
        self.remove(name).ok_or_else(|| self.unknown(name))
    }

    pub fn put_back(&mut self, name: String, taken: (T, usize)) {
        self.bytes += taken.1;
        self.items.insert(name, taken);
    }

    pub fn remove(&mut self, name: &str) -> Option<(T, usize)> {
        self.items.remove(name).inspect(|(_, bytes)| self.bytes -= bytes)
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.bytes = 0;
    }

    pub fn clear_named(&mut self) {
        self.items.retain(|name, _| name.is_empty());
        self.bytes = 0;
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.values().map(|(item, _)| item)
    }

    fn unknown(&self, name: &str) -> Error {
        coded(self.unknown_sqlstate, format!("{} {} does not exist", self.noun, excerpt(name)))
    }
}
