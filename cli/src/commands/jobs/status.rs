//! `sillage source status` and `sillage sync status`: one row for each of a job's tables.

use anyhow::Result;
use serde_json::json;
use sillage_client::v1::{Job, JobStatus, TableState, TableStatus};

use super::{noun, print_notes};
use crate::output::{self, Format};

pub fn print(job: &Job, status: &JobStatus, format: Format) -> Result<()> {
    let state = output::label(status.state().as_str_name());
    let error = output::unless_empty(&status.last_error).map(|error| format!(": {error}"));
    output::note(format_args!(
        "The {} {} is {state}{}",
        noun(job),
        job.name,
        error.unwrap_or_default()
    ));
    print_notes(job, status);
    let names =
        ["table", "state", "rows", "total_rows", "bytes", "seconds_left", "verified", "cause"];
    let object = |own: &TableStatus| {
        let progress = |count: u64| (own.state() != TableState::Following).then_some(count);
        json!({
            "table": own.table,
            "state": output::label(own.state().as_str_name()),
            "rows": progress(own.rows),
            "total_rows": own.total_rows,
            "bytes": progress(own.bytes),
            "seconds_left": own.time_left.map(|left| left.seconds),
            "verified": own.verify_time.map(|time| sillage_proto::Timestamp { nanos: 0, ..time }.to_string()),
            "cause": output::unless_empty(&own.cause),
        })
    };
    Ok(output::objects(format, &names, status.tables.iter().map(object))?)
}
