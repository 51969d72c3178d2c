//! Takes the steps of a change of schema. Each reads the target's table first and skips what is done,
//! so it can be repeated after DDL that committed by itself, or after a person has made it by hand.

use sillage_connector::fatal;
use sillage_proto::{
    Reason, Result, excerpt,
    types::{Foreign, Variant},
    v1::{Column, Value},
};

use super::{
    dialect::Dialect,
    mapping::describe,
    target::{Alter, ColumnDef, Target},
    value::{Coverage, DataType, unqualified, widens},
};
use crate::stored::{Retype, Step, SyncedTable, TableRef};

/// `synced` are the tables that the sync writes.
pub async fn alter(
    target: &mut dyn Target,
    table: &SyncedTable,
    step: &Step,
    synced: &[TableRef],
) -> Result<()> {
    let (name, def) = (&table.target, describe(target, &table.target).await?);
    // An inherited column is altered in the parent, which is about to get the same change.
    let owner = |theirs: &ColumnDef| {
        theirs.owner.clone().filter(|owner| synced.contains(owner)).unwrap_or(name.clone())
    };
    if table.key.is_empty() || matches!(step, Step::AddKey(_)) {
        target.alter(name, Alter::UnindexRows).await?;
    }
    match step {
        Step::DropKey(columns) => target.alter(name, Alter::DropKey(columns)).await,
        Step::AddKey(columns) => {
            let is_it = |own: &Vec<String>| {
                let has = |name: &String| def.column(name).is_some_and(|it| own.contains(&it.name));
                own.len() == columns.len() && columns.iter().all(has)
            };
            match def.keys.iter().any(is_it) || !def.key_start.is_empty() {
                true => Ok(()),
                false => target.alter(name, Alter::AddKey(&key_columns(table))).await,
            }
        }
        Step::Drop(column) => {
            let Some(theirs) = def.column(column) else { return Ok(()) };
            if owner(theirs) != *name {
                target.alter(&owner(theirs), Alter::Drop(theirs)).await?;
            }
            target.alter(name, Alter::Drop(theirs)).await
        }
        Step::Release(column) => match def.column(column).filter(|own| own.not_null) {
            Some(theirs) => target.alter(&owner(theirs), Alter::AllowNull(theirs)).await,
            None => Ok(()),
        },
        Step::Rename(from, to) => match def.column(from).filter(|own| own.name != *to) {
            Some(theirs) => target.alter(&owner(theirs), Alter::Rename(theirs, to)).await,
            None => Ok(()),
        },
        Step::Add(column, fill) => {
            let column = &column.column();
            let is_new = def.column(&column.name).is_none();
            if is_new {
                target.alter(name, Alter::Add(column, fill)).await?;
            }
            let def = describe(target, name).await?;
            let theirs = def.column(&column.name).filter(|own| !own.is_generated);
            let Some(theirs) = theirs.filter(|_| !fill.is_null()) else { return Ok(()) };
            let mut fill = fill.clone();
            theirs.data_type.fit(target.info().dialect, column, &mut fill).map_err(|why| {
                fatal(format!("column {} cannot hold its default, as {why}", excerpt(&column.name)))
            })?;
            target.alter(name, Alter::Fill(theirs, &fill)).await
        }
        Step::Redefine { was, now, retype } => {
            let Some(theirs) = def.column(&now.target) else { return Ok(()) };
            let (owner, columns) = (owner(theirs), [was.column(), now.column()]);
            redefine(target, table, (&owner, synced), theirs.clone(), columns, *retype).await
        }
    }
}

/// Our columns of a table's key, under the target's names.
pub fn key_columns(table: &SyncedTable) -> Vec<Column> {
    table.key_places().map(|at| table.columns[at].column()).collect()
}

/// Whether a column of the target needs another type, now that ours has gone `from` one `to` another.
fn is_outdated(
    dialect: &Dialect,
    theirs: &ColumnDef,
    [from, to]: [&Column; 2],
    retype: Retype,
) -> bool {
    let (old, new) = (from.column_type(), to.column_type());
    let prefix = dialect.source_prefix.unwrap_or("\0");
    let native = |column: &Column| {
        Some(unqualified(column.source_name()).1.to_owned())
            .filter(|_| column.source_type.starts_with(prefix))
    };
    let declared = unqualified(&format!(":{}", theirs.declared)).1.to_owned();
    let is_alike = native(from) == Some(declared) && native(from) != native(to);
    let was_enum = old.variant == Variant::Foreign(Foreign::Enum) && new.variant != old.variant;
    let is_too_narrow = was_enum
        || theirs.data_type.coverage(to) != Coverage::Full
        || match &theirs.data_type {
            DataType::Custom(own) => own.depends_on_kind() && old.kind != new.kind,
            DataType::Text { padded, .. } => {
                *padded && old.variant == Variant::Char && new.variant != old.variant
            }
            _ => false,
        };
    match retype {
        Retype::Keep => false,
        Retype::Widen => {
            (is_too_narrow || is_alike) && (old, &from.source_type) != (new, &to.source_type)
        }
        Retype::Replace => {
            is_too_narrow || is_alike || (!widens(old, new) && old.plain() != new.plain())
        }
    }
}

/// Lets a column take NULL and retypes it, as far as each is needed. It is altered in `owner`.
async fn redefine(
    target: &mut dyn Target,
    table: &SyncedTable,
    (owner, synced): (&TableRef, &[TableRef]),
    mut theirs: ColumnDef,
    [from, ours]: [Column; 2],
    retype: Retype,
) -> Result<()> {
    let (dialect, is_in_key) = (target.info().dialect, table.key.contains(&ours.id));
    if theirs.not_null && from.not_null && !ours.not_null {
        target.alter(owner, Alter::AllowNull(&theirs)).await?;
        theirs.not_null = false;
    }
    if theirs.is_generated || !is_outdated(dialect, &theirs, [&from, &ours], retype) {
        return Ok(());
    }
    let (ours, key) = (&ours, &*if is_in_key { key_columns(table) } else { Vec::new() });
    let may_clear = retype == Retype::Replace && !is_in_key;
    let is_sure = widens(from.column_type(), ours.column_type()) && !ours.is_open();
    if !(may_clear && dialect.buffers_writes && !is_sure) {
        match target.alter(owner, Alter::Retype { theirs: &theirs, ours, key, synced }).await {
            Err(error) if error.reason == Reason::ConstraintViolated && may_clear => {}
            // A view or a foreign key can be in the way, and the column will do until a value is too large.
            Err(error)
                if !error.is_retryable() && theirs.data_type.coverage(ours) != Coverage::None =>
            {
                tracing::warn!(table = %table.target, column = theirs.name, "it keeps its type: {error}");
                return Ok(());
            }
            cast => return cast,
        }
    }
    if theirs.not_null {
        target.alter(owner, Alter::AllowNull(&theirs)).await?;
        theirs.not_null = false;
    }
    target.alter(&table.target, Alter::Fill(&theirs, &Value::NULL)).await?;
    target.alter(owner, Alter::Retype { theirs: &theirs, ours, key, synced }).await
}
