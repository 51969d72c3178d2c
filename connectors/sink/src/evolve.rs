//! Carries a change of a table's columns over to the target. Columns are followed by id.
//!
//! Each step looks at the target first and passes over what is done already, so a change can be
//! made again after DDL that committed by itself, or after a person has made it by hand. Nothing is
//! changed until all of it is known to be allowed.

use std::collections::BTreeMap;

use sillage_proto::{
    Error, Result, excerpt, name,
    v1::{Column, OnDestructive, SyncTable, Value},
};

use crate::{
    plan,
    state::{Known, KnownColumn},
    stop, table,
    target::{About, Alter, Target},
    value::{Holds, Share, widens},
};

/// A table's columns as they have become.
pub struct Evolution<'a> {
    pub rules: &'a SyncTable,
    pub on_destructive: OnDestructive,
    pub columns: &'a [Column],
    /// By id, the values that added columns got in the rows that existed.
    pub fills: &'a BTreeMap<u32, Value>,
    /// Whether all rows are compared with ours afterwards.
    pub is_load: bool,
}

pub fn is_stop(setting: OnDestructive) -> bool {
    matches!(setting, OnDestructive::Unspecified | OnDestructive::Stop)
}

pub fn destructive(what: String) -> Error {
    stop(format!(
        "{what}, which would lose data in the target; run `sillage sync alter` with \
         --on-destructive apply or keep, and resume the sync"
    ))
}

impl Evolution<'_> {
    /// What is to be remembered afterwards. It fails if the change is not allowed.
    pub fn outcome(&self, about: &About, old: &Known) -> Result<Known> {
        let mut new = Known { columns: Vec::new(), ..old.clone() };
        for column in self.columns {
            let is_left_out = old.excluded.contains(&column.id);
            let was = old.columns.iter().find(|was| was.id == column.id);
            let target = match was {
                Some(was) if was.target != was.name => Some(&*was.target),
                Some(_) => Some(&*column.name),
                None if is_left_out => None,
                None if old.excluded_names.values().any(|own| name::matches(own, &column.name)) => {
                    None
                }
                None => plan::column_name(self.rules, self.columns, column),
            };
            let Some(target) = target else {
                new.excluded.extend((!is_left_out).then_some(column.id));
                new.excluded_names.insert(column.id, column.name.clone());
                continue;
            };
            let remedy = "another name at its origin, and run `sillage sync recopy`";
            plan::check_name(about, target, remedy)?;
            let (name, to) = (excerpt(&column.name), column.column_type());
            if new.columns.iter().any(|other| other.target == target) {
                return Err(stop(format!(
                    "two columns of {} would be called {} in the target; rename {name} at its \
                     origin, and run `sillage sync recopy`",
                    old.listed,
                    excerpt(target)
                )));
            }
            if let Some(from) = was.map(|was| was.column().column_type())
                && !widens(from, to)
                && is_stop(self.on_destructive)
            {
                let table = &old.listed;
                return Err(destructive(format!(
                    "column {name} of {table} went from {from} to {to}"
                )));
            }
            new.columns.push(KnownColumn::new(column, target));
        }
        for gone in self.dropped(old) {
            if is_stop(self.on_destructive) {
                let (name, table) = (excerpt(&gone.name), &old.listed);
                return Err(destructive(format!("column {name} of {table} was dropped")));
            }
            new.kept
                .extend((self.on_destructive == OnDestructive::Keep).then(|| gone.target.clone()));
        }
        Ok(new)
    }

    fn dropped<'k>(&self, old: &'k Known) -> impl Iterator<Item = &'k KnownColumn> {
        old.columns.iter().filter(|was| self.columns.iter().all(|column| column.id != was.id))
    }

    /// Alters the target from `old` to its [outcome](Evolution::outcome) `new`.
    pub async fn apply(&self, target: &mut dyn Target, old: &Known, new: &mut Known) -> Result<()> {
        let altered = async {
            let (name, shape) = (&old.target, table::shape(target, &old.target).await?);
            for slot in
                Vec::from_iter(self.dropped(old).filter_map(|gone| shape.slot(&gone.target)))
            {
                match self.on_destructive {
                    OnDestructive::Apply => target.alter(name, Alter::Drop(slot)).await?,
                    _ if slot.not_null => target.alter(name, Alter::AllowNull(slot)).await?,
                    _ => {}
                }
            }
            for column in &new.columns {
                match old.columns.iter().find(|was| was.id == column.id) {
                    Some(was) if was == column => {}
                    Some(was) => self.change(target, new, was, column).await?,
                    None => self.add(target, new, column).await?,
                }
            }
            Ok(())
        };
        altered.await.map_err(|mut error: Error| {
            if !error.is_retryable() {
                error = stop(format!(
                    "{} cannot be altered as {} was: {}; make the change there by hand, and resume \
                     the sync",
                    old.target, old.listed, error.message
                ));
            }
            error
        })?;
        new.kept.retain(|kept| new.columns.iter().all(|column| column.target != *kept));
        Ok(())
    }

    async fn add(&self, target: &mut dyn Target, table: &Known, new: &KnownColumn) -> Result<()> {
        let (name, column) = (&table.target, new.column());
        let fill = self.fills.get(&new.id).unwrap_or(&Value::NULL);
        let is_there = table::shape(target, name).await?.slot(&new.target).is_some();
        if is_there && table.kept.contains(&new.target) {
            return Err(kept(&new.target));
        } else if !is_there {
            target.alter(name, Alter::Add(&column, fill)).await?;
        }
        let shape = table::shape(target, name).await?;
        let Some(slot) =
            shape.slot(&new.target).filter(|slot| !slot.is_generated && !fill.is_null())
        else {
            return Ok(());
        };
        let mut fill = fill.clone();
        slot.holds.fit(target.about().dialect, &column, &mut fill).map_err(|why| {
            stop(format!("column {} cannot hold its default, as {why}", excerpt(&new.target)))
        })?;
        target.alter(name, Alter::Fill(slot, &fill)).await
    }

    async fn change(
        &self,
        target: &mut dyn Target,
        table: &Known,
        was: &KnownColumn,
        new: &KnownColumn,
    ) -> Result<()> {
        let (name, from, to) = (&table.target, was.column(), new.column());
        let mut shape = table::shape(target, name).await?;
        if let Some(slot) =
            shape.slot(&was.target).filter(|s| was.target != new.target && s.name != new.target)
        {
            if table.kept.contains(&new.target) && shape.slot(&new.target).is_some() {
                return Err(kept(&new.target));
            }
            target.alter(name, Alter::Rename(slot, &new.target)).await?;
            shape = table::shape(target, name).await?;
        }
        let Some(mut slot) = shape.slot(&new.target).cloned() else { return Ok(()) };
        if slot.not_null && from.not_null && !to.not_null {
            target.alter(name, Alter::AllowNull(&slot)).await?;
            slot.not_null = false;
        }
        let (old_type, new_type) = (from.column_type(), to.column_type());
        // A number and its text are both held by such a column, but not as the same thing.
        let is_too_narrow = slot.holds.share(&to) != Share::All
            || (matches!(slot.holds, Holds::Affinity { .. }) && old_type.kind != new_type.kind);
        let is_due = match widens(old_type, new_type) {
            true => is_too_narrow && (old_type, &from.source_type) != (new_type, &to.source_type),
            false => self.on_destructive == OnDestructive::Apply,
        };
        if is_due && !slot.is_generated {
            // A load has skipped the changes that made the old values fit.
            if self.is_load && !to.not_null && !slot.not_null && !widens(old_type, new_type) {
                target.alter(name, Alter::Fill(&slot, &Value::NULL)).await?;
            }
            let key_length = if table.key.contains(&new.id) { table.key.len() } else { 0 };
            target.alter(name, Alter::Retype(&slot, &to, key_length)).await?;
        }
        Ok(())
    }
}

fn kept(column: &str) -> Error {
    stop(format!("it has kept an earlier column {}, which must go or be renamed", excerpt(column)))
}
