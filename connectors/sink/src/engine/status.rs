//! Reports how a session is doing. The sync is *following* only while every table is.

use sillage_connector::join;
use sillage_proto::{
    cause_of,
    v1::{JobState, JobStatus, TableState, TableStatus},
};
use tokio::sync::watch;

use super::session::Session;

/// How many tables a sentence names.
const NAMED: usize = 3;

pub fn report(session: &Session<'_>) {
    let (state, blocked) = (&session.state, &session.legacy.blocked);
    let synced = state.tables.iter().map(|own| (own.id, &own.listed, own.due.as_ref()));
    let wanted = session.wanted.iter().map(|(id, (rules, due))| (*id, &rules.table, Some(due)));
    let (mut tables, mut is_awaited) = (Vec::new(), false);
    for (id, table, due) in synced.chain(wanted) {
        let (state, cause) = match (due, blocked.get(&id)) {
            (None, _) => (TableState::Following, ""),
            (Some(due), Some(own)) if due.cause.is_empty() || own.is_unfit => {
                (TableState::Blocked, &*own.cause)
            }
            (Some(_), Some(own)) => (TableState::Healing, &*own.cause),
            (Some(due), None) if due.cause.is_empty() => (TableState::Copying, ""),
            (Some(due), None) => (TableState::Healing, &*due.cause),
        };
        let is_unfit = blocked.get(&id).is_some_and(|own| own.is_unfit);
        is_awaited |=
            session.loading.contains(&id) || (due.is_some_and(|due| due.is_requested) && !is_unfit);
        let (rows, bytes) =
            due.and_then(|due| due.fill.as_ref()).map(|at| (at.rows, at.bytes)).unwrap_or_default();
        let (table, state, cause) = (table.clone(), state.into(), cause.into());
        tables.push(TableStatus { table, state, cause, rows, bytes, ..TableStatus::default() });
    }
    let behind = Vec::from_iter(tables.iter().filter(|own| own.state() != TableState::Following));
    let of_table = |own: &&TableStatus| match own.state() {
        TableState::Copying => format!("{} is being loaded", own.table),
        _ => format!("{} waits for a load ({})", own.table, cause_of(&own.cause)),
    };
    let mut out_of_step = join(behind.iter().take(NAMED), ", ", of_table);
    if behind.len() > NAMED {
        out_of_step += &format!(", and {} more", behind.len() - NAMED);
    } else if state.inside.is_some() {
        out_of_step = "DDL has made it commit a part of a source transaction".into();
    }
    let job = match (is_awaited, behind.is_empty()) {
        (true, _) => JobState::Copying,
        (false, true) => JobState::Following,
        (false, false) => JobState::Healing,
    };
    session.status.send_modify(|status| {
        if job != JobState::Copying {
            status.copy_table.clear();
        } else if status.state() != job {
            status.copied_rows = tables.iter().map(|own| own.rows).sum();
        }
        status.set_state(job);
        (status.position, status.out_of_step) = (session.position.to_string(), out_of_step);
        status.tables = tables;
        status.notes =
            session.notes.values().flatten().chain(&session.legacy.loss).cloned().collect();
    });
}

/// Counts rows that a load has read.
pub fn count(status: &watch::Sender<JobStatus>, table: &str, rows: u64, bytes: u64) {
    status.send_modify(|status| {
        (status.rows, status.copied_rows) = (status.rows + rows, status.copied_rows + rows);
        table.clone_into(&mut status.copy_table);
        if let Some(own) = status.tables.iter_mut().find(|own| own.table == table) {
            (own.rows, own.bytes) = (own.rows + rows, own.bytes + bytes);
        }
    });
}
