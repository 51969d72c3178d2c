//! Cancel keys, with which a second connection cancels a session's running text.
//!
//! A key is 63 random bits, split over the protocol's process id and secret key. It is valid until
//! its session ends. A cancel request gets no reply, so it does not reveal whether the key was
//! right.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use parking_lot::Mutex;
use pgwire::messages::{
    cancel::CancelRequest,
    startup::{BackendKeyData, SecretKey},
};
use ring::rand::{SystemRandom, generate};
use sillage_proto::{Error, Reason, Result};

type Canceler = Arc<dyn Fn() + Send + Sync>;

/// The cancel function of each open session, by process id and secret key.
#[derive(Default)]
pub struct Cancelers(Mutex<HashMap<(i32, i32), Canceler>>);

/// A session's cancel key, which is valid until this is dropped.
pub struct Key<'a> {
    cancelers: &'a Cancelers,
    process: i32,
    secret: i32,
}

impl Cancelers {
    pub fn register(&self, canceler: Canceler) -> Result<Key<'_>> {
        loop {
            let (process, secret) = (random()? & i32::MAX, random()?);
            if let Entry::Vacant(entry) = self.0.lock().entry((process, secret)) {
                entry.insert(canceler);
                return Ok(Key { cancelers: self, process, secret });
            }
        }
    }

    pub fn cancel(&self, request: &CancelRequest) {
        let Some(secret) = request.secret_key.as_i32() else { return };
        let canceler = self.0.lock().get(&(request.pid, secret)).cloned();
        if let Some(cancel) = canceler {
            cancel();
        }
    }
}

impl Key<'_> {
    pub fn message(&self) -> BackendKeyData {
        BackendKeyData::new(self.process, SecretKey::I32(self.secret))
    }
}

impl Drop for Key<'_> {
    fn drop(&mut self) {
        self.cancelers.0.lock().remove(&(self.process, self.secret));
    }
}

fn random() -> Result<i32> {
    let bytes = generate(&SystemRandom::new())
        .map_err(|_| Error::new(Reason::Internal, "the system gives no random numbers"))?;
    Ok(i32::from_be_bytes(bytes.expose()))
}
