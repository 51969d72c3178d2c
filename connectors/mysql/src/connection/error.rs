//! Sorts failures into retryable, refused because of a row, and fatal.

use std::fmt::Display;

use sillage_connector::{fatal, retry};
use sillage_proto::Error;
use sillage_sink::{collided, refused};

/// The server is full, busy, read-only or going down, or the transaction lost a conflict.
const PASSING: [u16; 13] =
    [1021, 1040, 1053, 1114, 1203, 1205, 1213, 1290, 1317, 1412, 1836, 1927, 4031];

pub fn unreachable(cause: impl Display) -> Error {
    retry(format!("MySQL cannot be reached ({cause}); check that it runs, and the URL"))
}

pub fn malformed() -> Error {
    retry("the server does not answer as MySQL does; check the URL")
}

/// The error that a packet holds, after its first byte.
pub fn said(packet: &[u8]) -> Error {
    let Some((code, rest)) = packet.split_first_chunk() else { return malformed() };
    let (state, text) = match rest {
        [b'#', a, b, _, _, _, text @ ..] => ([*a, *b], text),
        text => (*b"08", text),
    };
    let code = u16::from_le_bytes(*code);
    let message = format!("MySQL says: {}", String::from_utf8_lossy(text));
    let error = match &state {
        _ if PASSING.contains(&code) => retry(message),
        b"08" | b"40" | b"70" => retry(message),
        _ if [1062, 1586].contains(&code) => collided(message),
        b"01" | b"22" | b"23" | b"45" => refused(message),
        _ if [1364, 1366, 3819].contains(&code) => refused(message),
        _ => fatal(message),
    };
    error.with("code", code)
}

/// MySQL's number of an error, or 0.
pub fn code(error: &Error) -> u16 {
    error.fact("code").unwrap_or_default()
}
