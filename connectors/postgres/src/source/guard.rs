//! Keeps watch on a source's database, whether or not the source runs: it publishes new tables, stops
//! publishing the updates of a table as soon as PostgreSQL would refuse them, and measures the slot.

use std::{convert::Infallible, time::Duration};

use sillage_connector::Attendance;
use sillage_proto::Result;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    publication,
    session::{Session, Site},
    slot,
};
use crate::connection::get;

/// The least pause between two looks, and that pause in looks' durations.
const PACE: (Duration, u32) = (Duration::from_millis(100), 50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How often the slot is measured, and the publications are looked at although nothing seems new.
const ROUND: Duration = Duration::from_secs(10);

/// Whatever makes a table unfit to publish adds, removes or updates a row of `pg_class`. That is read
/// only if a transaction has ended since the last look.
const LOOK: &str = "
SELECT pg_current_snapshot()::text, CASE WHEN pg_current_snapshot()::text = $1 THEN $2 ELSE (
    SELECT concat(count(*), ':', sum(xmin::text::int8)) FROM (
        SELECT xmin FROM pg_class WHERE relpersistence <> 't' AND oid >= 16384
        UNION ALL SELECT xmin FROM pg_publication_rel) own) END";

pub async fn attend(site: Site, found: &watch::Sender<Attendance>) -> Result<Infallible> {
    let mut session = Session::connect(&site, "guard").await?;
    let (mut snapshot, mut catalog) = (String::new(), String::new());
    let (mut next_round, mut is_done) = (Instant::now(), true);
    loop {
        let began = Instant::now();
        let row = session.row(LOOK, &[&snapshot, &catalog]).await?;
        let (took, is_round) = (began.elapsed(), began >= next_round);
        snapshot = get(&row, 0)?;
        if std::mem::replace(&mut catalog, get(&row, 1)?) != catalog || is_round || !is_done {
            is_done = publication::mend(&mut session, &site, None, is_round).await?;
        }
        if is_round {
            let slot_bytes = slot::kept_bytes(&mut session, &site).await?;
            let notes = slot::strays(&mut session, &site).await?;
            next_round = Instant::now() + if slot_bytes.is_some() { ROUND } else { ROUND / 10 };
            found.send_replace(Attendance { slot_bytes, notes });
        }
        sleep(if is_done { (took * PACE.1).clamp(PACE.0, LONGEST_PAUSE) } else { LONGEST_PAUSE })
            .await;
    }
}
