//! The real [`Store`]: buffers in memory, on top of a tree of sorted files.
//!
//! It has no journal, as the Raft log is one. A batch goes into the last buffer. A full buffer is
//! sealed, and one thread writes the sealed ones, oldest first, as runs of the tree, which another
//! thread merges. So the files always hold a prefix of the batches. Memory and the number of runs
//! are bounded: a writer waits for the first thread, and that for the second.

mod audit;
mod buffer;
#[cfg(test)]
mod tests;
mod tree;
mod view;

use std::{
    io,
    ops::Bound::Unbounded,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    sync::Arc,
    thread::JoinHandle,
};

use bytes::Bytes;
use lsm_tree::Slice;
use parking_lot::{Condvar, Mutex, MutexGuard};

use self::{
    buffer::Source,
    tree::{RUNS_PER_MERGE, Tree},
    view::View,
};
use super::{Batch, Read, Span, Store, Visitor};
use crate::{Error, Result};

const BUFFER_BYTES: usize = 24 << 20;
const CACHE_BYTES: u64 = 32 << 20;
/// The open one, and a sealed one that is being written.
const MOST_BUFFERS: usize = 2;
const MOST_UNMERGED_RUNS: usize = 2 * RUNS_PER_MERGE;

/// A key, and its value or that it is removed.
type Pair = (Slice, Option<Slice>);
type Pairs<'a> = Box<dyn Iterator<Item = Result<Pair>> + 'a>;

pub struct Lsm {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    buffers: Arc<Source>,
    is_scratch: bool,
}

struct Shared {
    tree: Tree,
    state: Mutex<State>,
    changed: Condvar,
    /// Keeps older files from being shown after newer ones.
    publishing: Mutex<()>,
}

struct State {
    view: Arc<View>,
    /// Whether the files have changed since the last look for a merge.
    may_merge: bool,
    is_merging: bool,
    unmerged_runs: usize,
    /// Whether the threads are to end: it is being dropped, or one has failed.
    is_over: bool,
    /// That failure, until a caller has been told.
    fault: Option<Error>,
}

impl Lsm {
    pub fn open(path: PathBuf) -> Result<Lsm> {
        Lsm::start(Tree::open(path, CACHE_BYTES)?, BUFFER_BYTES, false)
    }

    /// An empty store that is removed when it is dropped.
    pub fn scratch(path: PathBuf) -> Result<Lsm> {
        Lsm::start(Tree::open(path, CACHE_BYTES / 4)?, BUFFER_BYTES, true)
    }

    fn start(tree: Tree, buffer_bytes: usize, is_scratch: bool) -> Result<Lsm> {
        let buffers = Source::new(buffer_bytes);
        let view = Arc::new(View {
            files: tree.files(),
            buffers: vec![buffers.buffer()],
            length: usize::MAX,
        });
        let state = Mutex::new(State {
            view,
            may_merge: true,
            is_merging: false,
            unmerged_runs: tree.unmerged_runs(),
            is_over: false,
            fault: None,
        });
        let shared =
            Arc::new(Shared { tree, state, changed: Condvar::new(), publishing: Mutex::new(()) });
        let mut store = Lsm { shared, threads: Vec::new(), buffers, is_scratch };
        store.spawn("store-flush", Shared::flush)?;
        store.spawn("store-merge", Shared::merge)?;
        Ok(store)
    }

    fn spawn(&mut self, name: &str, work: fn(&Shared) -> Result<()>) -> Result<()> {
        let shared = self.shared.clone();
        let run = move || {
            let unreadable = |_| Err(Error::damaged(shared.tree.path(), "a file makes no sense"));
            if let Err(fault) =
                catch_unwind(AssertUnwindSafe(|| work(&shared))).unwrap_or_else(unreadable)
            {
                shared.end(Some(fault));
            }
        };
        let thread = std::thread::Builder::new().name(name.into()).spawn(run);
        thread.map(|thread| self.threads.push(thread)).map_err(Error::io(self.shared.tree.path()))
    }

    /// Locks the state once it has at most so many buffers.
    fn with_buffers(&self, most: usize) -> Result<MutexGuard<'_, State>> {
        let mut state = self.shared.wait(|state| state.view.buffers.len() <= most);
        if !state.is_over {
            return Ok(state);
        }
        let earlier = || Error::io(self.shared.tree.path())(io::Error::other("a write has failed"));
        Err(state.fault.take().unwrap_or_else(earlier))
    }

    fn seal(&self, state: &mut State) {
        if state.view.buffers.last().is_some_and(|open| open.length() > 0) {
            Arc::make_mut(&mut state.view).buffers.push(self.buffers.buffer());
            self.shared.changed.notify_all();
        }
    }
}

impl Shared {
    /// Locks the state once `is_ready`, or once all is over.
    fn wait(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !state.is_over && !is_ready(state));
        state
    }

    fn end(&self, fault: Option<Error>) {
        let mut state = self.state.lock();
        (state.is_over, state.fault) = (true, state.fault.take().or(fault));
        self.changed.notify_all();
    }

    /// Shows readers the files as they are now, in place of the oldest `written` buffers. Files may
    /// show a run before its buffer goes, which does no harm, as that holds the same.
    fn publish(&self, written: usize) {
        let _publishing = self.publishing.lock();
        // These wait for the other thread's syncs, so they come before the lock that readers take.
        let (files, unmerged_runs) = (self.tree.files(), self.tree.unmerged_runs());
        let mut state = self.state.lock();
        let buffers = state.view.buffers[written..].to_vec();
        let next = Arc::new(View { files, buffers, length: usize::MAX });
        // Letting go of it can delete files, which no writer should wait for.
        let _earlier = std::mem::replace(&mut state.view, next);
        (state.may_merge, state.unmerged_runs) = (true, unmerged_runs);
        self.changed.notify_all();
        drop(state);
    }

    fn flush(&self) -> Result<()> {
        loop {
            let state = self.wait(|state| {
                let is_behind = state.unmerged_runs >= MOST_UNMERGED_RUNS;
                state.view.buffers.len() > 1
                    && !((state.may_merge || state.is_merging) && is_behind)
            });
            if state.is_over {
                return Ok(());
            }
            let oldest = state.view.buffers[0].clone();
            drop(state);
            self.tree.add_run(oldest.range((Unbounded, Unbounded), usize::MAX))?;
            self.publish(1);
        }
    }

    fn merge(&self) -> Result<()> {
        loop {
            let mut state = self.wait(|state| state.may_merge);
            if state.is_over {
                return Ok(());
            }
            (state.may_merge, state.is_merging) = (false, true);
            drop(state);
            if self.tree.merge()? {
                self.publish(0);
            }
            self.state.lock().is_merging = false;
            self.changed.notify_all();
        }
    }
}

impl Drop for Lsm {
    fn drop(&mut self) {
        self.shared.end(None);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        if self.is_scratch {
            // What stays is removed at the next start.
            let _ = std::fs::remove_dir_all(self.shared.tree.path());
        }
    }
}

impl Read for Lsm {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let view = self.shared.state.lock().view.clone();
        view.get(key)
    }

    fn scan(&self, span: Span<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        self.snapshot().scan(span, visit)
    }
}

impl Store for Lsm {
    fn write(&self, batch: &Batch) -> Result<()> {
        let state = self.with_buffers(usize::MAX)?;
        let is_full = state.view.buffers.last().is_some_and(|open| open.append(batch));
        drop(state);
        if is_full { self.start_sync() } else { Ok(()) }
    }

    fn start_sync(&self) -> Result<()> {
        self.with_buffers(MOST_BUFFERS - 1).map(|mut state| self.seal(&mut state))
    }

    fn sync(&self) -> Result<()> {
        self.start_sync()?;
        self.with_buffers(1).map(drop)
    }

    fn snapshot(&self) -> Arc<dyn Read> {
        let state = self.shared.state.lock();
        let length = state.view.buffers.last().map_or(0, |open| open.length());
        Arc::new(View { length, ..(*state.view).clone() })
    }

    fn get_synced(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let files = self.with_buffers(usize::MAX)?.view.files.clone();
        Ok(files.get(key)?.map(|value| Bytes::copy_from_slice(&value)))
    }
}
