//! Bridges a synchronous session to the async task that serves its client. [`SqlSession`] is the
//! task's end of the bridge, and [`Channels`] is the end that the session's thread holds.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use sillage_core::state::Login;
use sillage_frontend::{Configured, Description, Event};
use sillage_memory::Lease;
use sillage_proto::{
    Error, Reason, Result, limits,
    v1::{Column, Ready, Row, TypeKind, sql_result},
};
use sillage_session::{Client, Session, Text, describe, run};
use tokio::{
    runtime::Handle,
    sync::{Notify, OwnedSemaphorePermit, mpsc},
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};

use super::cluster::Blocking;
use crate::jobs::Jobs;

const QUEUED_EVENTS: usize = 4;

type CopyRows = Result<Option<Vec<Row>>>;

/// Fails if the client's protocol cannot encode these rows. See [`Client::check_rows`].
pub type RowCheck = fn(&[Column], &[Row]) -> Result<()>;

/// Cancels the text that is running, if one is.
#[derive(Default)]
pub struct Canceler {
    is_set: AtomicBool,
    woken: Notify,
}

impl Canceler {
    pub fn cancel(&self) {
        self.is_set.store(true, Ordering::Relaxed);
        self.woken.notify_waiters();
    }
}

/// The session, shared with the threads that run it. Its permit counts against the node's limit on
/// sessions until the last of those threads has ended.
struct Shared {
    session: Mutex<Session>,
    _permit: OwnedSemaphorePermit,
}

/// An async handle to a session. Dropping it cancels the running text and rolls back.
pub struct SqlSession {
    cluster: Blocking,
    shared: Arc<Shared>,
    pub canceler: Arc<Canceler>,
    /// Whether the client's protocol supports COPY.
    copies: bool,
    events: Option<mpsc::Receiver<Event>>,
    copy_rows: Option<mpsc::Sender<CopyRows>>,
    /// Covers the results that the client has yet to read.
    unsent: Arc<Lease>,
    /// Fails a transaction that is left idle for too long.
    idle_timer: Option<JoinHandle<()>>,
}

/// The client, as the session's thread sees it.
struct Channels {
    cluster: Blocking,
    canceler: Arc<Canceler>,
    events: mpsc::Sender<Event>,
    copy_rows: Option<Mutex<mpsc::Receiver<CopyRows>>>,
    unsent: Arc<Lease>,
    /// The sizes of the latest results: those in the queue, and one at each end of it.
    sizes: Mutex<[usize; QUEUED_EVENTS + 2]>,
    row_check: Option<RowCheck>,
}

fn canceled() -> Error {
    Error::new(Reason::Canceled, "the statement was canceled, and wrote nothing")
}

fn crashed() -> Error {
    Error::new(Reason::Internal, "the session failed; see the node's log, and connect again")
}

impl Channels {
    /// Waits for the client, until a cancel or a timeout. The wait is bounded because it pins a
    /// snapshot.
    fn wait<T>(&self, caller: impl Future<Output = Option<T>>) -> Result<T> {
        let woken = self.canceler.woken.notified();
        self.check_canceled()?;
        self.cluster.wait(async {
            tokio::select! {
                () = woken => Err(canceled()),
                waited = timeout(limits::TRANSACTION_IDLE, caller) => waited
                    .map_err(|_| Error::new(Reason::Canceled, "the caller took or gave no rows for 10 minutes; run the statement again"))?
                    .ok_or_else(canceled),
            }
        })
    }

    fn enqueue(&self, event: Event) -> Result<()> {
        match self.events.try_send(event) {
            Ok(()) => Ok(()),
            Err(full) => self.wait(async { self.events.send(full.into_inner()).await.ok() }),
        }
    }
}

impl Client for Channels {
    fn send(&self, result: sql_result::Kind) -> Result<()> {
        // A finished statement may have committed, so a cancel must not fail it.
        if matches!(result, sql_result::Kind::Done(_)) {
            return self.confirm(result);
        }
        let mut sizes = self.sizes.lock();
        sizes.rotate_right(1);
        sizes[0] = result.encoded_len();
        // One result is being encoded, as text of up to twice its size.
        self.unsent.resize(sizes.iter().sum::<usize>() + 2 * sizes.iter().max().unwrap_or(&0))?;
        self.enqueue(Event::Result(result))
    }

    fn confirm(&self, result: sql_result::Kind) -> Result<()> {
        self.cluster.wait(async {
            let sent = timeout(limits::TRANSACTION_IDLE, self.events.send(Event::Result(result)));
            sent.await.ok().and_then(Result::ok).ok_or_else(|| {
                Error::new(
                    Reason::Unavailable,
                    "the caller took no results; check what was written",
                )
            })
        })
    }

    fn check_rows(&self, columns: &[Column], rows: &[Row]) -> Result<()> {
        self.row_check.map_or(Ok(()), |check| check(columns, rows))
    }

    fn check_canceled(&self) -> Result<()> {
        if self.canceler.is_set.load(Ordering::Relaxed) { Err(canceled()) } else { Ok(()) }
    }

    fn start_copy(&self, copy: Event) -> Result<()> {
        let message =
            "COPY needs the PostgreSQL protocol; use psql, or `sillage import` or `export`";
        self.copy_rows.as_ref().ok_or_else(|| Error::new(Reason::Unsupported, message))?;
        self.enqueue(copy)
    }

    fn copy_rows(&self) -> CopyRows {
        let mut rows = self.copy_rows.as_ref().ok_or_else(canceled)?.lock();
        self.wait(rows.recv())?
    }
}

impl SqlSession {
    pub async fn open(
        jobs: Arc<Jobs>,
        login: Login,
        database: String,
        context: String,
        copies: bool,
    ) -> Result<SqlSession> {
        let node = jobs.node.clone();
        let busy = |_| {
            Error::new(
                Reason::Overloaded,
                "this node serves 500 SQL sessions; close some, or try another node",
            )
            .with("sqlstate", "53300")
        };
        let seat = node.sessions.clone().try_acquire_owned().map_err(busy)?;
        let cluster = Blocking { node, jobs, runtime: Handle::current() };
        let handle = Arc::new(cluster.clone());
        let session = spawn_blocking(move || Session::open(handle, login, &database, context))
            .await
            .map_err(|_| crashed())??;
        let shared = Arc::new(Shared { session: session.into(), _permit: seat });
        Ok(SqlSession {
            unsent: cluster.node.memory.lease("the result").into(),
            cluster,
            shared,
            canceler: Arc::default(),
            copies,
            events: None,
            copy_rows: None,
            idle_timer: None,
        })
    }

    pub fn configure(&mut self, settings: &[(String, String)]) -> Result<Configured> {
        self.shared.session.lock().configure(settings)
    }

    /// Resets the cancel flag and the idle timer, and opens the channels for a new text.
    fn channels(&mut self) -> Channels {
        self.idle_timer.take().inspect(JoinHandle::abort);
        self.canceler.is_set.store(false, Ordering::Relaxed);
        let ((events, results), (rows, copy_rows)) =
            (mpsc::channel(QUEUED_EVENTS), mpsc::channel(1));
        (self.events, self.copy_rows) = (Some(results), Some(rows));
        let copy_rows = self.copies.then(|| copy_rows.into());
        Channels {
            cluster: self.cluster.clone(),
            canceler: self.canceler.clone(),
            events,
            copy_rows,
            row_check: None,
            unsent: self.unsent.clone(),
            sizes: Mutex::default(),
        }
    }

    fn start_idle_timer(&mut self) {
        let shared = Arc::downgrade(&self.shared);
        self.idle_timer = self.shared.session.lock().holds_work().then(|| {
            crate::task::spawn(async move {
                tokio::time::sleep(limits::TRANSACTION_IDLE).await;
                if let Some(mut session) =
                    shared.upgrade().as_ref().and_then(|shared| shared.session.try_lock())
                {
                    session.abandon_transaction("it had no statement for 10 minutes");
                }
            })
        });
    }

    pub async fn describe(&mut self, sql: String, types: Vec<TypeKind>) -> Result<Description> {
        let (channels, shared) = (self.channels(), self.shared.clone());
        let described =
            spawn_blocking(move || describe(&mut shared.session.lock(), &sql, types, &channels))
                .await;
        self.start_idle_timer();
        described.map_err(|_| crashed())?
    }

    /// Starts to run a text. [`SqlSession::next`] must then be called until it returns `Ready`.
    pub fn start(&mut self, text: Text, row_check: Option<RowCheck>) {
        let channels = Channels { row_check, ..self.channels() };
        let shared = self.shared.clone();
        spawn_blocking(move || {
            let ready = run(&mut shared.session.lock(), &text, &channels);
            let Channels { events, copy_rows, .. } = channels;
            drop(copy_rows);
            let _ = events.blocking_send(Event::Ready(ready));
        });
    }

    pub async fn next(&mut self) -> Event {
        let event = match &mut self.events {
            Some(events) => events.recv().await,
            None => None,
        };
        if event.is_none() {
            self.fail_transaction();
        }
        let event = event.unwrap_or_else(|| {
            Event::Ready(Ready { failure: Some(crashed().into()), ..Ready::default() })
        });
        if matches!(event, Event::Ready(_)) {
            let _ = self.unsent.resize(0);
            self.start_idle_timer();
        }
        event
    }

    /// Feeds the running COPY: some rows, `None` to end it, or an error to fail it.
    pub async fn copy(&mut self, rows: CopyRows) {
        if let Some(copy_rows) = &self.copy_rows {
            let _ = copy_rows.send(rows).await;
        }
    }

    /// Fails the open transaction. If a text is running, canceling it has that effect.
    pub fn fail_transaction(&mut self) {
        match self.shared.session.try_lock() {
            Some(mut session) => session.fail_transaction("an earlier statement failed"),
            None => self.canceler.cancel(),
        }
    }
}

impl Drop for SqlSession {
    fn drop(&mut self) {
        self.canceler.cancel();
        self.idle_timer.take().inspect(JoinHandle::abort);
    }
}
