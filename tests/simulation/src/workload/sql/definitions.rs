//! The tables and users of the SQL workload, and random changes of them.
//!
//! `shirts` has a foreign key to `players`, and `players` to `teams`. Triggers write `shifts`,
//! which has an index, and `history`, which has no key. A source fills `mirror`.

use fastrand::Rng;
use sillage_proto::{
    row, v1,
    v1::{
        AlterColumn, AlterTable, Column, CreatePrincipal, CreateTable, CreateTrigger, Credentials,
        DropPrincipal, DropTrigger, ForeignKey, Index, Insert, Operation, Privilege,
        ReferentialAction, RenameColumn, SetCredentials, SetMembership, SetPrivileges, TypeKind,
        alter_table::Action, operation::Kind, set_privileges::On,
    },
};

use crate::{
    model::{
        Database, USERS, Value,
        sql::{Assign, COLUMNS, PARENT, Rows, Statement, TRIGGERS, Trigger, Write},
    },
    workload::schema::{capture, names, operation},
};

const ROLE: &str = "staff";
const PRIVILEGES: [Privilege; 4] =
    [Privilege::Select, Privilege::Insert, Privilege::Update, Privilege::Delete];
/// Each child table with its parent table.
const LINKS: [(&str, &str); 2] = [("players", "teams"), ("shirts", "players")];

pub fn columns() -> Vec<Column> {
    let [id, parent, n] = COLUMNS.map(|name| Column::new(name, TypeKind::Int32));
    vec![id.required(), parent, n]
}

/// The operations that set up all tables, triggers and users. The mirror must exist already.
pub fn create_all(random: &mut Rng) -> Vec<Operation> {
    let mut kinds = Vec::new();
    for name in Database::LINKED {
        let primary_key = names(if name == "history" { &[] } else { &["id"] });
        let index = Index { name: "by_parent".into(), columns: names(&["parent"]) };
        let indexes = Vec::from_iter((name == "shifts").then_some(index));
        let (table, columns) = (name.to_owned(), columns());
        let create = CreateTable { table, columns, primary_key, indexes, ..Default::default() };
        kinds.push(Kind::CreateTable(create));
    }
    // Not `history`, as the rows of a table with no key are found in no known order.
    let captured = ["mirror", "teams", "players", "shirts", "shifts"];
    kinds.extend(captured.map(|name| capture(name, name, &[], "")));
    kinds.push(capture("players", "players_n", &["id", "n"], ""));
    for name in Database::LINKED {
        let rows = (0..6).map(|id| row![id, id / 2, id % 3]).collect();
        kinds.push(Kind::Insert(Insert { table: name.into(), columns: Vec::new(), rows }));
    }
    kinds.extend(LINKS.map(|link| add_foreign_key(link, random)));
    kinds.extend(TRIGGERS.iter().filter(|_| random.u32(..3) > 0).map(create_trigger));
    kinds.push(Kind::CreatePrincipal(CreatePrincipal { name: ROLE.into(), ..Default::default() }));
    kinds.push(grant(ROLE, &PRIVILEGES, None, false));
    kinds.extend(USERS.into_iter().flat_map(|user| create_user(user, random)));
    kinds.into_iter().map(operation).collect()
}

/// A random change that is valid for `database`, which may have changed by the time it arrives.
pub fn any(database: &Database, random: &mut Rng) -> Vec<Statement> {
    match random.u32(..12) {
        0..4 => vec![define(of_columns(database, random))],
        4 => {
            let trigger = &TRIGGERS[random.usize(..TRIGGERS.len())];
            let drop = DropTrigger { trigger: trigger.name.into(), ..Default::default() };
            let exists = database.tables[trigger.table].triggers.contains(trigger.name);
            vec![define(if exists { Kind::DropTrigger(drop) } else { create_trigger(trigger) })]
        }
        5 | 6 => of_foreign_keys(database, random),
        _ => of_users(database, random),
    }
}

fn define(kind: Kind) -> Statement {
    Statement::Define(operation(kind).into())
}

fn alter(table: &str, action: Action, statement: String) -> Kind {
    let (table, action) = (table.into(), Some(action));
    Kind::AlterTable(AlterTable { table, action, statement, ..Default::default() })
}

fn of_columns(database: &Database, random: &mut Rng) -> Kind {
    let table = ["players", "players", "shifts", "history"][random.usize(..4)];
    let added = &database.tables[table].def.columns[COLUMNS.len()..];
    let name = format!("x{:x}", random.u64(..));
    let default_expression = ["", "7", "8"][random.usize(..3)].to_owned();
    let statement = format!("change {name}");
    let action = match (random.choice(added).map(|column| column.name.clone()), random.u32(..6)) {
        (Some(column), 0 | 1) => Action::DropColumn(column),
        (Some(column), 2) => Action::RenameColumn(RenameColumn { column, name }),
        (Some(column), 3) => {
            let default_expression = Some(default_expression);
            Action::AlterColumn(AlterColumn { column, default_expression, ..Default::default() })
        }
        _ => Action::AddColumn(Column { default_expression, ..Column::new(name, TypeKind::Int32) }),
    };
    alter(table, action, statement)
}

fn create_trigger(trigger: &Trigger) -> Kind {
    let (table, after) = (trigger.table.into(), |write| trigger.after.contains(&write));
    let trigger = Some(v1::Trigger {
        name: trigger.name.into(),
        after_insert: after(Write::Insert),
        after_update: after(Write::Update),
        after_delete: after(Write::Delete),
        body: trigger.body.into(),
    });
    Kind::CreateTrigger(CreateTrigger { table, trigger, or_replace: false })
}

fn add_foreign_key((child, parent): (&str, &str), random: &mut Rng) -> Kind {
    use ReferentialAction::*;
    let actions = [Cascade, Cascade, Cascade, SetNull, SetNull, Restrict, Unspecified];
    let key = ForeignKey {
        name: format!("{child}_parent"),
        columns: names(&["parent"]),
        parent_table: parent.into(),
        parent_columns: Vec::new(),
        on_delete: actions[random.usize(..actions.len())].into(),
        on_update: actions[random.usize(..actions.len())].into(),
    };
    alter(child, Action::AddForeignKey(key), String::new())
}

/// Drops or replaces a foreign key, or adds one to rows that may have lost their parents.
fn of_foreign_keys(database: &Database, random: &mut Rng) -> Vec<Statement> {
    let lacks_key = |(child, _): &(&str, &str)| database.tables[*child].def.foreign_keys.is_empty();
    let link = LINKS.into_iter().find(lacks_key).unwrap_or(LINKS[random.usize(..2)]);
    let (table, add) = (link.0, define(add_foreign_key(link, random)));
    let drop =
        define(alter(table, Action::DropConstraint(format!("{table}_parent")), String::new()));
    let (all, column) = (Rows { table, within: None }, COLUMNS[PARENT].into());
    match (lacks_key(&link), random.bool()) {
        (true, true) => vec![Statement::Update(all, column, Assign::To(Value::Null)), add],
        (true, false) => vec![add],
        (false, true) => vec![drop, add],
        (false, false) => vec![drop],
    }
}

fn password(random: &mut Rng) -> Option<Credentials> {
    Some(Credentials { password: Some(format!("{:x}", random.u64(..))), token: None })
}

pub fn set_password(user: &str, random: &mut Rng) -> Statement {
    let (user, credentials) = (user.into(), password(random));
    define(Kind::SetCredentials(SetCredentials { user, credentials }))
}

pub fn membership(user: &str, revoke: bool) -> Kind {
    Kind::SetMembership(SetMembership { role: ROLE.into(), member: user.into(), revoke })
}

fn create_user(user: &str, random: &mut Rng) -> [Kind; 2] {
    let (name, credentials) = (user.into(), password(random));
    let create = CreatePrincipal { name, is_user: true, credentials, if_not_exists: false };
    [Kind::CreatePrincipal(create), membership(user, false)]
}

fn grant(to: &str, privileges: &[Privilege], table: Option<&str>, revoke: bool) -> Kind {
    let privileges = privileges.iter().map(|&privilege| privilege.into()).collect();
    let on = table.map(|table| On::Table(table.into()));
    Kind::SetPrivileges(SetPrivileges { principal: to.into(), privileges, on, revoke })
}

/// A random change of a user or of the role. What was revoked is mostly granted again soon, so that
/// users get work done.
pub fn of_users(database: &Database, random: &mut Rng) -> Vec<Statement> {
    let name = USERS[random.usize(..USERS.len())];
    let Some(user) = database.principals.get(name) else {
        return create_user(name, random).map(define).into();
    };
    let some = &PRIVILEGES[random.usize(..2)..random.usize(2..=4)];
    let table = Database::LINKED[random.usize(..Database::LINKED.len())];
    let is_whole = database.principals[ROLE].grants.len() == PRIVILEGES.len();
    let kind = match random.u32(..8) {
        0 => Kind::DropPrincipal(DropPrincipal { name: name.into(), if_exists: false }),
        1 => return vec![set_password(name, random)],
        2 => grant(name, some, Some(table), random.u32(..3) == 0),
        _ if !is_whole => grant(ROLE, &PRIVILEGES, None, false),
        3..6 => membership(name, !user.roles.is_empty()),
        _ if user.roles.is_empty() => membership(name, false),
        _ => grant(ROLE, some, None, true),
    };
    vec![define(kind)]
}
