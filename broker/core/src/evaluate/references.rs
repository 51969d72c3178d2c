//! What follows from a statement's writes: cascades, then the check of foreign keys, then triggers.
//!
//! A foreign key holds when no value has a child and no parent. That is asked of each value that a
//! child has got or a parent has lost, once all cascades are done.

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

use super::{Evaluation, locks::Lock, store_row::Pen};
use crate::state::{
    Database, Table,
    cells::{self, Cells},
    keys,
    rows::Found,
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

    /// The keys that a pen's rows have lost, each with the one that took its place.
    fn lost(&self, pen: &Pen) -> Vec<(Bytes, Option<Bytes>)> {
        let key = |row: &Bytes| {
            image::project(row, self.parent.key_places(self.parent.referred(self.reference)))
        };
        let moved = pen.updated.iter().map(|(before, after)| (key(before), Some(key(after))));
        let lost = pen.deleted.iter().map(|row| (key(row), None)).chain(moved);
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

impl Evaluation<'_> {
    /// Ends a statement.
    pub(super) fn close(&mut self, pen: Pen) -> Result<()> {
        let (database, mut open, mut done) =
            (self.database()?, VecDeque::from([pen]), Vec::<Pen>::new());
        while let Some(mut pen) = open.pop_front() {
            if pen.farthest.is_some() {
                self.identities(&pen.table, 0, pen.farthest)?;
            }
            for link in Link::to(&database, &pen.table) {
                open.extend(self.cascade(&link, &pen)?);
            }
            let Some(known) = done.iter_mut().find(|known| known.table.def.id == pen.table.def.id)
            else {
                done.push(pen);
                continue;
            };
            known.updated.append(&mut pen.updated);
            known.deleted.append(&mut pen.deleted);
            known.events = [0, 1, 2].map(|event| known.events[event] || pen.events[event]);
            pen.set.retain(|place| !known.set.contains(place));
            known.set.append(&mut pen.set);
        }
        done.iter().try_for_each(|pen| self.check_references(&database, pen))?;
        done.iter().try_for_each(|pen| self.fire(pen))
    }

    /// Does to the children what their foreign key says of the parents that `parents` has lost.
    fn cascade(&mut self, link: &Link<'_>, parents: &Pen) -> Result<Option<Pen>> {
        let (mut doomed, mut changed, mut bytes) = (Vec::new(), Vec::new(), 0);
        let (child, places) = (link.child, &link.index.columns);
        for (old, new) in link.lost(parents) {
            let action =
                if new.is_some() { link.reference.on_update() } else { link.reference.on_delete() };
            let old = keys::decode(&old)?;
            let Some(entry) =
                link.children(&old).filter(|_| action != ReferentialAction::Unspecified)
            else {
                continue;
            };
            self.share(Lock::Table(child.def.id))?;
            let _ =
                child.walk(self, Some(link.index), (&entry, &cells::after(&entry)), |found| {
                    bytes += 128 + 2 * found.stored.body.len();
                    self.check_size(bytes)?;
                    self.driver.tick()?;
                    match (action, &new) {
                        (ReferentialAction::Restrict, _) => return Err(link.broken(&old).into()),
                        (ReferentialAction::Cascade, None) => doomed.push(found),
                        _ => changed.push((
                            found,
                            action,
                            new.clone().filter(|_| action == ReferentialAction::Cascade),
                        )),
                    }
                    Ok(ControlFlow::Continue(()))
                })?;
        }
        if doomed.is_empty() && changed.is_empty() {
            return Ok(None);
        }
        let mut pen = self.open(child, [false, !changed.is_empty(), !doomed.is_empty()])?;
        pen.set.extend(places.iter().filter(|_| !changed.is_empty()).map(|&place| place as usize));
        doomed.into_iter().try_for_each(|found| self.remove_row(&mut pen, found))?;
        let mut rows = Vec::new();
        for (found, _, key) in &changed {
            let mut row: Row = keys::decode(&found.stored.body)?;
            let mut values =
                keys::decode::<Row>(key.as_deref().unwrap_or_default())?.values.into_iter();
            for &place in &pen.set {
                row.values[place] = values.next().unwrap_or_default();
                child.admit(place, &mut row.values[place])?;
            }
            rows.push(row);
        }
        self.complete(child, &mut rows, |n, place| {
            changed[n].1 == ReferentialAction::SetDefault && pen.set.contains(&place)
        })?;
        self.rewrite_all(&mut pen, changed.into_iter().map(|(found, ..)| found).zip(rows))?;
        Ok(Some(pen))
    }

    fn check_references(&self, database: &Database, pen: &Pen) -> Result<()> {
        for link in Link::from(database, &pen.table) {
            let key = |row: &Bytes| image::project(row, &link.index.columns);
            let changed = pen.updated.iter().filter(|(before, after)| key(before) != key(after));
            self.check_link(
                &link,
                pen.inserted.iter().chain(changed.map(|(_, after)| after)).map(key).collect(),
            )?;
        }
        Link::to(database, &pen.table).try_for_each(|link| self.check_lost(&link, pen))
    }

    /// Checks that no child refers to a key that a pen's rows have lost.
    pub(super) fn check_lost(&self, link: &Link<'_>, pen: &Pen) -> Result<()> {
        self.check_link(link, link.lost(pen).into_iter().map(|(old, _)| old).collect())
    }

    /// Checks that each of these keys has a parent, or no child.
    pub(super) fn check_link(&self, link: &Link<'_>, keys: BTreeSet<Bytes>) -> Result<()> {
        for key in keys {
            let key: Row = keys::decode(&key)?;
            let parent = link.parent.entry(link.parent.referred(link.reference), key.values.iter());
            let Some((children, parent)) = link.children(&key).zip(parent) else { continue };
            self.share(Lock::Table(link.parent.def.id))
                .and(self.share(Lock::Table(link.child.def.id)))?;
            let span = (&children[..], &cells::after(&children)[..]);
            let stop = |_, _| Ok::<_, sillage_storage::Error>(ControlFlow::Break(()));
            if self.cell(&parent)?.is_none() && cells::walk(self, span, stop)?.is_break() {
                return Err(link.broken(&key).into());
            }
        }
        Ok(())
    }

    /// All rows of a table. `copies` says how many times each will be in the log.
    pub(super) fn all_rows(&self, table: &Table, copies: usize) -> Result<Vec<Found>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let _ = table.each_row(self, |found| {
            bytes += copies * (128 + found.stored.body.len());
            rows.push(found);
            self.check_size(bytes).map(ControlFlow::Continue)
        })?;
        Ok(rows)
    }
}
