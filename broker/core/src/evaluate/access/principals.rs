//! Creates, changes and drops users and roles, and grants them privileges.
//!
//! Passwords and tokens arrive already hashed by the node that took the call, so none reaches the
//! log.

use sillage_log::{Action, Grant, Id, PrincipalDef};
use sillage_proto::{
    Error, Reason, Result, excerpt, name,
    v1::{
        CreatePrincipal, Credentials, DropPrincipal, Privilege, SetCredentials, SetMembership,
        SetPrivileges, set_privileges::On,
    },
};

use crate::{
    evaluate::{
        checks::{check_name, taken, unknown_object, unknown_schema},
        counters,
        txn::{Lock, Txn},
    },
    state::{ADMIN, PUBLIC, SYSADMIN},
};

/// SQL Server's fixed roles, which SQL reads as grants on the database.
const FIXED_ROLES: [&str; 3] = ["db_owner", "db_datareader", "db_datawriter"];

/// A user or a role that is to be changed.
fn find(txn: &Txn, name: &str) -> Result<PrincipalDef> {
    let found = txn.draft.catalog.principals.find(name);
    found.map(|def| (**def).clone()).ok_or_else(|| unknown_object("user or role", name))
}

fn save(txn: &mut Txn, def: PrincipalDef) -> Result<()> {
    txn.lock(Lock::Principals)?;
    txn.draft.effect(Action::DefinePrincipal(Box::new(def)));
    Ok(())
}

fn new_principal(txn: &mut Txn, name: &str, is_user: bool) -> Result<PrincipalDef> {
    check_name("user or role", name)?;
    if name.contains(':') || FIXED_ROLES.iter().any(|fixed| name::matches(fixed, name)) {
        let message = format!("{} has a colon, or is reserved; choose another name", excerpt(name));
        return Err(Error::invalid(message));
    }
    let id = counters::new_id(txn)?;
    Ok(PrincipalDef { id, name: name.into(), is_user, ..PrincipalDef::default() })
}

/// Makes the role that gates an instance, unless it exists.
pub fn gating_role(txn: &mut Txn, name: &str) -> Result<()> {
    // Only owners pass a gate with this name, as in SQL Server.
    if find(txn, name).is_ok() || name::matches(name, FIXED_ROLES[0]) {
        return Ok(());
    }
    let role = new_principal(txn, name, false)?;
    save(txn, role)
}

fn save_credentials(txn: &mut Txn, mut user: PrincipalDef, given: Credentials) -> Result<()> {
    if !user.is_user && given != Credentials::default() {
        let message =
            format!("{} is a role, which cannot log in; name a user", excerpt(&user.name));
        return Err(Error::invalid(message));
    }
    user.verifier = given.password.unwrap_or(user.verifier);
    user.token_hash = given.token.unwrap_or(user.token_hash);
    let holder = txn.draft.catalog.principals.with_token(&user.token_hash);
    if holder.is_some_and(|other| other.id != user.id) {
        return Err(Error::invalid("the token cannot be used; make a new random one"));
    }
    save(txn, user)
}

pub fn create(txn: &mut Txn, create: CreatePrincipal) -> Result<()> {
    match find(txn, &create.name) {
        Ok(_) if create.if_not_exists => return Ok(()),
        Ok(_) => return Err(taken("user or role", &create.name)),
        Err(_) => {}
    }
    let def = new_principal(txn, &create.name, create.is_user)?;
    save_credentials(txn, def, create.credentials.unwrap_or_default())
}

pub fn set_credentials(txn: &mut Txn, set: SetCredentials) -> Result<()> {
    save_credentials(txn, find(txn, &set.user)?, set.credentials.unwrap_or_default())
}

pub fn remove(txn: &mut Txn, drop: &DropPrincipal) -> Result<()> {
    let def = match find(txn, &drop.name) {
        Err(_) if drop.if_exists => return Ok(()),
        found => found?,
    };
    let is_fixed = [ADMIN, SYSADMIN, PUBLIC].contains(&def.id);
    let mut needs = is_fixed.then(|| "always exists; drop another".to_owned());
    for database in txn.draft.catalog.databases() {
        let views = database.views().filter(|view| view.owner == def.id);
        let triggers = database.tables().flat_map(|table| &table.def.triggers);
        let triggers = triggers.filter(|trigger| trigger.owner == def.id);
        let filters = database.filtered().iter().filter(|instance| instance.owner == def.id);
        let mut parts = views
            .map(|def| ("view", &def.view.name))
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
    txn.lock(Lock::Principals)?;
    txn.draft.effect(Action::DropPrincipal(def.id));
    Ok(())
}

pub fn set_membership(txn: &mut Txn, set: &SetMembership) -> Result<()> {
    let (role, mut member) = (find(txn, &set.role)?, find(txn, &set.member)?);
    let problem = if role.is_user {
        Some("a user has no members; name a role")
    } else if role.id == PUBLIC || member.id == PUBLIC || (role.id, member.id) == (SYSADMIN, ADMIN)
    {
        Some("that membership is fixed; name another")
    } else {
        let is_circular =
            !set.revoke && txn.draft.catalog.principals.rights_of(role.id).holds(member.id);
        is_circular.then_some("the role would be a member of itself; name another")
    };
    problem.map_or(Ok(()), |problem| Err(Error::invalid(problem).with("sqlstate", "0LP01")))?;
    member.roles.retain(|&id| id != role.id && txn.draft.catalog.principals.get(id).is_some());
    member.roles.extend((!set.revoke).then_some(role.id));
    save(txn, member)
}

pub fn set_privileges(txn: &mut Txn, set: &SetPrivileges) -> Result<()> {
    let database = txn.database()?;
    let mut on = Grant { database: database.id, ..Grant::default() };
    match &set.on {
        None => {}
        Some(On::Schema(schema)) => {
            on.schema = name::fold(schema);
            database.schemas.get(&on.schema).ok_or_else(|| unknown_schema(&database, schema))?;
            txn.share(Lock::SchemaName(database.id, on.schema.clone()))?;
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
        return Err(Error::invalid("no privilege is named, or an unknown one; name at least one"));
    }
    let mut def = find(txn, &set.principal)?;
    let bits = set.privileges.iter().fold(0, |bits, number| bits | 1 << number);
    let is_on_it = |grant: &mut Grant| Grant { privileges: 0, ..grant.clone() } == on;
    let had = def.grants.extract_if(.., is_on_it).fold(0, |_, grant| grant.privileges);
    on.privileges = if set.revoke { had & !bits } else { had | bits };
    def.grants.extend(Some(on).filter(|grant| grant.privileges != 0));
    save(txn, def)
}

/// A schema that is made again under the same name starts with no grants.
pub fn forget_schema_grants(txn: &mut Txn, database: Id, folded: &str) -> Result<()> {
    let is_on_it = |grant: &Grant| grant.database == database && grant.schema == folded;
    let principals = txn.draft.catalog.principals.clone();
    for def in principals.all().filter(|def| def.grants.iter().any(is_on_it)) {
        let grants = def.grants.iter().filter(|grant| !is_on_it(grant)).cloned().collect();
        save(txn, PrincipalDef { grants, ..(**def).clone() })?;
    }
    Ok(())
}
