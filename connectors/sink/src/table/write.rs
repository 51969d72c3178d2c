//! Writes rows that are in the target's form. Each write is checked by its count of rows, and a row that
//! the target refuses is named, with what to do about it.

use sillage_connector::fatal;
use sillage_proto::{Error, Reason, Result, excerpt, v1::Row};

use super::{
    mapping::Mapping,
    target::{COLLIDED, Layout, Op, Target},
};
use crate::sink::{RELOAD, UNORDERED, miscounted};

/// Writes changes from the stream. A load would get past a row that is refused only for a moment.
pub async fn change(target: &mut dyn Target, table: &Mapping, op: Op, rows: &[Row]) -> Result<()> {
    let advise = |(row, cause): (&Row, Error)| {
        let remedy = "mend the target and resume the sync, or run `sillage sync recopy` to go on \
                      from the tables as they are now";
        let error = refusal(table, op, row, &cause, remedy);
        let is_traded = op == Op::Update && !table.unique.is_empty() && is_collision(&cause);
        if is_traded { error.with(RELOAD, &table.layout.name) } else { error }
    };
    let mut count = until_refused(target, table, op, rows).await?.map_err(advise)?;
    for row in rows.iter().filter(|_| op == Op::Move) {
        let (new, old) = row.values.split_at(table.ours.len());
        let [new, old] = [new, old].map(|values| Row::from_iter(values.iter().cloned()));
        if table.is_cascaded && count == 0 && !table.layout.key.is_empty() {
            // Its parent has moved it already.
            let updated =
                until_refused(target, table, Op::Update, std::slice::from_ref(&new)).await?;
            count = updated.map_err(advise)?;
        }
        follow(target, table, &old, &table.key(&new)).await?;
    }
    check_count(table, op, rows, count).map_err(|what| miscounted(&table.layout.name, what))
}

async fn follow(target: &mut dyn Target, table: &Mapping, old: &Row, new: &Row) -> Result<()> {
    for follower in &table.followers {
        follower.follow(target, old, new).await?;
    }
    Ok(())
}

/// Gives a row another key and leaves its values, unless the target lacks the row or refuses that.
pub async fn try_move(target: &mut dyn Target, table: &Mapping, old: Row, new: Row) -> Result<()> {
    table.check_movable(&old)?;
    let columns = Vec::from_iter(table.layout.key_columns().cloned());
    let key = Layout::new(table.layout.name.clone(), columns, Vec::from_iter(0..old.values.len()));
    let row = new.values.iter().chain(&old.values).cloned().collect();
    table.pulse.beat();
    match target.write(&Layout { is_tentative: true, ..key }, Op::Move, &[row]).await {
        Ok(1) => follow(target, table, &old, &new).await,
        Err(error) if error.reason != Reason::ConstraintViolated => Err(error),
        _ => Ok(()),
    }
}

/// What gets a repair past a refused row. A recopy alone would only meet that again.
fn remedy(table: &Mapping, cause: &Error) -> String {
    if !is_collision(cause) {
        return "let the target's table take that row, and resume the sync".into();
    }
    let mut remedy = "in the target, lift that constraint or delete the rows in the way and those \
                      that refer to them, and run `sillage sync recopy`"
        .to_owned();
    if let Some(grant) = table.dialect.foreign_key_grant.filter(|_| is_bound(table)) {
        remedy += &format!(", or {grant} to the sync's user, and resume the sync");
    }
    remedy
}

/// Writes the differences of a repair.
pub async fn repair(target: &mut dyn Target, table: &Mapping, op: Op, rows: &[Row]) -> Result<()> {
    let advise = |(row, cause)| refusal(table, op, row, &cause, &remedy(table, &cause));
    let count = until_refused(target, table, op, rows).await?.map_err(advise)?;
    check_repaired(table, op, rows, count)
}

/// Deletes one row for each of `rows`, which are found by all their values.
pub async fn delete_whole(target: &mut dyn Target, table: &Mapping, rows: &[Row]) -> Result<()> {
    let Layout { name, columns, .. } = &table.layout;
    let layout = Layout::new(name.clone(), columns.clone(), Vec::new());
    table.pulse.beat();
    check_repaired(table, Op::Delete, rows, target.write(&layout, Op::Delete, rows).await?)
}

fn check_count(table: &Mapping, op: Op, rows: &[Row], count: u64) -> Result<(), String> {
    let expected = rows.len() as u64;
    if count == expected || (count < expected && op == Op::Delete && table.is_cascaded) {
        return Ok(());
    }
    let verb = match op {
        Op::Insert => "an insert into",
        Op::Update | Op::Move => "an update of",
        Op::Delete => "a delete from",
    };
    Err(format!("{verb} {} had a row count of {count}, not {expected}", table.layout.name))
}

fn check_repaired(table: &Mapping, op: Op, rows: &[Row], count: u64) -> Result<()> {
    let fixed = table.layout.columns.iter().find(|own| own.is_fixed && op == Op::Update);
    check_count(table, op, rows, count).map_err(|what| match fixed {
        Some(column) => fatal(format!(
            "{what}, as when its column {} has to change and cannot be set; make that an ordinary \
             column, or one that is generated by default, and resume the sync",
            excerpt(&column.name)
        )),
        None => fatal(format!(
            "{what}; look for a trigger, a rule or another writer there, and resume the sync"
        )),
    })
}

fn is_bound(table: &Mapping) -> bool {
    table.is_referenced || !table.references.is_empty()
}

fn is_collision(cause: &Error) -> bool {
    cause.facts.contains_key(COLLIDED)
}

fn refusal(table: &Mapping, op: Op, row: &Row, cause: &Error, remedy: &str) -> Error {
    let row = table.describe(&if op == Op::Delete { row.clone() } else { table.key(row) });
    let error = fatal(format!("the target refuses {row}: {}; {remedy}", cause.message));
    let is_unordered = is_bound(table) && is_collision(cause);
    if is_unordered { error.with(UNORDERED, &table.layout.name) } else { error }
}

/// A count of rows, or else the first row that was refused, with the cause.
type Written<'a> = Result<u64, (&'a Row, Error)>;

/// Writes rows, and halves any part that is refused until that is one row.
async fn until_refused<'a>(
    target: &mut dyn Target,
    table: &Mapping,
    op: Op,
    rows: &'a [Row],
) -> Result<Written<'a>> {
    let (mut parts, mut count) = (vec![rows], 0);
    while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
        match (target.write(&table.layout, op, part).await, part) {
            (Ok(written), _) => count += written,
            (Err(error), _) if error.reason != Reason::ConstraintViolated => return Err(error),
            (Err(error), [row]) => return Ok(Err((row, error))),
            _ => {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
            }
        }
        table.pulse.beat();
    }
    Ok(Ok(count))
}
