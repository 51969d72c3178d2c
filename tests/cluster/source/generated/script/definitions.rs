//! DDL of types, which changes what rows say while it names no table.

use super::{dice::Dice, schema::Schema, types::Type};

/// Takes the families that have a column of these types. At least one must.
fn take_users(schema: &mut Schema, types: &[Type]) -> Option<()> {
    let mut found = None;
    for family in &mut schema.families {
        if family.columns.iter().any(|column| types.contains(&column.of)) {
            family.is_busy = true;
            found = Some((!family.is_held).then_some(())?);
        }
    }
    found
}

const MOODS: &[Type] = &[Type::Mood, Type::Moods, Type::Feeling];

pub fn rename_label(dice: &mut Dice, schema: &mut Schema, _: usize) -> Option<String> {
    take_users(schema, MOODS)?;
    let (label, new) = (dice.pick(&mut schema.labels)?, dice.name("mood "));
    let old = std::mem::replace(label, new);
    Some(format!("ALTER TYPE mood RENAME VALUE '{old}' TO '{label}'"))
}

pub fn add_label(dice: &mut Dice, schema: &mut Schema, _: usize) -> Option<String> {
    take_users(schema, MOODS)?;
    let (new, next) = (dice.name("mood "), dice.pick(&schema.labels)?);
    Some(format!("ALTER TYPE mood ADD VALUE '{new}' BEFORE '{next}'"))
}

pub fn toggle_field(dice: &mut Dice, schema: &mut Schema, _: usize) -> Option<String> {
    take_users(schema, &[Type::Pair])?;
    let (name, exists) = dice.pick(["b", "c"].into_iter().zip(&mut schema.fields))?;
    *exists ^= true;
    Some(if *exists {
        format!("ALTER TYPE pair ADD ATTRIBUTE {name} int")
    } else {
        format!("ALTER TYPE pair DROP ATTRIBUTE {name}")
    })
}

/// A column that is added later gets the domain's default, or is rewritten for its check.
pub fn alter_domain(dice: &mut Dice, schema: &mut Schema, _: usize) -> Option<String> {
    take_users(schema, &[Type::Amount])?;
    Some(match dice.below(3) {
        0 => "ALTER DOMAIN amount ADD CHECK (VALUE >= 0)".into(),
        _ => format!("ALTER DOMAIN amount SET DEFAULT {}", dice.number()),
    })
}
