//! What keeps a table of a target from taking our rows, and what is worth knowing of it.

use sillage_connector::{join, problem};
use sillage_proto::{excerpt, v1::job_report::Problem};

use super::{target::TableDef, value::Coverage};
use crate::stored::{SyncedColumn, SyncedTable, TableRef};

/// The problems that keep a table of the target from taking our rows, and the warnings.
pub fn findings(synced: &SyncedTable, def: &TableDef) -> (Vec<Problem>, Vec<Problem>) {
    let (name, mut problems, mut warnings) = (&synced.target, def.problems.clone(), Vec::new());
    let mut key = Vec::new();
    for column in &synced.columns {
        let (ours, quoted) = (column.column(), excerpt(&column.target));
        let of = ours.column_type();
        let Some(theirs) = def.column(&column.target) else {
            let fix = "add it there, or use --exclude or --rename-column";
            problems.push(problem(format!("{name} lacks the column {quoted} ({of})"), fix));
            continue;
        };
        let cause =
            |verdict| format!("column {quoted} of {name} is {}, {verdict} {of}", theirs.declared);
        match theirs.data_type.coverage(&ours) {
            _ if theirs.is_generated => {}
            Coverage::None => problems.push(problem(
                cause("which cannot be trusted to hold"),
                "give it a type of the same kind or a text type, or use --exclude",
            )),
            Coverage::Partial => warnings.push(problem(
                cause("which may not hold every"),
                "widen it, or the sync will stop at a value that does not fit",
            )),
            Coverage::Full => {}
        }
        if synced.key.contains(&column.id) {
            key.push(&theirs.name);
            if let Some(fix) = &theirs.collation_fix {
                let cause =
                    format!("key column {quoted} of {name} takes different texts for equal");
                problems.push(problem(cause, fix));
            }
            if theirs.is_generated {
                let cause = format!("key column {quoted} of {name} is generated");
                problems.push(problem(cause, "make it an ordinary column"));
            }
        }
    }
    let is_it = |own: &Vec<String>| own.len() == key.len() && own.iter().all(|c| key.contains(&c));
    let has_start = !def.key_start.is_empty() && def.key_start.iter().all(|c| key.contains(&c));
    if !(key.is_empty() || has_start || def.keys.iter().any(is_it)) {
        let columns = join(&key, ", ", |name| name.to_string());
        let cause = format!("{name} has no primary key or unique index on ({columns})");
        problems.push(problem(cause, "create one"));
    }
    let written = Vec::from_iter(synced.columns.iter().filter_map(|own| def.column(&own.target)));
    let is_written = |name: &str| written.iter().any(|theirs| theirs.name == name);
    for theirs in def.columns.iter().filter(|theirs| !is_written(&theirs.name)) {
        if theirs.not_null && !theirs.has_default && !theirs.is_generated {
            let cause =
                format!("column {} of {name} needs a value, and gets none", excerpt(&theirs.name));
            problems.push(problem(cause, "give it a default, or let it take NULL"));
        }
    }
    if key.is_empty() && def.finds_whole_rows && def.columns.len() > written.len() {
        let cause =
            format!("{name} has no key, and columns of its own, so its rows cannot be found");
        problems.push(problem(cause, "drop those columns"));
    }
    warnings.extend(triggers(name, def));
    (problems, warnings)
}

pub fn triggers(name: &TableRef, def: &TableDef) -> Vec<Problem> {
    let note = |trigger: &String| {
        let cause =
            format!("trigger {} of {name} will fire for the sync's writes", excerpt(trigger));
        problem(cause, "drop it if the source has it too, as its effects arrive anyway")
    };
    def.triggers.iter().map(note).collect()
}

/// As [`Inspection::fingerprint`](crate::Inspection).
pub fn fingerprint(synced: &SyncedTable, def: &TableDef) -> Vec<u32> {
    let column = |own: &SyncedColumn| {
        def.column(&own.target).map(|it| format!("{} {} {}", own.id, it.number, it.declared))
    };
    let parts = def.storage.iter().cloned().chain(synced.columns.iter().filter_map(column));
    parts.map(|part| xxhash_rust::xxh3::xxh3_64(part.as_bytes()) as u32).collect()
}
