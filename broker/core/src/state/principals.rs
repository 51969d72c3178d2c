//! Users and roles, together called principals, and the [`Login`] by which a request names its
//! user. What a principal may do is decided by [`Rights`](super::Rights).

use std::{collections::BTreeMap, sync::Arc};

use prost::Message;
use sillage_log::{Id, PrincipalDef};
use sillage_proto::name;
use xxhash_rust::xxh3::xxh3_64;

/// The built-in user "admin".
pub const ADMIN: Id = 0;
/// The role whose members may do anything.
pub const SYSADMIN: Id = Id::MAX;
/// The role that every user has.
pub const PUBLIC: Id = Id::MAX - 1;

/// A caller, as authenticated by the node that took the call.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Login {
    /// The user.
    #[prost(uint32, tag = "1")]
    pub user: Id,
    /// The [`secret_mark`] of the password or token that the caller logged in with, which must
    /// still be the user's. `None` for a SQL session, which outlasts a change of password.
    #[prost(fixed64, optional, tag = "2")]
    pub secret: Option<u64>,
}

impl Login {
    /// The login of the cluster's own requests, and of its jobs.
    pub const CLUSTER: Login = Login { user: ADMIN, secret: None };
}

/// A hash of a stored password verifier or token hash, by which a [`Login`] is tied to that secret.
/// Empty text stands for no secret.
pub fn secret_mark(stored: &str) -> u64 {
    xxh3_64(stored.as_bytes())
}

/// All users and roles.
#[derive(Clone)]
pub struct Principals {
    by_id: BTreeMap<Id, Arc<PrincipalDef>>,
    /// By folded name.
    by_name: BTreeMap<String, Id>,
    /// By the hash of the user's token.
    by_token: BTreeMap<String, Id>,
}

impl Default for Principals {
    fn default() -> Principals {
        let (by_id, by_name, by_token) = Default::default();
        let mut principals = Principals { by_id, by_name, by_token };
        for (id, name) in [(ADMIN, "admin"), (SYSADMIN, "sysadmin"), (PUBLIC, "public")] {
            let roles = if id == ADMIN { vec![SYSADMIN] } else { Vec::new() };
            let (name, is_user) = (name.into(), id == ADMIN);
            principals.put(PrincipalDef { id, name, is_user, roles, ..Default::default() });
        }
        principals
    }
}

impl Principals {
    pub(super) fn put(&mut self, def: PrincipalDef) {
        self.remove(def.id);
        self.by_name.insert(name::fold(&def.name), def.id);
        if !def.token_hash.is_empty() {
            self.by_token.insert(def.token_hash.clone(), def.id);
        }
        self.by_id.insert(def.id, Arc::new(def));
    }

    pub(super) fn remove(&mut self, id: Id) {
        if let Some(old) = self.by_id.remove(&id) {
            self.by_name.remove(&name::fold(&old.name));
            self.by_token.remove(&old.token_hash);
        }
    }

    /// All users and roles, in order of name.
    pub fn all(&self) -> impl Iterator<Item = &Arc<PrincipalDef>> {
        self.by_name.values().filter_map(|id| self.by_id.get(id))
    }

    /// The user or role with this id.
    pub fn get(&self, id: Id) -> Option<&Arc<PrincipalDef>> {
        self.by_id.get(&id)
    }

    /// The user or role with this name.
    pub fn find(&self, name: &str) -> Option<&Arc<PrincipalDef>> {
        self.get(*self.by_name.get(&name::fold(name))?)
    }

    /// The user whose token has this hash.
    pub fn with_token(&self, hash: &str) -> Option<&Arc<PrincipalDef>> {
        self.get(*self.by_token.get(hash)?)
    }

    /// Whether this user may log in without a secret, which requires that neither it nor "admin"
    /// has one.
    pub fn needs_no_secret(&self, user: &PrincipalDef) -> bool {
        let is_bare = |user: &PrincipalDef| user.verifier.is_empty() && user.token_hash.is_empty();
        user.is_user && is_bare(user) && self.get(ADMIN).is_some_and(|admin| is_bare(admin))
    }
}
