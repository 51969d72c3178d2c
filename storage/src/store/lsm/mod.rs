//! The real [`Store`]: an LSM tree of our own memtables over the sorted files of lsm-tree.
//!
//! The store has no write-ahead log, as the Raft log serves as one. A batch goes into the active
//! memtable, and a full memtable is sealed. The thread `store-flush` writes sealed memtables to the
//! tree as runs, oldest first, so the files always hold a prefix of the batches. The thread
//! `store-merge` compacts the runs.
//!
//! Backpressure bounds both memory and the number of runs: a writer waits for the flush thread, and
//! the flush thread waits for compaction.
//!
//! A snapshot holds its memtables and files. After one more flush, a flushed memtable that a
//! snapshot still holds is spilled to disk. After one more compaction, a replaced file drops its
//! Bloom filter from memory. So however old a snapshot gets, it costs disk and not memory.

mod audit;
mod files;
mod flush;
mod item;
mod layout;
mod memtable;
mod merge;
mod prefetched;
mod sieve;
mod snapshot;
mod spill;
#[cfg(test)]
mod tests;
mod tree;
mod upgrade;

use std::{
    any::Any,
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    sync::{Arc, Weak},
    thread::JoinHandle,
};

use bytes::Bytes;
use itertools::Itertools;
use lsm_tree::Cache;
use parking_lot::{Condvar, Mutex, MutexGuard};

use self::{
    files::Files,
    memtable::{Memtable, MemtablePool},
    prefetched::{Entry, Prefetched},
    sieve::{Probe, Sieve},
    snapshot::Snapshot,
    tree::{RUNS_PER_COMPACTION, Tree},
};
use super::{Batch, Read, Span, Store, Visitor};
use crate::{Error, Result};

/// The active memtable, and one sealed memtable that is being flushed.
const MOST_MEMTABLES: usize = 2;
/// With this many runs in level 0, a flush waits for compaction.
const MOST_L0_RUNS: usize = 2 * RUNS_PER_COMPACTION;
/// How many keys a prefetch handles for each time that it takes the lock.
const PREFETCH_KEYS: usize = 64;
/// Gives a third of an ordinary thread's share of a busy core.
#[cfg(target_os = "linux")]
const COMPACTION_NICENESS: i32 = 5;

pub struct Lsm {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    pool: Arc<MemtablePool>,
    is_scratch: bool,
}

/// What the store shares with its two threads.
struct Shared {
    tree: Tree,
    state: Mutex<State>,
    changed: Condvar,
    /// Serializes [`Shared::publish`], so that an older set of files never replaces a newer set.
    publishing: Mutex<()>,
}

struct State {
    files: Arc<Files>,
    /// One for each of the newest runs of `files`. No snapshot holds them, so none keeps them in memory.
    sieves: Vec<Arc<Sieve>>,
    /// Oldest first. The last is the active memtable, and any other is sealed.
    memtables: Vec<Arc<Memtable>>,
    prefetched: Prefetched,
    /// Whether the files have changed since the last check for a compaction.
    may_compact: bool,
    is_compacting: bool,
    l0_runs: usize,
    /// Whether the threads must exit, because the store is being dropped or a thread has failed.
    is_stopped: bool,
    /// The failed thread's error, until a caller has been given it.
    fault: Option<Error>,
}

impl State {
    /// What the memtables say of a key, if anything. While the state is locked, none of them can be spilled.
    fn in_memory(&self, key: &[u8], probe: Probe) -> Result<Option<Option<Bytes>>> {
        let mut newest_first = self.memtables.iter().rev();
        let found = newest_first.find_map(|own| own.get(key, probe, usize::MAX).transpose());
        Ok(found.transpose()?.or_else(|| self.files.end_before(key).then_some(None)))
    }

    /// The runs that surely lack a key, as [`Files::get_skipping`] takes them.
    fn lacking(&self, probe: Probe) -> u64 {
        self.sieves.iter().rev().fold(0, |bits, sieve| bits << 1 | u64::from(sieve.lacks(probe)))
    }
}

impl Lsm {
    pub fn open(path: PathBuf, memtable_bytes: usize, cache: Arc<Cache>) -> Result<Lsm> {
        let (tree, pool) = (Tree::open(path, cache)?, MemtablePool::new(memtable_bytes));
        upgrade::upgrade(&tree, &pool)?;
        Lsm::start(tree, pool, false)
    }

    /// An empty store that is removed when it is dropped.
    pub fn scratch(path: PathBuf, memtable_bytes: usize, cache: Arc<Cache>) -> Result<Lsm> {
        Lsm::start(Tree::open(path, cache)?, MemtablePool::new(memtable_bytes), true)
    }

    fn start(tree: Tree, pool: Arc<MemtablePool>, is_scratch: bool) -> Result<Lsm> {
        let state = Mutex::new(State {
            files: tree.files()?,
            sieves: Vec::new(),
            memtables: vec![pool.create()],
            prefetched: Prefetched::default(),
            may_compact: true,
            is_compacting: false,
            l0_runs: tree.l0_runs(),
            is_stopped: false,
            fault: None,
        });
        let shared =
            Arc::new(Shared { tree, state, changed: Condvar::new(), publishing: Mutex::new(()) });
        let mut store = Lsm { shared, threads: Vec::new(), pool, is_scratch };
        store.spawn("store-flush", Shared::flush)?;
        store.spawn("store-merge", Shared::compact)?;
        Ok(store)
    }

    fn spawn(&mut self, name: &str, work: fn(&Shared) -> Result<()>) -> Result<()> {
        let shared = self.shared.clone();
        let run = move || {
            let result = catch_unwind(AssertUnwindSafe(|| work(&shared)));
            if let Err(fault) = result.unwrap_or_else(|panic| Err(shared.explain(&*panic))) {
                shared.end(Some(fault));
            }
        };
        let thread = std::thread::Builder::new().name(name.into()).spawn(run);
        thread.map(|thread| self.threads.push(thread)).map_err(Error::io(self.shared.tree.path()))
    }

    /// Waits until there are at most `most` memtables, and returns the locked state. Fails if a
    /// background thread has failed.
    fn with_memtables(&self, most: usize) -> Result<MutexGuard<'_, State>> {
        let mut state = self.shared.wait(|state| state.memtables.len() <= most);
        if !state.is_stopped {
            return Ok(state);
        }
        let earlier = || Error::io(self.shared.tree.path())(io::Error::other("a write has failed"));
        Err(state.fault.take().unwrap_or_else(earlier))
    }

    fn seal(&self, state: &mut State) {
        if state.memtables.last().is_some_and(|open| open.length() > 0) {
            state.memtables.push(self.pool.create());
            self.shared.changed.notify_all();
        }
    }
}

impl Shared {
    /// Waits until `is_ready` holds or the store has stopped, and returns the locked state.
    fn wait(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !state.is_stopped && !is_ready(state));
        state
    }

    /// Turns a thread's panic into an error. lsm-tree can panic on a damaged file, but the panic is
    /// reported as damage only if a file fails its checksum.
    fn explain(&self, panic: &(dyn Any + Send)) -> Error {
        let files = self.state.lock().files.clone();
        files.verify().err().unwrap_or_else(|| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let what = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Error::Bug { path: self.tree.path().into(), what: what.into() }
        })
    }

    fn end(&self, fault: Option<Error>) {
        let mut state = self.state.lock();
        (state.is_stopped, state.fault) = (true, state.fault.take().or(fault));
        self.changed.notify_all();
    }

    /// Gives readers the tree's current files, and drops the `written` oldest memtables. A run may
    /// be published before its memtable is dropped, which is harmless, as both hold the same data.
    fn publish(&self, written: usize) -> Result<()> {
        let _publishing = self.publishing.lock();
        // These calls wait for the other thread's syncs, so make them before taking the lock that
        // readers need.
        let (files, l0_runs) = (self.tree.files()?, self.tree.l0_runs());
        let sieves = self.tree.sieves(&files);
        let mut state = self.state.lock();
        // Dropping these can delete files, which must not happen under the lock.
        let _files = std::mem::replace(&mut state.files, files);
        let memtables = Vec::from_iter(state.memtables.drain(..written));
        for memtable in &memtables {
            let lacks =
                |key: &[u8], probe| matches!(memtable.get(key, probe, usize::MAX), Ok(None));
            state.prefetched.flushed(lacks);
        }
        (state.may_compact, state.l0_runs, state.sieves) = (true, l0_runs, sieves);
        self.changed.notify_all();
        drop(state);
        Ok(())
    }

    /// The loop of the thread `store-flush`.
    fn flush(&self) -> Result<()> {
        // Most snapshots are brief, so a flushed memtable is not spilled until the next flush.
        let mut flushed = Weak::<Memtable>::new();
        loop {
            let state = self.wait(|state| {
                let is_behind = state.l0_runs >= MOST_L0_RUNS;
                state.memtables.len() > 1
                    && !((state.may_compact || state.is_compacting) && is_behind)
            });
            if state.is_stopped {
                return Ok(());
            }
            let (oldest, files) = (state.memtables[0].clone(), state.files.clone());
            drop(state);
            let contents = oldest.contents();
            self.tree.add_run(flush::run(&contents, &files)?, contents.sieve.clone())?;
            drop(contents);
            if let Some(held) = std::mem::replace(&mut flushed, Arc::downgrade(&oldest)).upgrade() {
                held.spill(&self.tree)?;
            }
            self.publish(1)?;
        }
    }

    /// The loop of the thread `store-merge`.
    fn compact(&self) -> Result<()> {
        // A compaction can wait for a moment when a core is free. Elsewhere this would slow the whole process.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(COMPACTION_NICENESS);
        loop {
            let mut state = self.wait(|state| state.may_compact);
            if state.is_stopped {
                return Ok(());
            }
            (state.may_compact, state.is_compacting) = (false, true);
            drop(state);
            if self.tree.compact()? {
                self.publish(0)?;
            }
            self.state.lock().is_compacting = false;
            self.changed.notify_all();
        }
    }
}

impl Drop for Lsm {
    fn drop(&mut self) {
        self.shared.end(None);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        if self.is_scratch {
            // Whatever is left is removed at the node's next start.
            let _ = std::fs::remove_dir_all(self.shared.tree.path());
        }
    }
}

impl Read for Lsm {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let probe = Probe::of(key);
        let mut state = self.shared.state.lock();
        if let Some(value) = state.in_memory(key, probe)?.or_else(|| state.prefetched.take(key)) {
            return Ok(value);
        }
        let (files, lacking) = (state.files.clone(), state.lacking(probe));
        drop(state);
        files.get_skipping(key, lacking)
    }

    fn scan(&self, span: Span<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        self.snapshot().scan(span, visit)
    }
}

impl Store for Lsm {
    fn write(&self, batch: &Batch) -> Result<()> {
        let state = self.with_memtables(usize::MAX)?;
        let is_full = state.memtables.last().is_some_and(|open| open.append(batch));
        drop(state);
        if is_full { self.start_sync() } else { Ok(()) }
    }

    fn prefetch(&self, keys: Vec<Vec<u8>>) -> Result<()> {
        for keys in &keys.into_iter().chunks(PREFETCH_KEYS) {
            let (mut wanted, state) = (Vec::new(), self.shared.state.lock());
            for (probe, key) in keys.map(|key| (Probe::of(&key), key)) {
                if state.in_memory(&key, probe)?.is_none() {
                    wanted.push((key, probe, state.lacking(probe)));
                }
            }
            let (files, epoch) = (state.files.clone(), state.prefetched.epoch);
            drop(state);
            let mut entries = Vec::with_capacity(wanted.len());
            for (key, probe, lacking) in wanted {
                let value = files.get_skipping(&key, lacking)?;
                entries.extend(Entry::new(key, probe, value.as_deref()));
            }
            let mut state = self.shared.state.lock();
            if state.prefetched.epoch == epoch {
                entries.into_iter().for_each(|entry| state.prefetched.add(entry));
            }
        }
        Ok(())
    }

    fn start_sync(&self) -> Result<()> {
        self.with_memtables(MOST_MEMTABLES - 1).map(|mut state| self.seal(&mut state))
    }

    fn sync(&self) -> Result<()> {
        self.start_sync()?;
        self.with_memtables(1).map(drop)
    }

    fn snapshot(&self) -> Arc<dyn Read> {
        let state = self.shared.state.lock();
        let memtables = state.memtables.iter().map(Memtable::snapshot).collect();
        Arc::new(Snapshot { files: state.files.clone(), memtables })
    }

    fn get_synced(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let files = self.with_memtables(usize::MAX)?.files.clone();
        files.get(key)
    }
}
