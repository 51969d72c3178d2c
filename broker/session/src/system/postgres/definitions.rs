//! Definitions in the words that PostgreSQL prints, from which tools parse keys and actions.

use sillage_core::state::Table;
use sillage_proto::v1::ReferentialAction;
use sillage_sql::syntax::quote_ident;

use crate::system::objects::{Kind, Objects, Oid, Rule, full_name, oid};

fn list(table: &Table, places: &[u32]) -> String {
    Vec::from_iter(places.iter().map(|&place| quote_ident(&table.def.columns[place as usize].name)))
        .join(", ")
}

/// An action's letter in `pg_constraint`, and its words.
pub fn action(action: ReferentialAction) -> (&'static str, Option<&'static str>) {
    match action {
        ReferentialAction::Unspecified => ("a", None),
        ReferentialAction::Restrict => ("r", Some("RESTRICT")),
        ReferentialAction::Cascade => ("c", Some("CASCADE")),
        ReferentialAction::SetNull => ("n", Some("SET NULL")),
        ReferentialAction::SetDefault => ("d", Some("SET DEFAULT")),
    }
}

pub fn constraint(objects: &Objects, wanted: Oid) -> Option<String> {
    let found = objects.constraints.get(&wanted)?;
    let columns = list(&found.table, &found.columns);
    Some(match &found.rule {
        Rule::Primary => format!("PRIMARY KEY ({columns})"),
        Rule::Unique => format!("UNIQUE ({columns})"),
        Rule::Check(condition) => format!("CHECK ({condition})"),
        Rule::Foreign(to) => {
            let (parent, key) = objects.key(found.index)?;
            let actions = [("UPDATE", to.on_update()), ("DELETE", to.on_delete())].into_iter();
            let actions = String::from_iter(
                actions.filter_map(|(event, own)| Some(format!(" ON {event} {}", action(own).1?))),
            );
            format!(
                "FOREIGN KEY ({columns}) REFERENCES {}({}){actions}",
                objects.short_name(oid(to.table))?,
                list(parent, key)
            )
        }
    })
}

/// The statement that creates an index or, with a `column` from 1, that column of it.
pub fn index(objects: &Objects, wanted: Oid, column: i64) -> Option<String> {
    let class = objects.classes.get(&wanted)?;
    let Kind::Index { table, columns, is_unique, .. } = &class.kind else { return None };
    if column != 0 {
        let found = usize::try_from(column).ok().and_then(|column| columns.get(column - 1..column));
        return Some(list(table, found.unwrap_or_default()));
    }
    let (unique, name) = (if *is_unique { "UNIQUE " } else { "" }, quote_ident(&class.name));
    Some(format!(
        "CREATE {unique}INDEX {name} ON {} USING btree ({})",
        full_name(&table.name()),
        list(table, columns)
    ))
}

pub fn trigger(objects: &Objects, wanted: Oid) -> Option<String> {
    let (table, place) = objects.triggers.get(&wanted)?;
    let trigger = &table.def.triggers[*place].trigger;
    let events = [
        (trigger.after_insert, "INSERT"),
        (trigger.after_delete, "DELETE"),
        (trigger.after_update, "UPDATE"),
    ];
    let events =
        Vec::from_iter(events.into_iter().filter_map(|(is_on, event)| is_on.then_some(event)))
            .join(", ");
    let (name, table) = (quote_ident(&trigger.name), objects.short_name(oid(table.def.id))?);
    Some(format!("CREATE TRIGGER {name} ON {table} AFTER {events} AS {}", trigger.body))
}
