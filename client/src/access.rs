//! Users, roles and privileges. Users and roles belong to the cluster, and share one set of names.
//! A privilege is on the client's database, or on one of its objects. Transactions change them all.

use crate::{
    Client, Result, Transaction,
    v1::{operation::Kind, set_privileges::On, *},
};

impl Client {
    /// Lists users and roles by name. All but a member of `sysadmin` get only themselves and their
    /// roles.
    pub async fn list_principals(&self) -> Result<Vec<Principal>> {
        let path = "/sillage.v1.CatalogService/ListPrincipals";
        let response: ListPrincipalsResponse = self.call(path, ListPrincipalsRequest {}).await?;
        Ok(response.principals)
    }
}

impl Transaction {
    /// Creates a user, who has no password or token yet.
    pub fn create_user(self, name: &str) -> Transaction {
        let user = CreatePrincipal { name: name.into(), is_user: true, ..Default::default() };
        self.operation(Kind::CreatePrincipal(user))
    }

    /// Creates a role.
    pub fn create_role(self, name: &str) -> Transaction {
        let role = CreatePrincipal { name: name.into(), ..Default::default() };
        self.operation(Kind::CreatePrincipal(role))
    }

    /// Drops a user or a role, with its privileges.
    pub fn drop_principal(self, name: &str) -> Transaction {
        self.operation(Kind::DropPrincipal(DropPrincipal { name: name.into(), if_exists: false }))
    }

    /// Sets a user's password. An empty one removes it.
    pub fn set_password(self, user: &str, password: &str) -> Transaction {
        self.set_credentials(user, Credentials { password: Some(password.into()), token: None })
    }

    /// Sets a user's token, of at least 16 random ASCII characters. An empty one removes it.
    pub fn set_token(self, user: &str, token: &str) -> Transaction {
        self.set_credentials(user, Credentials { password: None, token: Some(token.into()) })
    }

    fn set_credentials(self, user: &str, credentials: Credentials) -> Transaction {
        let (user, credentials) = (user.into(), Some(credentials));
        self.operation(Kind::SetCredentials(SetCredentials { user, credentials }))
    }

    /// Makes a user or a role a member of `role`.
    pub fn grant_role(self, role: &str, member: &str) -> Transaction {
        let (role, member) = (role.into(), member.into());
        self.operation(Kind::SetMembership(SetMembership { role, member, revoke: false }))
    }

    /// Takes a member out of `role`.
    pub fn revoke_role(self, role: &str, member: &str) -> Transaction {
        let (role, member) = (role.into(), member.into());
        self.operation(Kind::SetMembership(SetMembership { role, member, revoke: true }))
    }

    /// Grants privileges on a table or a view, or with `None` on the database.
    pub fn grant(self, privileges: &[Privilege], table: Option<&str>, to: &str) -> Transaction {
        self.operation(Kind::SetPrivileges(granting(privileges, table, to)))
    }

    /// Takes back what [`Transaction::grant`] gave. That ends the subscriptions that needed it.
    pub fn revoke(self, privileges: &[Privilege], table: Option<&str>, from: &str) -> Transaction {
        let revoke = SetPrivileges { revoke: true, ..granting(privileges, table, from) };
        self.operation(Kind::SetPrivileges(revoke))
    }
}

fn granting(privileges: &[Privilege], table: Option<&str>, principal: &str) -> SetPrivileges {
    SetPrivileges {
        principal: principal.into(),
        privileges: privileges.iter().map(|&privilege| privilege.into()).collect(),
        on: table.map(|table| On::Table(table.into())),
        revoke: false,
    }
}
