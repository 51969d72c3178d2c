//! Authorization. Every way in, gRPC or SQL, checks privileges through a [`Rights`].
//!
//! A privilege on a database covers its schemas, and a privilege on a schema covers its tables and
//! views. CONTROL includes every other privilege, and the creator of a table or a view has CONTROL
//! on it.

use std::{collections::BTreeSet, sync::Arc};

use prost::Message;
use sillage_log::{Grant, Id, InstanceDef, PrincipalDef, TopicDef, ViewDef};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{self, TableName},
    v1::Privilege,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{ConsumerState, Database, Login, PUBLIC, Principals, SYSADMIN, Table, secret_mark};

impl Principals {
    /// The rights of a caller. Fails if the user has been dropped, or if the secret that it logged
    /// in with is no longer valid.
    pub fn rights(&self, login: Login) -> Result<Rights> {
        let holds = |user: &&Arc<PrincipalDef>| match login.secret {
            None => true,
            Some(mark) if mark == secret_mark("") => self.needs_no_secret(user),
            Some(mark) => {
                [&user.verifier, &user.token_hash].iter().any(|stored| secret_mark(stored) == mark)
            }
        };
        let message =
            "the login is no longer valid; log in again with the user's password or token";
        let ended = || Error::new(Reason::Unauthenticated, message);
        self.get(login.user).filter(holds).map(|user| self.rights_of(user.id)).ok_or_else(ended)
    }

    /// The rights of a user or a role, with those of every role that it is in, directly or not. A
    /// principal that has been dropped has none.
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
    /// The source that acts with these rights, if any. Only that source may change its mirrors.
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

    /// A hash that changes whenever these rights do, by which a transaction detects a change before
    /// its commit. It is 0 for every administrator.
    pub(crate) fn mark(&self) -> u64 {
        let held = self.held.iter().filter(|_| !self.is_admin);
        held.fold(0, |mark, principal| xxh3_64_with_seed(&principal.encode_to_vec(), mark))
    }

    fn denied(&self, lacks: &str) -> Error {
        let message =
            format!("user {} lacks {lacks}; ask an owner to grant it", excerpt(&self.user().name));
        Error::new(Reason::PermissionDenied, message)
    }

    /// Whether the user has any privilege in the bit set `wanted`, or CONTROL. `object` is the id
    /// and the owner of a table or a view, or `None` to ask about the schema or the database.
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

    /// Hides a mirror from all but its source until the first copy is complete.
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
        let name = || TableName::new(&def.view.schema, &def.view.name).to_string();
        let what = || format!("view {}", excerpt(&name()));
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

    /// Checks that the user may read the remaining changes of a dropped instance. If its table is
    /// gone too, the user who enabled the instance stands in for the table's owner.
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

    /// Checks the instance's gating role, if it has one. CONTROL on the table passes any gate.
    fn pass_gate(&self, instance: &InstanceDef, has_control: bool) -> Result<()> {
        let is_member = self.held.iter().any(|held| name::matches(&held.name, &instance.role));
        if instance.role.is_empty() || is_member || has_control {
            return Ok(());
        }
        let (role, instance) = (excerpt(&instance.role), excerpt(&instance.schema.instance));
        Err(self.denied(&format!("the role {role}, which gates instance {instance}")))
    }

    /// Checks that the user may read the changes of each named instance. Unknown names are skipped.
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

    /// Checks that the user may read a topic.
    pub fn on_topic(&self, database: &Database, topic: &TopicDef) -> Result<()> {
        match database.instance_by_id(topic.instance) {
            Some(instance) => self.on_changes(database, instance),
            None => self.on_dropped(database, &topic.first_instance),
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
