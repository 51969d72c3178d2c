//! A node's data folder, and the recovery of the node's parts from it.
//!
//! ```text
//! identity                 the node's id and name
//! data-N/log, state, changes
//! sled/N                   indexes of data-N, rebuilt if they are missing
//! temp                     emptied at each start
//! FILEGROUP/ID/N           change tables of data-N that lie in a filegroup
//! ```
//!
//! Each `data-N` is a *generation*, a full set of the node's data, and installing a Raft snapshot
//! makes a new one. A generation is built under another name and then renamed, so it exists whole
//! or not at all. The generation with the highest N is in use.
//!
//! A node that has lost its data must not vote again under its old id, so the identity file records
//! that the node once had data.

use std::{collections::BTreeMap, sync::Arc};

use prost::Message;
use sillage_capture::{LogReader, Places};
use sillage_storage::{
    Dir, Error, Result,
    segment::{self, Format},
    store::Engines,
    whole,
};

use crate::{
    Machine, Settings,
    machine::Environment,
    replication::{HardState, Members, NodeId, Replica, WalWriter},
    state::State,
};

/// The version of the identity file stands for the whole folder. Version 2 stores large values in
/// pieces, and a release that knows only version 1 would take the first piece for the value.
const FORMAT: Format = Format { kind: b"NODE", version: 2 };
const IDENTITY: &str = "identity";
const INCOMING: &str = "incoming";
const INDEXES: &str = "sled";
const TEMP: &str = "temp";
pub(crate) const LOG: &str = "log";
pub(crate) const STATE: &str = "state";
const CHANGES: &str = "changes";

/// A node's id and name, which are fixed when its folder is made.
#[derive(Clone, PartialEq, Message)]
pub struct Identity {
    /// Its id.
    #[prost(fixed64, tag = "1")]
    pub id: NodeId,
    /// Its name.
    #[prost(string, tag = "2")]
    pub name: String,
    /// Whether it has taken part in a cluster.
    #[prost(bool, tag = "3")]
    had_data: bool,
}

/// A data folder. The caller makes sure that no other process uses it.
#[derive(Clone)]
pub struct Folder {
    dir: Dir,
    pub(crate) engines: Arc<dyn Engines>,
    identity: Identity,
    generation: Option<u64>,
    /// This node's own folder in each filegroup.
    filegroups: BTreeMap<String, Dir>,
}

/// The three parts of a node that run side by side. `B` identifies the caller of a read barrier,
/// and `R` the caller of a request.
pub struct Parts<B, R> {
    /// Replicates the log.
    pub replica: Replica<B>,
    /// Applies the log to the tables, and evaluates requests on the leader.
    pub machine: Machine<R>,
    /// Turns the log into change tables.
    pub reader: LogReader,
}

fn generation_name(number: u64) -> String {
    format!("data-{number}")
}

impl Folder {
    /// Whether `dir` is the folder of a node. If not, the caller must make sure that it is empty
    /// before opening it, as a node removes files from its folder.
    pub fn exists(dir: &Dir) -> Result<bool> {
        Ok(dir.list()?.iter().any(|name| name == IDENTITY || name.starts_with("data-")))
    }

    /// Opens a folder. If it is new, its node gets `id` and `name`.
    pub fn open(dir: Dir, engines: Arc<dyn Engines>, id: NodeId, name: &str) -> Result<Folder> {
        let generation =
            dir.list()?.iter().filter_map(|name| name.strip_prefix("data-")?.parse().ok()).max();
        let identity = match (whole::read::<Identity>(&dir, IDENTITY, FORMAT)?, generation) {
            (None, Some(_)) => {
                return Err(Error::damaged(&dir.path().join(IDENTITY), "it is missing"));
            }
            (Some(identity), None) if identity.had_data => {
                return Err(Error::damaged(dir.path(), "its folder data-N is missing"));
            }
            (Some(identity), _) => {
                if dir.open(IDENTITY)?.read(0, segment::START as usize)? != FORMAT.header() {
                    whole::write(&dir, IDENTITY, FORMAT, &identity)?;
                }
                identity
            }
            (None, None) => {
                let identity = Identity { id, name: name.to_owned(), had_data: false };
                whole::write(&dir, IDENTITY, FORMAT, &identity)?;
                identity
            }
        };
        dir.remove(TEMP)?;
        dir.remove(INCOMING)?;
        Ok(Folder { dir, engines, identity, generation, filegroups: BTreeMap::new() })
    }

    /// Adds a filegroup: a place for change tables under `dir`, which other nodes may share.
    pub fn add_filegroup(&mut self, name: &str, dir: &Dir) -> Result<()> {
        self.filegroups
            .insert(name.to_owned(), dir.create_child(&format!("{:016x}", self.identity.id))?);
        Ok(())
    }

    /// Every folder in which the node keeps data: this one, and its own in each filegroup.
    pub fn roots(&self) -> impl Iterator<Item = &Dir> {
        [&self.dir].into_iter().chain(self.filegroups.values())
    }

    /// The node's id and name.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Whether the node belongs to a cluster.
    pub fn has_data(&self) -> bool {
        self.generation.is_some()
    }

    /// The members, as the node last knew them.
    pub fn members(&self) -> Result<Option<Members>> {
        self.log().map(|log| Ok(HardState::read(&log)?.members)).transpose()
    }

    pub(crate) fn log(&self) -> Option<Dir> {
        self.generation.map(|number| self.dir.child(&generation_name(number)).child(LOG))
    }

    /// The folders for the change tables of the generation `number`, whose own folder is `data`.
    fn places(&self, data: &Dir, number: u64) -> Result<Places> {
        let group = |(name, dir): (&String, &Dir)| {
            Ok((name.clone(), dir.create_child(&number.to_string())?))
        };
        let filegroups = self.filegroups.iter().map(group).collect::<Result<_>>()?;
        Ok(Places { home: data.child(CHANGES), spill: self.dir.create_child(TEMP)?, filegroups })
    }

    fn next_generation(&self) -> u64 {
        self.generation.map_or(1, |number| number + 1)
    }

    /// Creates a generation with an empty log and empty tables, for a node that is one of
    /// `members`.
    pub fn format(&mut self, members: Members, history: u64) -> Result<()> {
        let (incoming, _) = self.begin_generation()?;
        WalWriter::format(&incoming.child(LOG), 0, 0)?;
        HardState { members, ..HardState::default() }.write(&incoming.child(LOG))?;
        State::format(&*self.engines.store(&incoming.child(STATE))?)?;
        LogReader::format(&incoming.child(CHANGES), history)?;
        self.adopt_generation()
    }

    /// Makes the empty folders of the next generation.
    pub(crate) fn begin_generation(&self) -> Result<(Dir, Places)> {
        self.abandon_generation()?;
        let incoming = self.dir.create_child(INCOMING)?;
        [LOG, STATE, CHANGES].iter().try_for_each(|name| incoming.create_child(name).map(drop))?;
        let places = self.places(&incoming, self.next_generation())?;
        Ok((incoming, places))
    }

    /// Removes what there is of a next generation.
    pub fn abandon_generation(&self) -> Result<()> {
        self.filegroups
            .values()
            .try_for_each(|dir| dir.remove(&self.next_generation().to_string()))?;
        self.dir.remove(INCOMING)
    }

    /// Atomically puts the generation that has been built into use.
    pub(crate) fn adopt_generation(&mut self) -> Result<()> {
        let number = self.next_generation();
        self.dir.create_child(INDEXES)?.remove(&number.to_string())?;
        self.dir.rename(INCOMING, &generation_name(number))?;
        self.generation = Some(number);
        Ok(())
    }

    /// Records that the folder must have data, so that it never passes for a new one again.
    pub fn expect_data(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.identity.had_data, true) {
            whole::write(&self.dir, IDENTITY, FORMAT, &self.identity)?;
        }
        Ok(())
    }

    /// Removes the node's files from a folder that never got any data.
    pub fn erase_unused(self) -> Result<()> {
        if !self.has_data() {
            self.abandon_generation()?;
            [TEMP, INDEXES, IDENTITY].iter().try_for_each(|name| self.dir.remove(name))?;
        }
        Ok(())
    }

    /// Recovers the node's parts from disk. The parts from any earlier call must have been dropped.
    pub fn start<B, R>(&mut self, settings: &Settings, seed: u64) -> Result<Parts<B, R>> {
        let number = self.generation.expect("a folder is formatted before it starts");
        self.expect_data()?;
        let data = self.dir.child(&generation_name(number));
        let places = self.places(&data, number)?;
        let writer = WalWriter::open(&data.child(LOG), settings)?;
        let store = self.engines.store(&data.child(STATE))?;
        let mut state = State::open(store, data.child(STATE).path(), &**writer.wal(), settings)?;
        let indexes = self.dir.create_child(INDEXES)?;
        let index = self.engines.index(&indexes.create_child(&number.to_string())?)?;
        let reader = LogReader::open(places.clone(), index, settings.capture)?;

        let needed = state.needs_from().min(reader.needs_from());
        if needed < writer.wal().first() {
            return Err(Error::damaged(
                data.child(LOG).path(),
                format!(
                    "entry {needed} is missing, or {} has lost writes that it had synced",
                    data.child(STATE).path().display()
                ),
            ));
        }
        let applied = state.applied().max(reader.changes().frontier().index());
        let replica =
            Replica::open(self.identity.id, &data.child(LOG), writer, applied, settings, seed)?;
        state.catch_up(&**replica.wal(), applied)?;
        let filegroups = self.filegroups.keys().cloned().collect();
        let environment = Environment {
            engines: self.engines.clone(),
            temp: places.spill,
            filegroups,
            disk_full: None,
            random: fastrand::Rng::with_seed(seed),
        };
        let machine = Machine::new(state, settings, environment);

        // Recovery has succeeded, so older generations can go.
        let is_older = |name: &&String| {
            name.strip_prefix("data-").and_then(|n| n.parse().ok()).is_some_and(|n: u64| n < number)
        };
        self.dir.list()?.iter().filter(is_older).try_for_each(|name| self.dir.remove(name))?;
        for dir in self.filegroups.values().chain([&indexes]) {
            dir.list()?
                .iter()
                .filter(|name| **name != number.to_string())
                .try_for_each(|name| dir.remove(name))?;
        }
        Ok(Parts { replica, machine, reader })
    }
}
