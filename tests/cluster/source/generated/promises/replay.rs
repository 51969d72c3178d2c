//! Checks that a mirror's changes lead to its rows.
//!
//! A first copy leaves no changes, so only the end is known, and the replay runs backwards. Each
//! after image must be a row that exists then, and is replaced by its before image. So every before
//! image equals what the change before it left. A column that was dropped is unknown in a row until
//! an image shows it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use super::mirror::Mirror;
use crate::support::{ChangeKind, ChangeSchema, Column, Row, Value};

/// What is known of a row, by the ids of its columns.
type Known<'a> = BTreeMap<u32, &'a Value>;

fn known<'a>(columns: &[Column], row: &'a Row) -> Known<'a> {
    columns.iter().map(|column| column.id).zip(&row.values).collect()
}

pub fn check(mirror: &Mirror) -> Result<()> {
    let mut rows = Vec::from_iter(mirror.rows.iter().map(|row| known(&mirror.columns, row)));
    for (at, event) in mirror.events.iter().enumerate().rev() {
        let (change, columns) = (&event.change, &event.schema.columns);
        let earlier = mirror.events[..at].last();
        let mut undo = || {
            if let Some(after) = &change.after {
                remove(&mut rows, &known(columns, after))?;
            }
            rows.extend(change.before.iter().map(|before| known(columns, before)));
            match earlier {
                Some(earlier) if change.kind() == ChangeKind::Schema => {
                    remove_added(&mut rows, &earlier.schema, &event.schema)
                }
                // Within a commit, rows can trade keys.
                Some(earlier) if earlier.change.lsn == change.lsn => Ok(()),
                _ if change.kind() == ChangeKind::Schema => Ok(()),
                _ => check_keys(&rows, &event.schema),
            }
        };
        undo().with_context(|| format!("in a replay, at {change:?}"))?;
    }
    Ok(())
}

/// Of the rows that fit, that of which most is known goes, as the others fit whatever it does.
fn remove(rows: &mut Vec<Known>, image: &Known) -> Result<()> {
    let fits = |row: &Known| row.iter().all(|(id, value)| image.get(id) == Some(value));
    let at = (0..rows.len()).filter(|&at| fits(&rows[at])).max_by_key(|&at| rows[at].len());
    rows.swap_remove(at.context("no later change, and no row, has its after image")?);
    Ok(())
}

/// Every row began with the fill of a new column.
fn remove_added(rows: &mut [Known], old: &ChangeSchema, new: &ChangeSchema) -> Result<()> {
    for column in new.columns.iter().filter(|new| old.columns.iter().all(|old| old.id != new.id)) {
        let fill = new.fills.get(&column.id).cloned().unwrap_or(Value::NULL);
        for value in rows.iter_mut().filter_map(|row| row.remove(&column.id)) {
            ensure!(*value == fill, "{} began as {value}, but its fill is {fill}", column.name);
        }
    }
    Ok(())
}

fn check_keys(rows: &[Known], schema: &ChangeSchema) -> Result<()> {
    let key = schema.columns.iter().filter(|column| schema.key.contains(&column.name));
    let mut seen = BTreeSet::new();
    for row in rows.iter().filter(|_| !schema.key.is_empty()) {
        let values = key.clone().map(|column| Some(row.get(&column.id)?.to_string()));
        if let Some(values) = values.collect::<Option<Vec<_>>>() {
            ensure!(seen.insert(values.clone()), "two rows had the key {values:?} before it");
        }
    }
    Ok(())
}
