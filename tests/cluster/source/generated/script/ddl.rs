//! Draws one DDL. Each kind is a function that changes the schema and gives its SQL, or gives
//! `None` where it does not apply. It works on a copy, so it can give up at any point.

use super::{
    columns, definitions,
    dice::Dice,
    keys, relatives,
    schema::{Family, Schema},
    tables,
};

use Kind::{Across, Within};

#[derive(Clone, Copy)]
pub enum Kind {
    Within(fn(&mut Dice, &mut Family) -> Option<String>),
    /// It gets the place of a family, and marks any other that it uses as busy.
    Across(fn(&mut Dice, &mut Schema, usize) -> Option<String>),
}

/// Those that can share a transaction, each with its weight.
pub const ORDINARY: &[(usize, Kind)] = &[
    (2, Within(columns::add)),
    (3, Within(columns::add_with_constant)),
    (2, Within(columns::add_with_volatile)),
    (1, Within(columns::add_unique)),
    (1, Within(|dice, family| columns::add_generated(dice, family, false))),
    (1, Across(add_virtual)),
    (3, Within(columns::remove)),
    (2, Within(columns::replace)),
    (3, Within(columns::rename)),
    (2, Within(columns::trade_names)),
    (4, Within(columns::cast)),
    (4, Within(columns::rewrite)),
    (1, Within(columns::toggle_not_null)),
    (3, Within(keys::change)),
    (2, Within(keys::remove)),
    (3, Within(keys::set_identity)),
    (2, Across(tables::create)),
    (1, Across(tables::remove)),
    (2, Within(tables::rename)),
    (1, Across(tables::trade_names)),
    (3, Across(tables::swap)),
    (2, Within(tables::truncate)),
    (1, Within(tables::cluster)),
    (1, Across(relatives::create_partitioned)),
    (2, Within(relatives::add_partition)),
    (2, Across(relatives::prepare_partition)),
    (3, Across(relatives::attach)),
    (2, Across(relatives::release)),
    (1, Within(relatives::change_detached)),
    (2, Within(relatives::add_heir)),
    (1, Within(relatives::remove)),
    (2, Across(definitions::rename_label)),
    (2, Across(definitions::toggle_field)),
    (1, Across(definitions::alter_domain)),
];

/// Those that PostgreSQL takes only in a transaction of their own.
pub const SOLITARY: &[(usize, Kind)] = &[
    (2, Within(tables::vacuum_full)),
    (1, Across(relatives::detach_concurrently)),
    (1, Across(definitions::add_label)),
];

fn add_virtual(dice: &mut Dice, schema: &mut Schema, at: usize) -> Option<String> {
    schema.has_virtual_columns.then_some(())?;
    columns::add_generated(dice, &mut schema.families[at], true)
}

/// A kind gets several tries, so that those which suit few families are not rare. With
/// `prefers_busy`, the first is at a family that the step has used already.
pub fn draw(
    dice: &mut Dice,
    schema: &mut Schema,
    kinds: &[(usize, Kind)],
    prefers_busy: bool,
) -> String {
    loop {
        let weighted = kinds.iter().flat_map(|&(weight, kind)| std::iter::repeat_n(kind, weight));
        let kind = dice.pick(weighted).unwrap();
        for attempt in 0..4 {
            let suits = |&at: &usize| attempt > 0 || !prefers_busy || schema.families[at].is_busy;
            let Some(at) = dice.pick(schema.free().filter(suits)) else { continue };
            let mut changed = schema.clone();
            changed.families[at].is_busy = true;
            let sql = match kind {
                Within(change) => change(dice, &mut changed.families[at]),
                Across(change) => change(dice, &mut changed, at),
            };
            if let Some(sql) = sql {
                *schema = changed;
                return sql;
            }
        }
    }
}
