//! The start of a run: it reads the checkpoint, and goes on with the stream or starts a new one.

use std::sync::Arc;

use sillage_connector::{Checkpoint, JobContext, RunContext};
use sillage_proto::{
    Result, Timestamp, cause_of,
    name::{fold, shell_word},
    v1::{DropTable, Gap, operation::Kind},
};

use super::{
    store::{Store, now},
    table::Table,
};
use crate::{
    plan::{selection::settings_of, window::Unproven},
    stored::{self, KEPT, Position, Record, SourceState, VERSION},
    upstream::{LOST, MOVED, Opened, Stream, Upstream},
    writer::Writer,
};

/// That an earlier attempt of the run has lost the stream.
pub struct Loss {
    pub cause: String,
    /// An offset before which nothing was missed, and about its time.
    pub since: (u64, Option<Timestamp>),
}

/// Reads the checkpoint, and upgrades that of an earlier release.
pub async fn load(
    context: &JobContext,
    run: &RunContext,
    upstream: &dyn Upstream,
) -> Result<Store> {
    let Checkpoint { position, state, records, hidden, misfits } = run.mirror.progress().await?;
    let position = stored::decode_position(&position)?;
    let mut store = Store {
        writer: Writer::new(Arc::clone(&run.mirror), position.offset),
        position: Position { offset: position.offset, detail: position.detail },
        time: position.time,
        state: SourceState::default(),
        tables: Default::default(),
        pending: Default::default(),
    };
    let (kept, records): (Vec<_>, _) = records.into_iter().partition(|own| own.0 & KEPT != 0);
    upstream.recall(kept.into_iter().map(|(number, bytes)| (number & !KEPT, bytes)).collect())?;
    if position.version == VERSION {
        store.state = stored::decode(&state)?;
        for (number, record) in records {
            store.tables.insert(number, Table::new(stored::decode::<Record>(&record)?));
        }
    } else if position.version > 0 {
        let old = upstream.upgrade(state).await?;
        let settings = Some(settings_of(&context.job)?.clone()).filter(|_| !old.state.is_empty());
        let (upstream, recopies) = (old.state, old.recopies);
        store.state =
            SourceState { upstream, recopies, settings, may_mean_all: true, ..Default::default() };
        store.tables.extend((0..).zip(old.records.into_iter().map(Table::new)));
        store.pending.records.extend(store.tables.keys());
        store.pending.has_state = true;
        for table in hidden {
            if store.find(|own| own.record.mirror == table).is_none() {
                store.writer.batch.push(Kind::DropTable(DropTable { table, if_exists: true }));
            }
        }
    }
    for mirror in misfits {
        if let Some(number) =
            store.find(|own| own.record.mirror == mirror && own.record.heal.is_none())
        {
            store.edit(number).heal(super::MISFIT);
        }
    }
    // Only the run that can still commit may touch the upstream's stream.
    store.commit(None).await?;
    store.writer.settle().await.map(|()| store)
}

/// Opens the stream, and starts the recopies that have been asked for.
pub async fn open(
    store: &mut Store,
    context: &JobContext,
    run: &RunContext,
    upstream: &dyn Upstream,
    loss: Option<Loss>,
) -> Result<(Box<dyn Stream>, Unproven)> {
    let is_recopy = run.recopies > store.state.recopies;
    let (mut since, is_first) =
        ((store.position.offset, store.time), store.state.upstream.is_empty());
    if let Some(loss) = loss {
        (store.state.lost, since) = (loss.cause, loss.since);
    }
    let mut resumed = None;
    if !is_first {
        run.status.send_modify(|status| status.position = upstream.show(store.position.offset));
        match upstream.resume(&store.position, &store.state.upstream).await {
            Ok(opened) => resumed = Some(opened).filter(|_| store.state.lost.is_empty()),
            Err(mut error) if error.facts.contains_key(MOVED) && !is_recopy => {
                error.message += &format!(
                    "; mend the URL or, to make the mirrors equal to that database, run `sillage \
                     source recopy {}`",
                    shell_word(&context.job.name)
                );
                return Err(error);
            }
            Err(error) if error.facts.contains_key(MOVED) => {
                store.tables.values_mut().for_each(|table| table.record.id = 0);
                store.pending.records.extend(store.tables.keys());
                store.state.lost = error.message;
            }
            Err(error) if error.facts.contains_key(LOST) => store.state.lost = error.message,
            Err(error) => return Err(error),
        }
    }
    let Opened { stream, position, unproven: replayed, state } = match resumed {
        Some(opened) => opened,
        None => {
            // A new stream could pass for the old one, were the run to end before its first commit.
            store.pending.has_state = true;
            store.commit(None).await?;
            store.writer.settle().await?;
            upstream.start().await?
        }
    };
    let cause = std::mem::take(&mut store.state.lost);
    for number in Vec::from_iter(store.tables.keys().copied()) {
        if !cause.is_empty() {
            let table = store.edit(number);
            table.heal_anew(cause_of(&cause));
            (table.record.coverage, table.record.awaited) = Default::default();
            let gap = Gap {
                cause: cause_of(&cause).into(),
                from_position: upstream.show(since.0),
                to_position: upstream.show(position.offset),
                from_time: since.1,
                to_time: now(),
            };
            store.miss(number, gap);
        }
        let record = &store.tables[&number].record;
        let asked = run.table_recopies.get(&fold(&record.mirror)).copied().unwrap_or_default();
        if is_recopy || asked > record.recopies {
            let table = store.edit(number);
            table.heal_anew("a recopy was asked for");
            table.record.heal.iter_mut().for_each(|heal| heal.is_requested = true);
            table.record.recopies = asked;
        }
    }
    if !cause.is_empty() {
        tracing::warn!(job = context.job.name, "the source has a gap, and heals: {cause}");
    }
    (store.position, store.state.upstream, store.state.recopies) = (position, state, run.recopies);
    store.pending.has_state = true;
    let mut unproven = Unproven::default();
    replayed.into_iter().for_each(|(txid, offset)| unproven.add(txid, offset));
    store.resync(upstream.show(store.position.offset)).await.map(|()| (stream, unproven))
}
