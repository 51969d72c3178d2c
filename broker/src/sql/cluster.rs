//! A node, as a session's thread calls it.

use std::sync::Arc;

use sillage_capture::{Changes, Fault, log::Index};
use sillage_core::{Now, Outcome, Part, Request, state::View};
use sillage_proto::{Error, Lsn, Reason, Result, v1::Operation};
use sillage_session::{Cluster, Stream};
use tokio::runtime::Handle;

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
        Box::new(Streaming(self.clone(), WriteStream::new(self.node.clone())))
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

    fn now(&self) -> Now {
        node::now()
    }
}

struct Streaming(Blocking, WriteStream);

impl Stream for Streaming {
    fn send(&mut self, header: Request, part: Part) -> Result<Outcome> {
        self.0.wait(self.1.send(header, part))
    }
}
