//! DDL of columns, which is made at a family's root and reaches all its tables.

use super::{
    dice::Dice,
    schema::{Column, Family, Identity, Role},
    types::{self, Type},
};

/// The place of a column that may be dropped or retyped. The key of a private family stays, since
/// a source could not leave it out.
fn loose(dice: &mut Dice, family: &Family) -> Option<usize> {
    let is_read = |id| {
        let reads =
            |other: &Column| matches!(other.role, Role::Generated { from, .. } if from == id);
        family.columns.iter().any(reads)
    };
    dice.pick((0..family.columns.len()).filter(|&at| match family.columns[at].role {
        Role::Unique if family.is_private() => false,
        Role::Plain | Role::Unique => !is_read(family.columns[at].id),
        _ => false,
    }))
}

fn append(family: &mut Family, column: Column, rest: &str) -> String {
    let statement = format!("ALTER TABLE {} ADD {}{rest}", family.root(), column.definition());
    family.columns.push(column);
    statement
}

fn plain(dice: &mut Dice) -> Column {
    let of = *dice.pick(types::ALL).unwrap();
    Column::new(dice, of, Role::Plain)
}

pub fn add(dice: &mut Dice, family: &mut Family) -> Option<String> {
    Some(append(family, plain(dice), ""))
}

pub fn add_with_constant(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let column = Column { not_null: dice.one_in(2), ..plain(dice) };
    let alter = format!("; ALTER TABLE {} ALTER {}", family.root(), column.name);
    let then = match dice.below(3) {
        0 => format!("{alter} DROP DEFAULT"),
        1 => format!("{alter} SET DEFAULT ({})", column.of.value("8")),
        _ => String::new(),
    };
    let rest = format!(" DEFAULT ({}){then}", column.of.value("7"));
    Some(append(family, column, &rest))
}

pub fn add_with_volatile(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let column = plain(dice);
    let rest = format!(" DEFAULT ({})", column.of.value("fresh()"));
    Some(append(family, column, &rest))
}

pub fn add_unique(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let of = *dice.pick(types::UNIQUE)?;
    let column = Column::new(dice, of, Role::Unique);
    let default = if of == Type::Uuid { "gen_random_uuid()".into() } else { of.value("fresh()") };
    Some(append(family, column, &format!(" DEFAULT ({default})")))
}

pub fn add_generated(dice: &mut Dice, family: &mut Family, is_virtual: bool) -> Option<String> {
    let is_number = |column: &&Column| column.of == Type::Int && column.role != Role::Part;
    let from = dice.pick(family.writable().filter(is_number)).filter(|_| family.is_lone())?;
    let kind = if is_virtual { "VIRTUAL" } else { "STORED" };
    let rest = format!(" GENERATED ALWAYS AS ({} / 2) {kind}", from.name);
    let column = Column::new(dice, Type::Int, Role::Generated { from: from.id, is_virtual });
    Some(append(family, column, &rest))
}

/// A key or an identity's index goes with its column.
pub fn remove_at(family: &mut Family, at: usize) -> String {
    let column = family.columns.remove(at);
    for table in &mut family.tables {
        if table.key.contains(&column.id) {
            table.key.clear();
        }
        if table.identity == Identity::Index(column.id) {
            table.identity = Identity::Nothing;
        }
    }
    format!("ALTER TABLE {} DROP {}", family.root(), column.name)
}

pub fn remove(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let at = match family.columns.iter().position(Column::is_generated) {
        Some(generated) if dice.one_in(2) => generated,
        _ => loose(dice, family)?,
    };
    let statement = remove_at(family, at);
    family.with_role(Role::Plain).next().map(|_| statement)
}

/// Drops a column, and adds another under its name.
pub fn replace(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let at = loose(dice, family)?;
    let old = &family.columns[at];
    let of = if dice.one_in(2) { old.of } else { *dice.pick(types::ALL)? };
    let column = Column { name: old.name.clone(), ..Column::new(dice, of, Role::Plain) };
    Some(format!("{}; {}", remove_at(family, at), append(family, column, "")))
}

fn nameable(dice: &mut Dice, family: &Family) -> Option<usize> {
    dice.pick((0..family.columns.len()).filter(|&at| match family.columns[at].role {
        Role::Event => false,
        Role::Unique => !family.is_private(),
        _ => true,
    }))
}

fn rename_at(family: &mut Family, at: usize, name: String) -> String {
    let old = std::mem::replace(&mut family.columns[at].name, name);
    format!("ALTER TABLE {} RENAME {old} TO {}", family.root(), family.columns[at].name)
}

pub fn rename(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let at = nameable(dice, family)?;
    Some(rename_at(family, at, Column::fresh_name(dice)))
}

pub fn trade_names(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let a = nameable(dice, family)?;
    let b = nameable(dice, family).filter(|&b| b != a)?;
    if [a, b].iter().any(|&at| family.columns[at].role == Role::Excluded) {
        family.allow_move()?;
    }
    let [of_a, of_b] = [a, b].map(|at| family.columns[at].name.clone());
    let moves = [(a, "aside".into()), (b, of_a), (a, of_b)];
    Some(moves.map(|(at, name)| rename_at(family, at, name)).join("; "))
}

fn set_type(family: &mut Family, at: usize, to: Type, using: &str) -> String {
    family.columns[at].of = to;
    let (root, name) = (family.root(), &family.columns[at].name);
    format!("ALTER TABLE {root} ALTER {name} DROP DEFAULT, ALTER {name} TYPE {}{using}", to.sql())
}

/// Widens, narrows or converts a column, with no USING.
pub fn cast(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let excluded = family.columns.iter().position(|column| column.role == Role::Excluded);
    let at = excluded.filter(|_| dice.one_in(3)).or_else(|| loose(dice, family))?;
    let column = &family.columns[at];
    let suits = |to: &&Type| column.role != Role::Unique || types::UNIQUE.contains(to);
    let to = *dice.pick(column.of.casts().iter().filter(suits))?;
    Some(set_type(family, at, to, ""))
}

/// Gives a column other values, and mostly another type.
pub fn rewrite(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let at = loose(dice, family)?;
    let column = &family.columns[at];
    let (choices, x) = match column.role {
        Role::Unique => (types::UNIQUE, "fresh()".into()),
        _ => (types::ALL, format!("(hashtext({}::text) & 1023)", column.name)),
    };
    let to = if dice.one_in(3) { column.of } else { *dice.pick(choices)? };
    Some(set_type(family, at, to, &format!(" USING {}", to.value(&x))))
}

pub fn toggle_not_null(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let at = loose(dice, family).filter(|&at| family.columns[at].role == Role::Plain)?;
    family.columns[at].not_null ^= true;
    let (root, Column { name, of, not_null, .. }) = (family.root(), &family.columns[at]);
    Some(if *not_null {
        format!(
            "UPDATE {root} SET {name} = {} WHERE {name} IS NULL; \
             ALTER TABLE {root} ALTER {name} SET NOT NULL",
            of.value("9")
        )
    } else {
        format!("ALTER TABLE {root} ALTER {name} DROP NOT NULL")
    })
}
