//! The sink of SQL databases. It keeps one table there for each of ours, writes only the rows and the
//! columns that are ours, and checks each write by its count of rows.
//!
//! `mapping` fits our rows to a table as the target has it. `pending` and `batch` turn the stream into
//! few, large writes, `reconcile` and `repair` write the differences from a snapshot, `write` checks each
//! write, and `ddl` alters tables. All that is particular to one database is behind [`Target`].

mod batch;
mod children;
mod ddl;
pub mod dialect;
mod exchange;
mod findings;
mod mapping;
mod moves;
mod pending;
mod reconcile;
mod repair;
mod spool;
pub mod target;
pub mod value;
mod write;

use std::path::PathBuf;

use async_trait::async_trait;
use sillage_connector::{JobContext, Pulse, problem};
use sillage_proto::{
    Reason, Result,
    v1::{Change, Row},
};
use tokio::sync::mpsc;

use self::{
    mapping::{Mapping, Mappings, UNFIT_KEY, describe},
    pending::Pending,
    target::{Alter, Layout, Op, Target},
};
use crate::{
    sink::{
        Examination, Form, Inspection, Reconciled, Sink, SinkInfo, StateRow, ddl_error, reopen,
    },
    stored::{Step, SyncedTable, TableRef},
};

/// The [`Sink`] of any SQL database.
pub struct TableSink {
    target: Box<dyn Target>,
    info: SinkInfo,
    temp: PathBuf,
    pulse: Pulse,
    synced: Vec<SyncedTable>,
    tables: Mappings,
    pending: Pending,
    /// The tables that cannot have the index that they lack.
    unindexed: Vec<TableRef>,
}

impl TableSink {
    /// Makes a sink of a connection.
    pub fn boxed(context: &JobContext, target: impl Target + 'static) -> Box<dyn Sink> {
        let own = target.info();
        let info = SinkInfo {
            atomic_ddl: own.dialect.atomic_ddl,
            commits_tables_apart: false,
            takes_encoded: false,
            refuses_name: own.dialect.refuses_name,
            identity: own.identity.clone(),
            default_schema: own.default_schema.clone(),
            problems: own.problems.clone(),
        };
        let (temp, pulse) = (context.temp.clone(), context.pulse.clone());
        let (target, (synced, tables, pending, unindexed)) = (Box::new(target), Default::default());
        Box::new(TableSink { target, info, temp, pulse, synced, tables, pending, unindexed })
    }

    /// Maps a table anew. The inner error is the table's own.
    async fn map(&mut self, index: usize) -> Result<Result<Inspection>> {
        let mapped = Mapping::new(&mut *self.target, &self.synced, index, &self.pulse).await;
        self.pulse.beat();
        let (mapping, inspection) = match mapped {
            Ok((mapping, inspection)) => (Ok(mapping), Ok(inspection)),
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) => (Err(error.clone()), Err(error)),
        };
        self.tables.all[index] = mapping;
        Ok(inspection)
    }

    /// Gives a table with no key the index that finds its rows, and returns whether it has. Without that it
    /// is only slower. An index is made faster after a fill than during one.
    async fn index_rows(&mut self, index: usize) -> Result<bool> {
        let (Ok(table), due) = (&self.tables.all[index], &self.synced[index].due) else {
            return Ok(false);
        };
        let name = &table.layout.name;
        if !table.lacks_index
            || self.unindexed.contains(name)
            || due.as_ref().is_some_and(|due| due.fill.is_some())
            || (due.is_some() && !self.target.has_rows(name).await?)
        {
            return Ok(false);
        }
        match self.target.alter(name, Alter::IndexRows(&table.layout)).await {
            Err(error) if !error.is_retryable() => {
                tracing::warn!(table = table.listed, "its rows get no index: {error}");
                self.unindexed.push(name.clone());
                Ok(false)
            }
            indexed => indexed.map(|()| true),
        }
    }

    /// Fails if a table has changed in a way that the transaction has [relied](Mapping::rely) on. Its locks
    /// keep that from happening between this and the commit.
    async fn check_reliance(&mut self) -> Result<()> {
        let traits = |table: &Mapping| {
            (table.keeps_rows, table.is_ordered, table.can_exchange, table.followers.len())
        };
        let relied = self.tables.usable().filter(|table| table.take_reliance());
        for (index, before) in Vec::from_iter(relied.map(|table| (table.index, traits(table)))) {
            if self.map(index).await?.is_err() || traits(self.tables.get(index)?) != before {
                return Err(reopen("a table has just been altered in the target"));
            }
        }
        Ok(())
    }

    /// Gives up the transaction to lengthen a key, if `result` says that one is too short for a value.
    async fn or_lengthen<T>(&mut self, result: Result<T>) -> Result<T> {
        let Err(error) = result else { return result };
        let index =
            error.fact::<usize>(UNFIT_KEY).filter(|_| self.target.info().dialect.shortens_keys);
        let Some(table) = index.map(|index| &self.synced[index]) else { return Err(error) };
        match self.target.alter(&table.target, Alter::LengthenKey(&ddl::key_columns(table))).await {
            Ok(()) => Err(reopen("a key has been lengthened")),
            Err(other) if other.reason == Reason::Unsupported => Err(error),
            Err(other) => Err(other),
        }
    }

    async fn flush(&mut self) -> Result<()> {
        let flushed = self.pending.flush(&mut *self.target, &self.tables).await;
        self.or_lengthen(flushed).await
    }
}

#[async_trait]
impl Sink for TableSink {
    fn info(&self) -> &SinkInfo {
        &self.info
    }

    async fn stored(&mut self) -> Result<Option<StateRow>> {
        self.target.stored().await
    }

    async fn claim(&mut self, lease: &str) -> Result<()> {
        self.target.claim(lease).await
    }

    async fn forget(&mut self) -> Result<()> {
        self.target.forget().await
    }

    async fn release(&mut self, table: &SyncedTable) -> Result<()> {
        if table.key.is_empty() && self.target.describe(&table.target).await?.is_some() {
            self.target.alter(&table.target, Alter::UnindexRows).await?;
        }
        Ok(())
    }

    async fn blocker(&mut self) -> Result<Option<String>> {
        self.target.blocker().await
    }

    async fn examine(&mut self, table: &SyncedTable, all: &[SyncedTable]) -> Result<Examination> {
        let name = &table.target;
        let (problems, of_rights) = self.target.review_rights(name).await?;
        let Some(def) = self.target.describe(name).await? else {
            let columns = Vec::from_iter(table.columns.iter().map(|own| own.column()));
            let (more, warnings) = self.target.rehearse(name, &columns).await?;
            let problems = [problems, more].concat();
            return Ok(Examination { problems, warnings, ..Examination::default() });
        };
        let (more, warnings) = findings::findings(table, &def);
        let (problems, mut warnings) = ([problems, more].concat(), [of_rights, warnings].concat());
        let children = def.unguarded_children.iter().map(|child| &child.table);
        for child in children.filter(|&child| all.iter().all(|own| own.target != *child)) {
            let cause = format!("the foreign key from {child} to {name} will not act on a delete");
            warnings.push(problem(cause, "sync that table too, or clear out its orphans yourself"));
        }
        let grant = self.target.info().dialect.foreign_key_grant;
        if let Some(grant) = grant.filter(|_| !def.references.is_empty()) {
            let cause = format!(
                "the foreign keys of {name} make its changes go one after another, which is slow"
            );
            warnings.push(problem(cause, format!("{grant} to the user")));
        }
        let stored = def.columns.iter().filter(|own| !own.is_generated).count();
        Ok(Examination {
            columns: def.columns.iter().map(|own| own.name.clone()).collect(),
            has_rows: problems.is_empty() && self.target.has_rows(name).await?,
            has_own_data: stored > table.columns.len()
                || def.is_referenced
                || !def.unguarded_children.is_empty(),
            problems,
            warnings,
        })
    }

    async fn relatives(&mut self, tables: &[TableRef]) -> Result<Vec<String>> {
        self.target.relatives(tables).await
    }

    async fn create(&mut self, table: &SyncedTable) -> Result<()> {
        let columns = Vec::from_iter(table.columns.iter().map(|own| own.column()));
        self.target.create(&table.target, &columns, &table.key_names()).await
    }

    fn open(&mut self, tables: &[SyncedTable]) {
        let same = self.synced.iter().zip(tables).take_while(|(old, new)| old.id == new.id);
        self.tables.all.truncate(same.count());
        self.tables.all.resize_with(tables.len(), || Err(reopen("a table has not been inspected")));
        self.synced = tables.into();
    }

    async fn inspect(&mut self, index: usize) -> Result<Result<Inspection>> {
        let found = self.map(index).await?;
        if !self.index_rows(index).await? {
            return Ok(found);
        }
        let was = found.ok().map(|found| found.fingerprint);
        Ok(self.map(index).await?.map(|now| Inspection { was, ..now }))
    }

    async fn fingerprint(&mut self, index: usize) -> Result<Vec<u32>> {
        Ok(self.map(index).await?.map(|found| found.fingerprint).unwrap_or_default())
    }

    async fn begin(&mut self) -> Result<()> {
        self.target.begin().await
    }

    async fn write(&mut self, changes: Vec<(usize, Change)>) -> Result<()> {
        let pushed = self.pending.push(&mut *self.target, &self.tables, &self.temp, changes).await;
        self.or_lengthen(pushed).await
    }

    async fn alter(&mut self, index: usize, after: &SyncedTable, step: &Step) -> Result<()> {
        self.flush().await?;
        self.check_reliance().await?;
        let names = Vec::from_iter(self.synced.iter().map(|own| own.target.clone()));
        ddl::alter(&mut *self.target, after, step, &names).await.map_err(|error| {
            if error.reason == Reason::Unsupported && matches!(step, Step::DropKey(_)) {
                return error;
            }
            let what = format!("{} cannot be altered as {} was", after.target, after.listed);
            ddl_error(error, &what, "make the change there by hand, and resume the sync")
        })?;
        self.synced[index] = after.clone();
        self.map(index).await.map(drop)
    }

    async fn drop_table(&mut self, table: &TableRef) -> Result<()> {
        self.target.alter(table, Alter::DropTable).await
    }

    async fn commit(&mut self, position: &str, state: Option<&str>) -> Result<()> {
        self.flush().await?;
        self.check_reliance().await?;
        self.target.commit(position, state).await
    }

    async fn fillable(&mut self, tables: &[(usize, bool)]) -> Result<Vec<usize>> {
        let (mut left, mut order) = (Vec::new(), Vec::new());
        for &(index, has_begun) in tables {
            let table = self.tables.get(index)?;
            if has_begun || !self.target.has_rows(&table.layout.name).await? {
                left.push(table);
            }
        }
        loop {
            let is_ready = |table: &mut &Mapping| {
                let is_due = |parent| tables.iter().any(|own| own.0 == parent);
                self.tables.parents(table).all(|parent| order.contains(&parent) || !is_due(parent))
            };
            let ready = Vec::from_iter(left.extract_if(.., is_ready).map(|table| table.index));
            if ready.is_empty() {
                return Ok(order);
            }
            order.extend(ready);
        }
    }

    async fn fill(&mut self, index: usize, rows: Vec<Row>) -> Result<()> {
        let table = self.tables.get(index)?;
        let filled = async {
            write::repair(&mut *self.target, table, Op::Insert, &table.fit_all(rows)?).await
        };
        let filled = filled.await;
        self.or_lengthen(filled).await
    }

    async fn reconcile(&mut self, tables: Vec<Reconciled>) -> Result<()> {
        let own = (&*self.temp, &self.pulse);
        let written = reconcile::reconcile(&mut *self.target, &self.tables, own, tables).await;
        self.or_lengthen(written).await
    }

    fn bound_to(&self, index: usize) -> Vec<usize> {
        let links = self
            .tables
            .usable()
            .flat_map(|own| self.tables.parents(own).map(|parent| [own.index, parent]));
        let (mut links, mut found) = (Vec::from_iter(links), vec![index]);
        while let Some(at) =
            links.iter().position(|link| link.iter().any(|own| found.contains(own)))
        {
            found.extend(links.swap_remove(at));
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    fn forms(&self, index: usize) -> Vec<Form> {
        self.tables.get(index).map(|own| own.forms.clone()).unwrap_or_default()
    }

    async fn read(
        &mut self,
        table: &TableRef,
        columns: &[String],
        rows: mpsc::Sender<Vec<Row>>,
    ) -> Result<()> {
        self.flush().await?;
        let def = describe(&mut *self.target, table).await?;
        let columns = columns.iter().filter_map(|name| def.column(name).cloned()).collect();
        self.target.read(&Layout::new(table.clone(), columns, Vec::new()), rows).await
    }
}
