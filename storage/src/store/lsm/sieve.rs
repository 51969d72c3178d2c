//! A blocked Bloom filter of a memtable's keys, in which each key has its bits in one word.
//!
//! A lookup asks every memtable and every run of level 0, and most of them lack its key. A file's own filter
//! finds that out in several misses of the CPU's cache, one after another. Asking a sieve takes one load and no
//! branch, so the misses of all sieves overlap. A sieve is not stored: it stays in memory beside the run that its
//! memtable became, until that run leaves level 0.

use xxhash_rust::xxh3::xxh3_64;

/// A memtable holds at most one key in 64 bytes, so each key has four bits or more, and mostly twenty.
const MEMTABLE_BYTES_PER_WORD: usize = 1024;

/// The default has no words, and so may hold any key.
#[derive(Clone, Default)]
pub struct Sieve {
    words: Box<[u64]>,
}

/// What a sieve needs to know of a key.
#[derive(Clone, Copy)]
pub struct Probe {
    hash: u64,
    bits: u64,
}

impl Probe {
    pub fn of(key: &[u8]) -> Probe {
        let hash = xxh3_64(key);
        Probe { hash, bits: (0..4).fold(0, |bits, n| bits | 1 << (hash >> (6 * n) & 63)) }
    }
}

impl Sieve {
    pub fn for_memtable(bytes: usize) -> Sieve {
        Sieve { words: vec![0; bytes / MEMTABLE_BYTES_PER_WORD].into() }
    }

    fn place(&self, probe: Probe) -> usize {
        ((u128::from(probe.hash) * self.words.len() as u128) >> 64) as usize
    }

    pub fn add(&mut self, probe: Probe) {
        if let Some(word) = self.words.get_mut(self.place(probe)) {
            *word |= probe.bits;
        }
    }

    /// Whether the key has surely not been added.
    pub fn lacks(&self, probe: Probe) -> bool {
        self.words.get(self.place(probe)).is_some_and(|word| word & probe.bits != probe.bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sieve_has_its_own_keys_and_few_others() {
        let (mut sieve, probe) =
            (Sieve::for_memtable(1 << 20), |n: u32| Probe::of(&n.to_be_bytes()));
        (0..4000).for_each(|n| sieve.add(probe(n)));
        assert!((0..4000).all(|n| !sieve.lacks(probe(n))));
        assert!((4000..14_000).filter(|&n| !sieve.lacks(probe(n))).count() < 100);
        assert!(!Sieve::default().lacks(probe(0)));
    }
}
