//! The check of every run: a count of rows, and the sum of their hashes. A sum ignores order, which
//! concurrent writers do not have, and shows a row that was lost, doubled or altered.

use std::ops::AddAssign;

use anyhow::{Result, ensure};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest {
    pub rows: u64,
    sum: u64,
}

impl Digest {
    /// Fails unless `self`, which is what came out as `what`, is what was `written`.
    pub fn check(self, what: &str, written: Digest) -> Result<()> {
        ensure!(self == written, "{what}: read {self:?}, but wrote {written:?}");
        Ok(())
    }
}

impl AddAssign for Digest {
    fn add_assign(&mut self, other: Digest) {
        self.rows += other.rows;
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

/// From the hash of each row.
impl FromIterator<u64> for Digest {
    fn from_iter<I: IntoIterator<Item = u64>>(hashes: I) -> Digest {
        let mut digest = Digest::default();
        hashes.into_iter().for_each(|sum| digest += Digest { rows: 1, sum });
        digest
    }
}
