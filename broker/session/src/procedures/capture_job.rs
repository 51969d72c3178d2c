//! The procedures for SQL Server's capture job and cleanup job.
//!
//! A database has both jobs for as long as capture is enabled, and a setting applies at once.
//! Sillage scans without cycles and cleans up without batches, so `@maxscans` and `@threshold` are
//! validated but have no effect.

use std::ops::RangeInclusive;

use sillage_proto::{
    Duration, excerpt,
    v1::{CaptureJob, Privilege, Retention, SetCaptureJob, SetRetention, operation::Kind},
};
use sillage_sql::error::instead;
use sillage_storage::fault::Result;

use super::call::{Call, refusal};
use crate::system::{Rows, datums, flag, lsn};

pub const CHANGE: &str = "job_type maxtrans:long maxscans:long continuous:long pollinginterval:long retention:long threshold:long";
pub const ADD: &str = "job_type! start_job:long maxtrans:long maxscans:long continuous:long pollinginterval:long retention:long threshold:long";
pub const COLUMNS: &str = "job_id job_type maxtrans:long maxscans:int continuous:flag pollinginterval:long retention:long threshold:long";

const MOST_MINUTES: i64 = 52_494_800;
/// Each setting, its valid range, and the error number for a value outside it. The first four
/// belong to the capture job, and the rest to the cleanup job.
const RANGES: [(&str, RangeInclusive<i64>, u32); 6] = [
    ("maxtrans", 1..=i32::MAX as i64, 22991),
    ("maxscans", 1..=i32::MAX as i64, 22970),
    ("continuous", 0..=1, 22998),
    ("pollinginterval", 0..=86_399, 22990),
    ("retention", 1..=MOST_MINUTES, 22994),
    ("threshold", 1..=i64::MAX, 22959),
];

/// Checks the user's rights and the arguments' ranges, and returns the database's current settings.
fn current(call: &mut Call<'_, '_>) -> Result<(CaptureJob, Retention)> {
    let found = call.read(|sys, rights| {
        rights.on_database(Privilege::Control, &sys.database)?;
        sys.check_enabled()?;
        let retention = sys.database.retentions.get(&sys.database.id).copied().unwrap_or_default();
        Ok((sys.database.capture_job, retention))
    })?;
    check_ranges(call).map(|()| found)
}

fn check_ranges(call: &Call<'_, '_>) -> Result<()> {
    for (name, range, number) in &RANGES {
        if call.int(name).is_some_and(|value| !range.contains(&value)) {
            let message =
                format!("@{name} is out of range; give {} to {}", range.start(), range.end());
            return Err(refusal(*number, message));
        }
    }
    if call.int("continuous") == Some(0) && call.int("pollinginterval") > Some(0) {
        return Err(refusal(22999, "@pollinginterval needs a continuous job; leave it out"));
    }
    Ok(())
}

/// Whether `@job_type` names the capture job rather than the cleanup job.
fn is_capture(call: &Call<'_, '_>) -> Result<bool> {
    match &*call.text("job_type").unwrap_or("capture").trim().to_lowercase() {
        "capture" => Ok(true),
        "cleanup" => Ok(false),
        other => {
            let message =
                format!("there is no job {}; write 'capture' or 'cleanup'", excerpt(other));
            Err(refusal(22992, message))
        }
    }
}

fn set_job(call: &mut Call<'_, '_>, job: CaptureJob, scan: bool) -> Result<Rows> {
    call.apply(Kind::SetCaptureJob(SetCaptureJob { job: Some(job), scan }))
}

/// Sets the database's retention period. `None` restores the default.
fn keep_for(call: &mut Call<'_, '_>, own: Retention, minutes: Option<i64>) -> Result<Rows> {
    let max_age = minutes.map(|minutes| Duration { seconds: 60 * minutes, nanos: 0 });
    let retention = Some(Retention { max_age, ..own });
    call.apply(Kind::SetRetention(SetRetention { instance: String::new(), retention }))
}

fn configure(call: &mut Call<'_, '_>, mut job: CaptureJob, retention: Retention) -> Result<Rows> {
    let (of_capture, of_cleanup) = RANGES.split_at(4);
    let (others, number) =
        if is_capture(call)? { (of_cleanup, 22996) } else { (of_capture, 22995) };
    if let Some((name, ..)) = others.iter().find(|(name, ..)| call.int(name).is_some()) {
        let message = format!("@{name} is a setting of the other job; name that in @job_type");
        return Err(refusal(number, message));
    }
    if call.int("maxscans").or(call.int("threshold")).is_some() {
        call.cx.notice(
            "@maxscans and @threshold change nothing, as no work here is done in batches",
        )?;
    }
    if !is_capture(call)? {
        let Some(minutes) = call.int("retention") else { return Ok(Rows::new()) };
        return keep_for(call, retention, Some(minutes));
    }
    job.max_transactions = call.int("maxtrans").map(|most| most as u32).or(job.max_transactions);
    let interval = call.int("pollinginterval").map(|seconds| Duration { seconds, nanos: 0 });
    job.polling_interval = interval.or(job.polling_interval);
    // A job that is not continuous scans once, and stops.
    let scans_once = call.int("continuous") == Some(0);
    if scans_once {
        (job.stopped, job.polling_interval) = (true, None);
    }
    set_job(call, job, scans_once)
}

pub fn change(call: &mut Call<'_, '_>) -> Result<Rows> {
    let (job, retention) = current(call)?;
    configure(call, job, retention)
}

/// Resets the capture or cleanup job to its defaults, and then applies the arguments.
pub fn add(call: &mut Call<'_, '_>) -> Result<Rows> {
    let (_, retention) = current(call)?;
    let job = CaptureJob { stopped: call.int("start_job") == Some(0), ..CaptureJob::default() };
    let rows = configure(call, job, retention)?;
    let is_complete = is_capture(call)? || call.int("retention").is_some();
    if is_complete { Ok(rows) } else { keep_for(call, retention, None) }
}

/// Neither job can be removed, so this stops the capture job, or makes retention as long as it can
/// be.
pub fn remove(call: &mut Call<'_, '_>) -> Result<Rows> {
    let (job, retention) = current(call)?;
    match is_capture(call)? {
        true => set_job(call, CaptureJob { stopped: true, ..job }, false),
        false => keep_for(call, retention, Some(MOST_MINUTES)),
    }
}

/// Starts or stops the capture job. The cleanup job always runs.
pub fn switch(call: &mut Call<'_, '_>, stopped: bool) -> Result<Rows> {
    let (job, _) = current(call)?;
    match (is_capture(call)?, stopped) {
        (true, _) => set_job(call, CaptureJob { stopped, ..job }, false),
        (false, true) => {
            Err(instead("stopping the cleanup job", "raise @retention with sp_cdc_change_job")
                .into())
        }
        (false, false) => {
            call.cx.notice("cleanup always runs, every few seconds").map(|()| Rows::new())
        }
    }
}

pub fn help(call: &mut Call<'_, '_>) -> Result<Rows> {
    let (job, _) = current(call)?;
    let minutes =
        call.read(|sys, _| Ok(sys.database.retention().max_age.unwrap_or_default().seconds / 60))?;
    let (most, pause) =
        (job.max_transactions.unwrap_or(0), job.polling_interval.unwrap_or_default().seconds);
    Ok(vec![
        datums!["capture", "capture", most, 0, flag(!job.stopped), pause, 0, 0],
        datums!["cleanup", "cleanup", 0, 0, 0, 0, minutes, 0],
    ])
}

/// Returns once every commit so far is captured.
pub fn scan(call: &mut Call<'_, '_>) -> Result<Rows> {
    call.cx.session.check_outside("sp_cdc_scan")?;
    let (job, _) = current(call)?;
    if call.int("continuous").is_none() && call.int("pollinginterval") > Some(0) {
        return Err(refusal(22999, "@pollinginterval needs a continuous job; leave it out"));
    }
    if call.int("continuous") == Some(1) {
        return Err(instead("a continuous sp_cdc_scan", "EXEC sys.sp_cdc_start_job").into());
    }
    if job.stopped {
        set_job(call, job, true)?;
    }
    call.read(|sys, _| sys.captured().map(|_| Rows::new()))
}

pub fn clean_up(call: &mut Call<'_, '_>) -> Result<Rows> {
    call.cx.session.check_outside("sp_cdc_cleanup_change_table")?;
    call.cx.session.check_writable()?;
    check_ranges(call)?;
    let name = call.trimmed("capture_instance");
    let mark = call.values.get("low_water_mark").map(lsn).transpose()?.flatten();
    call.read(|sys, rights| {
        sys.check_enabled()?;
        rights.owns_instance(&sys.database, sys.database.instance(&name)?)?;
        // With no new low water mark there is nothing to do: changes below the old one are gone.
        let Some(mark) = mark else { return Ok(Rows::new()) };
        let (captured, min, database) = (sys.captured()?, sys.instance(&name, rights)?.min_lsn, &sys.database.name);
        if captured.changes.lsn_to_time(database, mark)?.is_none() {
            return Err(refusal(22964, format!("{mark} is the LSN of no captured commit; give a start_lsn of cdc.lsn_time_mapping")));
        }
        if mark < min {
            return Err(refusal(22957, format!("{mark} lies before the instance's range; give {min} or a later LSN")));
        }
        Ok(sys.cluster.clean_up(database, &name, mark).map(|()| Rows::new())?)
    })
}
