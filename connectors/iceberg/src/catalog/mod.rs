//! Catalogs, which know each table's current metadata, and swap it for the next.

mod folder;
mod login;
mod rest;

use std::time::Instant;

use sillage_proto::{Error, Result};
use sillage_sink::{TableRef, reopen};

pub use self::{folder::Folder, rest::Rest};
use crate::{
    files::Files,
    spec::metadata::{Metadata, Schema, Update},
};

/// A table as its catalog had it.
#[derive(Clone)]
pub struct Loaded {
    pub metadata: Metadata,
    pub files: Files,
    /// In a folder, the number of its metadata's file.
    version: u64,
    at: Instant,
}

pub trait Catalog: Send + Sync {
    /// Names the lake, whatever options reach it.
    fn identity(&self) -> String;
    fn load(&self, name: &TableRef) -> Result<Option<Loaded>>;
    /// Whether a table that is only being watched needs no new load yet.
    fn seems_current(&self, loaded: &Loaded) -> bool;
    /// Creates a table, unless it exists. The catalog may give its columns other ids.
    fn create(&self, name: &TableRef, schema: Schema) -> Result<()>;
    /// Makes an update, unless the table has changed since `base`. After an error, it may have been made, or
    /// may still be.
    fn commit(&self, name: &TableRef, base: &Loaded, update: Update) -> Result<Loaded>;
    /// Removes a table from the catalog, and none of its snapshots' files.
    fn remove(&self, name: &TableRef, loaded: &Loaded) -> Result<()>;
}

fn conflict(name: &TableRef) -> Error {
    reopen(format!("another writer has committed to {name}; the sync goes on from there"))
}
