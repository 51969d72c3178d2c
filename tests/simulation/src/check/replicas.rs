//! Checks of a node's whole state: rows, users, consumers and change tables. Nodes that equal the
//! model at an LSN also equal one another, so each node is compared only with the model.

use sillage_capture::Changes;
use sillage_core::state::View;
use sillage_proto::{
    Lsn,
    v1::{Privilege, ScanRequest, Start},
};

use super::{PageRead, page, stored_source, times_map_to_lsns};
use crate::{
    ledger::Ledger,
    model::{Caller, Consumer, Database, PASSING_INSTANCE, Row, USERS, login_of, row_of},
    verdict::{Checker::*, Verdict},
};

/// Checks that a node that has just started holds all that it says it has applied and captured.
pub fn durable_recovery(ledger: &Ledger, view: &View, changes: &Changes) -> Verdict {
    let held = tables(ledger, view).and_then(|()| newest_changes(ledger, changes));
    held.map_err(|violation| violation.blaming(Durable))
}

/// Checks all of a node's tables and change tables.
pub fn equal_replicas(ledger: &Ledger, view: &View, changes: &Changes) -> Verdict {
    tables(ledger, view)?;
    let (database, captured) = (ledger.at(changes.frontier()), changes.captured("")?);
    let mut instances = ledger.at(captured).instances.clone();
    instances.sort_by_key(|instance| instance.name.clone());
    let mut due = Vec::new();
    for instance in instances.chunks(1) {
        let removed = ledger.last_removed(&database, instance).map(|last| last.lsn().next());
        let min_lsn = removed.unwrap_or(instance[0].start);
        let ask = PageRead {
            from: Start::oldest(),
            ..PageRead::after(instance.into(), min_lsn.previous())
        };
        let read = ask.read(changes)?;
        page(ledger, &ask, &read)?;
        EqualReplicas.expects("the end of a full read", read.position.after.lsn(), captured)?;
        due.push((instance[0].name.to_string(), min_lsn.to_string(), read.changes.len() as u64));
    }
    let listed = changes.instances("")?.into_iter().map(|(_, listed)| {
        (listed.schema.unwrap_or_default().instance, listed.min_lsn, listed.changes)
    });
    EqualReplicas.expects_all("an instance", listed, due)?;
    times_map_to_lsns(ledger, changes, ledger.timeline.len() / 2)
}

/// Reads and checks the last few captured commits. The log reader may be in the middle of a step.
pub fn newest_changes(ledger: &Ledger, changes: &Changes) -> Verdict {
    let (captured, mut instances) = (changes.captured("")?, ledger.latest().instances.clone());
    instances.retain(|one| *one.name != *PASSING_INSTANCE && one.start.index() < captured.index());
    let Some(start) = instances.first().map(|instance| instance.start) else { return Ok(()) };
    let removed = ledger.latest().cuts.values().fold(start, |last, cut| last.max(*cut));
    let recent = ledger.timeline.iter().rev().filter(|(lsn, _)| *lsn <= captured).nth(2);
    let ask = PageRead::after(instances, recent.map_or(removed, |(lsn, _)| removed.max(*lsn)));
    if removed < captured { page(ledger, &ask, &ask.read(changes)?) } else { Ok(()) }
}

/// All rows of a table with their LSNs, in the order of the model's `Table::sorted`.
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
    let position = stored_source(view)?.map_or(0, |(_, position)| position);
    Mirrored.expects("the source's position", position, database.source.position)?;
    USERS.into_iter().try_for_each(|name| authorized_login(ledger, view, name).map(drop))?;
    independent(ledger, view)
}

/// Logs a user in with its password, if it exists, and checks all that it may then do.
pub fn authorized_login(
    ledger: &Ledger,
    view: &View,
    name: &'static str,
) -> Verdict<Option<Caller>> {
    let (database, stored) = (ledger.at(view.lsn), view.catalog.principals.find(name));
    let (user, what) =
        (database.principals.get(name), format!("{name}'s password at {}", view.lsn));
    Authorized.expects(&what, stored.map(|def| &def.verifier), user.map(|user| &user.password))?;
    let Some((stored, user)) = stored.zip(user) else { return Ok(None) };
    let password = Some(user.password.clone());
    let caller = Caller { name, since: user.since, password, id: stored.id };
    let rights = view.catalog.principals.rights(login_of(Some(&caller)))?;
    for table in Database::LINKED.into_iter().chain(["mirror"]) {
        let stored = view.catalog.database("")?.table(table)?;
        for right in [Privilege::Select, Privilege::Insert, Privilege::Update, Privilege::Delete] {
            let due = database.may(Some(name), right, table);
            Authorized.requires(rights.on_table(right, stored).is_ok() == due, || {
                format!("{name}'s {right:?} on {table} at {} should be {due}", view.lsn)
            })?;
        }
    }
    Ok(Some(caller))
}

/// Checks that each consumer is where its own commands have put it.
pub fn independent(ledger: &Ledger, view: &View) -> Verdict {
    let got = view.consumers("")?.into_iter().map(|stored| {
        let lease = stored.lease.map(|lease| lease.lsn());
        (stored.name, Consumer { position: stored.position, lease })
    });
    let database = ledger.at(view.lsn);
    let due = database.consumers.iter().map(|(name, due)| (name.to_string(), (**due).clone()));
    Independent.expects_all("a consumer", got, due)
}
