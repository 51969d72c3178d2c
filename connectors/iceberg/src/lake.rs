//! A sync's tables in a lake, and its transaction over them.
//!
//! A commit goes to each table that has changed, and then to the ledger. A table is written only while its
//! mark is the one that the ledger has, and no other engine has changed its rows. If it is one commit ahead,
//! an earlier run has made that commit, and [recovery](Lake::recover) takes it in. Otherwise it is loaded.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sillage_connector::{JobContext, problem, problem_from};
use sillage_proto::{Result, cause_of, v1::job_report::Problem};
use sillage_sink::{
    Access, Bookmark, EncodedChange, Examination, Inspection, RowPage, StateRow, SyncedTable,
    TableRef, Trail, missing, reopen, unwritable,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    catalog::{Catalog, Folder, Rest},
    ledger::{Ledger, Mark},
    options::{Options, Place},
    table::{Guard, Layout, Scratch, Shared, Table, Tended, first_schema, purge, random_id},
    waiter::Waiter,
};

/// The most rows that wait in memory, in all tables.
const WAITING_BYTES: usize = 16 << 20;
/// How many tables are loaded from the catalog, or committed, at a time.
const AT_ONCE: usize = 6;

/// The pause after upkeep, in multiples of what that has taken beyond `FREE_UPKEEP`.
const UPKEEP_PAUSE: u32 = 8;
const FREE_UPKEEP: Duration = Duration::from_millis(100);

/// How a table relates to what the ledger has for it.
#[derive(PartialEq)]
enum Standing {
    InStep,
    /// Another engine has changed its rows since our commit.
    Changed,
    Ahead(Box<Bookmark>),
    /// Our last commit is not its last from a sync.
    Unknown,
}

pub struct Lake {
    shared: Arc<Shared>,
    pub ledger: Ledger,
    uid: String,
    is_log: bool,
    pub synced: Vec<SyncedTable>,
    tables: HashMap<TableRef, Table>,
    /// The ids of the tables that were due when the transaction began.
    were_due: HashSet<u64>,
    /// The tables that wait for upkeep, each with the LSN of its last commit.
    untended: HashMap<TableRef, String>,
    next_upkeep: Instant,
    /// Why a table's last upkeep has failed.
    notes: HashMap<TableRef, Problem>,
}

/// Does some waiting work for each item, on a few threads.
fn each<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let (helpers, items, done) = (
        items.len().min(AT_ONCE).saturating_sub(1),
        Mutex::new(items.into_iter()),
        Mutex::new(Vec::new()),
    );
    let drain = || {
        std::iter::from_fn(|| items.lock().next())
            .map(&work)
            .for_each(|result| done.lock().push(result))
    };
    std::thread::scope(|scope| {
        (0..helpers).for_each(|_| drop(scope.spawn(drain)));
        drain();
    });
    done.into_inner()
}

impl Lake {
    pub fn open(context: &JobContext, access: Access, waiter: Waiter) -> Result<Lake> {
        let options = Options::parse(&context.address)?;
        let catalog: Box<dyn Catalog> = match &options.place {
            Place::Folder(root) => Box::new(Folder::open(root, access, waiter.clone())?),
            Place::Catalog(url) => Box::new(Rest::open(url, context, &options, waiter.clone())?),
        };
        let shared =
            Arc::new(Shared { catalog, options, scratch: Scratch::new(context.temp.clone()) });
        let (ledger, uid) = (Ledger::new(context.store.clone(), waiter), context.uid.clone());
        let (is_log, (synced, tables, were_due, untended, notes)) =
            (sillage_sink::settings(context)?.log, Default::default());
        let mut lake = Lake {
            shared,
            ledger,
            uid,
            is_log,
            synced,
            tables,
            were_due,
            untended,
            next_upkeep: Instant::now(),
            notes,
        };
        if access == Access::Create {
            lake.recover()?;
        }
        Ok(lake)
    }

    pub fn identity(&self) -> String {
        self.shared.catalog.identity()
    }

    /// Takes the ledger over, and brings it up to the tables.
    fn recover(&mut self) -> Result<()> {
        let (mut row, mut bookmarks): (StateRow, _) = (self.ledger.claim()?, Vec::new());
        self.finish_drops()?;
        let catalog = &self.shared.catalog;
        for (loaded, synced) in each(row.tables()?, |synced| (catalog.load(&synced.target), synced))
        {
            let loaded = match loaded {
                Err(error) if error.is_retryable() => return Err(error),
                Ok(Some(loaded)) => loaded,
                // Its inspection says so.
                _ => continue,
            };
            let table = Table::new(synced.target.clone(), self.shared.clone(), loaded);
            if let Standing::Ahead(bookmark) = self.standing(synced.id, &table) {
                self.ledger.head.commits.extend(
                    Mark::of(&table.loaded.metadata).map(|mark| (synced.id, mark.snapshot)),
                );
                bookmarks.push(*bookmark);
            }
            self.tables.insert(synced.target, table);
        }
        if bookmarks.is_empty() {
            return Ok(());
        }
        row.recover(bookmarks)?;
        self.ledger.head.position = row.position;
        self.ledger.save(Some(row.state))
    }

    fn standing(&self, id: u64, table: &Table) -> Standing {
        let metadata = &table.loaded.metadata;
        match Mark::of(metadata).zip(self.ledger.head.commits.get(&id)) {
            Some((mark, &last))
                if mark.snapshot == last && (self.is_log || metadata.has_rows_of(last)) =>
            {
                Standing::InStep
            }
            Some((mark, &last)) if mark.snapshot == last => Standing::Changed,
            Some((mark, &last)) if mark.after == last && mark.sync == self.uid => {
                Standing::Ahead(mark.bookmark.into())
            }
            _ => Standing::Unknown,
        }
    }

    /// A table as the open transaction has it, or else as its catalog does.
    pub fn table(&mut self, name: &TableRef) -> Result<Option<&mut Table>> {
        if !self.tables.get(name).is_some_and(Table::is_open) {
            match (self.shared.catalog.load(name)?, self.tables.get_mut(name)) {
                (None, _) => drop(self.tables.remove(name)),
                (Some(loaded), Some(known)) => known.refresh(loaded),
                (Some(loaded), None) => {
                    drop(self.tables.insert(
                        name.clone(),
                        Table::new(name.clone(), self.shared.clone(), loaded),
                    ))
                }
            }
        }
        Ok(self.tables.get_mut(name))
    }

    pub fn examine(&mut self, synced: &SyncedTable) -> Result<Examination> {
        let found = self.table(&synced.target).and_then(|table| {
            let Some(table) = table else { return Ok(Examination::default()) };
            let columns = Vec::from_iter(table.schema.fields.iter().map(|own| own.name.clone()));
            let problems = Vec::from_iter(Layout::new(synced, &table.schema).err());
            let (has_own_data, has_rows) =
                (columns.len() > synced.columns.len(), table.has_rows()?);
            Ok(Examination { columns, has_rows, has_own_data, problems, warnings: Vec::new() })
        });
        found.or_else(|error| match error.is_retryable() {
            true => Err(error),
            false => Ok(Examination {
                problems: vec![problem_from(&error.message, "check the lake")],
                ..Default::default()
            }),
        })
    }

    pub fn create(&mut self, synced: &SyncedTable) -> Result<()> {
        match self.table(&synced.target)? {
            Some(_) => Ok(()),
            None => self
                .shared
                .catalog
                .create(&synced.target, first_schema(&self.shared.options, synced)),
        }
    }

    pub fn inspect(&mut self, index: usize) -> Result<Inspection> {
        let name = self.synced[index].target.clone();
        if !self.tables.get(&name).is_some_and(|own| self.shared.catalog.seems_current(&own.loaded))
        {
            self.table(&name)?;
        }
        let (synced, table) =
            (&self.synced[index], self.tables.get(&name).ok_or_else(|| missing(&name))?);
        let layout = Layout::new(synced, &table.schema).map_err(|own| unwritable(&own))?;
        let ours = layout.fields.iter().zip(&layout.sources).filter(|own| own.1.is_some());
        let part = |id: i32| {
            xxh3_64(format!("{} {id}", table.loaded.metadata.table_uuid).as_bytes()) as u32
        };
        // A column that the URL has made text has a new id, and the same values.
        let ours = ours.filter(|own| !self.shared.options.is_text(&name, &own.0.name));
        Ok(Inspection {
            fingerprint: ours.map(|own| own.0.id).chain([0]).map(part).collect(),
            was: None,
            is_altered: !self.is_in_step(synced, table)?,
            notes: self
                .notes
                .get(&name)
                .cloned()
                .into_iter()
                .chain(self.shared.options.unmet(synced))
                .collect(),
        })
    }

    fn is_in_step(&self, synced: &SyncedTable, table: &Table) -> Result<bool> {
        match self.standing(synced.id, table) {
            Standing::Ahead(_) => {
                Err(reopen("an earlier run has just committed; this one goes on from there"))
            }
            standing => Ok(standing == Standing::InStep),
        }
    }

    pub fn begin(&mut self) {
        self.were_due = self.synced.iter().filter(|own| own.is_due()).map(|own| own.id).collect();
    }

    /// A table in the open transaction. Only one that is being loaded, or `is_replaced`, may be out of step.
    pub fn join(&mut self, index: usize, is_replaced: bool) -> Result<(&mut Table, &SyncedTable)> {
        let name = self.synced[index].target.clone();
        let is_new = !self.table(&name)?.ok_or_else(|| missing(&name))?.is_open();
        let synced = &self.synced[index];
        if is_new
            && !(self.is_in_step(synced, &self.tables[&name])?
                || is_replaced
                || self.were_due.contains(&synced.id))
        {
            return Err(reopen(format!("{name} has just been changed in the lake")));
        }
        let table = self.tables.get_mut(&name).ok_or_else(|| missing(&name))?;
        if is_new {
            table.begin(synced)?;
        }
        Ok((table, synced))
    }

    pub fn write(&mut self, mut changes: Vec<EncodedChange>) -> Result<()> {
        changes.sort_by_key(|own| own.index);
        for own in changes.chunk_by(|a, b| a.index == b.index) {
            self.join(own[0].index, false).and_then(|(table, synced)| table.apply(synced, own))?;
        }
        self.limit_memory()
    }

    fn limit_memory(&mut self) -> Result<()> {
        while self.tables.values().map(Table::waiting_bytes).sum::<usize>() > WAITING_BYTES {
            self.tables
                .values_mut()
                .max_by_key(|own| own.waiting_bytes())
                .map_or(Ok(()), Table::flush)?;
        }
        Ok(())
    }

    pub fn replace(
        &mut self,
        index: usize,
        load: (impl Iterator<Item = Result<RowPage>>, &Trail),
        deletes: bool,
    ) -> Result<()> {
        self.join(index, true)?;
        let synced = &self.synced[index];
        let table = &self.tables[&synced.target];
        let guard = match self.standing(synced.id, table) {
            _ if deletes => Guard::None,
            Standing::InStep => Guard::None,
            Standing::Changed => Guard::Others,
            _ if Mark::of(&table.loaded.metadata).is_some_and(|own| own.sync == self.uid) => {
                Guard::Others
            }
            _ => Guard::All,
        };
        self.join(index, true).and_then(|(table, synced)| table.replace(synced, load, guard))
    }

    /// Has a table dropped once the state that lacks it is stored.
    pub fn drop_table(&mut self, name: &TableRef) -> Result<()> {
        let uuid = self.table(name)?.map(|own| own.loaded.metadata.table_uuid.clone());
        self.ledger.head.drops.extend(uuid.map(|uuid| (name.clone(), uuid)));
        Ok(())
    }

    fn finish_drops(&mut self) -> Result<()> {
        while let Some((name, uuid)) = self.ledger.head.drops.pop() {
            self.tables.remove(&name);
            let drop = || {
                let Some(loaded) =
                    self.shared.catalog.load(&name)?.filter(|own| own.metadata.table_uuid == uuid)
                else {
                    return Ok(());
                };
                self.shared.catalog.remove(&name, &loaded).and_then(|()| purge(&loaded))
            };
            match drop() {
                Err::<_, sillage_proto::Error>(error) if error.is_retryable() => return Err(error),
                // It stops the sync once. The table then stays, as nothing else would get past it.
                dropped => self.ledger.save(None).and(dropped)?,
            }
        }
        Ok(())
    }

    pub fn commit(&mut self, position: String, state: Option<String>) -> Result<()> {
        let mut marks = HashMap::new();
        for index in 0..self.synced.len() {
            let is_load =
                !self.synced[index].is_due() && self.were_due.contains(&self.synced[index].id);
            if is_load {
                self.join(index, false)?;
            }
            let table = &self.synced[index];
            let after = *self.ledger.head.commits.entry(table.id).or_insert_with(random_id);
            if self.tables.get(&table.target).is_some_and(Table::is_open) {
                assert!(!table.is_due(), "a table that is due is as of no commit");
                marks.insert(
                    table.target.clone(),
                    (after, Bookmark { lsn: position.clone(), is_load, table: table.clone() }),
                );
            }
        }
        let open =
            self.tables.iter_mut().filter_map(|(name, table)| Some((table, marks.remove(name)?)));
        let commits = each(open.collect(), |(table, (after, bookmark))| {
            let (id, name) = (bookmark.table.id, bookmark.table.target.clone());
            table
                .commit(|snapshot| Mark { sync: self.uid.clone(), snapshot, after, bookmark })
                .map(|commit| (id, name, commit))
        });
        let mut names = Vec::new();
        for commit in commits {
            let (id, name, commit) = commit?;
            self.ledger.head.commits.insert(id, commit.snapshot);
            self.tables.entry(name.clone()).and_modify(|table| table.settle(commit));
            names.push(name);
        }
        if state.is_some() {
            let ids = HashSet::<u64>::from_iter(self.synced.iter().map(|own| own.id));
            self.ledger.head.commits.retain(|id, _| ids.contains(id));
        }
        self.ledger.head.position.clone_from(&position);
        self.ledger.save(state)?;
        self.untended.extend(names.into_iter().map(|name| (name, position.clone())));
        self.finish_drops()
    }

    /// Tends the tables that have been committed. Under a backlog that would be undone at once, so it is held to a
    /// share of the time.
    pub fn tend(&mut self) {
        let began = Instant::now();
        if began < self.next_upkeep {
            return;
        }
        for (name, lsn) in std::mem::take(&mut self.untended) {
            self.notes.remove(&name);
            match self.tables.get_mut(&name).map(|table| table.tend(&lsn)) {
                Some(Ok(Tended::Partly)) => drop(self.untended.insert(name, lsn)),
                Some(Err(error)) => {
                    let cause = format!(
                        "{name} was not compacted or cleaned up, as {}",
                        cause_of(&error.message)
                    );
                    tracing::info!("{cause}");
                    self.notes.insert(name, problem(cause, "its next commit tries again"));
                }
                _ => {}
            }
        }
        self.next_upkeep =
            Instant::now() + began.elapsed().saturating_sub(FREE_UPKEEP) * UPKEEP_PAUSE;
    }
}
