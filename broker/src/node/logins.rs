//! Authentication: turns a call's `authorization` header into a [`Caller`].
//!
//! The secret is verified here, once. The resulting [`Login`] carries a mark of that secret, and is
//! checked again against whichever state answers the call. So a node that is behind cannot let in a
//! secret that has since been changed.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use sillage_core::state::{ADMIN, Login, Principals, Rights, View, secret_mark};
use sillage_frontend::Verifier;
use sillage_proto::{Error, Reason, Result};

use super::{reads::Reads, throttle::Throttle};
use crate::{
    Config,
    net::{Origin, Tls},
    secrets,
};

pub const HOW_TO_USE_TLS: &str = "use https://, or name its CA with --tls-ca or SILLAGE_TLS_CA";

/// How many passwords a node remembers to have checked.
const REMEMBERED: usize = 4096;

/// A user who has logged in.
#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub login: Login,
}

impl Caller {
    pub fn rights(&self, view: &View) -> Result<Rights> {
        view.catalog.principals.rights(self.login)
    }
}

enum Proof {
    None,
    Token(String),
    Password(String, String),
}

fn refused(message: &str) -> Error {
    Error::new(Reason::Unauthenticated, message)
}

fn read(header: Option<&[u8]>) -> Option<Proof> {
    let Some(header) = header else { return Some(Proof::None) };
    let (scheme, value) = std::str::from_utf8(header).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(Proof::Token(secrets::token_hash(value.trim())));
    }
    let is_basic = scheme.eq_ignore_ascii_case("basic");
    let pair = BASE64_STANDARD.decode(value.trim()).ok().filter(|_| is_basic)?;
    let (user, password) = std::str::from_utf8(&pair).ok()?.split_once(':')?;
    Some(Proof::Password(user.into(), password.into()))
}

/// Checks callers' secrets.
pub struct Logins {
    reads: Arc<Reads>,
    tls: Arc<Tls>,
    /// A hash of each verifier with the password that has matched it, as checking one is slow.
    checked: Mutex<HashSet<Vec<u8>>>,
    pub throttle: Throttle,
    /// Whether "admin" has yet to get the password that this node was started with.
    pub awaits_secret: AtomicBool,
    /// Logs this node's own jobs in as "admin". It is random, and never stored.
    pub own_token: String,
    /// As [`Config::insecure`].
    pub insecure: bool,
}

impl Logins {
    pub fn new(reads: Arc<Reads>, tls: Arc<Tls>, config: &Config) -> Logins {
        Logins {
            reads,
            tls,
            checked: Mutex::default(),
            throttle: Throttle::default(),
            awaits_secret: config.admin_password.is_some().into(),
            own_token: uuid::Uuid::new_v4().to_string(),
            insecure: config.insecure,
        }
    }

    /// `header` is the call's `authorization`.
    pub async fn log_in(&self, header: Option<&[u8]>, origin: &Origin) -> Result<Caller> {
        let proof = read(header).ok_or_else(|| refused("`authorization` is malformed; send \"Bearer \" and a token, or \"Basic \" and user:password in base64"))?;
        // This node's own jobs call it without leaving the machine.
        if matches!(&proof, Proof::Token(hash) if *hash == secrets::token_hash(&self.own_token)) {
            origin.is_known.store(true, Ordering::Relaxed);
            return Ok(Caller { name: "admin".into(), login: Login::CLUSTER });
        }
        self.tls.admit(origin.visitor, HOW_TO_USE_TLS)?;
        // A connection that has logged in is not shut out by the failures of its neighbours.
        let guess = header.filter(|header| **origin.proven.lock() != **header);
        let address = origin.visitor.address;
        let user = if let Proof::Password(user, _) = &proof { user.as_str() } else { "" };
        guess.map_or(Ok(()), |_| self.throttle.admit(address, user, Instant::now()))?;
        // With no leader a wrong secret may only be new, but the answer still tells that it is not old.
        let caller = self.identify(&proof).await;
        let is_right = matches!(caller, Ok(Some(_)));
        if let Some(header) = guess {
            self.throttle.record(address, user, is_right, Instant::now())?;
            *origin.proven.lock() = if is_right { header.to_vec() } else { Vec::new() };
        }
        let caller = caller?.ok_or_else(|| match proof {
            Proof::None => {
                refused("the cluster needs a login; give a user and its password, or a token")
            }
            _ => refused("the user, password or token is wrong; check it"),
        })?;
        if caller.login.secret == Some(secret_mark("")) {
            self.admit_without_secret(origin.is_local)?;
        }
        origin.is_known.store(true, Ordering::Relaxed);
        Ok(caller)
    }

    pub fn admit_without_secret(&self, is_local: bool) -> Result<()> {
        if self.awaits_secret.load(Ordering::Relaxed) {
            return Err(super::unavailable("the cluster is setting its first password; try again"));
        }
        let message = "a caller on another machine needs a login, and admin has no password; start \
                       the nodes with SILLAGE_ADMIN_PASSWORD";
        if is_local || self.insecure { Ok(()) } else { Err(refused(message)) }
    }

    /// The verifier that a user must satisfy by SCRAM. One who cannot log in so gets a decoy that no password matches.
    pub async fn verifier(&self, user: &str) -> Result<Verifier> {
        let principals = self.reads.latest_view().await?.catalog.principals.clone();
        // Seed the decoy with a secret, so that a stranger cannot tell it from a real verifier.
        let seed =
            principals.get(ADMIN).map(|admin| format!("{}{}", admin.verifier, admin.token_hash));
        let stored = principals.find(user).and_then(|user| secrets::parse_verifier(&user.verifier));
        Ok(stored.unwrap_or_else(|| secrets::decoy(user, &seed.unwrap_or_default())))
    }

    /// The caller who has satisfied the verifier `proven`, or has needed none.
    pub fn proven(&self, user: &str, proven: Option<&Verifier>) -> Result<Caller> {
        let principals = self.reads.own_view().catalog.principals.clone();
        // The password may have changed during the exchange.
        let is_current = |stored: &str| {
            proven.is_none_or(|given| {
                secrets::parse_verifier(stored)
                    .is_some_and(|own| own.stored_key == given.stored_key)
            })
        };
        let user = principals.find(user).filter(|user| is_current(&user.verifier));
        let user = user.ok_or_else(|| refused("the user has just changed; log in again"))?;
        let secret = Some(secret_mark(if proven.is_some() { &user.verifier } else { "" }));
        Ok(Caller { name: user.name.clone(), login: Login { user: user.id, secret } })
    }

    async fn identify(&self, proof: &Proof) -> Result<Option<Caller>> {
        let known = self.reads.own_view().catalog.principals.clone();
        if let Some(caller) = self.prove(proof, &known).await {
            return Ok(Some(caller));
        }
        // The user, or its secret, can be new.
        let latest = self.reads.latest_view().await?.catalog.principals.clone();
        Ok(if Arc::ptr_eq(&known, &latest) { None } else { self.prove(proof, &latest).await })
    }

    async fn prove(&self, proof: &Proof, principals: &Principals) -> Option<Caller> {
        let (user, secret) = match proof {
            Proof::None => {
                (principals.get(ADMIN).filter(|admin| principals.needs_no_secret(admin))?, "")
            }
            Proof::Token(hash) => (principals.with_token(hash)?, hash.as_str()),
            Proof::Password(name, password) => match principals.find(name) {
                Some(user) if principals.needs_no_secret(user) => (user, ""),
                user => {
                    let stored = user.map_or("", |user| &user.verifier);
                    (self.check_password(name, password, stored).await.then_some(user)??, stored)
                }
            },
        };
        let login = Login { user: user.id, secret: Some(secret_mark(secret)) };
        Some(Caller { name: user.name.clone(), login })
    }

    /// It takes as long for a user who has no password, or does not exist.
    async fn check_password(&self, user: &str, password: &str, stored: &str) -> bool {
        let pair = secrets::sha256(format!("{stored}\0{password}").as_bytes());
        if self.checked.lock().contains(&pair) {
            return true;
        }
        let verifier = secrets::parse_verifier(stored).unwrap_or_else(|| secrets::decoy(user, ""));
        let password = password.to_owned();
        let check = tokio::task::spawn_blocking(move || secrets::matches(&password, &verifier));
        let is_right = check.await.unwrap_or(false);
        if is_right {
            let mut checked = self.checked.lock();
            if checked.len() >= REMEMBERED {
                checked.clear();
            }
            checked.insert(pair);
        }
        is_right
    }
}
