//! What is kept of an implicit transaction so that it can be run again after a conflict.

use prost::Message;
use sillage_memory::{Lease, Memory};
use sillage_proto::{Result, v1::ColumnType};
use sillage_sql::{Datum, Variables, syntax::Mark};

use crate::{client::Text, outbox::Digest};

/// The most bytes of texts and parameters that are kept, if the node's memory allows.
const MOST_BYTES: usize = 16 << 20;
/// The variables that the transaction's statements both read and change.
const COUNTERS: [&str; 2] = ["@@identity", "@@rowcount"];

/// The inputs of an implicit transaction so far.
pub struct ReplayLog {
    /// The texts before the running one, each with where the transaction starts in it.
    pub texts: Vec<(Text, Mark)>,
    /// Where the transaction starts in the running text.
    pub start: Mark,
    /// The results that the client has been sent for `texts`.
    pub sent: Digest,
    /// The values of [`COUNTERS`] when the transaction began.
    counters: [Option<(Datum, ColumnType)>; 2],
    bytes: usize,
    lease: Lease,
}

impl ReplayLog {
    pub fn new(start: Mark, variables: &Variables, memory: &Memory) -> ReplayLog {
        let (counters, lease) =
            (COUNTERS.map(|name| variables.get(name)), memory.lease("the batch"));
        ReplayLog { texts: Vec::new(), start, sent: Digest::default(), counters, bytes: 0, lease }
    }

    /// Appends the text that has just run. Returns false if there is no room for it.
    pub fn push(&mut self, text: &Text, sent: Digest) -> bool {
        let parameters =
            text.parameters.iter().map(|value| size_of_val(value) + value.encoded_len());
        self.bytes += size_of::<(Text, Mark)>() + text.sql.len() + parameters.sum::<usize>();
        let fits = self.bytes <= MOST_BYTES && self.lease.cover(self.bytes).is_ok();
        if fits {
            self.sent = sent;
            self.texts.push((text.clone(), self.start));
        }
        fits
    }

    /// Resets [`COUNTERS`] to their values when the transaction began.
    pub fn restore_counters(&self, variables: &mut Variables) -> Result<()> {
        for (name, counter) in COUNTERS.iter().zip(self.counters.clone()) {
            if let Some((value, of)) = counter {
                variables.declare(name, value, of)?;
            }
        }
        Ok(())
    }
}
