//! Opaque, printable tokens: a letter for the kind, then a message and its checksum in base64.
//! A token that was cut or mistyped is refused, and never read as another.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::Message;
use sillage_proto::Error;
use sillage_proto::Result;
use sillage_proto::excerpt;

/// A message that travels as a token.
pub trait Token: Message + Default {
    /// Its first character. Each kind, and each version of a kind, has its own.
    const LETTER: char;
    /// What it is and where a caller gets one, for an error.
    const WHAT: &'static str;

    /// The token.
    fn to_token(&self) -> String {
        let mut bytes = self.encode_to_vec();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        let mut token = String::from(Self::LETTER);
        URL_SAFE_NO_PAD.encode_string(bytes, &mut token);
        token
    }

    /// Reads a token.
    fn from_token(token: &str) -> Result<Self> {
        let read = || {
            let bytes = URL_SAFE_NO_PAD.decode(token.strip_prefix(Self::LETTER)?).ok()?;
            let (body, crc) = bytes.split_last_chunk()?;
            Self::decode(body).ok().filter(|_| crc32fast::hash(body) == u32::from_le_bytes(*crc))
        };
        let refusal = || format!("{} is not {}; pass it on unchanged", excerpt(token), Self::WHAT);
        read().ok_or_else(|| Error::invalid(refusal()))
    }
}
