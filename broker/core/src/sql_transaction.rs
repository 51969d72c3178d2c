//! A SQL transaction that runs on a snapshot, on the node of its session.
//!
//! A short statement that commits by itself runs on the leader, as a gRPC write does. All other SQL
//! runs in a [`Transaction`]: the same evaluation code works over a snapshot, keeps the writes in a
//! draft, and records every read. At commit the leader takes the effects only if all that was read
//! is unchanged, so the result is as if the transaction had run at that moment. Transactions are
//! therefore serializable, and a slow one holds nobody up.

use std::{cell::RefCell, sync::Arc};

use sillage_log::{Mark, time::Micros};
use sillage_memory::{Lease, Memory};
use sillage_proto::{Lsn, v1::Operation};
use sillage_sql::{Binder, Host, Variables, plan::WritePlan, syntax::Write};
use sillage_storage::fault::Result;

use crate::{
    Counter, Now, Prepared, Reserve, Written,
    evaluate::{
        Draft, Driver, Locks, ReadSet, Savepoint, SqlHost, Surroundings, Txn, operations, rows,
    },
    request::sql::Basis,
    state::{
        Catalog, Login, Rights, View,
        cells::{Batch, Cells},
        keys::Stored,
    },
};

/// The size of each part that goes to the leader.
const PART_BYTES: usize = 1 << 20;

/// A SQL transaction that has not gone to the leader yet.
pub struct Transaction {
    snapshot: Snapshot,
    draft: Draft,
    database: String,
    rights: Rights,
    time: Micros,
}

struct Snapshot {
    view: Arc<View>,
    /// `None` if it will never commit.
    reads: Option<RefCell<ReadSet>>,
}

impl Snapshot {
    fn note(&self, from: &[u8], to: &[u8], count: usize) {
        self.reads.iter().for_each(|reads| reads.borrow_mut().note(from, to, count));
    }
}

impl Cells for Snapshot {
    fn cell(&self, key: &[u8]) -> sillage_storage::Result<Option<Stored>> {
        self.view.store.cell(key).inspect(|found| self.note(key, &[], found.iter().count()))
    }

    fn batch(&self, from: &[u8], to: &[u8], most: usize) -> sillage_storage::Result<Batch<Stored>> {
        let batch = self.view.store.batch(from, to, most)?;
        self.note(from, batch.rest.as_deref().unwrap_or(to), batch.cells.len());
        Ok(batch)
    }
}

impl Transaction {
    /// Begins in `database`. One that `may_write` keeps a record of what it reads.
    pub fn begin(
        view: Arc<View>,
        database: &str,
        login: Login,
        now: Now,
        may_write: bool,
        memory: &Memory,
    ) -> Result<Transaction> {
        let rights = view.catalog.principals.rights(login)?;
        let mut draft = Draft::new(view.catalog.clone(), PART_BYTES, memory);
        draft.locks = Some(Locks::default());
        let time = now.after(view.time);
        let snapshot = Snapshot { view, reads: may_write.then(RefCell::default) };
        Ok(Transaction { snapshot, draft, database: database.to_owned(), rights, time })
    }

    /// The catalog, with its own changes.
    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.draft.catalog
    }

    /// The state that it began on.
    pub fn view(&self) -> &Arc<View> {
        &self.snapshot.view
    }

    /// What its user may do.
    pub fn rights(&self) -> &Rights {
        &self.rights
    }

    /// Whether it has written a table that is captured.
    pub fn has_changes(&self) -> bool {
        self.catalog().database(&self.database).is_ok_and(|database| {
            database.instances().any(|instance| self.draft.tables.contains(&instance.table))
        })
    }

    fn evaluate<T>(
        &mut self,
        driver: &dyn Driver,
        run: impl FnOnce(&mut Txn<'_>) -> Result<T>,
    ) -> Result<T> {
        let reads = self.snapshot.reads.as_ref().map_or(0, |reads| reads.borrow().bytes());
        self.draft.make_room(reads)?;
        run(&mut Txn {
            head: &self.snapshot,
            draft: &mut self.draft,
            others: &[],
            last_id: &mut 0,
            database: &self.database,
            lsn: Lsn::MAX,
            time: self.time,
            leader: None,
            rights: self.rights.clone(),
            driver,
            firing: Vec::new(),
        })
    }

    /// Notes the state to which [`Transaction::restore`] goes back. The caller keeps `more_bytes` with it.
    pub fn save(&mut self, more_bytes: usize) -> Result<Savepoint> {
        let saved = self.draft.save(more_bytes);
        Ok(self.draft.make_room(0).map(|()| saved)?)
    }

    /// Undoes all that was written since `saved`, which must be its own and not undone itself.
    pub fn restore(&mut self, saved: &Savepoint) {
        self.draft.restore(saved);
    }

    /// Runs `read` on the tables as the transaction sees them.
    pub fn read<T>(
        &mut self,
        driver: &dyn Driver,
        variables: &Variables,
        read: impl FnOnce(&dyn Host) -> Result<T>,
    ) -> Result<T> {
        self.evaluate(driver, |txn| read(&SqlHost::new(txn, Surroundings::of(variables))))
    }

    /// Binds a write as a statement that is only described, and gives the types of its parameters.
    pub fn describe(
        &mut self,
        driver: &dyn Driver,
        variables: &Variables,
        write: &Write,
        parameters: &mut Vec<sillage_proto::v1::TypeKind>,
    ) -> Result<WritePlan> {
        self.evaluate(driver, |txn| {
            let host = SqlHost::new(txn, Surroundings::of(variables));
            let mut binder = Binder::describing(&host, parameters.clone());
            let (_, plan) = rows::sql::bind_write(txn, &mut binder, write, true)?;
            *parameters = binder.into_parameters();
            Ok(plan)
        })
    }

    /// Runs an INSERT, UPDATE or DELETE. After an error, the transaction must be dropped or restored.
    pub fn write(
        &mut self,
        driver: &dyn Driver,
        variables: &Variables,
        write: &Write,
        overriding: bool,
    ) -> Result<Written> {
        let mut written = self.evaluate(driver, |txn| {
            rows::triggers::write(txn, write, Surroundings::of(variables), overriding)
        })?;
        written.notices = std::mem::take(&mut self.draft.notices);
        Ok(written)
    }

    /// Runs operations. After an error, the transaction must be dropped or restored.
    pub fn operations(&mut self, driver: &dyn Driver, operations: Vec<Operation>) -> Result<()> {
        self.evaluate(driver, |txn| operations::run(txn, operations))
    }

    /// Gives the parts to send to the leader, which are none if it has changed nothing, and the
    /// lease on their memory. `keeps_id` says that the caller tries again under the same request id after a conflict.
    pub fn prepare(
        mut self,
        driver: &dyn Driver,
        keeps_id: bool,
    ) -> Result<(Vec<Prepared>, Lease)> {
        self.evaluate(driver, rows::filters::apply)?;
        let (draft, view) = (&mut self.draft, &self.snapshot.view);
        // The leader needs memory for the commit too, so all but the effects is given back first.
        draft.writes.clear();
        draft.lease.resize(draft.request_bytes.min(draft.lease.bytes()))?;
        let chunks = draft.take_chunks().into_iter();
        let mut parts: Vec<_> =
            chunks.map(|chunk| Prepared { basis: None, effects: chunk.into_effects() }).collect();
        let Some(first) = parts.first_mut() else { return Ok((parts, self.draft.lease)) };
        let reads = self.snapshot.reads.expect("only one that may write has effects").into_inner();
        let (reads, whole) = reads.into_parts();
        let (shared, exclusive) = draft.locks.take().unwrap_or_default().into_claims();
        let counter = Counter::Identity.into();
        first.basis = Some(Basis {
            snapshot: Mark::end_of(view.lsn),
            database: view.catalog.database(&self.database)?.id,
            rights: self.rights.mark(),
            shared,
            exclusive,
            reads,
            whole,
            changes_catalog: !draft.catalog_changes.is_empty(),
            passed: draft
                .passed
                .iter()
                .map(|(&table, &past)| Reserve { counter, table, count: 0, past: Some(past) })
                .collect(),
            keeps_id,
        });
        Ok((parts, self.draft.lease))
    }
}
