//! Schema evolution: carries a change of a table's columns over to the target. Columns are matched
//! by id.
//!
//! Nothing is altered until the whole change is known to be allowed. Each step then reads the
//! target's table first and skips what is already done, so the change can be repeated after DDL
//! that committed by itself, or after a person has made it by hand.

use std::collections::{BTreeMap, BTreeSet};

use sillage_connector::fatal;
use sillage_proto::{
    Error, Result, excerpt, name,
    v1::{Column, ColumnType, OnDestructive, SyncTable, TypeKind, Value},
};

use crate::{
    mapping, plan,
    state::{SyncedColumn, SyncedTable},
    target::{Alter, Target, TargetInfo},
    value::{Coverage, DataType, widens},
};

/// A table's new columns, and the settings that decide what becomes of them.
pub struct Evolution<'a> {
    pub rules: &'a SyncTable,
    pub on_destructive: OnDestructive,
    pub columns: &'a [Column],
    /// By column id, the value that an added column got in the existing rows.
    pub fills: &'a BTreeMap<u32, Value>,
    /// Whether this is part of a load, which afterwards compares all rows with ours.
    pub is_load: bool,
}

/// Whether a destructive change stops the sync.
pub fn is_stop(policy: OnDestructive) -> bool {
    matches!(policy, OnDestructive::Unspecified | OnDestructive::Stop)
}

/// The error with which a destructive change stops the sync.
pub fn destructive(what: String) -> Error {
    fatal(format!(
        "{what}, which would lose data in the target; run `sillage sync alter` with \
         --on-destructive apply or keep, and resume the sync"
    ))
}

/// The columns of a table that the sync has, each as it was and as it is now.
fn kept_types<'a>(
    old: &'a SyncedTable,
    columns: &'a [Column],
) -> impl Iterator<Item = (u32, ColumnType, ColumnType)> {
    old.columns.iter().filter_map(|was| {
        let now = columns.iter().find(|column| column.id == was.id)?;
        Some((was.id, was.column().column_type(), now.column_type()))
    })
}

fn keeps_values(from: ColumnType, to: ColumnType) -> bool {
    let is_integer =
        |of: ColumnType| matches!(of.kind(), TypeKind::Int16 | TypeKind::Int32 | TypeKind::Int64);
    widens(from, to) && (from.kind() == to.kind() || (is_integer(from) && is_integer(to)))
}

/// Whether the target's table is keyed in a way that no longer fits ours.
pub fn is_rekeyed(old: &SyncedTable, columns: &[Column], key: &[String]) -> bool {
    let ids = columns.iter().filter(|column| key.contains(&column.name)).map(|column| column.id);
    let is_other_kind = |(id, from, to): (u32, ColumnType, ColumnType)| {
        old.key.contains(&id) && !keeps_values(from, to) && !keeps_values(to, from)
    };
    let has_other_columns = BTreeSet::from_iter(ids) != BTreeSet::from_iter(old.key.clone());
    !old.key.is_empty() && (has_other_columns || kept_types(old, columns).any(is_other_kind))
}

/// Whether a source's change of a mirror cannot be followed row by row. A source converts no values
/// when a type changes, and its upstream may have done that in any way.
pub fn needs_load(old: &SyncedTable, columns: &[Column], key: &[String]) -> bool {
    is_rekeyed(old, columns, key)
        || kept_types(old, columns).any(|(_, from, to)| !keeps_values(from, to))
}

/// Explains a DDL statement that the target has refused. A retryable error stays as it is.
pub fn ddl_error(error: Error, what: &str, fix: &str) -> Error {
    if error.is_retryable() { error } else { fatal(format!("{what}: {}; {fix}", error.message)) }
}

impl Evolution<'_> {
    /// The table's state after the change. Fails if the change is not allowed.
    pub fn outcome(&self, info: &TargetInfo, old: &SyncedTable) -> Result<SyncedTable> {
        let mut new = SyncedTable { columns: Vec::new(), ..old.clone() };
        for column in self.columns {
            let is_left_out = old.excluded.contains(&column.id);
            let was = old.columns.iter().find(|was| was.id == column.id);
            let is_namesake = |own: &String| name::matches(own, &column.name);
            let target = match was {
                Some(was) if was.target != was.name => Some(&*was.target),
                Some(_) => Some(&*column.name),
                None if is_left_out || old.excluded_names.values().any(is_namesake) => None,
                None => plan::column_name(self.rules, self.columns, column),
            };
            let Some(target) = target else {
                new.excluded.extend((!is_left_out).then_some(column.id));
                new.excluded_names.insert(column.id, column.name.clone());
                continue;
            };
            let remedy = "another name at its origin, and run `sillage sync recopy`";
            plan::check_name(info, target, remedy)?;
            let (name, to) = (excerpt(&column.name), column.column_type());
            if new.columns.iter().any(|other| other.target == target) {
                return Err(fatal(format!(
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
                let what = format!("column {name} of {} went from {from} to {to}", old.listed);
                return Err(destructive(what));
            }
            new.columns.push(SyncedColumn::new(column, target));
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

    fn dropped<'k>(&self, old: &'k SyncedTable) -> impl Iterator<Item = &'k SyncedColumn> {
        old.columns.iter().filter(|was| self.columns.iter().all(|column| column.id != was.id))
    }

    /// Alters the target's table from `old` to `new`, which [`Evolution::outcome`] returned.
    pub async fn apply(
        &self,
        target: &mut dyn Target,
        old: &SyncedTable,
        new: &mut SyncedTable,
    ) -> Result<()> {
        let altered = async {
            let (name, def) = (&old.target, mapping::describe(target, &old.target).await?);
            let dropped = self.dropped(old).filter_map(|gone| def.column(&gone.target));
            for theirs in Vec::from_iter(dropped) {
                match self.on_destructive {
                    OnDestructive::Apply => target.alter(name, Alter::Drop(theirs)).await?,
                    _ if theirs.not_null => target.alter(name, Alter::AllowNull(theirs)).await?,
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
        let what = format!("{} cannot be altered as {} was", old.target, old.listed);
        let fix = "make the change there by hand, and resume the sync";
        altered.await.map_err(|error| ddl_error(error, &what, fix))?;
        new.kept.retain(|kept| new.columns.iter().all(|column| column.target != *kept));
        Ok(())
    }

    async fn add(
        &self,
        target: &mut dyn Target,
        table: &SyncedTable,
        new: &SyncedColumn,
    ) -> Result<()> {
        let (name, column) = (&table.target, new.column());
        let fill = self.fills.get(&new.id).unwrap_or(&Value::NULL);
        let is_there = mapping::describe(target, name).await?.column(&new.target).is_some();
        if is_there && table.kept.contains(&new.target) {
            return Err(kept(&new.target));
        } else if !is_there {
            target.alter(name, Alter::Add(&column, fill)).await?;
        }
        let def = mapping::describe(target, name).await?;
        let theirs = def.column(&new.target).filter(|own| !own.is_generated && !fill.is_null());
        let Some(theirs) = theirs else { return Ok(()) };
        let mut fill = fill.clone();
        theirs.data_type.fit(target.info().dialect, &column, &mut fill).map_err(|why| {
            fatal(format!("column {} cannot hold its default, as {why}", excerpt(&new.target)))
        })?;
        target.alter(name, Alter::Fill(theirs, &fill)).await
    }

    /// Renames a column, lets it take NULL and retypes it, as far as each is needed.
    async fn change(
        &self,
        target: &mut dyn Target,
        table: &SyncedTable,
        was: &SyncedColumn,
        new: &SyncedColumn,
    ) -> Result<()> {
        let (name, from, to) = (&table.target, was.column(), new.column());
        let mut def = mapping::describe(target, name).await?;
        let is_renamed = was.target != new.target;
        if let Some(theirs) =
            def.column(&was.target).filter(|own| is_renamed && own.name != new.target)
        {
            if table.kept.contains(&new.target) && def.column(&new.target).is_some() {
                return Err(kept(&new.target));
            }
            target.alter(name, Alter::Rename(theirs, &new.target)).await?;
            def = mapping::describe(target, name).await?;
        }
        let Some(mut theirs) = def.column(&new.target).cloned() else { return Ok(()) };
        if theirs.not_null && from.not_null && !to.not_null {
            target.alter(name, Alter::AllowNull(&theirs)).await?;
            theirs.not_null = false;
        }
        let (old_type, new_type) = (from.column_type(), to.column_type());
        let depends_on_kind =
            matches!(&theirs.data_type, DataType::Custom(own) if own.depends_on_kind());
        let is_too_narrow = theirs.data_type.coverage(&to) != Coverage::Full
            || (depends_on_kind && old_type.kind != new_type.kind);
        let is_due = match widens(old_type, new_type) {
            true => is_too_narrow && (old_type, &from.source_type) != (new_type, &to.source_type),
            false => self.on_destructive == OnDestructive::Apply,
        };
        if is_due && !theirs.is_generated {
            // A load has skipped the changes that made the old values fit.
            if self.is_load && !to.not_null && !theirs.not_null && !widens(old_type, new_type) {
                target.alter(name, Alter::Fill(&theirs, &Value::NULL)).await?;
            }
            let key_length = if table.key.contains(&new.id) { table.key.len() } else { 0 };
            target.alter(name, Alter::Retype(&theirs, &to, key_length)).await?;
        }
        Ok(())
    }
}

fn kept(column: &str) -> Error {
    fatal(format!("it has kept an earlier column {}, which must go or be renamed", excerpt(column)))
}
