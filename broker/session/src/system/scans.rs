//! `sys.dm_cdc_log_scan_sessions` and `sys.dm_cdc_errors`. They report on this node's log reader
//! since the node started.

use sillage_capture::ScanReport;
use sillage_core::state::Rights;
use sillage_proto::v1::Privilege;
use sillage_sql::{Datum, Relation};
use sillage_storage::fault::Result;

use super::{
    builtins::Builtins,
    rows::{datums, listing},
};

const SESSIONS: &str = "session_id:long start_time:time end_time:time duration:int scan_phase error_count:int \
    start_lsn current_lsn end_lsn tran_count:long last_commit_lsn last_commit_time:time log_record_count:long \
    schema_change_count:long command_count:long first_begin_cdc_lsn last_commit_cdc_lsn last_commit_cdc_time:time \
    latency:int empty_scan_count:int failed_sessions_count:int";
const ERRORS: &str = "session_id:long phase_number:int entry_time:time error_number:int error_severity:int \
    error_state:int error_message start_lsn begin_lsn sequence_value";

pub fn view(sys: &Builtins<'_>, name: &str, rights: &Rights) -> Result<Option<Relation>> {
    rights.on_database(Privilege::Control, &sys.database)?;
    Ok(match name {
        "dm_cdc_log_scan_sessions" if sys.database.capture_enabled => {
            let reports = sys.captured()?.changes.scan_reports(&sys.database.name)?;
            let latest = reports.last().map(|report| report.steady).unwrap_or_default();
            let rows = reports.iter().map(|report| session_row(sys, report, latest));
            Some(listing(SESSIONS, rows.collect()))
        }
        "dm_cdc_log_scan_sessions" => Some(listing(SESSIONS, Vec::new())),
        // No row can make capture fail, and a fault of the disk stops the node.
        "dm_cdc_errors" => Some(listing(ERRORS, Vec::new())),
        _ => None,
    })
}

/// The row of one scan or, for number 0, of all scans together. `latest` is when the last scan
/// ran, by the monotonic clock.
fn session_row(sys: &Builtins<'_>, report: &ScanReport, latest: i64) -> Vec<Datum> {
    let (now, is_sum) = (sys.cluster.now(), report.number == 0);
    let [start, end] = [report.steady, if is_sum { latest } else { report.steady }]
        .map(|steady| steady + now.wall - now.steady);
    let (first, last) = (&*report.first.to_string(), &*report.last.to_string());
    let time = Datum::from_micros(report.last_time);
    let (seconds, count) = (|micros: i64| micros.max(0) / 1_000_000, |count: u64| count as i64);
    datums![
        count(report.number),
        Datum::from_micros(start),
        Datum::from_micros(end),
        seconds(end - start),
        if is_sum { "Aggregate" } else { "Done" },
        0,
        first,
        last,
        last,
        count(report.commits),
        last,
        time.clone(),
        count(report.changes),
        count(report.alterations),
        count(report.changes - report.alterations),
        first,
        last,
        time,
        seconds(end - report.last_time),
        0,
        0,
    ]
}
