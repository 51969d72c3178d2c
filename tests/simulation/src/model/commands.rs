//! What each command, and each operation of a write, does to the model.

use std::{cmp::Ordering, rc::Rc};

use sillage_core::{Command, ConsumerCommand, operations};
use sillage_proto::{
    Reason,
    v1::{self, CompareOperator, check::Condition, disable_capture::Target, operation::Kind},
};

use super::{
    Consumer, Done, Execution, Instance, Row, Table, Value, execution::fill, pick, position_of,
    require, row_of,
};
use crate::env::SECOND;

fn given(row: &Option<v1::Row>) -> Row {
    row.as_ref().map(row_of).unwrap_or_default()
}

impl Execution<'_> {
    /// Runs a command. Those that change nothing in the model are ignored.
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
                let decode = |encoded: &bytes::Bytes| operations::decode(encoded).unwrap().kind;
                write.operations.iter().flat_map(decode).try_for_each(|kind| self.apply(&kind))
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

    /// Runs one operation of a write.
    pub(super) fn apply(&mut self, operation: &Kind) -> Done {
        match operation {
            Kind::Insert(v1::Insert { table, columns, rows }) => {
                rows.iter().try_for_each(|row| self.insert(table, columns, &row_of(row)))
            }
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
            other => self.database.administer(other, self.origin.lsn),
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
}
