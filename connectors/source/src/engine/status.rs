//! Reports how a run is doing. The source is *following* only while every table is.

use std::time::{Duration, SystemTime};

use sillage_connector::{join, problem};
use sillage_proto::{
    cause_of, excerpt,
    name::{TableName, shell_word},
    v1::{JobState, TableState, TableStatus, job_report::Problem},
};

use super::{Engine, table::Table};
use crate::{plan::columns::left_out, stored::LeftOut};

/// How long a run says that it is starting, while its first survey waits for the stream.
const STARTING: Duration = Duration::from_secs(2);
/// How many tables a sentence names.
const NAMED: usize = 3;
const MOST_NOTES: usize = 100;

pub fn report(engine: &mut Engine) {
    let (store, durable) = (&engine.store, engine.store.writer.durable.borrow().clone());
    let mut tables =
        Vec::from_iter(store.tables.values().filter(|own| !own.record.is_orphan).map(of_table));
    tables.extend(engine.obstacles.iter().map(|(table, cause)| TableStatus {
        table: table.clone(),
        state: TableState::Blocked.into(),
        cause: cause.clone(),
        ..TableStatus::default()
    }));
    tables.sort_unstable_by(|a, b| a.table.cmp(&b.table));
    let is_awaited = |table: &Table| {
        let is_asked = table.record.heal.as_ref().is_some_and(|heal| heal.is_requested);
        (table.record.is_hidden || is_asked) && table.state().0 != TableState::Blocked
    };
    let behind = Vec::from_iter(tables.iter().filter(|own| own.state() != TableState::Following));
    let state = if store.state.settings.as_ref() != Some(engine.settings)
        || store.tables.values().any(is_awaited)
    {
        JobState::Copying
    } else if !behind.is_empty() {
        JobState::Healing
    } else if engine.surveys.applied == 0 && engine.began.elapsed() < STARTING {
        JobState::Starting
    } else {
        JobState::Following
    };
    // A commit that ends a copy or a heal counts only once it is durable.
    let is_early =
        store.writer.is_revealing() && matches!(state, JobState::Following | JobState::Healing);
    let is_behind = engine.end > store.position.offset || store.writer.is_busy();
    let time = durable.time.filter(|_| is_behind).and_then(|time| SystemTime::try_from(time).ok());
    let lag = time.and_then(|time| time.elapsed().ok()).unwrap_or_default();
    let (out_of_step, notes) = (summary(&behind), notes(engine));
    let copying = tables.iter().find(|own| own.state() == TableState::Copying && own.rows > 0);
    engine.status.send_modify(|status| {
        status.position = engine.upstream.show(durable.offset);
        status.lag_bytes = Some(engine.upstream.bytes_between(durable.offset, engine.end));
        status.lag_time = lag.try_into().ok();
        if !store.writer.is_busy() || durable.offset >= engine.trusted.0 {
            status.reached_time = engine.surveys.reached.map(Into::into);
        }
        status.rows += std::mem::take(&mut engine.rows);
        if is_early && status.state() != state {
            return;
        }
        status.set_state(state);
        status.last_error.clear();
        status.copy_table = copying.map(|own| own.table.clone()).unwrap_or_default();
        status.copied_rows = store.tables.values().map(|table| table.copied_rows).sum::<u64>()
            + behind.iter().map(|own| own.rows).sum::<u64>();
        let left = behind.iter().filter_map(|own| Some(own.total_rows? - own.rows)).sum::<u64>();
        status.copy_total = (left > 0).then_some(status.copied_rows + left);
        (status.out_of_step, status.notes) = (out_of_step, notes);
        status.tables = tables.clone();
    });
}

fn of_table(table: &Table) -> TableStatus {
    let ((state, cause), record) = (table.state(), &table.record);
    let walk = table.walk.as_ref().filter(|_| record.heal.is_some());
    let cursor = walk.map(|walk| &walk.applied).or(record.heal.as_ref().map(|heal| &heal.cursor));
    let (rows, bytes) = cursor.map(|cursor| (cursor.rows, cursor.bytes)).unwrap_or_default();
    let total_rows = table.total_rows.map(|total| total.max(rows));
    let time_left = walk.zip(total_rows).and_then(|(walk, total)| {
        let done = rows.checked_sub(walk.began.1).filter(|done| *done > 0)?;
        let seconds = walk.began.0.elapsed().as_secs_f64() * (total - rows) as f64 / done as f64;
        Duration::try_from_secs_f64(seconds).ok()?.try_into().ok()
    });
    let (table, verify_time) = (record.mirror.clone(), record.verify_time);
    let (state, cause) = (state.into(), cause.into());
    TableStatus { table, state, cause, rows, total_rows, bytes, time_left, verify_time }
}

fn more(count: usize) -> String {
    if count > NAMED { format!(", and {} more", count - NAMED) } else { String::new() }
}

fn summary(behind: &[&TableStatus]) -> String {
    let of_table = |own: &&TableStatus| match own.state() {
        TableState::Blocked => format!("{} is blocked ({})", own.table, cause_of(&own.cause)),
        TableState::Healing => format!("{} is healing ({})", own.table, cause_of(&own.cause)),
        _ => format!("{} is being copied", own.table),
    };
    join(behind.iter().take(NAMED), ", ", of_table) + &more(behind.len())
}

fn notes(engine: &Engine) -> Vec<Problem> {
    let alter = format!("sillage source alter {}", shell_word(&engine.context.job.name));
    let (mut notes, lacking) = (Vec::new(), &engine.surveys.unselected);
    if engine.store.state.may_mean_all && !engine.settings.all && !lacking.is_empty() {
        notes.push(problem(
            format!(
                "an earlier release took --all to mean the tables of that day, and this source lacks {}",
                join(lacking, ", ", TableName::to_string)
            ),
            format!("to follow all, run `{alter} --all`, or else `{alter} --except '*.*'`"),
        ));
    }
    for Table { record, notes: own, failure, .. } in engine.store.tables.values() {
        let table = &record.mirror;
        notes.extend(own.iter().cloned());
        for (field, why) in left_out(record) {
            let column = format!("{table}.[{}]", field.name.replace(']', "]]"));
            let is_plain = field.name.chars().all(|c| c.is_alphanumeric() || c == '_');
            let column = if is_plain { format!("{table}.{}", field.name) } else { column };
            let fix = match field.left_out() {
                LeftOut::Withheld => {
                    format!("if it does not, run `{alter} --include {}`", shell_word(&column))
                }
                _ => format!("rename it, or run `{alter} --exclude {}`", shell_word(&column)),
            };
            let cause =
                format!("column {} of {table} is left out, as it {why}", excerpt(&field.name));
            notes.push(problem(cause, fix));
        }
        if record.is_orphan {
            let fix =
                format!("to drop the mirror, run `{alter} --remove-table {}`", shell_word(table));
            notes.push(problem(
                format!("table {table} is gone, and its mirror stays as it was"),
                fix,
            ));
        } else if let (Some(failure), None) = (failure, &record.heal) {
            let cause = format!("table {table} cannot be searched for drift: {failure}");
            notes.push(sillage_connector::problem_from(&cause, "mend that"));
        }
    }
    notes.truncate(MOST_NOTES);
    notes
}
