//! Authorization, and the operations on users and roles, as `docs/access.md` specifies them.

use std::{collections::BTreeSet, rc::Rc};

use sillage_proto::{
    Lsn, Reason,
    v1::{Privilege, operation::Kind, set_privileges::On},
};

use super::{Caller, Database, Done, Principal, require, sql::Statement};

impl Database {
    /// Checks that a caller's login is still valid. `None` is the administrator.
    pub fn knows(&self, caller: Option<&Caller>) -> Done {
        let Some(caller) = caller else { return Ok(()) };
        let user = self.principals.get(caller.name).filter(|user| user.since == caller.since);
        let is_own = |user: &Principal| caller.password.iter().all(|own| *own == user.password);
        require(user.is_some_and(is_own), Reason::Unauthenticated)
    }

    /// Whether a user has a privilege on a table. `None` is the administrator.
    pub fn may(&self, user: Option<&str>, privilege: Privilege, table: &str) -> bool {
        let is_granted = |name: &str| {
            let mut grants = self.principals[name].grants.iter();
            grants.any(|(on, granted)| *granted == privilege && (on.is_empty() || on == table))
        };
        let holds = |user| {
            is_granted(user) || self.principals[user].roles.iter().any(|role| is_granted(role))
        };
        (privilege == Privilege::Select || !self.tables[table].is_mirror) && user.is_none_or(holds)
    }

    /// Checks that a caller may run a statement.
    pub fn allows(&self, caller: Option<&Caller>, statement: &Statement) -> Done {
        self.knows(caller)?;
        let user = caller.map(|caller| caller.name);
        let is_allowed = match statement {
            Statement::Define(operation) => user.is_none_or(
                |user| matches!(&operation.kind, Some(Kind::SetCredentials(set)) if set.user == user),
            ),
            _ => statement.table().is_some_and(|table| {
                statement.privileges().iter().all(|&privilege| self.may(user, privilege, table))
            }),
        };
        require(is_allowed, Reason::PermissionDenied)
    }

    fn principal(&mut self, name: &str) -> Result<&mut Principal, Reason> {
        Rc::make_mut(&mut self.principals).get_mut(name).ok_or(Reason::UnknownObject)
    }

    /// Runs an operation on users or roles that commits at `lsn`, and ignores any other operation.
    pub(super) fn administer(&mut self, operation: &Kind, lsn: Lsn) -> Done {
        match operation {
            Kind::CreatePrincipal(create) => {
                require(self.principal(&create.name).is_err(), Reason::AlreadyExists)?;
                let password = create.credentials.clone().unwrap_or_default().password;
                let (since, password) = (lsn, password.unwrap_or_default());
                let new = Principal { since, password, ..Principal::default() };
                Rc::make_mut(&mut self.principals).insert(create.name.clone(), new);
            }
            Kind::DropPrincipal(drop) => {
                let all = Rc::make_mut(&mut self.principals);
                all.remove(&drop.name).ok_or(Reason::UnknownObject)?;
            }
            Kind::SetCredentials(set) => {
                let password = set.credentials.clone().unwrap_or_default().password;
                self.principal(&set.user)?.password = password.unwrap_or_default();
            }
            Kind::SetMembership(set) => {
                switch(&mut self.principal(&set.member)?.roles, set.role.clone(), set.revoke);
            }
            Kind::SetPrivileges(set) => {
                let on = if let Some(On::Table(table)) = &set.on { table } else { "" };
                let grants = &mut self.principal(&set.principal)?.grants;
                set.privileges().for_each(|one| switch(grants, (on.into(), one), set.revoke));
            }
            _ => {}
        }
        Ok(())
    }
}

fn switch<T: Ord>(set: &mut BTreeSet<T>, item: T, off: bool) {
    _ = if off { set.remove(&item) } else { set.insert(item) };
}
