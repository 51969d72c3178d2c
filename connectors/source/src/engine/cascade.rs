//! Sends the cascades that a stream tells of, and has each walk remember those that it may not have seen.
//!
//! Only the node knows which rows a cascade has come to. So while a table that it can reach is walked,
//! the commit reports each step.

use prost::Message;
use sillage_proto::{
    Result,
    v1::{self, cascade::Step, operation::Kind},
};

use super::{
    Engine,
    store::Store,
    table::{CASCADE, Table},
};
use crate::{
    plan::{
        cascade::{Taker, reach},
        window::Cascaded,
    },
    upstream::{Cascade, Unlogged},
};

pub fn send(engine: &mut Engine, cascade: Cascade, txid: u64) {
    let Cascade { links, link, parents } = cascade;
    let is_delete = parents.first().is_some_and(|(_, new)| new.is_none());
    let store = &engine.store;
    let reach = reach(&links, link, is_delete, |id| {
        let Table { record, refusal: None, .. } = &store.tables[&store.follower(id)?] else {
            return None;
        };
        let is_complete = record.heal.as_ref().is_none_or(|own| own.cause == CASCADE && !own.again);
        Some(Taker { record, is_complete })
    });
    let mut reports = false;
    for &id in &reach.changed {
        let Some(number) = engine.store.follower(id) else { continue };
        let table = &engine.store.tables[&number];
        reports |= table.walk.is_some();
        if reach.rekeyed.contains(&id) && table.record.heal.is_some() {
            // A row that the heal has yet to bring may have moved behind it.
            engine.store.edit(number).heal("");
        } else if reach.doubted.contains(&id) {
            engine.store.edit(number).heal_after_cascade();
        }
    }
    for id in reach.cut_off {
        let cause = "a foreign key has cascaded to it by values that are not mirrored, or cannot be matched here";
        engine.unlogged(Some(id), Unlogged::Suspected, cause);
    }
    if !reach.links.is_empty() {
        let step = |(old, new)| Step { link: 0, old: Some(old), new, from: Vec::new() };
        let steps = parents.into_iter().rev().map(step).collect();
        let writer = &mut engine.store.writer;
        writer.batch.push(Kind::Cascade(v1::Cascade { links: reach.links, steps, reports }));
        if reports {
            writer.expect_report(txid);
        }
    }
}

/// Hands the walks the reports of all queued commits, which a comparison must know of.
pub async fn await_reports(store: &mut Store) -> Result<()> {
    store.writer.await_reports().await?;
    take_reports(store);
    Ok(())
}

/// Hands the walks what the durable commits have reported. A walk that cannot have it all is given up.
pub fn take_reports(store: &mut Store) {
    for (txid, cascades) in store.writer.take_cascades() {
        for table in store.tables.values_mut() {
            let Table { record, walk: Some(walk), .. } = table else { continue };
            let is_own = |own: &(&v1::cascade::Link, &Step)| own.0.table == record.mirror;
            let steps = cascades.iter().flatten().flat_map(|cascade| {
                cascade.steps.iter().map(|step| (&cascade.links[step.link as usize], step))
            });
            let fits = steps.filter(is_own).all(|(link, step)| {
                let bytes = link.encoded_len() + step.encoded_len();
                walk.cascades.add(txid, Cascaded::new(record, link, step), bytes)
            });
            if !fits || cascades.is_none() {
                table.walk = None;
            }
        }
    }
}
