//! Checks of all that one node holds. Nodes that equal the model at an LSN equal one another.

use sillage_capture::Changes;
use sillage_core::state::View;
use sillage_proto::{Lsn, v1::ScanRequest};

use super::{Ask, Checker::*, Verdict, page, times_map_to_lsns};
use crate::{
    cluster::Process,
    model::{Consumer, Ledger, Row, row_of},
};

/// A node that has just started holds all that it says it has applied and captured.
pub fn durable_recovery(ledger: &Ledger, process: &Process) -> Verdict {
    let held =
        tables(ledger, process.view()).and_then(|()| newest_changes(ledger, process.changes()));
    held.map_err(|violation| violation.blaming(Durable))
}

pub fn equal_replicas(ledger: &Ledger, process: &Process) -> Verdict {
    tables(ledger, process.view())?;
    let changes = process.changes();
    let instances = ledger.at(changes.frontier()).instances.clone();
    let mut names: Vec<_> = instances.iter().map(|instance| instance.name.to_string()).collect();
    names.sort();
    let listed = changes.instances("")?.into_iter().filter_map(|(_, listed)| listed.schema);
    EqualReplicas.expects_all("an instance", listed.map(|schema| schema.instance), names)?;
    for instance in instances {
        let start = instance.start.previous();
        to_the_frontier(ledger, changes, &Ask::after(vec![instance], start))?;
    }
    times_map_to_lsns(ledger, changes, ledger.timeline.len() / 2)
}

/// Reads the last few commits before the frontier.
pub fn newest_changes(ledger: &Ledger, changes: &Changes) -> Verdict {
    let frontier = changes.frontier();
    let mut instances = ledger.at(frontier).instances.clone();
    // The reader may be past its frontier, and have dropped an instance there.
    instances.retain(|instance| *instance.name != *crate::workload::PASSING_INSTANCE);
    let start = instances.iter().map(|instance| instance.start).max();
    let Some(start) = start.filter(|start| start.index() < frontier.index()) else { return Ok(()) };
    let after = start.max(Lsn::new(frontier.index().saturating_sub(2), 0));
    to_the_frontier(ledger, changes, &Ask::after(instances, after))
}

fn to_the_frontier(ledger: &Ledger, changes: &Changes, ask: &Ask) -> Verdict {
    let read = ask.read(changes)?;
    page(ledger, ask, &read)?;
    EqualReplicas.expects("the end of a full read", read.position.after.lsn(), changes.frontier())
}

/// All rows of a table, in the order of the model's `sorted`.
pub fn rows_of(view: &View, table: &str, has_key: bool) -> Verdict<Vec<(Row, Lsn)>> {
    let scanned = view.scan(ScanRequest { table: table.into(), ..ScanRequest::default() })?;
    let mut rows = Vec::new();
    for stored in scanned.rows {
        rows.push((row_of(&stored.row.unwrap_or_default()), stored.lsn.parse()?));
    }
    if !has_key {
        rows.sort();
    }
    Ok(rows)
}

fn tables(ledger: &Ledger, view: &View) -> Verdict {
    let database = ledger.at(view.lsn);
    for (name, table) in &database.tables {
        // Which of two equal rows was changed is left open, so their LSNs say nothing.
        let told = |(row, lsn)| (row, table.has_key().then_some(lsn));
        let (got, due) = (rows_of(view, name, table.has_key())?, table.sorted());
        let what = format!("a row of {name} at {}", view.lsn);
        EqualReplicas.expects_all(&what, got.into_iter().map(told), due.into_iter().map(told))?;
    }
    independent(ledger, view)
}

/// Each consumer is where its own commands have put it.
pub fn independent(ledger: &Ledger, view: &View) -> Verdict {
    let got = view.consumers("")?.into_iter().map(|stored| {
        let lease = stored.lease.map(|lease| lease.lsn());
        (stored.name, Consumer { position: stored.position, lease })
    });
    let database = ledger.at(view.lsn);
    let due = database.consumers.iter().map(|(name, due)| (name.to_string(), (**due).clone()));
    Independent.expects_all("a consumer", got, due)
}
