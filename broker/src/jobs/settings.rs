//! What an `AlterJob` call makes of a job's settings, before they are checked.

use sillage_connector::join;
use sillage_proto::{
    Error, Result, excerpt,
    name::{self, TableName},
    v1::{AlterJobRequest, Job, job::Kind},
};

/// How many of a job's tables an error names.
const NAMED: usize = 20;

/// The one of a job's `tables` that `wanted` names, with its schema or without.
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
            "{} has no table {}; name one of its own: {}{}",
            excerpt(&job.name),
            excerpt(wanted),
            join(tables.iter().take(NAMED), ", ", ToString::to_string),
            if tables.len() > NAMED { ", …" } else { "" }
        ))),
        _ => Err(Error::invalid(format!(
            "many tables are called {}; name its schema",
            excerpt(wanted)
        ))),
    }
}

/// `tables` are those that the job has now.
pub fn altered(stored: Job, call: AlterJobRequest, tables: &[TableName]) -> Result<Job> {
    let connection = call.connection.clone().or(stored.connection.clone());
    let mut job = Job { connection, ..stored.clone() };
    let is_for_source = !call.source_tables.is_empty() || call.drift_percent.is_some();
    let is_for_sync = !call.sync_tables.is_empty()
        || call.on_destructive.is_some()
        || call.commit_every.is_some();
    match &mut job.kind {
        Some(Kind::Source(source)) if !is_for_sync => {
            let listed = source.tables.iter().filter_map(|listed| listed.table.parse().ok());
            let known =
                Vec::from_iter(listed.filter(|name| !tables.contains(name)).chain(tables.to_vec()));
            let removed = select(&mut source.all, &mut source.except, &call, &known, &stored)?;
            source.tables.retain(|listed| !removed.contains(&listed.table));
            source.tables.extend(call.source_tables);
            source.drift_percent = call.drift_percent.or(source.drift_percent);
        }
        Some(Kind::Sync(sync)) if !is_for_source => {
            let removed = select(&mut sync.all, &mut sync.except, &call, tables, &stored)?;
            sync.tables.retain(|listed| !removed.contains(&listed.table));
            let new = call.sync_tables.into_iter().filter(|new| !sync.tables.contains(new));
            sync.tables.extend(Vec::from_iter(new));
            sync.on_destructive = call.on_destructive.unwrap_or(sync.on_destructive);
            sync.commit_every = call.commit_every.or(sync.commit_every);
        }
        _ => {
            return Err(Error::invalid(
                "those settings are of the other kind of job; leave them out",
            ));
        }
    }
    Ok(job)
}

/// Changes what `all` means, and returns the names of the tables to remove.
fn select(
    all: &mut bool,
    except: &mut Vec<String>,
    call: &AlterJobRequest,
    known: &[TableName],
    job: &Job,
) -> Result<Vec<String>> {
    *all |= call.all;
    // That pattern says "not all", which is now taken back.
    except.retain(|pattern| !(call.all && pattern == "*.*"));
    for wanted in &call.remove_except {
        // The check has given each pattern a schema.
        let is_short = |own: &String| own.split_once('.').is_some_and(|(_, rest)| rest == wanted);
        let place = except.iter().position(|own| own == wanted);
        let mut short = (0..except.len()).filter(|&at| is_short(&except[at]));
        let place = place.or(short.next().filter(|_| short.next().is_none()));
        except.remove(place.ok_or_else(|| {
            Error::invalid(format!(
                "the job has no exception {}; give one of its own: {}",
                excerpt(wanted),
                if except.is_empty() { "it has none".into() } else { except.join(", ") }
            ))
        })?);
    }
    except.extend(call.except.clone());
    let mut removed = Vec::new();
    for wanted in &call.remove_tables {
        let table = find(known, wanted, job)?;
        except.extend(all.then(|| format!("{}.{}", table.schema, table.table)));
        removed.push(table.to_string());
    }
    Ok(removed)
}
