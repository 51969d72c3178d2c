//! Parses the statements of access control: users, roles, GRANT and REVOKE.

use sillage_proto::{
    Result,
    v1::{self, Credentials, Privilege, operation::Kind as Op, set_privileges::On},
};
use sqlparser::tokenizer::Token;

use super::ddl::{operations, restrict, table_name};
use crate::{
    error::instead,
    syntax::{Kind, Reading, cursor::Cursor},
};

const WRITES: &[Privilege] = &[Privilege::Insert, Privilege::Update, Privilege::Delete];

fn privileges(principal: &str, list: &[Privilege], on: Option<On>, revoke: bool) -> Op {
    let privileges = list.iter().map(|&privilege| privilege.into()).collect();
    Op::SetPrivileges(v1::SetPrivileges { principal: principal.into(), privileges, on, revoke })
}

/// The operation that adds a member to a role, or removes one. SQL Server's fixed roles, such as
/// `db_owner`, become grants on the database.
pub fn membership(role: &str, member: &str, revoke: bool) -> Op {
    let fixed = match role.to_lowercase().as_str() {
        "db_owner" => &[Privilege::Control],
        "db_datareader" => &[Privilege::Select],
        "db_datawriter" => WRITES,
        _ => {
            let (role, member) = (role.into(), member.into());
            return Op::SetMembership(v1::SetMembership { role, member, revoke });
        }
    };
    privileges(member, fixed, None, revoke)
}

pub fn create_principal(
    cursor: &mut Cursor,
    object: &str,
    lenient: bool,
) -> Result<v1::CreatePrincipal> {
    let name = cursor.identifier()?;
    // A login and its user are one principal, so CREATE USER FOR LOGIN tolerates an existing one.
    let has_login = cursor.take_any(&["FOR LOGIN", "FROM LOGIN"]).is_some();
    if has_login && !sillage_proto::name::matches(&cursor.identifier()?, &name) {
        return Err(instead("a user FOR LOGIN of another name", "give both one name"));
    }
    cursor.take("WITHOUT LOGIN");
    let (credentials, logs_in) = login_options(cursor)?;
    Ok(v1::CreatePrincipal {
        name,
        is_user: object != "ROLE" || logs_in,
        credentials: Some(credentials).filter(|given| *given != Credentials::default()),
        if_not_exists: lenient || has_login,
    })
}

/// Parses PASSWORD, TOKEN and LOGIN. Also returns whether LOGIN was among the options.
fn login_options(cursor: &mut Cursor) -> Result<(Credentials, bool)> {
    let (mut credentials, mut logs_in) = (Credentials::default(), false);
    cursor.take("WITH");
    while let Some(option) = cursor.take_any(&["PASSWORD", "ENCRYPTED PASSWORD", "TOKEN", "LOGIN"])
    {
        if option == "LOGIN" {
            logs_in = true;
            continue;
        }
        cursor.take_token(Token::Eq);
        let secret = Some(if cursor.take("NULL") { String::new() } else { cursor.string()? });
        match option {
            "TOKEN" => credentials.token = secret,
            _ => credentials.password = secret,
        }
        cursor.take_token(Token::Comma);
    }
    if !cursor.is_at_end() {
        return Err(cursor.unsupported_word("the option"));
    }
    Ok((credentials, logs_in))
}

pub fn alter_principal(cursor: &mut Cursor, object: &str) -> Result<Kind> {
    let name = cursor.identifier()?;
    let operation = match cursor.take_any(&["ADD MEMBER", "DROP MEMBER"]) {
        Some(verb) => membership(&name, &cursor.identifier()?, verb == "DROP MEMBER"),
        None => {
            let credentials = Some(login_options(cursor)?.0);
            Op::SetCredentials(v1::SetCredentials { user: name, credentials })
        }
    };
    operations(cursor, &format!("ALTER {object}"), vec![operation])
}

pub fn grant(cursor: &mut Cursor, command: &str) -> Result<Kind> {
    let revoke = command == "REVOKE";
    cursor.refuse(&["GRANT OPTION FOR", "ADMIN OPTION FOR"])?;
    let (start, is_all) = (cursor.parser.index(), cursor.sees("ALL"));
    let (mut granted, mut roles) = (Vec::new(), Vec::new());
    cursor.list(|cursor| {
        match privilege(cursor) {
            Some(list) => granted.extend(list),
            None => roles.push(cursor.identifier()?),
        }
        match cursor.peek() {
            Token::LParen => Err(instead("a privilege on columns", "grant it on a view")),
            _ => Ok(()),
        }
    })?;
    if let Some(role) = roles.first().filter(|_| !cursor.sees("TO") && !cursor.sees("FROM")) {
        let advice = "name SELECT, INSERT, UPDATE, DELETE, CREATE or CONTROL";
        return Err(instead(format!("the privilege {}", role.to_uppercase()), advice));
    }
    // In PostgreSQL, ON ALL TABLES leaves out later tables, and ALL on a schema or a database gives
    // no right to any table.
    if cursor.sees("ON ALL TABLES") {
        let advice = "write ON SCHEMA, which covers later tables too";
        cursor.note_divergence(start + 1, "ON ALL TABLES", advice);
    } else if is_all && (cursor.sees("ON SCHEMA") || cursor.sees("ON DATABASE")) {
        cursor.note_divergence(start, "ALL on a schema or a database", "name the privileges");
    }
    let objects = if cursor.take("ON") { granted_objects(cursor)? } else { vec![None] };
    cursor.expect_any(&["TO", "FROM"], if revoke { "FROM" } else { "TO" })?;
    let mut grants = Vec::new();
    for principal in cursor.list(Cursor::identifier)? {
        grants.extend(roles.iter().map(|role| membership(role, &principal, revoke)));
        let objects = objects.iter().filter(|_| !granted.is_empty());
        grants.extend(objects.map(|on| privileges(&principal, &granted, on.clone(), revoke)));
        if grants.len() > 10_000 {
            let message = "the statement makes over 10,000 grants; split it";
            return Err(sillage_proto::Error::limit(10_000, message));
        }
    }
    cursor.refuse(&["WITH GRANT OPTION", "WITH ADMIN OPTION"])?;
    restrict(cursor)?;
    let is_tag = cursor.reading == Reading::Postgres && granted.is_empty();
    operations(cursor, &format!("{command}{}", if is_tag { " ROLE" } else { "" }), grants)
}

fn privilege(cursor: &mut Cursor) -> Option<Vec<Privilege>> {
    if cursor.take_any(&["ALL PRIVILEGES", "ALL"]).is_some() {
        return Some([&[Privilege::Select], WRITES].concat());
    }
    let names = ["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE TABLE", "CREATE", "CONTROL"];
    Some(vec![match cursor.take_any(&names)? {
        "CREATE TABLE" => Privilege::Create,
        name => Privilege::from_str_name(&format!("PRIVILEGE_{name}"))?,
    }])
}

/// Parses what follows ON. `None` stands for the database.
fn granted_objects(cursor: &mut Cursor) -> Result<Vec<Option<On>>> {
    let class = cursor.take_any(&["ALL TABLES IN SCHEMA", "SCHEMA", "DATABASE", "TABLE", "OBJECT"]);
    cursor.take_token(Token::DoubleColon);
    cursor.list(|cursor| match class {
        Some("DATABASE") => {
            cursor.identifier().map(|name| cursor.notes.databases.push(name)).map(|()| None)
        }
        Some("ALL TABLES IN SCHEMA" | "SCHEMA") => Ok(Some(On::Schema(cursor.identifier()?))),
        _ => Ok(Some(On::Table(table_name(cursor)?))),
    })
}
