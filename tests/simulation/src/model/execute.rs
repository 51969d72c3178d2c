//! What a request does, by the comments of the protos. It shares no code with the core.

use std::{cmp::Ordering, collections::BTreeMap, rc::Rc};

use sillage_core::{Command, ConsumerCommand};
use sillage_log::Id;
use sillage_proto::{
    Reason,
    v1::{
        self, ChangeKind, CompareOperator, check::Condition, disable_capture::Target,
        operation::Kind,
    },
};

use super::{
    Change, Consumer, Database, Instance, Origin, Row, Table, Value, mask, pick, position_of,
    row_of, tables::default_of,
};
use crate::{paths::Path, sim::SECOND};

/// The rows that a transaction inserted, updated and deleted.
pub type Counts = [u64; 3];

/// A request at work on its own copy of the database.
pub struct Execution<'a> {
    pub names: &'a BTreeMap<Id, Rc<str>>,
    pub database: Database,
    pub origin: Rc<Origin>,
    pub changes: Vec<Change>,
    pub counts: Counts,
    /// The rare paths that it has taken, which count if it commits.
    pub reached: Vec<Path>,
}

pub type Done = Result<(), Reason>;

pub fn require(holds: bool, or_else: Reason) -> Done {
    if holds { Ok(()) } else { Err(or_else) }
}

fn given(row: &Option<v1::Row>) -> Row {
    row.as_ref().map(row_of).unwrap_or_default()
}

impl Execution<'_> {
    pub fn run(&mut self, command: &Command) -> Done {
        match command {
            Command::ClaimSource(_) => {
                self.database.source.run = self.origin.lsn;
                Ok(())
            }
            Command::Write(write) => {
                if let Some(stamp) = &write.stamp {
                    self.database.source.position = position_of(&stamp.position);
                }
                let mut kinds = write
                    .operations
                    .iter()
                    .flat_map(|op| sillage_core::operations::decode(op).unwrap().kind);
                kinds.try_for_each(|kind| self.apply(&kind))
            }
            Command::CreateConsumer(given) | Command::SeekConsumer(given) => {
                self.set_consumer(given, |_| None)
            }
            Command::AcquireConsumer(given) => {
                let lease = Some(self.origin.lsn);
                self.set_consumer(given, |_| lease)
            }
            Command::CleanUp(command) => {
                for cut in &command.cleanup.cuts {
                    let mark = match self.names.get(&cut.table) {
                        Some(name) => self.database.cuts.entry(name.clone()).or_default(),
                        None => &mut self.database.timeline_cut,
                    };
                    *mark = cut.through.lsn().max(*mark);
                }
                Ok(())
            }
            Command::CommitPosition(given) => {
                let known = &self.database.consumers[given.name.as_str()];
                require(known.lease == given.lease.map(|at| at.lsn()), Reason::ConsumerFenced)?;
                if given.position.as_ref().is_some_and(|new| new.after < known.position.after) {
                    return Ok(());
                }
                self.set_consumer(given, |known| known.lease)
            }
            _ => Ok(()),
        }
    }

    fn set_consumer(
        &mut self,
        given: &ConsumerCommand,
        lease: impl FnOnce(&Consumer) -> Option<sillage_proto::Lsn>,
    ) -> Done {
        let known = self.database.consumers.get(given.name.as_str());
        let position = given.position.clone().or(known.map(|known| known.position.clone()));
        let position = position.ok_or(Reason::UnknownConsumer)?;
        let consumer = Consumer { position, lease: known.and_then(|known| lease(known)) };
        self.database.consumers.insert(given.name.as_str().into(), Rc::new(consumer));
        Ok(())
    }

    pub(super) fn table(&mut self, name: &str) -> &mut Table {
        Rc::make_mut(self.database.tables.get_mut(name).expect("the table exists"))
    }

    pub(super) fn apply(&mut self, operation: &Kind) -> Done {
        match operation {
            Kind::Insert(insert) => insert
                .rows
                .iter()
                .try_for_each(|row| self.insert(&insert.table, &insert.columns, &row_of(row))),
            Kind::Update(update) => self.update(update),
            Kind::Upsert(upsert) => upsert.rows.iter().try_for_each(|row| self.upsert(upsert, row)),
            Kind::Delete(delete) => {
                for key in &delete.keys {
                    let table = self.table(&delete.table);
                    let Some(at) = table.find(&delete.index, &row_of(key)) else { continue };
                    self.delete(&delete.table, at);
                }
                Ok(())
            }
            Kind::Check(check) => require(self.holds(check), Reason::CheckFailed),
            Kind::CreateTable(def) => {
                let table = Table::new(def, self.origin.upstream.is_some());
                self.database.tables.insert(def.table.as_str().into(), Rc::new(table));
                Ok(())
            }
            Kind::SetRetention(set) => {
                let v1::Retention { max_age, max_hold, .. } = set.retention.unwrap_or_default();
                let spans =
                    [max_age, max_hold].map(|span| span.unwrap_or_default().seconds * SECOND);
                self.database.retentions.insert(set.instance.as_str().into(), spans.into());
                Ok(())
            }
            Kind::SetCaptureJob(set) => {
                self.database.stopped_at =
                    set.job.filter(|job| job.stopped).map(|_| self.origin.lsn);
                Ok(())
            }
            Kind::EnableCapture(enable) => self.enable(enable),
            Kind::DisableCapture(v1::DisableCapture { target: Some(Target::Instance(name)) }) => {
                require(self.database.instance(name).is_some(), Reason::UnknownInstance)?;
                self.database.instances.retain(|instance| *instance.name != **name);
                Ok(())
            }
            Kind::AlterTable(alter) => self.alter(alter),
            Kind::CreateTrigger(v1::CreateTrigger { table, trigger: Some(trigger), .. }) => {
                self.create_trigger(table, &trigger.name)
            }
            Kind::DropTrigger(drop) => self.drop_trigger(&drop.trigger),
            other => self.administer(other),
        }
    }

    fn enable(&mut self, enable: &v1::EnableCapture) -> Done {
        require(self.database.instance(&enable.instance).is_none(), Reason::AlreadyExists)?;
        let table = &self.database.tables[enable.table.as_str()];
        let columns = table.places(&enable.columns);
        let key = table.key(&enable.index).into_iter().filter(|_| table.has_key());
        let key =
            key.filter_map(|place| columns.iter().position(|&other| other == place)).collect();
        let (name, table) = (enable.instance.as_str().into(), enable.table.as_str().into());
        let columns = Some(columns).filter(|_| !enable.columns.is_empty());
        let instance = Instance { name, table, columns, key, start: self.origin.lsn };
        self.database.instances.push(Rc::new(instance));
        Ok(())
    }

    fn holds(&self, check: &v1::Check) -> bool {
        use CompareOperator::*;
        let table = &self.database.tables[check.table.as_str()];
        let found = table.find(&check.index, &given(&check.key)).map(|at| &table.rows[at]);
        match (check.condition.as_ref(), found) {
            (Some(Condition::Exists(wanted)), found) => *wanted == found.is_some(),
            (Some(Condition::Lsn(wanted)), Some((_, lsn))) => *wanted == lsn.to_string(),
            (Some(Condition::Compare(compare)), Some((row, _))) => {
                let actual = &row[table.places(std::slice::from_ref(&compare.column))[0]];
                let wanted = compare.value.as_ref().map_or(Value::Null, Value::from);
                let allowed: &[_] = match actual.cmp(&wanted) {
                    Ordering::Equal => &[Equal, LessOrEqual, GreaterOrEqual],
                    _ if *actual == Value::Null || wanted == Value::Null => &[NotEqual],
                    Ordering::Less => &[Less, LessOrEqual, NotEqual],
                    Ordering::Greater => &[Greater, GreaterOrEqual, NotEqual],
                };
                allowed.contains(&compare.operator())
            }
            _ => false,
        }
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

    fn upsert(&mut self, upsert: &v1::Upsert, values: &v1::Row) -> Done {
        let table = self.table(&upsert.table);
        let key =
            pick(&fill(table, None, &upsert.columns, &row_of(values)), &table.key(&upsert.index));
        match table.find(&upsert.index, &key) {
            Some(at) => self.rewrite(&upsert.table, &upsert.columns, vec![(at, row_of(values))]),
            None => self.insert(&upsert.table, &upsert.columns, &row_of(values)),
        }
    }

    fn update(&mut self, update: &v1::Update) -> Done {
        let table = self.table(&update.table);
        let find = |row: &v1::RowUpdate| {
            Some((table.find(&update.index, &given(&row.key))?, given(&row.values)))
        };
        let found = update.rows.iter().filter_map(find).collect();
        self.rewrite(&update.table, &update.columns, found)
    }

    /// One statement: all its rows leave the table before any comes back.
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

    /// Gives each instance of a table the images that `choose` keeps, if they differ. It is told
    /// whether the instance's key moves.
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
            self.changes.push(Change {
                origin: self.origin.clone(),
                seqval: self.changes.len() as u64 + 1,
                instance: instance.name.clone(),
                fields: self.database.fields(instance),
                kind,
                mask: mask(before.as_ref(), after.as_ref()),
                before,
                after,
                statement: String::new(),
            });
        }
    }
}

/// The row with `values` in `columns`, and elsewhere those of `old`, or the defaults.
fn fill(table: &Table, old: Option<&Row>, columns: &[String], values: &[Value]) -> Row {
    let mut row =
        old.map_or_else(|| table.def.columns.iter().map(default_of).collect(), |old| old.to_vec());
    table.places(columns).into_iter().zip(values).for_each(|(at, value)| row[at] = value.clone());
    row.into()
}
