//! DDL of primary keys and replica identities. Partitions share their root's key, while each heir
//! has its own, and every table has its own identity.

use super::{
    columns,
    dice::Dice,
    schema::{Column, Family, Identity, Role},
};

/// The ids of columns that can be a key.
pub fn choose(dice: &mut Dice, family: &Family) -> Option<Vec<u32>> {
    let mut key = vec![dice.pick(family.with_role(Role::Unique))?.id];
    let second = dice.pick(family.with_role(Role::Unique)).filter(|other| other.id != key[0]);
    key.extend(second.into_iter().chain(family.with_role(Role::Part)).map(|column| column.id));
    Some(key)
}

/// Gives a table, with its partitions, another key or none.
pub fn set(family: &mut Family, at: usize, key: Vec<u32>) -> Vec<String> {
    let (table, mut statements) = (&family.tables[at], Vec::new());
    if !table.key.is_empty() {
        statements.push(format!("CALL drop_key('{}')", table.name));
    }
    if !key.is_empty() {
        let names = family.names_of(&key);
        statements.push(format!("ALTER TABLE {} ADD PRIMARY KEY ({names})", table.name));
    }
    let end = if family.is_partitioned { family.tables.len() } else { at + 1 };
    family.tables[at..end].iter_mut().for_each(|table| table.key = key.clone());
    statements
}

fn owner(dice: &mut Dice, family: &Family) -> Option<usize> {
    let owners = if family.is_partitioned { 1 } else { family.tables.len() };
    dice.pick(0..owners).filter(|_| !family.is_private())
}

/// Adds a key, or replaces it.
pub fn change(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let (at, mut statements) = (owner(dice, family)?, Vec::new());
    if dice.one_in(3) {
        statements.push(columns::add_unique(dice, family)?);
    }
    let key = choose(dice, family)?;
    statements.extend(set(family, at, key));
    Some(statements.join("; "))
}

pub fn remove(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let at = owner(dice, family).filter(|&at| !family.tables[at].key.is_empty())?;
    let mut statements = set(family, at, Vec::new());
    if dice.one_in(2) {
        let keyless = family.tables.iter_mut().filter(|table| table.key.is_empty());
        statements.extend(keyless.map(|table| table.set_full()));
    }
    Some(statements.join("; "))
}

pub fn set_identity(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let at = dice.pick(0..family.tables.len())?;
    let alter = format!("ALTER TABLE {} REPLICA IDENTITY", family.tables[at].name);
    let (identity, statement) = match dice.below(6) {
        0 => (Identity::Nothing, format!("{alter} NOTHING")),
        1 => (Identity::Default, format!("{alter} DEFAULT")),
        2 | 3 if !family.is_partitioned && !family.is_private() => {
            let column = dice.pick(family.with_role(Role::Unique))?;
            let (index, table) = (dice.name("i"), &family.tables[at].name);
            let create = format!("CREATE UNIQUE INDEX {index} ON {table} ({})", column.name);
            (Identity::Index(column.id), format!("{create}; {alter} USING INDEX {index}"))
        }
        _ => (Identity::Full, format!("{alter} FULL")),
    };
    family.tables[at].identity = identity;
    Some(statement)
}

/// Gives an identity to each table that lacks one.
pub fn mend(family: &mut Family) -> Vec<String> {
    let mut statements = Vec::new();
    for at in 0..family.tables.len() {
        if family.has_identity(&family.tables[at]) {
            continue;
        }
        if family.tables[at].key.is_empty() {
            while let Some(column) = family.columns.iter().position(Column::is_virtual) {
                statements.push(columns::remove_at(family, column));
            }
            statements.push(family.tables[at].set_full());
        } else {
            let table = &mut family.tables[at];
            table.identity = Identity::Default;
            statements.push(format!("ALTER TABLE {} REPLICA IDENTITY DEFAULT", table.name));
        }
    }
    statements
}
