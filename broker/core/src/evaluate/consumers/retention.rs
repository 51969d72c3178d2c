//! Retention settings, and the commits of cleanup, which remove the changes that retention has let
//! go.

use std::time::Duration;

use sillage_log::{Action, RetentionDef};
use sillage_proto::{Error, limits, v1::SetRetention};
use sillage_storage::fault::Result;

use super::guards;
use crate::{
    CleanUp,
    evaluate::{
        checks::check_duration,
        txn::{Lock, Txn},
    },
    state::keys::{self, Guard},
};

pub fn set(txn: &mut Txn, set: &SetRetention) -> Result<(), Error> {
    let (database, retention) = (txn.database()?, set.retention.unwrap_or_default());
    let (second, most) = (Duration::from_secs(1), limits::RETENTION);
    check_duration("max_age", retention.max_age, second, most, "from 1 second to 100 years")?;
    check_duration("max_hold", retention.max_hold, Duration::ZERO, most, "from 0 to 100 years")?;
    if retention.max_bytes.is_some_and(|bytes| bytes < limits::LEAST_RETAINED_BYTES) {
        return Err(Error::invalid(
            "`max_bytes` is under 1 MiB; raise it, or leave it out to set no limit",
        ));
    }
    let mut object = database.id;
    if !set.instance.is_empty() {
        let instance = database.instance(&set.instance)?;
        txn.share(Lock::InstanceName(database.id, sillage_proto::name::fold(&set.instance)))?;
        object = instance.id;
    }
    let def = RetentionDef { database: database.id, object, retention };
    txn.draft.effect(Action::SetRetention(def));
    guards::pass(txn, database.id, Guard::Holds);
    Ok(())
}

pub fn clean_up(txn: &mut Txn, CleanUp { mut cleanup, rules_at, .. }: CleanUp) -> Result<()> {
    let database = txn.database()?.id;
    if database != cleanup.database {
        return Err(Error::unknown_database(txn.database).into());
    }
    guards::check(txn, database, Guard::Holds, rules_at)?;
    // Beside a later cleanup, a consumer that has moved on since would seem to have expired.
    guards::check(txn, database, Guard::Cleanup, rules_at)?;
    // A consumer that had expired holds again once it commits pages that it read in time.
    for name in std::mem::take(&mut cleanup.expired) {
        guards::check_unwritten(txn, &keys::consumer(database, &name), rules_at)?;
    }
    guards::pass(txn, database, Guard::Cleanup);
    txn.draft.effect(Action::CleanUp(cleanup));
    Ok(())
}
