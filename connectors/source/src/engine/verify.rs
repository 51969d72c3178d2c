//! Answers a request to verify.
//!
//! A verification begins with a fresh survey. It then walks each table, once that has no heal left,
//! and fails rather than leave out a table that it cannot compare.

use std::collections::{BTreeMap, BTreeSet};

use sillage_connector::{Verification, fatal};
use sillage_proto::{
    Result,
    v1::{TableComparison, VerifyJobResponse},
};

use super::{Engine, status};

pub struct Verifying {
    pub asked: Verification,
    /// How many surveys had begun when it was asked for.
    after: u64,
    /// The numbers of the tables that are left. `None` until a later survey has taken effect.
    left: Option<BTreeSet<u32>>,
    found: BTreeMap<String, TableComparison>,
}

impl Verifying {
    pub fn new(asked: Verification, after: u64) -> Verifying {
        Verifying { asked, after, left: None, found: BTreeMap::new() }
    }

    pub fn has_begun(&self) -> bool {
        self.left.is_some()
    }

    pub fn wants(&self, number: u32) -> bool {
        self.left.as_ref().is_some_and(|left| left.contains(&number))
    }

    pub fn found(&mut self, number: u32, comparison: TableComparison) {
        self.left.as_mut().map(|left| left.remove(&number));
        self.found.insert(comparison.table.clone(), comparison);
    }
}

/// Begins the verification, or answers it, if it is time to.
pub async fn advance(engine: &mut Engine<'_>) -> Result<()> {
    engine.verifying.take_if(|verifying| verifying.asked.answer.is_closed());
    let (store, Some(verifying)) = (&mut engine.store, &mut engine.verifying) else {
        return Ok(());
    };
    if verifying.left.is_none() {
        let is_surveyed = store.tables.values().all(|table| table.is_surveyed);
        if engine.surveys.applied <= verifying.after || !is_surveyed {
            return Ok(());
        }
        for (number, table) in &mut store.tables {
            // The stream does not keep such a table in step.
            if table.record.unstreamed.is_some() {
                table.heal("");
                store.pending.records.insert(*number);
            }
            table.failure = None;
        }
    }
    let left = verifying.left.get_or_insert_with(|| store.tables.keys().copied().collect());
    left.retain(|number| store.tables.get(number).is_some_and(|table| !table.record.is_orphan));
    let blocked = left.iter().map(|number| &store.tables[number]).find_map(|table| {
        Some((&table.record.mirror, table.refusal.as_ref().or(table.failure.as_ref())?))
    });
    let answer = match blocked.or(engine.obstacles.first_key_value()) {
        Some((table, cause)) => Err(fatal(format!("table {table} cannot be compared: {cause}"))),
        None if left.is_empty() => {
            let tables = Vec::from_iter(std::mem::take(&mut verifying.found).into_values());
            let repaired = verifying.asked.repair && tables.iter().any(|own| own.differences > 0);
            store.commit(None).await?;
            store.writer.settle().await?;
            let lsn = store.writer.durable.borrow().lsn.to_string();
            Ok(VerifyJobResponse { lsn, tables, repaired })
        }
        None => return Ok(()),
    };
    status::report(engine);
    engine.verifying.take().map(|verifying| verifying.asked.answer.send(answer));
    Ok(())
}
