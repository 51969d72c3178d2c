//! Users, roles and what they may do. Every way in, gRPC or SQL, asks a [`Rights`].
//!
//! A privilege on a database holds for its schemas, and one on a schema for its tables and views.
//! CONTROL holds every privilege, and whoever made a table or a view has it there.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use prost::Message;
use sillage_log::{Grant, Id, InstanceDef, PrincipalDef, ViewDef};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{self, TableName},
    v1::{self, Privilege},
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Catalog, ConsumerState, Database, Table};

/// The first user.
pub const ADMIN: Id = 0;
/// The role whose members may do anything.
pub const SYSADMIN: Id = Id::MAX;
/// The role that every user has.
pub const PUBLIC: Id = Id::MAX - 1;

/// Who a caller is, as the node that took the call has found.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Login {
    /// The user.
    #[prost(uint32, tag = "1")]
    pub user: Id,
    /// The [`secret_mark`] of what it logged in with, which must still be the user's. `None` for a
    /// SQL session, which outlasts a change of password.
    #[prost(fixed64, optional, tag = "2")]
    pub secret: Option<u64>,
}

impl Login {
    /// That of the cluster's own requests, and of its jobs.
    pub const CLUSTER: Login = Login { user: ADMIN, secret: None };
}

/// Tells one stored secret from another. Empty text stands for none.
pub fn secret_mark(stored: &str) -> u64 {
    xxh3_64(stored.as_bytes())
}

/// All users and roles.
#[derive(Clone)]
pub struct Principals {
    by_id: BTreeMap<Id, Arc<PrincipalDef>>,
    by_name: BTreeMap<String, Id>,
    by_token: BTreeMap<String, Id>,
}

impl Default for Principals {
    fn default() -> Principals {
        let (by_id, by_name, by_token) = Default::default();
        let mut principals = Principals { by_id, by_name, by_token };
        for (id, name) in [(ADMIN, "admin"), (SYSADMIN, "sysadmin"), (PUBLIC, "public")] {
            let roles = if id == ADMIN { vec![SYSADMIN] } else { Vec::new() };
            principals.put(PrincipalDef {
                id,
                name: name.into(),
                is_user: id == ADMIN,
                roles,
                ..Default::default()
            });
        }
        principals
    }
}

impl Principals {
    pub(super) fn put(&mut self, def: PrincipalDef) {
        self.remove(def.id);
        self.by_name.insert(name::fold(&def.name), def.id);
        self.by_token
            .extend(Some((def.token_hash.clone(), def.id)).filter(|(hash, _)| !hash.is_empty()));
        self.by_id.insert(def.id, Arc::new(def));
    }

    pub(super) fn remove(&mut self, id: Id) {
        if let Some(old) = self.by_id.remove(&id) {
            self.by_name.remove(&name::fold(&old.name));
            self.by_token.remove(&old.token_hash);
        }
    }

    /// By name.
    pub fn all(&self) -> impl Iterator<Item = &Arc<PrincipalDef>> {
        self.by_name.values().filter_map(|id| self.by_id.get(id))
    }

    /// The one with this id.
    pub fn get(&self, id: Id) -> Option<&Arc<PrincipalDef>> {
        self.by_id.get(&id)
    }

    /// The one with this name.
    pub fn find(&self, name: &str) -> Option<&Arc<PrincipalDef>> {
        self.get(*self.by_name.get(&name::fold(name))?)
    }

    /// The user whose token has this hash.
    pub fn with_token(&self, hash: &str) -> Option<&Arc<PrincipalDef>> {
        self.get(*self.by_token.get(hash)?)
    }

    /// Whether this user logs in with no secret: it has none, and neither has "admin".
    pub fn needs_no_secret(&self, user: &PrincipalDef) -> bool {
        let is_bare = |user: &PrincipalDef| user.verifier.is_empty() && user.token_hash.is_empty();
        user.is_user && is_bare(user) && self.get(ADMIN).is_some_and(|admin| is_bare(admin))
    }

    /// The rights of a caller.
    pub fn rights(&self, login: Login) -> Result<Rights> {
        let holds = |user: &&Arc<PrincipalDef>| match login.secret {
            None => true,
            Some(mark) if mark == secret_mark("") => self.needs_no_secret(user),
            Some(mark) => {
                [&user.verifier, &user.token_hash].iter().any(|stored| secret_mark(stored) == mark)
            }
        };
        let ended = || {
            Error::new(
                Reason::Unauthenticated,
                "the login is no longer valid; log in again with the user's password or token",
            )
        };
        self.get(login.user).filter(holds).map(|user| self.rights_of(user.id)).ok_or_else(ended)
    }

    /// The rights of a user or a role. One that has been dropped has none.
    pub fn rights_of(&self, id: Id) -> Rights {
        let Some(own) = self.get(id) else {
            let gone = PrincipalDef { id, name: "(dropped)".into(), ..Default::default() };
            return Rights { held: vec![Arc::new(gone)], is_admin: false, source: None };
        };
        let (mut held, mut seen, mut next) = (vec![own.clone()], BTreeSet::from([id]), 0);
        while let Some(member) = held.get(next).cloned() {
            let roles = member.roles.iter().chain([&PUBLIC]).filter(|&&role| seen.insert(role));
            held.extend(roles.filter_map(|&role| self.get(role)).cloned());
            next += 1;
        }
        Rights { held, is_admin: seen.contains(&SYSADMIN), source: None }
    }
}

/// What one user may do, as of one catalog.
#[derive(Clone)]
pub struct Rights {
    /// The user, and then all its roles.
    held: Vec<Arc<PrincipalDef>>,
    is_admin: bool,
    /// The source that acts with these rights, if one does.
    pub(crate) source: Option<Id>,
}

impl Rights {
    /// The user.
    pub fn user(&self) -> &PrincipalDef {
        &self.held[0]
    }

    /// Whether the user is the principal `id`, or a member of it.
    pub fn holds(&self, id: Id) -> bool {
        self.held.iter().any(|principal| principal.id == id)
    }

    /// Whether the user is a member of the role of this name.
    pub fn has_role(&self, role: &str) -> bool {
        self.held.iter().any(|held| !held.is_user && name::matches(&held.name, role))
    }

    /// Whether the user may do anything.
    pub fn is_admin(&self) -> bool {
        self.is_admin
    }

    /// Changes when they do.
    pub(crate) fn mark(&self) -> u64 {
        let held = self.held.iter().filter(|_| !self.is_admin);
        held.fold(0, |mark, principal| xxh3_64_with_seed(&principal.encode_to_vec(), mark))
    }

    fn denied(&self, lacks: &str) -> Error {
        let message =
            format!("user {} lacks {lacks}; ask an owner to grant it", excerpt(&self.user().name));
        Error::new(Reason::PermissionDenied, message)
    }

    /// `wanted` has a bit for each privilege that will do. `object` is an id and its owner.
    fn has(&self, wanted: u32, database: Id, schema: &str, object: Option<(Id, Id)>) -> bool {
        let covers = |grant: &Grant| {
            let is_on_it = match grant.object {
                Some(id) => object.is_some_and(|(object, _)| object == id),
                None => grant.schema.is_empty() || name::matches(&grant.schema, schema),
            };
            grant.database == database
                && is_on_it
                && grant.privileges & (wanted | 1 << Privilege::Control as u32) != 0
        };
        self.is_admin
            || object.is_some_and(|(_, owner)| self.holds(owner))
            || self.held.iter().flat_map(|principal| &principal.grants).any(covers)
    }

    fn require(
        &self,
        privilege: Privilege,
        database: Id,
        schema: &str,
        object: Option<(Id, Id)>,
        what: impl FnOnce() -> String,
    ) -> Result<()> {
        if self.has(1 << privilege as u32, database, schema, object) {
            return Ok(());
        }
        let privilege = privilege.as_str_name().trim_start_matches("PRIVILEGE_");
        Err(self.denied(&format!("{privilege} on {}", what())))
    }

    /// Checks that the user is a member of "sysadmin".
    pub fn require_admin(&self) -> Result<()> {
        if self.is_admin { Ok(()) } else { Err(self.denied("the role \"sysadmin\"")) }
    }

    /// Checks a privilege on a database.
    pub fn on_database(&self, privilege: Privilege, database: &Database) -> Result<()> {
        self.require(privilege, database.id, "", None, || {
            format!("database {}", excerpt(&database.name))
        })
    }

    /// Checks a privilege on a schema.
    pub fn on_schema(&self, privilege: Privilege, database: &Database, schema: &str) -> Result<()> {
        self.require(privilege, database.id, schema, None, || format!("schema {}", excerpt(schema)))
    }

    /// Checks a privilege on a table.
    pub fn on_table(&self, privilege: Privilege, table: &Table) -> Result<()> {
        self.check_visible(table)?;
        if matches!(privilege, Privilege::Insert | Privilege::Update | Privilege::Delete) {
            self.may_change(table)?;
        }
        let (def, what) = (&table.def, || format!("table {}", table.quoted()));
        self.require(privilege, def.database, &def.schema, Some((def.id, def.owner)), what)
    }

    fn check_visible(&self, table: &Table) -> Result<()> {
        if !table.def.hidden || self.source == table.def.source {
            return Ok(());
        }
        let message = format!(
            "table {} is still being copied from its source; wait until that follows",
            table.quoted()
        );
        Err(Error::new(Reason::UnknownTable, message))
    }

    /// Checks that a mirror is changed by its source alone, and that a source changes nothing else.
    pub(crate) fn may_change(&self, table: &Table) -> Result<()> {
        let problem = match (self.source, table.def.source) {
            (own, its) if own == its => return Ok(()),
            (None, _) => {
                "is a mirror, which only its source changes; change it there, or drop the source"
            }
            _ => "is no mirror of this source; drop it, or use another database",
        };
        Err(Error::new(Reason::PermissionDenied, format!("table {} {problem}", table.quoted())))
    }

    /// Checks a privilege on a view.
    pub fn on_view(&self, privilege: Privilege, def: &ViewDef) -> Result<()> {
        let what = || {
            format!(
                "view {}",
                excerpt(&TableName::new(&def.view.schema, &def.view.name).to_string())
            )
        };
        self.require(privilege, def.database, &def.view.schema, Some((def.id, def.owner)), what)
    }

    /// Checks that the user has some privilege on a table, and so may see its definition.
    pub fn sees(&self, table: &Table) -> Result<()> {
        self.check_visible(table)?;
        let def = &table.def;
        match self.has(u32::MAX, def.database, &def.schema, Some((def.id, def.owner))) {
            true => Ok(()),
            false => self.on_table(Privilege::Select, table),
        }
    }

    /// Checks that the user may read an instance's changes.
    pub fn on_changes(&self, database: &Database, instance: &InstanceDef) -> Result<()> {
        let Some(table) = database.table_by_id(instance.table) else {
            return self.on_database(Privilege::Control, database);
        };
        self.on_table(Privilege::Select, table)?;
        self.pass_gate(instance, self.on_table(Privilege::Control, table).is_ok())
    }

    /// Checks that the user may read what is left of an instance that has been dropped. If its
    /// table is gone too, so is that table's owner, and whoever enabled the instance stands in.
    pub fn on_dropped(&self, database: &Database, instance: &InstanceDef) -> Result<()> {
        if database.table_by_id(instance.table).is_some() {
            return self.on_changes(database, instance);
        }
        let (schema, table) =
            (&instance.schema.table_schema, Some((instance.table, instance.owner)));
        let what = || format!("schema {}, whose table was dropped", excerpt(schema));
        self.require(Privilege::Select, database.id, schema, table, what)?;
        self.pass_gate(instance, self.has(0, database.id, schema, table))
    }

    fn pass_gate(&self, instance: &InstanceDef, has_control: bool) -> Result<()> {
        let is_member = self.held.iter().any(|held| name::matches(&held.name, &instance.role));
        if instance.role.is_empty() || is_member || has_control {
            return Ok(());
        }
        let (role, instance) = (excerpt(&instance.role), excerpt(&instance.schema.instance));
        Err(self.denied(&format!("the role {role}, which gates instance {instance}")))
    }

    /// Checks that the user may read the changes of those of these instances that exist.
    pub fn on_instances(&self, database: &Database, names: &[String]) -> Result<()> {
        let mut instances =
            names.iter().filter(|_| !self.is_admin).filter_map(|name| database.instance(name).ok());
        instances.try_for_each(|instance| self.on_changes(database, instance))
    }

    /// Checks that the user may manage an instance.
    pub fn owns_instance(&self, database: &Database, instance: &InstanceDef) -> Result<()> {
        match database.table_by_id(instance.table) {
            Some(table) => self.on_table(Privilege::Control, table),
            None => self.on_database(Privilege::Control, database),
        }
    }

    /// Checks that the user may use a consumer.
    pub fn on_consumer(&self, database: &Database, consumer: &ConsumerState) -> Result<()> {
        if self.holds(consumer.owner) {
            Ok(())
        } else {
            self.on_database(Privilege::Control, database)
        }
    }
}

impl Catalog {
    /// A user or a role for the API, without what it has on objects that are gone.
    pub fn describe_principal(&self, def: &PrincipalDef) -> v1::Principal {
        let permission = |grant: &Grant| {
            let database = self.databases().find(|database| database.id == grant.database)?;
            let (schema, table) = match grant.object {
                None => (
                    database.schemas.get(&grant.schema).cloned().unwrap_or_default(),
                    String::new(),
                ),
                Some(id) => {
                    let view = || {
                        database
                            .views()
                            .find(|def| def.id == id)
                            .map(|def| TableName::new(&def.view.schema, &def.view.name))
                    };
                    let name = database.table_by_id(id).map(|table| table.name()).or_else(view)?;
                    (name.schema, name.table)
                }
            };
            let privileges = (1..32).filter(|bit| grant.privileges & 1 << bit != 0).collect();
            Some(v1::Permission { database: database.name.clone(), schema, table, privileges })
        };
        v1::Principal {
            name: def.name.clone(),
            is_user: def.is_user,
            has_password: !def.verifier.is_empty(),
            has_token: !def.token_hash.is_empty(),
            roles: def
                .roles
                .iter()
                .filter_map(|&id| Some(self.principals.get(id)?.name.clone()))
                .collect(),
            permissions: def.grants.iter().filter_map(permission).collect(),
        }
    }
}
