//! Does to mirrors what their upstream's foreign keys have done without logging it.
//!
//! A mirror finds a parent's children by a *link index*, which the first cascade builds and nothing else
//! reads. The steps are a stack, so a cascade of any size can stop when it is heavy, and go on later.
//!
//! The upstream's collation decides which text is equal, and is not known here. A link index therefore
//! lists together all text that could be equal. A row that may or may not be a child is left as it is,
//! and makes a misfit.

use std::{ops::ControlFlow, sync::Arc};

use prost::Message;
use sillage_log::IndexDef;
use sillage_proto::{
    Error, limits,
    name::matches,
    v1::{
        Cascade, ReferentialAction, Row, Value,
        cascade::{Link, Step},
        operation::Kind,
    },
};
use sillage_storage::fault::Result;

use super::{
    mirror::{self, is_heavy},
    writes,
};
use crate::{
    evaluate::{
        access::authorize,
        checks::with_fact,
        counters,
        txn::{Lock, Sweep, Txn, Work},
    },
    state::{Table, cells, keys, rows::LINK_ODD},
};

/// How many rows a step changes before their own children have a turn.
const STEP_ROWS: usize = 256;
/// How many steps a commit reports.
const REPORTED_STEPS: usize = 10_000;

/// Returns what is left of the cascade.
pub fn run(txn: &mut Txn, mut cascade: Cascade) -> Result<Option<Kind>> {
    let mut taken = Vec::new();
    while !is_heavy(txn)
        && txn.draft.sweeps.is_empty()
        && let Some(step) = cascade.steps.pop()
    {
        let link = cascade.links.get(step.link as usize);
        let link = link.ok_or_else(|| Error::invalid("a step of a cascade has no link"))?;
        taken.extend((cascade.reports && step.from.is_empty()).then(|| step.clone()));
        let more = take(txn, &cascade.links, link, step);
        cascade.steps.extend(more.map_err(|fault| with_fact(fault, "table", &link.table))?);
    }
    let outcome = &mut txn.draft.outcome;
    outcome.cascade_steps += taken.len() as u64;
    if !taken.is_empty() && outcome.cascade_steps <= REPORTED_STEPS as u64 {
        outcome.cascades.push(Cascade {
            links: cascade.links.clone(),
            steps: taken,
            reports: true,
        });
    }
    Ok((!cascade.steps.is_empty()).then_some(Kind::Cascade(cascade)))
}

/// Takes a step for some rows, and returns the steps that follow from it.
fn take(txn: &mut Txn, links: &[Link], link: &Link, step: Step) -> Result<Vec<Step>> {
    let database = txn.database()?;
    let table = authorize::altered(&txn.rights, &database, &link.table)?;
    let (places, mut old) = (table.places(&link.columns)?, step.old.clone().unwrap_or_default());
    txn.lock(Lock::Table(table.def.id))?;
    let Some(index) = table.def.indexes.iter().find(|own| own.is_link && own.columns == places)
    else {
        return add_index(txn, &table, places).map(|()| vec![step]);
    };
    // A value that the columns cannot hold is in no row.
    let fits = table.admit_all(&places, &mut old.values).is_ok();
    let entry = table.entry(Some(index), old.values.iter());
    let Some(entry) = entry.filter(|entry| fits && entry.len() <= 2 * limits::KEY_BYTES) else {
        return Ok(Vec::new());
    };
    if step.from.is_empty() && has_doubt(txn, &table, index, &entry)? {
        txn.draft.misfits.insert(table.def.id);
    }

    let (from, end) =
        (if step.from.is_empty() { &entry } else { &step.from }, cells::after(&entry));
    let mut entries = Vec::new();
    let _ = cells::walk(txn, (from, &end), |entry, stored| -> Result<_> {
        entries.push((entry, stored.body));
        Ok(if entries.len() > STEP_ROWS {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    })?;

    let action = link.action(&step.new);
    let (mut batch, mut more) = (writes::open(txn, &table, [false; 3])?, Vec::new());
    let (rows, mut changed) = (keys::table_part(table.def.id, keys::Part::Rows), 0);
    for (done, (entry, key)) in entries.into_iter().enumerate() {
        let (key, mut last) = (keys::join(&[&rows, &key]), None);
        // Of the equal rows of a table with no key, the last leaves first, whichever is named.
        while let Some(found) = table.row_at(txn, key.clone())?
            && last.get_or_insert_with(|| found.stored.body.clone()) == &found.stored.body
        {
            if done.max(changed) == STEP_ROWS || is_heavy(txn) {
                more.insert(0, Step { from: entry.into(), ..step });
                return Ok(more);
            }
            let before: Row = keys::decode(&found.stored.body)?;
            if !link.refers(places.iter().map(|&place| &before.values[place as usize]), &old) {
                txn.draft.misfits.insert(table.def.id);
                break;
            }
            let after = match (action, &step.new) {
                (ReferentialAction::Cascade, None) => None,
                (ReferentialAction::Cascade, Some(new)) => {
                    Some(with(&table, &before, &places, new)?)
                }
                _ => Some(with(&table, &before, &places, &Row::default())?),
            };
            match &after {
                None => writes::remove_row(txn, &mut batch, found)?,
                Some(after) if *after == before => break,
                Some(after)
                    if mirror::replace(txn, &mut batch, found, after.encode_to_vec().into())? => {}
                Some(_) => drop(txn.draft.misfits.insert(table.def.id)),
            }
            more.extend(onward(links, link, &table, &before, after.as_ref())?);
            changed += 1;
        }
        if done == STEP_ROWS {
            more.insert(0, Step { from: entry.into(), ..step });
            break;
        }
    }
    Ok(more)
}

/// Whether a row that is not listed under `entry` could refer to the same parent.
fn has_doubt(txn: &Txn, table: &Table, index: &IndexDef, entry: &[u8]) -> Result<bool> {
    let odd = [&keys::index(table.def.id, index.id)[..], &[LINK_ODD]].concat();
    if entry.starts_with(&odd) {
        return Ok(true);
    }
    let stop = |_, _| Ok::<_, sillage_storage::Error>(ControlFlow::Break(()));
    Ok(cells::walk(txn, (&odd, &cells::after(&odd)), stop)?.is_break())
}

/// A row with `values` at `places`. Missing values are NULL.
fn with(table: &Table, row: &Row, places: &[u32], values: &Row) -> Result<Row> {
    let mut row = row.clone();
    for (n, &place) in places.iter().enumerate() {
        let own = &mut row.values[place as usize];
        *own = values.values.get(n).cloned().unwrap_or(Value::NULL);
        table.admit(place as usize, own)?;
    }
    Ok(row)
}

/// The steps for the children of a row that has been changed, or deleted.
fn onward(
    links: &[Link],
    by: &Link,
    table: &Table,
    before: &Row,
    after: Option<&Row>,
) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for (link, own) in (0..).zip(links).filter(|(_, own)| matches(&own.parent_table, &by.table)) {
        let places = table.places(&own.parent_columns)?;
        let key =
            |row: &Row| Row::from_iter(places.iter().map(|&at| row.values[at as usize].clone()));
        let (old, new) = (Some(key(before)), after.map(key));
        if old != new && own.action(&new) != ReferentialAction::Unspecified {
            steps.push(Step { link, old, new, from: Vec::new() });
        }
    }
    Ok(steps)
}

/// Of too many indexes, the oldest goes: its foreign key may have been dropped since.
fn add_index(txn: &mut Txn, table: &Arc<Table>, columns: Vec<u32>) -> Result<()> {
    let (mut def, id) = (table.next_version(), counters::new_id(txn)?);
    def.indexes.drain(..(def.indexes.len() + 1).saturating_sub(limits::INDEXES));
    def.indexes.push(IndexDef { id, columns, shared: true, is_link: true, ..IndexDef::default() });
    txn.draft.effect(sillage_log::Action::DefineTable(Box::new(def)));
    let table = txn.database()?.table(&table.name().to_string())?.clone();
    txn.draft.sweeps.push_back(Sweep::new(table, Work::Index(id)));
    Ok(())
}
