//! Statements that change rows. They find rows by their place in the table, and take new values
//! from a sequence, so they suit any rows and break no constraint.

use super::{
    dice::Dice,
    schema::{Column, Family, MARK, Role, Table},
};

fn value(column: &Column, table: &Table, x: &str) -> String {
    match column.role {
        Role::Part => table.part.to_string(),
        Role::Excluded => format!("'{MARK}' || {x}"),
        _ if column.not_null => column.of.value(x),
        _ => format!("CASE WHEN {x} % 5 > 0 THEN {} END", column.of.value(x)),
    }
}

/// Adds rows that belong in `leaf`, by way of the table `into`.
pub fn insert(dice: &mut Dice, family: &Family, leaf: &Table, into: &str) -> String {
    let values = Vec::from_iter(family.writable().map(|column| value(column, leaf, "x")));
    let numbers = match family.with_role(Role::Unique).next() {
        None if dice.one_in(2) => "unnest(ARRAY[7, 7, 10])".into(),
        _ => format!("fresh({})", 1 + dice.below(4)),
    };
    let (names, values) = (family.writable_names(), values.join(", "));
    format!("INSERT INTO {into} ({names}) SELECT {values} FROM {numbers} x")
}

/// Any write. There is none for a partitioned table with no partition.
pub fn any(dice: &mut Dice, family: &Family) -> Option<String> {
    let leaf = dice.pick(family.leaves())?;
    let (name, root) = (&leaf.name, family.root());
    let some = format!("ctid IN (SELECT ctid FROM ONLY {name} OFFSET {} LIMIT 2)", dice.below(3));
    let column = dice.pick(family.writable().filter(|column| column.role != Role::Part))?;
    let set = format!("SET {} = {}", column.name, value(column, leaf, "fresh()"));
    Some(match dice.below(12) {
        0..3 => format!("UPDATE ONLY {name} {set} WHERE {some}"),
        3 => format!("UPDATE {root} {set}"),
        4 | 5 => format!("DELETE FROM ONLY {name} WHERE {some}"),
        6 => {
            let names = family.writable_names();
            format!(
                "WITH gone AS (DELETE FROM ONLY {name} WHERE {some} RETURNING *) \
                 INSERT INTO {name} ({names}) SELECT {names} FROM gone"
            )
        }
        7 | 8 if family.is_partitioned => {
            let (part, to) =
                (&family.with_role(Role::Part).next()?.name, dice.pick(family.leaves())?);
            format!(
                "UPDATE {root} SET {part} = {} WHERE {part} = {} AND {some}",
                to.part, leaf.part
            )
        }
        9 | 10 if family.is_partitioned => insert(dice, family, leaf, root),
        _ => insert(dice, family, leaf, name),
    })
}

/// The insert of an event, and its delete.
pub fn event(outbox: &Family, number: u32) -> [String; 2] {
    let value = |column: &Column| match column.role {
        Role::Event => number.to_string(),
        _ => value(column, &outbox.tables[0], "x"),
    };
    let (name, names) = (outbox.root(), outbox.writable_names());
    let values = Vec::from_iter(outbox.writable().map(value)).join(", ");
    [
        format!("INSERT INTO {name} ({names}) SELECT {values} FROM fresh(1) x"),
        format!("DELETE FROM {name}"),
    ]
}
