//! What an `AlterJob` call makes of a job's settings, before they are checked.

use sillage_proto::{
    Error, Result, excerpt,
    name::{self, TableName, shell_word},
    v1::{AlterJobRequest, Job, SourceSettings, job::Kind},
};

/// The one of a source's `tables` that `wanted` names, with its schema or without.
pub fn find<'a>(tables: &'a [TableName], wanted: &str, job: &Job) -> Result<&'a TableName> {
    let (whole, bare) = (wanted.parse::<TableName>()?, format!("x.{wanted}").parse::<TableName>());
    let is_it = |table: &&TableName| {
        name::matches(&table.table, &whole.table)
            && (bare.is_ok() || name::matches(&table.schema, &whole.schema))
    };
    let mut found = Vec::from_iter(tables.iter().filter(is_it));
    found.dedup();
    match found[..] {
        [table] => Ok(table),
        [] => Err(Error::invalid(format!(
            "{} has no mirror {}; see `sillage source status {}`",
            excerpt(&job.name),
            excerpt(wanted),
            shell_word(&job.name)
        ))),
        _ => Err(Error::invalid(format!(
            "many mirrors are called {}; name its schema",
            excerpt(wanted)
        ))),
    }
}

/// `mirrors` are those that the job has now.
pub fn altered(stored: Job, call: AlterJobRequest, mirrors: &[TableName]) -> Result<Job> {
    let connection = call.connection.clone().or(stored.connection.clone());
    let mut job = Job { connection, ..stored.clone() };
    let is_for_source = !(call.source_tables.is_empty()
        && call.remove_tables.is_empty()
        && call.except.is_empty()
        && call.remove_except.is_empty()
        && call.drift_percent.is_none())
        || call.all;
    match &mut job.kind {
        Some(Kind::Source(source))
            if call.sync_tables.is_empty() && call.on_destructive.is_none() =>
        {
            alter_source(source, call, mirrors, &stored)?
        }
        Some(Kind::Sync(sync)) if !is_for_source => {
            let new = call.sync_tables.into_iter().filter(|new| !sync.tables.contains(new));
            sync.tables.extend(Vec::from_iter(new));
            sync.on_destructive = call.on_destructive.unwrap_or(sync.on_destructive);
        }
        _ => {
            return Err(Error::invalid(
                "those settings are of the other kind of job; leave them out",
            ));
        }
    }
    Ok(job)
}

fn alter_source(
    source: &mut SourceSettings,
    call: AlterJobRequest,
    mirrors: &[TableName],
    job: &Job,
) -> Result<()> {
    source.all |= call.all;
    // That pattern says "not all", which is now taken back.
    source.except.retain(|pattern| !(call.all && pattern == "*.*"));
    source.drift_percent = call.drift_percent.or(source.drift_percent);
    for wanted in &call.remove_except {
        // The check has given each pattern a schema.
        let is_short = |own: &String| own.split_once('.').is_some_and(|(_, rest)| rest == wanted);
        let place = source.except.iter().position(|own| own == wanted);
        let mut short = (0..source.except.len()).filter(|&at| is_short(&source.except[at]));
        let place = place.or(short.next().filter(|_| short.next().is_none()));
        source.except.remove(place.ok_or_else(|| {
            Error::invalid(format!(
                "the source has no exception {}; give one of its own: {}",
                excerpt(wanted),
                if source.except.is_empty() {
                    "it has none".into()
                } else {
                    source.except.join(", ")
                }
            ))
        })?);
    }
    source.except.extend(call.except);
    let listed = source.tables.iter().filter_map(|listed| listed.table.parse().ok());
    let known =
        Vec::from_iter(listed.filter(|name| !mirrors.contains(name)).chain(mirrors.to_vec()));
    for wanted in &call.remove_tables {
        let table = find(&known, wanted, job)?;
        source.tables.retain(|listed| listed.table != table.to_string());
        source.except.extend(source.all.then(|| format!("{}.{}", table.schema, table.table)));
    }
    source.tables.extend(call.source_tables);
    Ok(())
}
