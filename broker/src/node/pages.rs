//! Makes pages, of changes or of rows, within the node's memory budget.
//!
//! A page first leases the most memory that it can need. Once it is made, the lease shrinks to its
//! real size, and lasts until the page is sent. One row can be larger than the page's limit, so
//! only a few pages are made at a time.

use std::{sync::Arc, time::Duration};

use sillage_capture::Limits;
use sillage_memory::{Lease, Memory};
use sillage_proto::{Result, limits};
use sillage_storage::fault::Fault;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use super::{PATIENCE, reads::Reads, wakes::Pacer};

/// A page is made, has room to grow meanwhile, and is encoded.
const COPIES: usize = 3;

const POLL: Duration = Duration::from_millis(20);

/// A page of changes or of rows.
pub trait Page: Send + 'static {
    /// The memory that it takes, beside `COPIES` of `bytes`, the most that it is asked to hold.
    fn overhead(bytes: usize) -> usize;

    /// Its size, encoded.
    fn bytes(&self) -> usize;

    /// Whether it serves a caller who allowed a larger one.
    fn will_do(&self) -> bool;
}

impl Page for sillage_capture::EncodedPage {
    fn overhead(_: usize) -> usize {
        0
    }

    fn bytes(&self) -> usize {
        self.bytes.len()
    }

    fn will_do(&self) -> bool {
        !self.partial
    }
}

/// A message that holds rows.
pub struct Rows<M> {
    pub message: M,
}

impl<M: prost::Message + 'static> Page for Rows<M> {
    fn overhead(bytes: usize) -> usize {
        sillage_core::state::PAGE_OVERHEAD_BYTES.min(16 * bytes)
    }

    fn bytes(&self) -> usize {
        self.message.encoded_len()
    }

    fn will_do(&self) -> bool {
        true
    }
}

/// Makes pages within the node's memory, a few at a time.
pub struct Pages {
    reads: Arc<Reads>,
    memory: Memory,
    /// Net ranges can take long to work out, so they get only some of the threads that read.
    net_readers: Arc<Semaphore>,
    /// The memory that the sorts of one net range hold.
    sort_bytes: usize,
    page_makers: Arc<Semaphore>,
    pub(super) pacer: Pacer,
}

impl Pages {
    pub fn new(reads: Arc<Reads>, memory: Memory, sort_bytes: usize) -> Pages {
        // Each maker can meet a change of two of the largest rows, and copy it.
        let makers = (memory.bytes() / (8 * limits::ROW_BYTES)).clamp(2, 64);
        let [net_readers, page_makers] = [16, makers].map(|count| Arc::new(Semaphore::new(count)));
        Pages { reads, memory, net_readers, sort_bytes, page_makers, pacer: Pacer::default() }
    }

    /// A lease on `bytes`, once other work has left room for it.
    pub async fn wait_for_memory(&self, what: &'static str, bytes: usize) -> Result<Lease> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.memory.take(what, bytes) {
                Err(error) if error.is_retryable() && Instant::now() < deadline => {
                    sleep(POLL).await
                }
                taken => return taken,
            }
        }
    }

    /// Makes a page within `asked`. Where memory is short, a page of the default size is tried first.
    /// `is_slow` says that it can take long, and so must not keep others waiting.
    pub async fn make_page<P: Page>(
        &self,
        asked: Limits,
        is_slow: bool,
        make: impl Fn(Limits) -> Result<P, Fault> + Clone + Send + 'static,
    ) -> Result<(P, Lease)> {
        // A small node has a smaller largest page.
        let asked = asked.within(self.memory.most_bytes() / (2 * COPIES));
        let cost = |limits: Limits| COPIES * limits.bytes() + P::overhead(limits.bytes());
        let attempt = async |limits: Limits, lease: Lease| {
            let makers = if is_slow { &self.net_readers } else { &self.page_makers };
            let (turn, make) = (makers.clone().acquire_owned().await, make.clone());
            let sorts = self.sort_bytes.min(self.memory.bytes() / 4) * usize::from(is_slow);
            let sorts = self.wait_for_memory("a range of net changes", sorts).await?;
            self.reads
                .read_disk(move || {
                    let (_held, page) = ((turn, sorts), make(limits)?);
                    lease.resize(2 * page.bytes() + P::overhead(page.bytes()))?;
                    Ok((page, lease))
                })
                .await
        };
        if let Ok(lease) = self.memory.take("the page", cost(asked)) {
            return attempt(asked, lease).await;
        }
        let small = asked.within(limits::DEFAULT_PAGE_BYTES);
        let made = attempt(small, self.wait_for_memory("the page", cost(small)).await?).await?;
        if made.0.will_do() || small.bytes() == asked.bytes() {
            return Ok(made);
        }
        drop(made);
        attempt(asked, self.wait_for_memory("the page", cost(asked)).await?).await
    }
}
