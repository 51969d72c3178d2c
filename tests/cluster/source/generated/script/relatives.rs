//! DDL of partitions and heirs. A table that leaves its family founds one of its own.

use super::{
    dice::Dice,
    keys,
    schema::{Column, Family, Identity, Purpose, Role, Schema, Table},
    tables,
    types::Type,
};

/// A partitioned table with two partitions.
pub fn create_partitioned(dice: &mut Dice, schema: &mut Schema, _: usize) -> Option<String> {
    let has_unique = dice.one_in(2);
    let mut family = Family { is_partitioned: true, ..tables::design(dice, has_unique) };
    family.columns.push(Column::new(dice, Type::Int, Role::Part));
    family.tables[0].key = keys::choose(dice, &family).unwrap_or_default();
    let mut statements = vec![tables::create_root(dice, &family)];
    if !has_unique {
        statements.push(family.tables[0].set_full());
    }
    statements.extend([add_partition(dice, &mut family)?, add_partition(dice, &mut family)?]);
    schema.families.push(family);
    Some(statements.join("; "))
}

fn new_partition(dice: &mut Dice, family: &Family) -> Option<Table> {
    family.is_partitioned.then(|| Table { key: family.tables[0].key.clone(), ..Table::new(dice) })
}

pub fn add_partition(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let table = new_partition(dice, family)?;
    let (name, root, at) = (&table.name, family.root(), family.tables.len());
    let create = format!("CREATE TABLE {name} PARTITION OF {root} FOR VALUES IN ({})", table.part);
    family.tables.push(table);
    Some(format!("{create}; {}", tables::furnish(dice, family, at)))
}

/// A table with rows that can become a partition, and at times does so at once.
pub fn prepare_partition(dice: &mut Dice, schema: &mut Schema, at: usize) -> Option<String> {
    let root = &schema.families[at];
    let mut new = Family::of(new_partition(dice, root)?, root.columns.clone());
    let mut statements = vec![tables::create_root(dice, &new), tables::furnish(dice, &mut new, 0)];
    schema.families.push(new);
    if dice.one_in(2) {
        statements.push(attach(dice, schema, at)?);
    }
    Some(statements.join("; "))
}

pub fn attach(dice: &mut Dice, schema: &mut Schema, at: usize) -> Option<String> {
    let root = Some(&schema.families[at]).filter(|root| root.is_partitioned)?;
    let fits = |other: &Family| {
        let table = &other.tables[0];
        other.is_lone()
            && other.columns == root.columns
            && table.key == root.tables[0].key
            && !matches!(table.identity, Identity::Index(_))
            && root.leaves().iter().all(|leaf| leaf.part != table.part)
    };
    let other = dice.pick(schema.free().filter(|&other| fits(&schema.families[other])))?;
    let table = Table { keeps_mirror: false, ..schema.families[other].tables[0].clone() };
    let (root, name, part) = (root.root(), &table.name, table.part);
    let statement = format!("ALTER TABLE {root} ATTACH PARTITION {name} FOR VALUES IN ({part})");
    schema.families[at].tables.push(table);
    schema.families.remove(other);
    Some(statement)
}

/// Detaches a partition, or frees an heir. That of a private family stays, as a source that slept
/// meanwhile could not know whose heir it was.
pub fn release(dice: &mut Dice, schema: &mut Schema, at: usize) -> Option<String> {
    let family = Some(&mut schema.families[at]).filter(|family| !family.is_private())?;
    let table = family.tables.remove(dice.pick(1..family.tables.len())?);
    let statement = if family.is_partitioned {
        format!("ALTER TABLE {} DETACH PARTITION {}", family.root(), table.name)
    } else {
        format!("ALTER TABLE {} NO INHERIT {}", table.name, family.root())
    };
    let own = Family::of(table, family.columns.clone());
    schema.families.push(own);
    Some(statement)
}

pub fn detach_concurrently(dice: &mut Dice, schema: &mut Schema, at: usize) -> Option<String> {
    schema.families[at].is_partitioned.then_some(())?;
    Some(release(dice, schema, at)? + " CONCURRENTLY")
}

/// Changes rows of a partition while it is none, which leaves the catalog much as it was.
pub fn change_detached(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let Table { name, part, .. } = dice.pick(family.leaves()).filter(|_| family.is_partitioned)?;
    let (root, column) = (family.root(), dice.pick(family.with_role(Role::Plain))?);
    Some(format!(
        "ALTER TABLE {root} DETACH PARTITION {name}; UPDATE {name} SET {} = {}; \
         ALTER TABLE {root} ATTACH PARTITION {name} FOR VALUES IN ({part})",
        column.name,
        column.of.value("fresh()")
    ))
}

pub fn add_heir(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let has_generated = family.columns.iter().any(Column::is_generated);
    if family.is_partitioned || family.purpose == Purpose::Outbox || has_generated {
        return None;
    }
    let (Table { key, part, .. }, at) = (family.tables[0].clone(), family.tables.len());
    let table = Table { part, ..Table::new(dice) };
    let mut statements =
        vec![format!("CREATE TABLE {} () INHERITS ({})", table.name, family.root())];
    family.tables.push(table);
    if !dice.one_in(3) {
        statements.extend(keys::set(family, at, key));
    }
    statements.push(tables::furnish(dice, family, at));
    Some(statements.join("; "))
}

/// Drops a partition or an heir.
pub fn remove(dice: &mut Dice, family: &mut Family) -> Option<String> {
    let table = family.tables.remove(dice.pick(1..family.tables.len())?);
    Some(format!("DROP TABLE {}", table.name))
}
