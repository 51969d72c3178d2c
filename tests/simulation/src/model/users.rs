//! The model's users and roles, and the callers who log in as those users.

use std::collections::BTreeSet;

use sillage_core::state::{ADMIN, Login, secret_mark};
use sillage_log::Id;
use sillage_proto::{Lsn, v1::Privilege};

/// The users of the SQL workload.
pub const USERS: [&str; 2] = ["kim", "lee"];

/// A user or a role.
#[derive(Clone, Default)]
pub struct Principal {
    /// The commit that created it, which tells it from an earlier principal of the same name.
    pub since: Lsn,
    pub password: String,
    pub roles: BTreeSet<String>,
    /// Each privilege with its table. The table's name is empty for a grant on the database.
    pub grants: BTreeSet<(String, Privilege)>,
}

/// A user who has logged in, perhaps long ago.
#[derive(Clone, Debug)]
pub struct Caller {
    pub name: &'static str,
    pub since: Lsn,
    /// `None` in a SQL session, which outlasts a change of password.
    pub password: Option<String>,
    /// The cluster's id for the user. The model does not look at it.
    pub id: Id,
}

/// The login that a caller's requests carry. `None` is the administrator.
pub fn login_of(caller: Option<&Caller>) -> Login {
    let secret = caller.and_then(|caller| caller.password.as_deref()).map(secret_mark);
    Login { user: caller.map_or(ADMIN, |caller| caller.id), secret }
}
