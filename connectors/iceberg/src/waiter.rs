//! How the lake's thread waits for the network, and learns that its sink has been dropped.

use sillage_connector::{Pulse, retry};
use sillage_proto::{Error, Result};
use tokio::{runtime::Handle, select, sync::watch};

#[derive(Clone)]
pub struct Waiter {
    pub runtime: Handle,
    pulse: Pulse,
    /// Closed once the sink is gone.
    sink: watch::Receiver<()>,
}

fn ended<T>(_: T) -> Error {
    retry("the sync's run has ended")
}

impl Waiter {
    /// A waiter that works for as long as the sender lives.
    pub fn new(pulse: Pulse) -> (Waiter, watch::Sender<()>) {
        let (sender, sink) = watch::channel(());
        (Waiter { runtime: Handle::current(), pulse, sink }, sender)
    }

    /// Notes progress, and fails if the work is no longer wanted.
    pub fn step(&self) -> Result<()> {
        self.pulse.beat();
        self.sink.has_changed().map(drop).map_err(ended)
    }

    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut sink = self.sink.clone();
        let done = self.runtime.block_on(async {
            select! {
                biased;
                closed = sink.changed() => Err(ended(closed)),
                done = work => done,
            }
        })?;
        self.step().map(|()| done)
    }
}
