//! The replication slot. Only positions that are durable here are confirmed to it, so a slot that is
//! ahead of the position proves that changes were missed.

use std::time::Duration;

use sillage_connector::{JobContext, join, problem, retry};
use sillage_proto::{
    Result,
    v1::{JobStatus, job_report::Problem},
};
use sillage_source::lost;
use tokio::{sync::watch, time::sleep};
use tokio_postgres::types::PgLsn;

use super::{
    session::{Session, Site, own_name},
    stored::show,
    walsender::{Walsender, lsn},
};
use crate::connection::get;

/// From this version on, a standby can keep a copy of a slot.
const FAILS_OVER: i32 = 170_000;
const RELEASE_TRIES: usize = 100;
const PAUSE: Duration = Duration::from_millis(100);

/// What the process that creates our slot waits for.
const BLOCKER: &str = "
SELECT coalesce(
    (SELECT format('the prepared transaction %L', gid) FROM pg_prepared_xacts WHERE transaction = l.transactionid),
    (SELECT 'the transaction of process ' || pid FROM pg_locks WHERE transactionid = l.transactionid AND granted LIMIT 1))
FROM pg_locks l JOIN pg_replication_slots ON active_pid = pid
WHERE slot_name::text = $1 AND locktype = 'transactionid' AND NOT granted";

/// The idle slots, and the publications, of a source with our id in another cluster.
const STRAYS: &str = "
SELECT name, string_agg(fix, ' ' ORDER BY fix DESC) FROM (
    SELECT slot_name::text, format('SELECT pg_drop_replication_slot(%L);', slot_name)
    FROM pg_replication_slots WHERE database = current_database()
    UNION ALL
    SELECT regexp_replace(pubname, '_inserts$', ''), format('DROP PUBLICATION %I;', pubname) FROM pg_publication
) own(name, fix)
WHERE name <> $1 AND name ~ ('^sillage_[0-9a-f]{16}_' || split_part($1, '_', 3) || '$')
    AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name::text = name AND active)
GROUP BY name";

/// Terminates the backend that an earlier run has left on our slot.
async fn release(session: &mut Session, name: &str) -> Result<()> {
    let query = "SELECT count(pg_terminate_backend(active_pid)) FROM pg_replication_slots \
                 WHERE database = current_database() AND active AND slot_name::text = $1";
    for _ in 0..RELEASE_TRIES {
        if session.value::<i64>(query, &[&name]).await? == 0 {
            return Ok(());
        }
        sleep(PAUSE).await;
    }
    Err(retry(format!(
        "another process keeps using the slot {name}; find it in pg_replication_slots"
    )))
}

pub async fn drop_slot(session: &mut Session, name: &str) -> Result<()> {
    release(session, name).await?;
    let query = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name::text = $1";
    session.rows(query, &[&name]).await.map(drop)
}

/// Creates the slot, and returns its first LSN. PostgreSQL does that only once the transactions that
/// are open have ended, so the status names the one that it waits for.
pub async fn create(
    session: &mut Session,
    walsender: &mut Walsender,
    name: &str,
    status: &watch::Sender<JobStatus>,
) -> Result<u64> {
    let options = if session.version >= FAILS_OVER {
        "(SNAPSHOT 'nothing', FAILOVER true)"
    } else {
        "NOEXPORT_SNAPSHOT"
    };
    let command = format!("CREATE_REPLICATION_SLOT \"{name}\" LOGICAL pgoutput {options}");
    let mut created = std::pin::pin!(walsender.run(&command));
    loop {
        if let Ok(created) = tokio::time::timeout(5 * PAUSE, &mut created).await {
            let [_, start] = created?;
            return lsn(&start);
        }
        let blocker = session.rows(BLOCKER, &[&name]).await?.pop();
        if let Some(blocker) =
            blocker.map(|row| get::<Option<String>>(&row, 0)).transpose()?.flatten()
        {
            let waits =
                format!("PostgreSQL makes no slot while {blocker} stays open; commit or end that");
            status.send_modify(|status| status.last_error = waits);
        }
    }
}

/// Checks that the slot can still stream every commit from `position` on, and frees it for this run.
/// Returns the slot's confirmed LSN.
pub async fn claim(
    session: &mut Session,
    walsender: &mut Walsender,
    name: &str,
    position: u64,
) -> Result<u64> {
    release(session, name).await?;
    let query = "
        SELECT confirmed_flush_lsn, wal_status IS NOT DISTINCT FROM 'lost' OR restart_lsn IS NULL,
            to_jsonb(s) ->> 'failover' IS NOT DISTINCT FROM 'false'
        FROM pg_replication_slots s WHERE slot_name::text = $1 AND database = current_database()";
    let slot = session.rows(query, &[&name]).await?.pop();
    let slot = slot.ok_or_else(|| lost(format!("the slot {name} is gone")))?;
    if get(&slot, 1)? {
        return Err(lost(format!(
            "the slot {name} has lost its WAL, as when max_slot_wal_keep_size is passed"
        )));
    }
    let confirmed = get::<Option<PgLsn>>(&slot, 0)?.map(u64::from).filter(|own| *own <= position);
    let confirmed = confirmed.ok_or_else(|| {
        lost(format!(
            "the slot {name} is past the position {}, so it was advanced or made anew",
            show(position)
        ))
    })?;
    if get(&slot, 2)? {
        let [] =
            walsender.run(&format!("ALTER_REPLICATION_SLOT \"{name}\" (FAILOVER true)")).await?;
    }
    Ok(confirmed)
}

/// How much WAL the slot retains, if the slot exists.
pub async fn kept_bytes(session: &mut Session, site: &Site) -> Result<Option<u64>> {
    let query = "SELECT (SELECT (pg_current_wal_lsn() - restart_lsn)::int8 FROM pg_replication_slots WHERE slot_name::text = $1)";
    let bytes: Option<i64> = session.value(query, &[&site.name]).await?;
    Ok(bytes.map(|bytes| bytes.max(0) as u64))
}

/// Names what this source had made before its cluster was restored. That is never removed here, as the
/// old cluster may still need it.
pub async fn strays(session: &mut Session, site: &Site) -> Result<Vec<Problem>> {
    let note = |row| {
        let (name, fix) = (get::<&str>(row, 0)?, get::<&str>(row, 1)?);
        let cause = format!(
            "PostgreSQL has the slot or the publication {name} of another cluster, such as the one that \
             this was restored from, and a slot keeps WAL"
        );
        Ok(problem(cause, format!("unless that cluster still runs: {fix}")))
    };
    session.rows(STRAYS, &[&site.name]).await?.iter().map(note).collect()
}

/// Removes the slot and our publications. Returns what else stays behind.
pub async fn remove(context: &JobContext) -> Result<String> {
    let name = own_name(context);
    let drop = format!("DROP PUBLICATION IF EXISTS {name}, {name}_inserts");
    let remove = async {
        let site = Site::find(context).await?;
        let mut session = Session::connect(&site, "").await?;
        drop_slot(&mut session, &name).await?;
        session.execute(&format!("SET lock_timeout = '10s'; {drop}")).await?;
        strays(&mut session, &site).await
    };
    let strays = remove.await.map_err(|mut error| {
        error.message = format!(
            "the slot and the publications {name} may remain, and keep WAL until you run SELECT \
             pg_drop_replication_slot('{name}') and {drop}. {error}"
        );
        error
    })?;
    Ok(join(strays, ". ", |stray| format!("{}; {}", stray.cause, stray.fix)))
}
