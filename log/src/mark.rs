//! The place of a change in the log.

use prost::Message;
use sillage_proto::Lsn;

use crate::Index;

/// The place of one change, or the end of a commit. Marks are ordered as changes are.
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

    /// After every change of the commit `lsn`.
    pub fn end_of(lsn: Lsn) -> Mark {
        Mark::new(lsn, u64::MAX)
    }

    /// Its commit.
    pub fn lsn(self) -> Lsn {
        Lsn::new(self.index, self.place as u16)
    }

    /// The last commit that lies wholly at or before it.
    pub fn through(self) -> Lsn {
        if self == Mark::end_of(self.lsn()) { self.lsn() } else { self.lsn().previous() }
    }

    /// The mark just before that of a change.
    pub fn just_before(self) -> Mark {
        Mark { seqval: self.seqval.saturating_sub(1), ..self }
    }

    /// The form that sorts as marks do.
    pub fn to_bytes(self) -> [u8; Mark::BYTES] {
        let mut bytes = [0; Mark::BYTES];
        bytes[..10].copy_from_slice(&self.lsn().to_bytes());
        bytes[10..].copy_from_slice(&self.seqval.to_be_bytes());
        bytes
    }

    /// Takes the sortable form off the front of `bytes`.
    pub fn take(bytes: &mut impl bytes::Buf) -> Mark {
        Mark::new(Lsn::new(bytes.get_u64(), bytes.get_u16()), bytes.get_u64())
    }
}
