//! Users, roles and grants. Secrets come here hashed, by the node that took the call.

use sillage_log::{Action, Grant, Id, PrincipalDef};
use sillage_proto::{
    Error, Reason, Result, excerpt, name,
    v1::{
        CreatePrincipal, Credentials, DropPrincipal, Privilege, SetCredentials, SetMembership,
        SetPrivileges, set_privileges::On,
    },
};

use super::{
    Evaluation, check_name,
    locks::Lock,
    schema::{taken, unknown_schema},
    unknown_object,
};
use crate::state::{ADMIN, PUBLIC, SYSADMIN};

/// SQL Server's fixed roles, which SQL reads as grants on the database.
const FIXED_ROLES: [&str; 3] = ["db_owner", "db_datareader", "db_datawriter"];

impl Evaluation<'_> {
    /// A user or a role that is to be changed.
    fn principal(&self, name: &str) -> Result<PrincipalDef> {
        let found = self.draft.catalog.principals.find(name);
        found.map(|def| (**def).clone()).ok_or_else(|| unknown_object("user or role", name))
    }

    fn save_principal(&mut self, def: PrincipalDef) -> Result<()> {
        self.lock(Lock::Principals)?;
        self.draft.effect(Action::DefinePrincipal(Box::new(def)));
        Ok(())
    }

    fn new_principal(&mut self, name: &str, is_user: bool) -> Result<PrincipalDef> {
        check_name("user or role", name)?;
        if name.contains(':') || FIXED_ROLES.iter().any(|fixed| name::matches(fixed, name)) {
            return Err(Error::invalid(format!(
                "{} has a colon, or is reserved; choose another name",
                excerpt(name)
            )));
        }
        Ok(PrincipalDef {
            id: self.new_id()?,
            name: name.into(),
            is_user,
            ..PrincipalDef::default()
        })
    }

    /// Makes the role that gates an instance, unless it exists.
    pub(super) fn gating_role(&mut self, name: &str) -> Result<()> {
        // Only owners pass a gate with this name, as in SQL Server.
        if self.principal(name).is_ok() || name::matches(name, FIXED_ROLES[0]) {
            return Ok(());
        }
        let role = self.new_principal(name, false)?;
        self.save_principal(role)
    }

    fn save_credentials(&mut self, mut user: PrincipalDef, given: Credentials) -> Result<()> {
        if !user.is_user && given != Credentials::default() {
            return Err(Error::invalid(format!(
                "{} is a role, which cannot log in; name a user",
                excerpt(&user.name)
            )));
        }
        user.verifier = given.password.unwrap_or(user.verifier);
        user.token_hash = given.token.unwrap_or(user.token_hash);
        if self
            .draft
            .catalog
            .principals
            .with_token(&user.token_hash)
            .is_some_and(|other| other.id != user.id)
        {
            return Err(Error::invalid("the token cannot be used; make a new random one"));
        }
        self.save_principal(user)
    }

    pub(super) fn create_principal(&mut self, create: CreatePrincipal) -> Result<()> {
        if self.principal(&create.name).is_ok() {
            return if create.if_not_exists {
                Ok(())
            } else {
                Err(taken("user or role", &create.name))
            };
        }
        let def = self.new_principal(&create.name, create.is_user)?;
        self.save_credentials(def, create.credentials.unwrap_or_default())
    }

    pub(super) fn set_credentials(&mut self, set: SetCredentials) -> Result<()> {
        self.save_credentials(self.principal(&set.user)?, set.credentials.unwrap_or_default())
    }

    pub(super) fn drop_principal(&mut self, drop: &DropPrincipal) -> Result<()> {
        let def = match self.principal(&drop.name) {
            Err(_) if drop.if_exists => return Ok(()),
            found => found?,
        };
        let mut needs = [ADMIN, SYSADMIN, PUBLIC]
            .contains(&def.id)
            .then(|| "always exists; drop another".to_owned());
        for database in self.draft.catalog.databases() {
            let views = database
                .views()
                .filter(|view| view.owner == def.id)
                .map(|def| ("view", &def.view.name));
            let triggers = database
                .tables()
                .flat_map(|table| &table.def.triggers)
                .filter(|trigger| trigger.owner == def.id);
            let filters = database.filtered().iter().filter(|instance| instance.owner == def.id);
            let mut parts = views
                .chain(triggers.map(|def| ("trigger", &def.trigger.name)))
                .chain(filters.map(|def| ("the filter of instance", &def.schema.instance)));
            needs = needs.or(parts.next().map(|(what, name)| {
                format!(
                    "lends its rights to {what} {} of database {}; drop or replace that first",
                    excerpt(name),
                    excerpt(&database.name)
                )
            }));
        }
        if let Some(needs) = needs {
            return Err(Error::new(Reason::InUse, format!("{} {needs}", excerpt(&def.name))));
        }
        self.lock(Lock::Principals)?;
        self.draft.effect(Action::DropPrincipal(def.id));
        Ok(())
    }

    pub(super) fn set_membership(&mut self, set: &SetMembership) -> Result<()> {
        let (role, mut member) = (self.principal(&set.role)?, self.principal(&set.member)?);
        let problem = if role.is_user {
            Some("a user has no members; name a role")
        } else if role.id == PUBLIC
            || member.id == PUBLIC
            || (role.id, member.id) == (SYSADMIN, ADMIN)
        {
            Some("that membership is fixed; name another")
        } else {
            let is_circular =
                !set.revoke && self.draft.catalog.principals.rights_of(role.id).holds(member.id);
            is_circular.then_some("the role would be a member of itself; name another")
        };
        problem.map_or(Ok(()), |problem| Err(Error::invalid(problem).with("sqlstate", "0LP01")))?;
        member.roles.retain(|&id| id != role.id && self.draft.catalog.principals.get(id).is_some());
        member.roles.extend((!set.revoke).then_some(role.id));
        self.save_principal(member)
    }

    pub(super) fn set_privileges(&mut self, set: &SetPrivileges) -> Result<()> {
        let database = self.database()?;
        let mut on = Grant { database: database.id, ..Grant::default() };
        match &set.on {
            None => {}
            Some(On::Schema(schema)) => {
                on.schema = name::fold(schema);
                database
                    .schemas
                    .get(&on.schema)
                    .ok_or_else(|| unknown_schema(&database, schema))?;
                self.share(Lock::SchemaName(database.id, on.schema.clone()))?;
            }
            Some(On::Table(name)) => {
                on.object = Some(match database.find_view(&name.parse()?) {
                    Some(view) => view.id,
                    None => database.table(name)?.def.id,
                });
            }
        }
        let known = |&number: &i32| {
            Privilege::try_from(number).is_ok_and(|known| known != Privilege::Unspecified)
        };
        if set.privileges.is_empty() || !set.privileges.iter().all(known) {
            return Err(Error::invalid(
                "no privilege is named, or an unknown one; name at least one",
            ));
        }
        let (mut def, bits) = (
            self.principal(&set.principal)?,
            set.privileges.iter().fold(0, |bits, number| bits | 1 << number),
        );
        let had = def
            .grants
            .extract_if(.., |grant| Grant { privileges: 0, ..grant.clone() } == on)
            .fold(0, |_, grant| grant.privileges);
        on.privileges = if set.revoke { had & !bits } else { had | bits };
        def.grants.extend(Some(on).filter(|grant| grant.privileges != 0));
        self.save_principal(def)
    }

    /// A schema that is made again under the same name starts with no grants.
    pub(super) fn forget_schema_grants(&mut self, database: Id, folded: &str) -> Result<()> {
        let is_on_it = |grant: &Grant| grant.database == database && grant.schema == folded;
        for def in self
            .draft
            .catalog
            .principals
            .clone()
            .all()
            .filter(|def| def.grants.iter().any(is_on_it))
        {
            let grants = def.grants.iter().filter(|grant| !is_on_it(grant)).cloned().collect();
            self.save_principal(PrincipalDef { grants, ..(**def).clone() })?;
        }
        Ok(())
    }
}
