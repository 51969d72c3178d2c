//! The row writes that operations and SQL statements are made of. Each checks the table's
//! constraints, and emits the changes that the table's instances should capture.

use std::{collections::BTreeMap, rc::Rc};

use sillage_log::Id;
use sillage_proto::{Reason, v1::ChangeKind};

use super::{
    Change, CommitInfo, Database, Done, Instance, Row, Table, Value, mask, pick, require,
    tables::default_of,
};
use crate::paths::Path;

/// The rows that a transaction inserted, updated and deleted.
pub type Counts = [u64; 3];

/// One request, running on its own copy of the database.
pub struct Execution<'a> {
    /// The names of instances, by the cluster's ids.
    pub names: &'a BTreeMap<Id, Rc<str>>,
    pub database: Database,
    pub origin: Rc<CommitInfo>,
    pub changes: Vec<Change>,
    pub counts: Counts,
    /// The rare paths that the request has taken, which count only if it commits.
    pub reached: Vec<Path>,
}

impl Execution<'_> {
    pub(super) fn table(&mut self, name: &str) -> &mut Table {
        Rc::make_mut(self.database.tables.get_mut(name).expect("the table exists"))
    }

    pub(super) fn delete(&mut self, name: &str, at: usize) {
        let (old, _) = self.table(name).rows.remove(at);
        self.counts[2] += 1;
        self.emit(name, Some(&old), None, |_, old, _| (old, None));
    }

    pub(super) fn insert(&mut self, name: &str, columns: &[String], values: &[Value]) -> Done {
        let (lsn, table) = (self.origin.lsn, self.table(name));
        let new = fill(table, None, columns, values);
        require(!table.lacks_value(&new), Reason::InvalidValue)?;
        require(!table.collides(&new), Reason::DuplicateKey)?;
        table.rows.push((new.clone(), lsn));
        self.counts[0] += 1;
        self.emit(name, None, Some(&new), |_, _, new| (None, new));
        Ok(())
    }

    /// Updates rows as one statement: all of them leave the table before any comes back, so keys
    /// can be shifted and swapped. `found` has each row's position, and its new values for
    /// `columns`.
    pub(super) fn rewrite(
        &mut self,
        name: &str,
        columns: &[String],
        found: Vec<(usize, Row)>,
    ) -> Done {
        self.counts[1] += found.len() as u64;
        let (lsn, table) = (self.origin.lsn, self.table(name));
        let mut changed = Vec::new();
        for (n, (at, values)) in found.iter().enumerate() {
            require(found[..n].iter().all(|(other, _)| other != at), Reason::InvalidRequest)?;
            let old = table.rows[*at].0.clone();
            let new = fill(table, Some(&old), columns, values);
            require(!table.lacks_value(&new), Reason::InvalidValue)?;
            if old != new {
                changed.push((old, new));
            }
        }
        table.rows.retain(|(row, _)| changed.iter().all(|(old, _)| !Rc::ptr_eq(old, row)));
        for (_, new) in &changed {
            require(!table.collides(new), Reason::DuplicateKey)?;
            table.rows.push((new.clone(), lsn));
        }
        let before = self.changes.len();
        for (old, new) in &changed {
            self.emit(name, Some(old), Some(new), |moved, old, _| (old.filter(|_| moved), None));
        }
        self.reached.extend((self.changes.len() > before).then_some(Path::KeyMoved));
        for (old, new) in &changed {
            self.emit(name, Some(old), Some(new), |moved, old, new| (old.filter(|_| !moved), new));
        }
        Ok(())
    }

    /// Emits a change to each instance of a table, with the images that `choose` keeps, unless
    /// those are equal. `choose` is told whether the instance's key changes.
    fn emit(
        &mut self,
        table: &str,
        old: Option<&Row>,
        new: Option<&Row>,
        choose: impl Fn(bool, Option<Row>, Option<Row>) -> (Option<Row>, Option<Row>),
    ) {
        for instance in self.database.instances.iter().filter(|instance| *instance.table == *table)
        {
            let [old, new] = [old, new].map(|row| row.map(|row| instance.project(row)));
            let key = |row: &Option<Row>| row.as_ref().map(|row| pick(row, &instance.key));
            let (before, after) = choose(key(&old) != key(&new), old, new);
            let kind = match (&before, &after) {
                _ if before == after => continue,
                (None, _) => ChangeKind::Insert,
                (_, None) => ChangeKind::Delete,
                _ => ChangeKind::Update,
            };
            self.changes.push(self.next_change(instance, kind, before, after));
        }
    }

    /// The request's next change, in the present schema of `instance`.
    pub(super) fn next_change(
        &self,
        instance: &Instance,
        kind: ChangeKind,
        before: Option<Row>,
        after: Option<Row>,
    ) -> Change {
        Change {
            origin: self.origin.clone(),
            seqval: self.changes.len() as u64 + 1,
            instance: instance.name.clone(),
            fields: self.database.fields(instance),
            kind,
            mask: mask(before.as_ref(), after.as_ref()),
            before,
            after,
            statement: String::new(),
        }
    }
}

/// The row with `values` in `columns`, and elsewhere those of `old`, or the defaults.
pub fn fill(table: &Table, old: Option<&Row>, columns: &[String], values: &[Value]) -> Row {
    let mut row =
        old.map_or_else(|| table.def.columns.iter().map(default_of).collect(), |old| old.to_vec());
    table.places(columns).into_iter().zip(values).for_each(|(at, value)| row[at] = value.clone());
    row.into()
}
