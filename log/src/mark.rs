//! [`Mark`], a position in the log that is finer than an LSN: it can lie inside a commit.

use prost::Message;
use sillage_proto::Lsn;

use crate::Index;

/// A commit's LSN and a sequence number within the commit. A mark names one change, or the end of a
/// commit. Marks sort in the order of the log.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Mark {
    #[prost(uint64, tag = "1")]
    index: Index,
    #[prost(uint32, tag = "2")]
    place: u32,
    #[prost(uint64, tag = "3")]
    seqval: u64,
}

impl Mark {
    /// The size of [`Mark::to_bytes`].
    pub const BYTES: usize = 18;

    /// The change `seqval` of the commit `lsn`.
    pub fn new(lsn: Lsn, seqval: u64) -> Mark {
        Mark { index: lsn.index(), place: lsn.place().into(), seqval }
    }

    /// The mark after every change of the commit `lsn`.
    pub fn end_of(lsn: Lsn) -> Mark {
        Mark::new(lsn, u64::MAX)
    }

    /// The LSN of the mark's commit.
    pub fn lsn(self) -> Lsn {
        Lsn::new(self.index, self.place as u16)
    }

    /// For the mark of a change, its number in its commit.
    pub fn seqval(self) -> u64 {
        self.seqval
    }

    /// The last commit that lies wholly at or before the mark.
    pub fn through(self) -> Lsn {
        if self == Mark::end_of(self.lsn()) { self.lsn() } else { self.lsn().previous() }
    }

    /// For the mark of a change, the mark immediately before it.
    pub fn just_before(self) -> Mark {
        Mark { seqval: self.seqval.saturating_sub(1), ..self }
    }

    /// A big-endian encoding, which sorts as marks do.
    pub fn to_bytes(self) -> [u8; Mark::BYTES] {
        let mut bytes = [0; Mark::BYTES];
        bytes[..10].copy_from_slice(&self.lsn().to_bytes());
        bytes[10..].copy_from_slice(&self.seqval.to_be_bytes());
        bytes
    }

    /// Reads the encoding of [`Mark::to_bytes`] from the front of `bytes`.
    pub fn take(bytes: &mut impl bytes::Buf) -> Mark {
        Mark::new(Lsn::new(bytes.get_u64(), bytes.get_u16()), bytes.get_u64())
    }
}
