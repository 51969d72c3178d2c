//! The table snapshots that this node holds.
//!
//! When a node applies the commit that asks for a table snapshot, it *pins* its own [`View`] as of
//! that commit, so any node that holds the pin can serve the snapshot's pages. Pins live only in
//! memory, and a restart may lose them.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use sillage_capture::{Changes, SnapshotId};
use sillage_log::{Id, SnapshotDef, time::Micros};
use sillage_memory::Memory;
use sillage_proto::{
    EncodedRows, Error, Lsn, Reason, excerpt, limits,
    v1::{Privilege, ReadSnapshotRequest},
};
use sillage_storage::fault::Result;

use super::{
    Rights, View,
    past::{self, History, Moment},
};

/// The table snapshots of a node, by LSN.
#[derive(Default)]
pub struct Pins(Mutex<BTreeMap<Lsn, Pin>>);

struct Pin {
    view: Arc<View>,
    database: Option<Id>,
    def: Arc<SnapshotDef>,
    /// When the snapshot was made or last read, by the steady clock.
    used: Micros,
    /// For a snapshot of the past, the tables that have been read here.
    histories: BTreeMap<Id, Arc<History>>,
}

impl Pins {
    pub(super) fn hold(
        &self,
        view: Arc<View>,
        database: Option<Id>,
        def: SnapshotDef,
        steady: Micros,
    ) {
        let mut pins = self.0.lock();
        pins.insert(
            view.lsn,
            Pin { view, database, def: Arc::new(def), used: steady, histories: BTreeMap::new() },
        );
        // The leader enforces the limit, but this node may still hold snapshots that the leader has
        // lost.
        if pins.len() > limits::SNAPSHOTS {
            let idlest = pins.iter().min_by_key(|(_, pin)| pin.used).map(|(lsn, _)| *lsn);
            pins.retain(|lsn, _| Some(*lsn) != idlest);
        }
    }

    pub(super) fn release(&self, lsn: Lsn) {
        self.0.lock().remove(&lsn);
    }

    pub(crate) fn drop_idle(&self, steady: Micros) {
        self.0.lock().retain(|_, pin| steady - pin.used <= pin.def.keep_for);
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// The LSN and the tables of each snapshot of a database.
    pub(super) fn of_database(&self, database: Id) -> Vec<(Lsn, Arc<SnapshotDef>)> {
        let pins = self.0.lock();
        pins.iter()
            .filter(|(_, pin)| pin.database == Some(database))
            .map(|(lsn, pin)| (*lsn, pin.def.clone()))
            .collect()
    }

    /// The whole state as of the snapshot at `lsn`, if this node holds it.
    pub fn view(&self, lsn: Lsn) -> Option<Arc<View>> {
        self.0.lock().get(&lsn).map(|pin| pin.view.clone())
    }

    /// The database of the snapshot at `lsn`, if this node holds it.
    pub fn database(&self, lsn: Lsn) -> Option<Id> {
        self.0.lock().get(&lsn)?.database
    }

    /// Checks that a user may read all tables of the snapshot at `lsn`, and returns whether this
    /// node holds that snapshot.
    pub fn check_readable(&self, lsn: Lsn, rights: &Rights) -> Result<bool, Error> {
        let pins = self.0.lock();
        let Some(pin) = pins.get(&lsn) else { return Ok(false) };
        let Some(database) = pin.database.and_then(|id| pin.view.catalog.database_by_id(id)) else {
            return rights.require_admin().map(|()| true);
        };
        let mut tables = pin.def.tables.iter().filter_map(|&id| database.table_by_id(id));
        tables.try_for_each(|table| rights.on_table(Privilege::Select, table)).map(|()| true)
    }

    /// Reads a page of a snapshot, or gives `None` if this node does not hold it. For a snapshot of the past,
    /// `changes` must have captured the commit that took it.
    pub fn read(
        &self,
        (id, request): (SnapshotId, &ReadSnapshotRequest),
        changes: &Changes,
        (rights, memory): (&Rights, &Memory),
        steady: Micros,
    ) -> Result<Option<EncodedRows>> {
        let lsn = id.pin().lsn();
        let (view, database, def) = {
            let mut pins = self.0.lock();
            let Some(pin) = pins.get_mut(&lsn) else { return Ok(None) };
            pin.used = steady;
            (pin.view.clone(), pin.database, pin.def.clone())
        };
        let database = database.and_then(|id| view.catalog.database_by_id(id));
        let table = database.map(|database| database.table(&request.table)).transpose()?;
        let table = table.filter(|table| def.tables.contains(&table.def.id)).ok_or_else(|| {
            let message = format!(
                "the snapshot does not hold {}; make one that names it",
                excerpt(&request.table)
            );
            Error::new(Reason::UnknownTable, message)
        })?;
        rights.on_table(Privilege::Select, table)?;
        let Some(database) = database.filter(|_| id.taken.is_some()) else {
            return view.read_snapshot(table, request).map(Some);
        };
        past::check_readable(database, table, rights)?;
        let known =
            self.0.lock().get(&lsn).and_then(|pin| pin.histories.get(&table.def.id).cloned());
        let history = match known.filter(|known| known.is_as_of(id.at)) {
            Some(known) => known,
            None => {
                let moment = Some(Moment { lsn: id.at.lsn(), time: None });
                let new = Arc::new(History::open(
                    &view,
                    changes,
                    (database, table),
                    moment,
                    (rights, memory),
                )?);
                self.0
                    .lock()
                    .get_mut(&lsn)
                    .map(|pin| pin.histories.insert(table.def.id, new.clone()));
                new
            }
        };
        past::page(&history, request).map(Some)
    }
}
