//! Finds what would keep a webhook from running. It sends the receiver nothing.

use sillage_connector::{CheckOutcome, JobContext, problem, problem_from};
use sillage_proto::{
    Result,
    v1::{SyncTable, job::Kind},
};

use crate::{post::Receiver, tables};

pub async fn check(context: &JobContext) -> Result<CheckOutcome> {
    let (mut sync, ours) =
        (sillage_sink::settings(context)?.clone(), context.client.list_tables().await?);
    let (mut outcome, mut errors) = (CheckOutcome::default(), Vec::new());
    errors.extend(Receiver::new(&context.address, &sync).err());
    if sync.log || sync.commit_every.is_some() {
        errors.push(sillage_connector::fatal(
            "a webhook posts each change at once; leave out --log and --commit-every",
        ));
    }
    let old: &[SyncTable] = match context.stored.as_ref().and_then(|job| job.kind.as_ref()) {
        Some(Kind::Sync(old)) => &old.tables,
        _ => &[],
    };
    for rules in sync.tables.iter_mut().filter(|rules| !old.contains(rules)) {
        let checked = async {
            let table = sillage_sink::find(&ours, &rules.table)?;
            rules.table = table.full_name().to_string();
            tables::excluded(rules, table)?;
            sillage_sink::check_condition(&context.client, rules, table).await
        };
        errors.extend(checked.await.err());
    }
    let report = &mut outcome.report;
    report.problems.extend(errors.iter().map(|error| problem_from(&error.message, "mend that")));
    for (n, rules) in sync.tables.iter().enumerate() {
        if sync.tables[..n].iter().any(|other| other.table == rules.table) {
            report.problems.push(problem(
                format!("{} comes twice", rules.table),
                "name it once, or remove it first with --remove-table",
            ));
        }
    }
    for pattern in sync.except.iter_mut().filter(|pattern| !pattern.contains('.')) {
        *pattern = format!("*.{pattern}");
    }
    report.tables =
        tables::lacking(&sync, &[], &ours).into_iter().map(|(listed, _)| listed).collect();
    if report.tables.is_empty() && report.problems.is_empty() && context.stored.is_none() {
        report
            .problems
            .push(problem("the sync has no table", "name one, or a database that has some"));
    }
    outcome.job = sillage_proto::v1::Job { kind: Some(Kind::Sync(sync)), ..context.job.clone() };
    Ok(outcome)
}
