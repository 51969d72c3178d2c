//! Retention, cleanup and the capture job.

use std::time::Duration;

use bytes::Bytes;
use sillage_log::{Action, CaptureJobDef, Id, Index, RetentionDef};
use sillage_proto::{
    Error, Reason, limits,
    v1::{CaptureJob, SetRetention},
};
use sillage_storage::fault::Result;

use super::{Evaluation, locks::Lock};
use crate::{
    CleanUp,
    state::{
        cells::Cells,
        keys::{self, Guard},
    },
};

fn check_duration(
    name: &str,
    given: Option<sillage_proto::Duration>,
    least: Duration,
    most: Duration,
    range: &str,
) -> Result<(), Error> {
    match given.map(Duration::try_from) {
        Some(Ok(given)) if given > most => {
            Err(Error::limit(most.as_secs(), format!("`{name}` is too long; set it {range}")))
        }
        Some(given) if given.as_ref().ok().is_none_or(|given| *given < least) => {
            Err(Error::invalid(format!("`{name}` is too short; set it {range}")))
        }
        _ => Ok(()),
    }
}

impl Evaluation<'_> {
    /// Records that this commit does what `guard` stands for.
    pub(super) fn pass_guard(&mut self, database: Id, guard: Guard) {
        self.draft.set_cell(keys::guard(database, guard), Some(Bytes::new()));
    }

    /// Checks that no commit after the entry `since` has.
    pub(super) fn check_guard(&self, database: Id, guard: Guard, since: Index) -> Result<()> {
        self.check_unwritten(&keys::guard(database, guard), since)
    }

    fn check_unwritten(&self, key: &[u8], since: Index) -> Result<()> {
        if self.cell(key)?.is_some_and(|written| written.lsn.index() > since) {
            let message =
                "cleanup crossed a change of consumers, snapshots or retention; try again";
            return Err(Error::new(Reason::Locked, message).into());
        }
        Ok(())
    }

    pub(super) fn set_retention(&mut self, set: &SetRetention) -> Result<(), Error> {
        let (database, retention) = (self.database()?, set.retention.unwrap_or_default());
        check_duration(
            "max_age",
            retention.max_age,
            Duration::from_secs(1),
            limits::RETENTION,
            "from 1 second to 100 years",
        )?;
        check_duration(
            "max_hold",
            retention.max_hold,
            Duration::ZERO,
            limits::RETENTION,
            "from 0 to 100 years",
        )?;
        if retention.max_bytes.is_some_and(|bytes| bytes < limits::LEAST_RETAINED_BYTES) {
            return Err(Error::invalid(
                "`max_bytes` is under 1 MiB; raise it, or leave it out to set no limit",
            ));
        }
        let mut object = database.id;
        if !set.instance.is_empty() {
            let instance = database.instance(&set.instance)?;
            self.share(Lock::InstanceName(database.id, sillage_proto::name::fold(&set.instance)))?;
            object = instance.id;
        }
        self.draft.effect(Action::SetRetention(RetentionDef {
            database: database.id,
            object,
            retention,
        }));
        self.pass_guard(database.id, Guard::Holds);
        Ok(())
    }

    pub(super) fn set_capture_job(&mut self, mut job: CaptureJob, scan: bool) -> Result<(), Error> {
        let database = self.captured_database()?.id;
        check_duration(
            "polling_interval",
            job.polling_interval,
            Duration::ZERO,
            limits::POLLING_INTERVAL,
            "from 0 to a day",
        )?;
        job.polling_interval.take_if(|pause| *pause == Default::default());
        if job.max_transactions == Some(0) {
            return Err(Error::invalid(
                "`max_transactions` must be from 1; raise it, or leave it out",
            ));
        }
        self.draft.effect(Action::SetCaptureJob(CaptureJobDef { database, job, scan }));

        Ok(())
    }

    pub(super) fn clean_up(&mut self, CleanUp { mut cleanup, rules_at }: CleanUp) -> Result<()> {
        let database = self.database()?.id;
        if database != cleanup.database {
            return Err(Error::unknown_database(self.database).into());
        }
        self.check_guard(database, Guard::Holds, rules_at)?;
        // Beside a later cleanup, a consumer that has moved on since would seem to have expired.
        self.check_guard(database, Guard::Cleanup, rules_at)?;
        // One that had expired holds again once it commits pages that it read in time.
        for name in std::mem::take(&mut cleanup.expired) {
            self.check_unwritten(&keys::consumer(database, &name), rules_at)?;
        }
        self.pass_guard(database, Guard::Cleanup);
        self.draft.effect(Action::CleanUp(cleanup));
        Ok(())
    }
}
