//! The log sequence number (LSN) of a commit: the Raft index of the commit's entry, and then the
//! commit's position within that entry.

use std::{fmt, str::FromStr};

use crate::{Error, Reason, error::excerpt};

/// A log sequence number. It is 10 bytes, and prints as `0x` and 20 hex digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn {
    index: u64,
    place: u16,
}

impl Lsn {
    /// Below every commit.
    pub const ZERO: Lsn = Lsn::new(0, 0);
    /// Above every commit.
    pub const MAX: Lsn = Lsn::new(u64::MAX, u16::MAX);

    /// The LSN of the commit at `place` in the log entry `index`.
    pub const fn new(index: u64, place: u16) -> Lsn {
        Lsn { index, place }
    }

    /// The Raft index of the commit's entry.
    pub const fn index(self) -> u64 {
        self.index
    }

    /// The commit's place in its entry, from 0.
    pub const fn place(self) -> u16 {
        self.place
    }

    /// The next higher LSN, saturating at [`Lsn::MAX`].
    pub fn next(self) -> Lsn {
        Lsn::from_number((self.number() + 1).min(Lsn::MAX.number()))
    }

    /// The next lower LSN, saturating at [`Lsn::ZERO`].
    pub fn previous(self) -> Lsn {
        Lsn::from_number(self.number().saturating_sub(1))
    }

    /// The big-endian form, which sorts as LSNs do.
    pub fn to_bytes(self) -> [u8; 10] {
        let [_, _, _, _, _, _, bytes @ ..] = self.number().to_be_bytes();
        bytes
    }

    /// Reads the big-endian form.
    pub fn from_bytes(bytes: [u8; 10]) -> Lsn {
        let [index @ .., high, low] = bytes;
        Lsn::new(u64::from_be_bytes(index), u16::from_be_bytes([high, low]))
    }

    fn number(self) -> u128 {
        u128::from(self.index) << 16 | u128::from(self.place)
    }

    fn from_number(number: u128) -> Lsn {
        Lsn::new((number >> 16) as u64, number as u16)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Every node prints the LSN of every commit, and `write!` takes several times as long.
        let mut text = [b'0'; 22];
        text[1] = b'x';
        for (digits, byte) in text[2..].chunks_exact_mut(2).zip(self.to_bytes()) {
            digits
                .copy_from_slice(&[byte >> 4, byte & 15].map(|n| b"0123456789ABCDEF"[n as usize]));
        }
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Lsn {
    type Err = Error;

    /// Requires all 20 digits, as an LSN that was truncated in a paste would name another commit.
    fn from_str(text: &str) -> Result<Lsn, Error> {
        text.strip_prefix("0x")
            .or_else(|| text.strip_prefix("0X"))
            // As psql prints bytes.
            .or_else(|| text.strip_prefix("\\x"))
            .filter(|digits| digits.len() == 20 && digits.bytes().all(|b| b.is_ascii_hexdigit()))
            .and_then(|digits| u128::from_str_radix(digits, 16).ok())
            .map(Lsn::from_number)
            .ok_or_else(|| {
                let message = format!(
                    "{} is not an LSN; write 0x and 20 hex digits, such as {}",
                    excerpt(text),
                    Lsn::new(42, 0)
                );
                Error::new(Reason::InvalidRequest, message)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_bytes_sort_as_lsns_do() {
        let lsns = [Lsn::ZERO, Lsn::new(0, 9), Lsn::new(42, 0), Lsn::new(42, 65535), Lsn::MAX];
        for pair in lsns.windows(2) {
            assert!(pair[0].to_string() < pair[1].to_string());
            assert!(pair[0].to_bytes() < pair[1].to_bytes());
        }
        for lsn in lsns {
            assert_eq!(lsn.to_string().parse(), Ok(lsn));
            assert_eq!(Lsn::from_bytes(lsn.to_bytes()), lsn);
        }
        assert_eq!(Lsn::new(42, 0).to_string(), "0x000000000000002A0000");
        assert_eq!("\\x000000000000002a0000".parse(), Ok(Lsn::new(42, 0)));
    }

    #[test]
    fn neighbours_carry_and_stop_at_the_ends() {
        assert_eq!(Lsn::new(1, 65535).next(), Lsn::new(2, 0));
        assert_eq!(Lsn::new(2, 0).previous(), Lsn::new(1, 65535));
        assert_eq!(Lsn::MAX.next(), Lsn::MAX);
        assert_eq!(Lsn::ZERO.previous(), Lsn::ZERO);
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["", "0x2A", "000000000000002A0000", "0x+00000000000002A0000", "0xé"] {
            assert!(text.parse::<Lsn>().is_err(), "{text}");
        }
    }
}
