//! Opaque, printable tokens: one letter for the kind, then a protobuf message and its CRC in
//! base64. The CRC has a truncated or mistyped token refused, and not read as a different token.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use prost::Message;
use sillage_proto::{Error, Result, excerpt};

/// A message that travels as a token.
pub trait Token: Message + Default {
    /// The token's first character. Each kind, and each version of a kind, has its own letter.
    const LETTER: char;
    /// Names the kind of token, and where a caller gets it, in an error message.
    const WHAT: &'static str;

    /// Encodes the message as a token.
    fn to_token(&self) -> String {
        let mut bytes = self.encode_to_vec();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        let mut token = String::from(Self::LETTER);
        URL_SAFE_NO_PAD.encode_string(bytes, &mut token);
        token
    }

    /// Decodes a token, or refuses it as an invalid request.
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
