//! Hashes passwords and tokens, which are never stored as they are.
//!
//! A password becomes a SCRAM-SHA-256 verifier, written as PostgreSQL writes one. A token is
//! already random, so its SHA-256 is enough.

use std::num::NonZeroU32;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ring::{digest, hmac, pbkdf2, rand::SecureRandom};
use sillage_frontend::Verifier;
use sillage_proto::{
    Error, Reason, Result,
    v1::{Credentials, Operation, operation::Kind},
};

const SCHEME: &str = "SCRAM-SHA-256$";
const ITERATIONS: u32 = 4096;
/// Every login with a password costs this many rounds.
const MOST_ITERATIONS: u32 = 100_000;
const SECRET_BYTES: usize = 1024;
/// Hashing is slow on purpose.
const PER_REQUEST: usize = 100;

pub fn sha256(bytes: &[u8]) -> Vec<u8> {
    digest::digest(&digest::SHA256, bytes).as_ref().to_vec()
}

pub fn token_hash(token: &str) -> String {
    BASE64.encode(sha256(token.as_bytes()))
}

fn derive(password: &str, iterations: u32, salt: &[u8]) -> Verifier {
    // As RFC 5802 and PostgreSQL have it: text that cannot be prepared is used as it is.
    let password = stringprep::saslprep(password).unwrap_or(password.into());
    let (mut salted, rounds) = ([0; 32], NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN));
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, salt, password.as_bytes(), &mut salted);
    let sign = |text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &salted), text.as_bytes()).as_ref().to_vec()
    };
    Verifier {
        iterations,
        salt: salt.to_vec(),
        stored_key: sha256(&sign("Client Key")),
        server_key: sign("Server Key"),
    }
}

pub fn parse_verifier(text: &str) -> Option<Verifier> {
    let [iterations, salt, stored, server] =
        Vec::from_iter(text.strip_prefix(SCHEME)?.split([':', '$']))[..]
    else {
        return None;
    };
    let key = |text| BASE64.decode(text).ok().filter(|key| key.len() == 32);
    let iterations =
        iterations.parse().ok().filter(|rounds| (1..=MOST_ITERATIONS).contains(rounds))?;
    Some(Verifier {
        iterations,
        salt: BASE64.decode(salt).ok()?,
        stored_key: key(stored)?,
        server_key: key(server)?,
    })
}

/// One that no password matches, and that is the same each time for a user of one cluster.
pub fn decoy(user: &str, seed: &str) -> Verifier {
    let salt =
        sha256(format!("{seed}\0{}", sillage_proto::name::fold(user)).as_bytes())[..16].to_vec();
    Verifier { iterations: ITERATIONS, salt, stored_key: vec![0; 32], server_key: vec![0; 32] }
}

pub fn matches(password: &str, verifier: &Verifier) -> bool {
    // Timing tells of a hash at most, from which no password follows.
    password.len() <= SECRET_BYTES
        && derive(password, verifier.iterations, &verifier.salt).stored_key == verifier.stored_key
}

fn hash_password(password: &str) -> Result<String> {
    if password.len() > SECRET_BYTES {
        return Err(Error::limit(SECRET_BYTES, "the password is over 1,024 bytes; shorten it"));
    }
    if password.starts_with(SCHEME) {
        let malformed = || {
            Error::invalid(
                "the SCRAM verifier is malformed, or has over 100,000 rounds; give the password",
            )
        };
        return parse_verifier(password).map(|_| password.into()).ok_or_else(malformed);
    }
    let mut salt = [0; 16];
    let no_salt =
        |_| Error::new(Reason::Internal, "the system gives no random bytes; see the node's host");
    ring::rand::SystemRandom::new().fill(&mut salt).map_err(no_salt)?;
    let Verifier { stored_key, server_key, .. } = derive(password, ITERATIONS, &salt);
    Ok(format!(
        "{SCHEME}{ITERATIONS}:{}${}:{}",
        BASE64.encode(salt),
        BASE64.encode(stored_key),
        BASE64.encode(server_key)
    ))
}

fn credentials(operation: &mut Operation) -> Option<&mut Credentials> {
    match operation.kind.as_mut()? {
        Kind::CreatePrincipal(create) => create.credentials.as_mut(),
        Kind::SetCredentials(set) => set.credentials.as_mut(),
        _ => None,
    }
}

pub fn has_secrets(operations: &mut [Operation]) -> bool {
    operations.iter_mut().any(|operation| credentials(operation).is_some())
}

/// Puts hashes in place of the secrets in operations, before those leave the node.
pub fn hash_secrets(operations: &mut [Operation]) -> Result<()> {
    for (n, given) in operations.iter_mut().filter_map(credentials).enumerate() {
        if n == PER_REQUEST {
            let message = "the request sets over 100 credentials; split it";
            return Err(Error::limit(PER_REQUEST, message));
        }
        if let Some(password) = given.password.as_mut().filter(|password| !password.is_empty()) {
            *password = hash_password(password)?;
        }
        if let Some(token) = given.token.as_mut().filter(|token| !token.is_empty()) {
            if !(16..=SECRET_BYTES).contains(&token.len())
                || !token.bytes().all(|byte| byte.is_ascii_graphic())
            {
                return Err(Error::invalid(
                    "a token is 16 to 1,024 ASCII characters with no spaces; make a random one",
                ));
            }
            *token = token_hash(token);
        }
    }
    Ok(())
}
