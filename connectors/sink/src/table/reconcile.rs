//! Makes tables of the target equal to our rows, by writing the differences. Both sides are compared in
//! the target's form of values.

use std::{collections::HashSet, path::Path};

use futures_util::TryStreamExt;
use prost::Message;
use sillage_connector::{Comparison, Difference, Pulse, Side, fatal};
use sillage_proto::{Error, Result, v1::Row};
use tokio::{sync::mpsc, try_join};

use super::{
    mapping::{Mapping, Mappings},
    repair::Repair,
    spool::Spool,
    target::Target,
    write,
};
use crate::sink::Reconciled;

pub async fn reconcile(
    target: &mut dyn Target,
    mappings: &Mappings,
    (temp, pulse): (&Path, &Pulse),
    mut tables: Vec<Reconciled>,
) -> Result<()> {
    let mut waiting = Repair::new(mappings, temp);
    tables.sort_by_key(|own| waiting.order.iter().position(|index| *index == own.index));
    for table in &mut tables {
        let mapping = mappings.get(table.index)?;
        let can_move = mapping.keeps_rows && !mapping.dialect.buffers_writes;
        let moves = table.trail.moves();
        if !moves.is_empty() {
            mapping.rely();
        }
        for (old, new) in moves.into_iter().filter(|_| can_move) {
            let [old, new] = [old, new].map(|key| mapping.fit_bare_key(key));
            write::try_move(target, mapping, old, new).await?;
        }
    }
    // A write of one table can cascade to another, so all are read first.
    let mut empty = Vec::new();
    for table in tables {
        let mapping = mappings.get(table.index)?;
        match target.has_rows(&mapping.layout.name).await? {
            true => compare(target, mapping, (temp, pulse), table, &mut waiting).await?,
            false => empty.push(table),
        }
    }
    for index in waiting.order.clone() {
        let mapping = mappings.get(index)?;
        waiting.write(target, mapping).await?;
        let Some(table) = empty.iter_mut().find(|own| own.index == index) else {
            continue;
        };
        let mut next = table.pages.try_next().await?;
        while let Some(page) = next {
            let insert = waiting.insert(target, mapping, mapping.fit_all(page.rows()?)?);
            next = try_join!(table.pages.try_next(), insert)?.0;
        }
    }
    waiting.finish(target, mappings).await
}

async fn compare(
    target: &mut dyn Target,
    mapping: &Mapping,
    (temp, pulse): (&Path, &Pulse),
    Reconciled { mut pages, trail, deletes, .. }: Reconciled,
    waiting: &mut Repair,
) -> Result<()> {
    let mut comparison = Comparison::new(&mapping.listed, mapping.layout.key.clone(), temp);
    while let Some(page) = pages.try_next().await? {
        comparison.push(Side::Origin, mapping.fit_all(page.rows()?)?).await?;
    }
    let (sender, mut receiver) = mpsc::channel::<Vec<Row>>(1);
    let take = async {
        while let Some(rows) = receiver.recv().await {
            let rows = rows.into_iter().map(|row| mapping.normalize(row)).collect();
            comparison.push(Side::Copy, rows).await?;
            pulse.beat();
        }
        Ok(())
    };
    try_join!(target.read(&mapping.layout, sender), take)?;
    let (sender, mut receiver) = mpsc::channel(64);
    let left =
        trail.left().filter(|_| !deletes).map(|key| mapping.fit_bare_key(key).encode_to_vec());
    let left = HashSet::<_>::from_iter(left);
    let take = async move {
        let mut extras = Spool::new(temp);
        while let Some(difference) = receiver.recv().await {
            match difference {
                Difference::Extra(row)
                    if !(deletes || left.contains(&mapping.key(&row).encode_to_vec())) =>
                {
                    return Err(foreign_row(mapping, &row));
                }
                // Its key could find one of ours too.
                Difference::Extra(row) if mapping.has_loose_key => extras.push(&row).await?,
                _ => waiting.push(mapping, difference).await?,
            }
        }
        Ok(extras)
    };
    let (_, mut extras) = try_join!(pulse.during(comparison.finish(Some(sender))), take)?;
    while let Some(rows) = extras.next().await? {
        write::delete_whole(target, mapping, &rows).await?;
    }
    Ok(())
}

fn foreign_row(mapping: &Mapping, row: &Row) -> Error {
    let twice = if mapping.has_loose_key { ", or it has that twice" } else { "" };
    fatal(format!(
        "the target already has {}, and we do not{twice}; run `sillage sync recopy` to have such \
         rows deleted, or move them away and resume the sync",
        mapping.describe(&mapping.key(row))
    ))
}
