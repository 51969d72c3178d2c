//! A key type for in-memory maps. It sorts as its bytes do, but most comparisons are of one
//! integer. A key of under 16 bytes, such as that of a row with one integer as its primary key,
//! needs no allocation.

use bytes::Bytes;

const HEAD: usize = 15;

/// A key of a store, for a map in memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    /// The first 15 bytes, padded with zeros, and then the number of bytes that are not padding.
    head: u128,
    tail: Option<Box<[u8]>>,
}

impl From<&[u8]> for Key {
    #[inline]
    fn from(bytes: &[u8]) -> Key {
        let (start, tail) = bytes.split_at(bytes.len().min(HEAD));
        let mut head = [0; HEAD + 1];
        head[..start.len()].copy_from_slice(start);
        head[HEAD] = start.len() as u8;
        Key { head: u128::from_be_bytes(head), tail: (!tail.is_empty()).then(|| tail.into()) }
    }
}

impl Key {
    /// The key's bytes.
    pub fn to_bytes(&self) -> Bytes {
        let head = self.head.to_be_bytes();
        [&head[..head[HEAD].into()], self.tail.as_deref().unwrap_or_default()].concat().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_as_their_bytes_do() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..50_000 {
            let shared = Vec::from_iter((0..random.u8(..19)).map(|_| random.u8(..2) * 255));
            let [a, b] = [(); 2].map(|()| {
                let own = Vec::from_iter((0..random.u8(..4)).map(|_| random.u8(..3) * 8));
                [&shared[..], &own].concat()
            });
            let [of_a, of_b] = [&a, &b].map(|bytes| Key::from(&bytes[..]));
            assert_eq!(of_a.cmp(&of_b), a.cmp(&b), "{a:?} {b:?}");
            assert_eq!(of_a.to_bytes(), a);
        }
    }
}
