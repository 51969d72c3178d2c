//! The two objects that a source creates in PostgreSQL: a publication of exactly its tables, and a
//! replication slot. The publication must be older than the slot, as decoding reads it from the
//! catalog as of each change.

use std::time::Duration;

use sillage_connector::{JobContext, retry};
use sillage_proto::Result;
use tokio_postgres::types::PgLsn;

use super::{
    catalog::{Catalog, CatalogEntry, Entries, STREAMS_GENERATED, own_name},
    error::needs_recopy,
    replication::SystemIdentity,
    stored::{SourceState, WalLsn, show},
};
use crate::connection::{Server, get};

/// Publishing waits for a table lock, and must not stall the sessions that queue behind it for
/// long.
const LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '10s'";
const RELEASE_TRIES: usize = 100;
const RELEASE_PAUSE: Duration = Duration::from_millis(100);

/// The current value for [`SourceState::publication`]. Empty if there is no publication.
pub async fn publication(catalog: &Catalog) -> Result<String> {
    let query = "SELECT coalesce((SELECT oid || ':' || xmin FROM pg_publication WHERE \
                 pubname::text = $1), '')";
    catalog.value(query, &[&catalog.own_name]).await
}

/// Makes the publication anew, with no tables.
pub async fn reset_publication(catalog: &Catalog) -> Result<()> {
    let name = &catalog.own_name;
    let has_generated = catalog.version >= STREAMS_GENERATED;
    let more = if has_generated { ", publish_generated_columns = stored" } else { "" };
    let create =
        format!("CREATE PUBLICATION {name} WITH (publish_via_partition_root = true{more})");
    catalog.execute(&format!("{LOCK_TIMEOUT}; DROP PUBLICATION IF EXISTS {name}; {create}")).await
}

/// Adds to the publication those of `entries` that it lacks.
pub async fn publish(catalog: &Catalog, entries: &Entries) -> Result<()> {
    let new = entries.values().filter(|entry| entry.membership == 0);
    let tables = Vec::from_iter(new.map(CatalogEntry::only)).join(", ");
    if tables.is_empty() {
        return Ok(());
    }
    let name = &catalog.own_name;
    catalog.execute(&format!("{LOCK_TIMEOUT}; ALTER PUBLICATION {name} ADD TABLE {tables}")).await
}

/// Terminates the backends that an earlier run has left on our slots, temporary slots included.
async fn release(catalog: &Catalog) -> Result<()> {
    let query = "
        SELECT count(pg_terminate_backend(active_pid)) FROM pg_replication_slots
        WHERE database = current_database() AND active
            AND (slot_name::text = $1 OR (temporary AND starts_with(slot_name::text, $1 || '_look_')))";
    for _ in 0..RELEASE_TRIES {
        if catalog.value::<i64>(query, &[&catalog.own_name]).await? == 0 {
            return Ok(());
        }
        tokio::time::sleep(RELEASE_PAUSE).await;
    }
    let name = &catalog.own_name;
    Err(retry(format!(
        "another process keeps using the slot {name}; find it in pg_replication_slots"
    )))
}

pub async fn drop_slot(catalog: &Catalog) -> Result<()> {
    release(catalog).await?;
    let query = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE \
                 slot_name::text = $1";
    catalog.rows(query, &[&catalog.own_name]).await.map(drop)
}

/// How much WAL the slot retains, if the slot exists.
pub async fn kept_bytes(context: &JobContext) -> Result<Option<u64>> {
    let catalog = Catalog::connect(&Server::new(&context.address)?, context).await?;
    let query = "SELECT (SELECT (pg_current_wal_lsn() - restart_lsn)::int8 FROM \
                 pg_replication_slots WHERE slot_name::text = $1)";
    let bytes: Option<i64> = catalog.value(query, &[&catalog.own_name]).await?;
    Ok(bytes.map(|bytes| bytes.max(0) as u64))
}

pub async fn remove(context: &JobContext) -> Result<()> {
    let name = own_name(context);
    let remove = async {
        let catalog = Catalog::connect(&Server::new(&context.address)?, context).await?;
        drop_slot(&catalog).await?;
        catalog.execute(&format!("{LOCK_TIMEOUT}; DROP PUBLICATION IF EXISTS {name}")).await
    };
    remove.await.map_err(|mut error| {
        error.message = format!(
            "the slot and the publication {name} may remain, and keep WAL until you run SELECT \
             pg_drop_replication_slot('{name}') and DROP PUBLICATION {name}. {error}"
        );
        error
    })
}

/// Checks that the slot can still stream every commit from `position` on, and frees it for this
/// run. Returns the slot's confirmed LSN.
pub async fn claim(
    catalog: &Catalog,
    system: &SystemIdentity,
    state: &SourceState,
    position: WalLsn,
) -> Result<WalLsn> {
    let (name, ours) = (&catalog.own_name, show(position));
    if system.id != state.system {
        let cause = "the URL leads to another PostgreSQL cluster than the one that was copied";
        return Err(needs_recopy(cause));
    }
    if system.timeline != state.timeline {
        return Err(needs_recopy(format!(
            "PostgreSQL has gone from timeline {} to {}, as after a failover or a restore",
            state.timeline, system.timeline
        )));
    }
    if system.end < position {
        let end = show(system.end);
        return Err(needs_recopy(format!(
            "PostgreSQL's WAL ends at {end}, before the position {ours}, as after a restore"
        )));
    }
    release(catalog).await?;
    let query = "
        SELECT confirmed_flush_lsn, wal_status IS NOT DISTINCT FROM 'lost' OR restart_lsn IS NULL
        FROM pg_replication_slots WHERE slot_name::text = $1 AND database = current_database()";
    let Some(slot) = catalog.rows(query, &[name]).await?.pop() else {
        let cause = format!("the slot {name} is gone, and with it the changes after {ours}");
        return Err(needs_recopy(cause));
    };
    if get(&slot, 1)? {
        return Err(needs_recopy(format!(
            "the slot {name} has lost its WAL, as when max_slot_wal_keep_size is passed"
        )));
    }
    match get::<Option<PgLsn>>(&slot, 0)?.map(WalLsn::from) {
        Some(confirmed) if confirmed <= position => Ok(confirmed),
        _ => Err(needs_recopy(format!(
            "the slot {name} is past the position {ours}, so it was advanced or made anew, \
             or this cluster was restored"
        ))),
    }
}
