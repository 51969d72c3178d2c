//! SASL: PLAIN, and SCRAM-SHA-256 with no channel binding. No reply tells whether a user exists.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ring::{digest, hmac};
use sillage_frontend::Verifier;
use sillage_proto::{Error, Reason, Result};

use crate::host::{Gate, User};

const SCRAM: &str = "SCRAM-SHA-256";
const PLAIN: &str = "PLAIN";

/// An exchange that waits for the client's next message.
pub enum Exchange {
    Plain,
    ScramFirst,
    ScramFinal {
        user: String,
        verifier: Verifier,
        header: String,
        nonce: String,
        transcript: String,
    },
}

pub enum Step {
    More(Exchange),
    Done(User),
}

/// The mechanisms that a client may use. PLAIN sends the password itself.
pub fn mechanisms(gate: &dyn Gate) -> &'static [&'static str] {
    if gate.is_private() { &[SCRAM, PLAIN] } else { &[SCRAM] }
}

fn garbled() -> Error {
    Error::new(Reason::Unauthenticated, "the SASL message is malformed; check sasl.mechanism")
}

fn sign(key: &[u8], text: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes())
}

impl Exchange {
    pub fn begin(gate: &dyn Gate, mechanism: &str) -> Option<Exchange> {
        let exchange = if mechanism == PLAIN { Exchange::Plain } else { Exchange::ScramFirst };
        mechanisms(gate).contains(&mechanism).then_some(exchange)
    }

    /// Takes a message of the client, and gives the answer.
    pub async fn step(self, gate: &dyn Gate, message: &[u8]) -> Result<(String, Step)> {
        let message = str::from_utf8(message).map_err(|_| garbled())?;
        match self {
            Exchange::Plain => match Vec::from_iter(message.split('\0'))[..] {
                [acts_as, user, password] if acts_as.is_empty() || acts_as == user => {
                    Ok((String::new(), Step::Done(gate.log_in(Some((user, password))).await?)))
                }
                _ => Err(garbled()),
            },
            Exchange::ScramFirst => {
                let ["n" | "y", _, bare] = Vec::from_iter(message.splitn(3, ','))[..] else {
                    return Err(garbled());
                };
                let mut fields = bare.split(',');
                let mut field =
                    |name| fields.next().and_then(|own| own.strip_prefix(name)).ok_or_else(garbled);
                let (user, theirs) =
                    (field("n=")?.replace("=2C", ",").replace("=3D", "="), field("r=")?);
                let (verifier, nonce) = (
                    gate.verifier(&user).await?,
                    format!("{theirs}{}", uuid::Uuid::new_v4().simple()),
                );
                let answer = format!(
                    "r={nonce},s={},i={}",
                    BASE64.encode(&verifier.salt),
                    verifier.iterations
                );
                let (header, transcript) = (
                    BASE64.encode(&message[..message.len() - bare.len()]),
                    format!("{bare},{answer}"),
                );
                Ok((
                    answer,
                    Step::More(Exchange::ScramFinal { user, verifier, header, nonce, transcript }),
                ))
            }
            Exchange::ScramFinal { user, verifier, header, nonce, transcript } => {
                let (signed, proof) = message.rsplit_once(",p=").ok_or_else(garbled)?;
                let (proof, transcript) = (
                    BASE64.decode(proof).map_err(|_| garbled())?,
                    format!("{transcript},{signed}"),
                );
                // librdkafka before 2.6.1 puts its own part of the nonce in twice.
                let is_ours = matches!(
                    Vec::from_iter(signed.split(','))[..],
                    [binding, theirs, ..] if binding.strip_prefix("c=") == Some(&header) && theirs.ends_with(&nonce)
                );
                let signature = sign(&verifier.stored_key, &transcript);
                let key = Vec::from_iter(
                    proof.iter().zip(signature.as_ref()).map(|(one, other)| one ^ other),
                );
                let is_right = is_ours
                    && digest::digest(&digest::SHA256, &key).as_ref() == verifier.stored_key;
                let user = gate.conclude(&user, is_right.then_some(&verifier)).await?;
                Ok((
                    format!("v={}", BASE64.encode(sign(&verifier.server_key, &transcript))),
                    Step::Done(user),
                ))
            }
        }
    }
}
