//! A client that takes a table snapshot, and later reads the table as of that commit on any node.

use fastrand::Rng;
use sillage_core::{
    Command, CreateSnapshot,
    state::{
        ADMIN, Principals,
        past::{History, Moment},
    },
};
use sillage_log::Mark;
use sillage_memory::Memory;
use sillage_proto::{Lsn, Reason};
use sillage_sql::Flow;
use sillage_storage::fault::{Fault, Result};

use super::{Side, some_instances, tables::load};
use crate::{
    cluster::Process,
    env::{MILLI, SECOND},
    model::{Row, row_of},
    paths::Path,
    sim::Sim,
    verdict::{Checker::Faithful, Verdict},
};

/// The names of a table's columns as of `lsn`, and its rows, sorted.
fn as_of(process: &Process, table: &str, lsn: Lsn) -> Result<(Vec<String>, Vec<Row>)> {
    let (view, admin) = (process.view(), Principals::default().rights_of(ADMIN));
    let (database, moment) = (view.catalog.database("")?, Some(Moment { lsn, time: None }));
    let history = History::open(
        view,
        process.changes(),
        (database, database.table(table)?),
        moment,
        (&admin, &Memory::default()),
    )?;
    let (names, mut rows) =
        (Vec::from_iter(history.schema().columns.iter().map(|own| own.name.clone())), Vec::new());
    let _ = history.scan(None, &vec![true; names.len()], &|| Ok(()), &mut |version| {
        rows.push(row_of(&prost::Message::decode(version.image).expect("an image is a row")));
        Ok(Flow::Continue(()))
    })?;
    rows.sort();
    Ok((names, rows))
}

pub async fn recall(sim: &Sim, random: &mut Rng) -> Verdict {
    let Some(instance) =
        some_instances(sim, false, random).into_iter().find(|own| own.columns.is_none())
    else {
        return Ok(());
    };
    let create = CreateSnapshot {
        tables: vec![instance.table.to_string()],
        keep_for: 5 * SECOND,
        past: None,
    };
    let Some(lsn) = sim.submit_for_mark(Command::CreateSnapshot(create)).await?.map(Mark::lsn)
    else {
        return Ok(());
    };
    let Some(mut snapshot) = load(sim, lsn, &instance.table, random).await? else { return Ok(()) };
    snapshot.sort();
    sim.sleep(random.i64(1..3000 * MILLI)).await;
    let n = sim.fresh_node(Side::Tables).await?;
    let is_captured = |process: &Process| {
        process.changes().captured("").is_ok_and(|lsn| lsn >= process.view().lsn)
    };
    sim.until(200 * MILLI, |cluster| cluster.serving(n).is_none_or(is_captured).then_some(()))
        .await;
    if sim.with(|cluster| cluster.serving(n).is_none()) {
        return Ok(());
    }
    let path = sim.on(n, |ledger, process| -> Verdict<_> {
        let (then, now) = (ledger.at(lsn), ledger.at(process.view().lsn));
        let [old, new] = [&then, &now].map(|database| database.fields(&instance));
        let instances = std::slice::from_ref(&instance);
        let has_lost = old.iter().any(|field| new.iter().all(|own| own.id != field.id));
        match as_of(process, &instance.table, lsn) {
            Ok((names, rows)) => {
                Faithful.expects_all(
                    "a column of the past",
                    names,
                    old.iter().map(|field| field.name.clone()),
                )?;
                Faithful.expects_all("a row of the past", &rows, &snapshot)?;
                Ok(Some(if old == new { Path::PastRecalled } else { Path::PastReshaped })
                    .filter(|_| then.captured(&instance) != now.captured(&instance)))
            }
            Err(Fault::Refused(error)) => {
                let is_due = match error.reason {
                    _ if error.facts.contains_key("column") => has_lost,
                    Reason::LsnExpired => ledger
                        .last_removed(&ledger.latest(), instances)
                        .is_some_and(|last| last.lsn() > lsn),
                    Reason::CaptureStopped => !is_captured(process),
                    // A node that has been restarted can be behind the snapshot.
                    Reason::LsnInFuture => process.view().lsn < lsn,
                    _ => false,
                };
                Faithful.requires(is_due, || {
                    format!("the past at {lsn} is refused for no cause: {error}")
                })?;
                Ok((error.reason == Reason::LsnExpired).then_some(Path::PastExpired))
            }
            Err(fault) => Err(fault.into()),
        }
    })?;
    path.into_iter().for_each(|path| sim.reach(path));
    Ok(())
}
