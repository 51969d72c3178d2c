//! DDL of whole tables: it creates, renames, swaps, empties, rewrites and drops them.

use super::{
    dice::Dice,
    keys,
    schema::{Column, Family, Identity, Purpose, Role, Schema, Table},
    types, writes,
};

/// A family of one table, which does not exist yet.
pub fn design(dice: &mut Dice, has_unique: bool) -> Family {
    let mut columns = Vec::new();
    for _ in 0..if has_unique { 1 + dice.below(2) } else { 0 } {
        let of = *dice.pick(types::UNIQUE).unwrap();
        columns.push(Column::new(dice, of, Role::Unique));
    }
    for _ in 0..2 + dice.below(2) {
        let of = *dice.pick(types::ALL).unwrap();
        columns.push(Column::new(dice, of, Role::Plain));
    }
    let mut family = Family::of(Table::new(dice), columns);
    family.tables[0].key = keys::choose(dice, &family).unwrap_or_default();
    family
}

/// Creates the root of a family. The order of the columns is left to chance.
pub fn create_root(dice: &mut Dice, family: &Family) -> String {
    let mut parts = Vec::from_iter(family.columns.iter().map(Column::definition));
    if dice.one_in(3) {
        parts.reverse();
    }
    let root = &family.tables[0];
    if !root.key.is_empty() {
        parts.push(format!("PRIMARY KEY ({})", family.names_of(&root.key)));
    }
    let mut statement = format!("CREATE TABLE {} ({})", root.name, parts.join(", "));
    if let Some(part) = family.with_role(Role::Part).find(|_| family.is_partitioned) {
        statement += &format!(" PARTITION BY LIST ({})", part.name);
    }
    statement
}

/// Gives a new table some rows and, mostly, an identity.
pub fn furnish(dice: &mut Dice, family: &mut Family, at: usize) -> String {
    let table = &family.tables[at];
    let mut statements = writes::insert(dice, family, table, &table.name);
    if table.key.is_empty() && !dice.one_in(3) {
        statements += &format!("; {}", family.tables[at].set_full());
    }
    statements
}

pub fn create(dice: &mut Dice, schema: &mut Schema, _: usize) -> Option<String> {
    let has_unique = !dice.one_in(3);
    let mut family = design(dice, has_unique);
    let statements = format!("{}; {}", create_root(dice, &family), furnish(dice, &mut family, 0));
    schema.families.push(family);
    Some(statements)
}

pub fn remove(_: &mut Dice, schema: &mut Schema, at: usize) -> Option<String> {
    let family = schema.families.remove(at);
    (family.purpose == Purpose::Plain && schema.families.len() > 3)
        .then(|| format!("DROP TABLE {} CASCADE", family.root()))
}

pub fn rename(dice: &mut Dice, family: &mut Family) -> Option<String> {
    family.allow_move()?;
    let at = dice.pick(0..if family.is_partitioned { 1 } else { family.tables.len() })?;
    Some(family.tables[at].rename(dice.name("t")))
}

/// Two tables that need have nothing in common.
pub fn trade_names(dice: &mut Dice, schema: &mut Schema, a: usize) -> Option<String> {
    let b = dice.pick(schema.free().filter(|&b| b != a))?;
    if [a, b].iter().any(|&at| schema.families[at].purpose != Purpose::Plain) {
        return None;
    }
    let [of_a, of_b] = [a, b].map(|at| schema.families[at].root().to_owned());
    let rename = |(at, name): (usize, String)| {
        let family = &mut schema.families[at];
        (family.is_busy, family.tables[0].keeps_mirror) = (true, false);
        family.tables[0].rename(name)
    };
    Some([(a, "aside".into()), (b, of_a), (a, of_b)].map(rename).join("; "))
}

/// Puts a copy in a table's place, as an online migration does. It has no generated columns, and
/// calls one column otherwise: the excluded one, if there is one.
pub fn swap(dice: &mut Dice, schema: &mut Schema, at: usize) -> Option<String> {
    let old = Some(&mut schema.families[at]).filter(|old| old.is_lone())?;
    let (purpose, may_keep) = match old.purpose {
        Purpose::Plain => (Purpose::Plain, true),
        Purpose::Private { can_swap: true, can_move } => {
            old.purpose = Purpose::Private { can_swap: false, can_move: false };
            (Purpose::Private { can_swap: true, can_move: false }, can_move)
        }
        _ => return None,
    };
    let Table { key, part, name, .. } = old.tables[0].clone();
    let table = Table { key, part, ..Table::new(dice) };
    let mut new = Family { purpose, ..Family::of(table, old.writable().cloned().collect()) };
    let renamed = old.with_role(Role::Excluded).chain(old.with_role(Role::Plain)).next()?.id;
    new.columns.iter_mut().find(|column| column.id == renamed)?.name = Column::fresh_name(dice);

    let (copy, to, from) = (new.root(), new.writable_names(), old.writable_names());
    let mut statements = vec![
        create_root(dice, &new),
        format!("INSERT INTO {copy} ({to}) SELECT {from} FROM {name} OFFSET {}", dice.below(2)),
    ];
    if old.tables[0].identity == Identity::Full {
        statements.push(new.tables[0].set_full());
    }
    if may_keep && dice.one_in(2) {
        old.tables[0].keeps_mirror = false;
        statements.push(old.tables[0].rename(dice.name("t")));
    } else {
        schema.families.remove(at);
        statements.push(format!("DROP TABLE {name}"));
    }
    statements.push(new.tables[0].rename(name));
    schema.families.push(new);
    Some(statements.join("; "))
}

pub fn truncate(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let only = if !family.is_partitioned && dice.one_in(2) { "ONLY " } else { "" };
    Some(format!("TRUNCATE {only}{}", dice.pick(&family.tables)?.name))
}

pub fn cluster(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let (table, index) = (&dice.pick(family.leaves())?.name, dice.name("i"));
    let column = &dice.pick(family.with_role(Role::Unique))?.name;
    Some(format!(
        "CREATE INDEX {index} ON {table} ({column} DESC); CLUSTER {table} USING {index}; \
         DROP INDEX {index}"
    ))
}

pub fn vacuum_full(dice: &mut Dice, family: &mut Family) -> Option<String> {
    Some(format!("VACUUM FULL {}", dice.pick(&family.tables)?.name))
}
