//! A node, as a session's thread calls it.

use std::sync::Arc;

use sillage_capture::Changes;
use sillage_core::{Now, Outcome, Part, Request, state::View};
use sillage_log::Index;
use sillage_proto::{Error, Lsn, Reason, Result, limits, v1::Operation};
use sillage_session::{Cluster, Stream};
use sillage_storage::fault::Fault;
use tokio::{runtime::Handle, sync::Mutex, task::JoinHandle};

use crate::node::{self, Node, WriteStream};

#[derive(Clone)]
pub struct Blocking {
    pub node: Arc<Node>,
    pub runtime: Handle,
}

impl Blocking {
    /// Waits for `work`, but not past the node's end, after which its runtime goes.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.node.retired() => Err(Error::new(Reason::Unavailable, "the node is stopping; connect to another")),
                result = work => result,
            }
        })
    }
}

impl Cluster for Blocking {
    fn latest(&self) -> Result<Arc<View>> {
        self.wait(self.node.latest_view())
    }

    fn changes(&self, database: &str, index: Index) -> Result<&Changes> {
        self.wait(self.node.capture_through(database, index)).map(|()| &*self.node.changes)
    }

    fn submit(&self, request: Request) -> Result<Outcome> {
        self.wait(self.node.submit(request))
    }

    fn stream(&self) -> Box<dyn Stream> {
        let parts = Arc::new(Mutex::new(Ok(WriteStream::new(self.node.clone()))));
        Box::new(Streaming { cluster: self.clone(), parts, pulse: None })
    }

    fn clean_up(&self, database: &str, instance: &str, before: Lsn) -> Result<()> {
        self.wait(self.node.clean_up_before(database, &[instance.into()], before, false)).map(drop)
    }

    fn hash_secrets(&self, operations: &mut [Operation]) -> Result<()> {
        crate::secrets::hash_secrets(operations)
    }

    fn report(&self, fault: Fault) -> Error {
        self.node.report(fault)
    }

    fn memory(&self) -> &sillage_memory::Memory {
        &self.node.memory
    }

    fn now(&self) -> Now {
        node::now()
    }
}

/// The leader ends a stream that is silent for far less time than a caller of SQL may pause. So
/// while this one is open, it is sent empty parts.
struct Streaming {
    cluster: Blocking,
    /// Or why an empty part has failed.
    parts: Arc<Mutex<Result<WriteStream>>>,
    pulse: Option<JoinHandle<()>>,
}

async fn pulse(parts: Arc<Mutex<Result<WriteStream>>>, header: Request) {
    loop {
        tokio::time::sleep(limits::STREAM_IDLE / 3).await;
        let mut parts = parts.lock().await;
        let Ok(stream) = &mut *parts else { return };
        if let Err(error) = stream.send(header.clone(), Part::default()).await {
            *parts = Err(error);
        }
    }
}

impl Stream for Streaming {
    fn send(&mut self, header: Request, part: Part) -> Result<Outcome> {
        self.cluster.wait(async {
            let mut parts = self.parts.lock().await;
            let stream = parts.as_mut().map_err(|error| error.clone())?;
            let outcome = stream.send(header.clone(), part).await;
            if outcome.as_ref().is_ok_and(|outcome| outcome.commit.is_none()) {
                self.pulse.get_or_insert_with(|| tokio::spawn(pulse(self.parts.clone(), header)));
            } else {
                self.pulse.take().inspect(JoinHandle::abort);
            }
            outcome
        })
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        self.pulse.take().inspect(JoinHandle::abort);
    }
}
