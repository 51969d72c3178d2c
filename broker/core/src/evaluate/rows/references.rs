//! Foreign keys: their cascades, and their check at the end of a statement.
//!
//! A foreign key is broken when a key value has a child row but no parent row. Once all cascades
//! are done, that is checked for each value that a child has gained or a parent has lost.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::ControlFlow,
    sync::Arc,
};

use bytes::Bytes;
use sillage_log::{IndexDef, Reference, image};
use sillage_proto::{
    Error, Reason, excerpt, limits,
    v1::{ReferentialAction, Row, Value},
};
use sillage_storage::fault::Result;

use super::{
    defaults,
    writes::{self, TableWrites},
};
use crate::{
    evaluate::{
        counters,
        txn::{Lock, Txn},
    },
    state::{
        Database, Table,
        cells::{self, Cells},
        keys,
    },
};

/// One foreign key, with the tables at its ends.
pub struct Link<'a> {
    pub child: &'a Arc<Table>,
    pub index: &'a IndexDef,
    reference: Reference,
    parent: &'a Table,
}

impl<'a> Link<'a> {
    pub fn from(database: &'a Database, child: &'a Arc<Table>) -> impl Iterator<Item = Link<'a>> {
        child.references().filter_map(move |(index, reference)| {
            Some(Link { child, index, reference, parent: database.table_by_id(reference.table)? })
        })
    }

    pub fn to(database: &'a Database, parent: &'a Table) -> impl Iterator<Item = Link<'a>> {
        let links =
            database.children(parent.def.id).iter().flat_map(|child| Link::from(database, child));
        links.filter(|link| link.parent.def.id == parent.def.id)
    }

    /// The keys that a statement's rows have lost, each with the one that took its place.
    fn lost(&self, batch: &TableWrites) -> Vec<(Bytes, Option<Bytes>)> {
        let key = |row: &Bytes| {
            image::project(row, self.parent.key_places(self.parent.referred(self.reference)))
        };
        let moved = batch.updated.iter().map(|(before, after)| (key(before), Some(key(after))));
        let lost = batch.deleted.iter().map(|row| (key(row), None)).chain(moved);
        lost.filter(|(old, new)| Some(old) != new.as_ref()).collect()
    }

    /// Where the children with this key are listed. `None` if it has a NULL, or is too long for any.
    fn children(&self, key: &Row) -> Option<Vec<u8>> {
        let entry = self.child.entry(Some(self.index), key.values.iter());
        entry.filter(|entry| {
            entry.len() <= 2 * limits::KEY_BYTES && !key.values.iter().any(Value::is_null)
        })
    }

    fn broken(&self, key: &Row) -> Error {
        let values: Vec<_> = key.values.iter().map(Value::to_string).collect();
        let message = format!(
            "a row of {} would have no parent in {} with the key {}, which foreign key {} needs; \
             add or keep that parent, or change the row first",
            self.child.quoted(),
            self.parent.quoted(),
            excerpt(&values.join(", ")),
            excerpt(&self.index.name)
        );
        Error::new(Reason::ConstraintViolated, message)
            .with("constraint", &self.index.name)
            .with("sqlstate", "23503")
    }
}

/// Runs a statement's cascades and checks its foreign keys. Gives its writes to each table.
pub fn enforce(txn: &mut Txn, batch: TableWrites) -> Result<Vec<TableWrites>> {
    let (database, mut open, mut done) =
        (txn.database()?, VecDeque::from([batch]), Vec::<TableWrites>::new());
    while let Some(mut batch) = open.pop_front() {
        if batch.farthest.is_some() {
            counters::take_identities(txn, &batch.table, 0, batch.farthest)?;
        }
        for link in Link::to(&database, &batch.table) {
            open.extend(cascade(txn, &link, &batch)?);
        }
        let Some(known) = done.iter_mut().find(|known| known.table.def.id == batch.table.def.id)
        else {
            done.push(batch);
            continue;
        };
        known.updated.append(&mut batch.updated);
        known.deleted.append(&mut batch.deleted);
        known.events = [0, 1, 2].map(|event| known.events[event] || batch.events[event]);
        batch.set.retain(|place| !known.set.contains(place));
        known.set.append(&mut batch.set);
    }
    done.iter().try_for_each(|batch| check_references(txn, &database, batch))?;
    Ok(done)
}

/// Does to the children what their foreign key says of the parents that `parents` has lost.
fn cascade(txn: &mut Txn, link: &Link<'_>, parents: &TableWrites) -> Result<Option<TableWrites>> {
    let (mut doomed, mut changed, mut bytes) = (Vec::new(), Vec::new(), 0);
    let (child, places) = (link.child, &link.index.columns);
    for (old, new) in link.lost(parents) {
        let action =
            if new.is_some() { link.reference.on_update() } else { link.reference.on_delete() };
        let old = keys::decode(&old)?;
        let Some(entry) = link.children(&old).filter(|_| action != ReferentialAction::Unspecified)
        else {
            continue;
        };
        txn.share(Lock::Table(child.def.id))?;
        let _ = child.walk(txn, Some(link.index), (&entry, &cells::after(&entry)), |found| {
            bytes += 128 + 2 * found.stored.body.len();
            txn.check_size(bytes)?;
            txn.driver.tick()?;
            match (action, &new) {
                (ReferentialAction::Restrict, _) => return Err(link.broken(&old).into()),
                (ReferentialAction::Cascade, None) => doomed.push(found),
                (ReferentialAction::Cascade, _) => changed.push((found, action, new.clone())),
                _ => changed.push((found, action, None)),
            }
            Ok(ControlFlow::Continue(()))
        })?;
    }
    if doomed.is_empty() && changed.is_empty() {
        return Ok(None);
    }
    let mut batch = writes::open(txn, child, [false, !changed.is_empty(), !doomed.is_empty()])?;
    batch.set.extend(places.iter().filter(|_| !changed.is_empty()).map(|&place| place as usize));
    doomed.into_iter().try_for_each(|found| writes::remove_row(txn, &mut batch, found))?;
    let mut rows = Vec::new();
    for (found, _, key) in &changed {
        let mut row: Row = keys::decode(&found.stored.body)?;
        let mut values =
            keys::decode::<Row>(key.as_deref().unwrap_or_default())?.values.into_iter();
        for &place in &batch.set {
            row.values[place] = values.next().unwrap_or_default();
            child.admit(place, &mut row.values[place])?;
        }
        rows.push(row);
    }
    defaults::fill(txn, child, &mut rows, |n, place| {
        changed[n].1 == ReferentialAction::SetDefault && batch.set.contains(&place)
    })?;
    writes::rewrite_all(txn, &mut batch, changed.into_iter().map(|(found, ..)| found).zip(rows))?;
    Ok(Some(batch))
}

fn check_references(txn: &Txn, database: &Database, batch: &TableWrites) -> Result<()> {
    for link in Link::from(database, &batch.table) {
        let key = |row: &Bytes| image::project(row, &link.index.columns);
        let changed = batch.updated.iter().filter(|(before, after)| key(before) != key(after));
        let gained = batch.inserted.iter().chain(changed.map(|(_, after)| after));
        check_link(txn, &link, gained.map(key).collect())?;
    }
    Link::to(database, &batch.table).try_for_each(|link| check_lost(txn, &link, batch))
}

/// Checks that no child refers to a key that a statement's rows have lost.
pub fn check_lost(txn: &Txn, link: &Link<'_>, batch: &TableWrites) -> Result<()> {
    check_link(txn, link, link.lost(batch).into_iter().map(|(old, _)| old).collect())
}

/// Checks that each of these keys has a parent, or no child.
pub fn check_link(txn: &Txn, link: &Link<'_>, keys: BTreeSet<Bytes>) -> Result<()> {
    for key in keys {
        let key: Row = keys::decode(&key)?;
        let parent = link.parent.entry(link.parent.referred(link.reference), key.values.iter());
        let Some((children, parent)) = link.children(&key).zip(parent) else { continue };
        txn.share(Lock::Table(link.parent.def.id))
            .and(txn.share(Lock::Table(link.child.def.id)))?;
        let span = (&children[..], &cells::after(&children)[..]);
        let stop = |_, _| Ok::<_, sillage_storage::Error>(ControlFlow::Break(()));
        if txn.cell(&parent)?.is_none() && cells::walk(txn, span, stop)?.is_break() {
            return Err(link.broken(&key).into());
        }
    }
    Ok(())
}
