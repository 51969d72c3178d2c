//! What a run does before it follows changes: it deals with dropped tables, enables capture, claims
//! the target, and loads the tables that are new or are to be copied again.

use sillage_client::Transaction;
use sillage_connector::{fatal, retry};
use sillage_proto::{
    Result, name,
    v1::{EnableCapture, JobState, Table, operation::Kind},
};

use crate::{
    drain, dropped, follow, load, plan,
    session::{SNAPSHOT_KEEP, Session},
};

/// Brings a new session to where it can follow. `recopies` is the count of requested recopies.
/// `reloads` has every table loaded again, as a recopy does, but with no person's consent.
pub async fn start(session: &mut Session<'_>, recopies: u64, reloads: bool) -> Result<()> {
    let is_recopy = recopies > session.state.recopies;
    session.state.recopies = session.state.recopies.max(recopies);
    let ours = session.client().list_tables().await?;
    let Err(error) = prepare(session, &ours, is_recopy, reloads || is_recopy).await else {
        return Ok(());
    };
    // A table that has just been dropped can be the cause, and the next run knows of that.
    let now = session.client().list_tables().await?;
    let is_gone = |old: &Table| now.iter().all(|table| table.id != old.id);
    Err(if ours.iter().any(is_gone) { retry(error.message) } else { error })
}

async fn prepare(
    session: &mut Session<'_>,
    ours: &[Table],
    is_recopy: bool,
    reloads: bool,
) -> Result<()> {
    if !reloads {
        drain::drain(session, ours).await?;
    }
    let gone = dropped::remove_from_state(session, ours, is_recopy, reloads)?;
    let (state, mut wanted) = (&session.state, Vec::new());
    for rules in session.sync.tables.iter().filter(|own| !state.dropped.contains(&own.table)) {
        match state.synced(&rules.table) {
            Some(synced) if reloads => {
                wanted.extend(ours.iter().find(|own| own.id == synced.id).map(|own| (rules, own)))
            }
            Some(_) => {}
            None => wanted.push((rules, plan::find(ours, &rules.table)?)),
        }
    }
    if wanted.is_empty() && state.tables.is_empty() {
        // With no instance there is no consumer, and so no lease to write under.
        return Err(fatal("all tables of the sync were dropped; drop the sync, too"));
    }
    enable_capture(session, wanted.iter().map(|(_, table)| *table).collect()).await?;
    let is_following = !reloads && !session.state.tables.is_empty();
    if is_following {
        session.attach(&session.state.tables.clone(), session.position).await?;
        dropped::commit_removal(session, &gone).await?;
        session.map_tables().await?;
    }
    if wanted.is_empty() {
        return Ok(());
    }
    session.status.send_modify(|status| status.set_state(JobState::Copying));
    let names = Vec::from_iter(wanted.iter().map(|(_, table)| table.full_name().to_string()));
    let snapshot = session.client().create_snapshot_for(names, SNAPSHOT_KEEP).await?;
    let rules = Vec::from_iter(wanted.iter().map(|(rules, _)| *rules));
    let loaded = async {
        // Tables that are added join the others at the commit of their snapshot.
        if is_following {
            follow::catch_up(session, snapshot.lsn.parse()?).await?;
        }
        let gone = if is_following { &[][..] } else { &gone };
        load::load(session, &snapshot, &rules, gone, reloads).await
    };
    let loaded = loaded.await;
    loaded.and(session.client().release_snapshot(&snapshot.id).await)
}

/// Creates a capture instance for each of `tables` that has no usable instance.
async fn enable_capture(session: &Session<'_>, tables: Vec<&Table>) -> Result<()> {
    let (instances, mut enable) = (session.client().list_instances().await?, Transaction::new());
    let names = instances.iter().filter_map(|own| Some(own.schema.as_ref()?.instance.clone()));
    let mut taken = Vec::from_iter(names);
    for table in tables.into_iter().filter(|own| plan::instance_of(&instances, own).is_none()) {
        let mut instance = format!("{}_{}", table.schema, table.name);
        if instance.chars().count() > sillage_proto::limits::INSTANCE_NAME_CHARS
            || taken.iter().any(|other| name::matches(other, &instance))
        {
            instance = format!("sync_{}", table.id);
        }
        taken.push(instance.clone());
        let table = table.full_name().to_string();
        let one = EnableCapture { table, instance, if_not_exists: true, ..Default::default() };
        enable = enable.enable_database_capture().operation(Kind::EnableCapture(one));
    }
    if enable.is_empty() { Ok(()) } else { session.client().write(enable).await.map(drop) }
}
