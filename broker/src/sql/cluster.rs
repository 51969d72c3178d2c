//! Adapts the async node to the blocking [`Cluster`] interface that a session's thread calls.

use std::sync::Arc;

use sillage_capture::Changes;
use sillage_core::{Now, Outcome, Part, Request, state::View};
use sillage_log::{Id, Index, time::Micros};
use sillage_proto::{Error, Lsn, Reason, Result, limits, v1::Operation};
use sillage_session::{Cluster, Stream};
use sillage_storage::fault::Fault;
use tokio::{runtime::Handle, sync::Mutex, task::JoinHandle};

use crate::{
    jobs::Jobs,
    node::{self, Node, WriteStream, cleanup},
};

/// A node, with the runtime on which a blocking thread waits for its calls.
#[derive(Clone)]
pub struct Blocking {
    pub node: Arc<Node>,
    pub jobs: Arc<Jobs>,
    pub runtime: Handle,
}

impl Blocking {
    /// Blocks on `work`, but fails once the node retires, because the runtime is then shut down.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.node.raft.retired() => Err(Error::new(Reason::Unavailable, "the node is stopping; connect to another")),
                result = work => result,
            }
        })
    }
}

impl Cluster for Blocking {
    fn latest(&self) -> Result<Arc<View>> {
        self.wait(self.node.reads.latest_view())
    }

    fn changes(&self, database: &str, index: Index) -> Result<&Changes> {
        self.wait(self.node.reads.capture_through(database, index))
            .map(|()| &*self.node.reads.changes)
    }

    fn commit_at(
        &self,
        database: &str,
        source: Option<Id>,
        time: Micros,
    ) -> Result<(Arc<View>, Lsn)> {
        self.wait(crate::past::commit_at(&self.jobs, database, source, time))
    }

    fn submit(&self, request: Request) -> Result<Outcome> {
        self.wait(self.node.writes.submit(request))
    }

    fn stream(&self) -> Box<dyn Stream> {
        let parts = Arc::new(Mutex::new(Ok(WriteStream::new(self.node.clone()))));
        Box::new(KeptAliveStream { cluster: self.clone(), parts, keepalive: None })
    }

    fn clean_up(&self, database: &str, instance: &str, before: Lsn) -> Result<()> {
        self.wait(cleanup::run_before(&self.node, database, &[instance.into()], before, false))
            .map(drop)
    }

    fn hash_secrets(&self, operations: &mut [Operation]) -> Result<()> {
        crate::secrets::hash_secrets(operations)
    }

    fn report(&self, fault: Fault) -> Error {
        self.node.reads.report(fault)
    }

    fn memory(&self) -> &sillage_memory::Memory {
        &self.node.memory
    }

    fn now(&self) -> Now {
        node::now()
    }
}

/// A streamed transaction. The leader aborts an idle stream much sooner than a SQL client may
/// pause, so a task sends empty parts while the stream is open.
struct KeptAliveStream {
    cluster: Blocking,
    /// The stream, or the error with which a keepalive failed.
    parts: Arc<Mutex<Result<WriteStream>>>,
    keepalive: Option<JoinHandle<()>>,
}

async fn keepalive(parts: Arc<Mutex<Result<WriteStream>>>, header: Request) {
    loop {
        tokio::time::sleep(limits::STREAM_IDLE / 3).await;
        let mut parts = parts.lock().await;
        let Ok(stream) = &mut *parts else { return };
        if let Err(error) = stream.send(header.clone(), Part::default()).await {
            *parts = Err(error);
        }
    }
}

impl Stream for KeptAliveStream {
    fn send(&mut self, header: Request, part: Part) -> Result<Outcome> {
        self.cluster.wait(async {
            let mut parts = self.parts.lock().await;
            let stream = parts.as_mut().map_err(|error| error.clone())?;
            let outcome = stream.send(header.clone(), part).await;
            if outcome.as_ref().is_ok_and(|outcome| outcome.commit.is_none()) {
                self.keepalive.get_or_insert_with(|| {
                    crate::task::spawn(keepalive(self.parts.clone(), header))
                });
            } else {
                self.keepalive.take().inspect(JoinHandle::abort);
            }
            outcome
        })
    }
}

impl Drop for KeptAliveStream {
    fn drop(&mut self) {
        self.keepalive.take().inspect(JoinHandle::abort);
    }
}
