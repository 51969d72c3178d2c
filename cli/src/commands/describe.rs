//! `sillage table describe`: prints a table's columns and its constraints, which here include
//! indexes and triggers. The table format shows both lists. JSON and CSV show one, so that all
//! their records have the same fields.

use std::io::{self, Write};

use serde_json::{Value as Json, json};
use sillage_client::v1::{Column, ForeignKey, Identity, ReferentialAction, Table, Trigger};

use crate::output::{self, Format};

const COLUMN_FIELDS: [&str; 7] =
    ["column", "type", "nullable", "key_position", "unique_indexes", "default", "identity"];

pub fn print(table: &Table, format: Format, only_constraints: bool) -> io::Result<()> {
    let constraints = constraints(table);
    if !only_constraints {
        output::records(format, &COLUMN_FIELDS, table.columns.iter().map(|c| column(table, c)))?;
        if format != Format::Table || constraints.is_empty() {
            return Ok(());
        }
        writeln!(io::stdout())?;
    }
    output::records(format, &["kind", "name", "columns", "definition"], constraints)
}

fn column(table: &Table, column: &Column) -> Json {
    let in_key = table.primary_key.iter().position(|name| *name == column.name);
    let indexes = table.unique_indexes.iter().filter(|index| index.columns.contains(&column.name));
    json!([
        column.name,
        column.column_type().to_string(),
        !column.not_null,
        in_key.map(|index| index + 1),
        Vec::from_iter(indexes.map(|index| &index.name)),
        output::unless_empty(&column.default_expression),
        column.identity.map(numbering)
    ])
}

fn numbering(Identity { start, step, always }: Identity) -> String {
    let always = if always { ", always" } else { "" };
    format!("from {} by {}{always}", start.unwrap_or(1), step.unwrap_or(1))
}

fn constraints(table: &Table) -> Vec<Json> {
    let mut all = Vec::new();
    if !table.primary_key.is_empty() {
        all.push(json!(["primary key", table.primary_key_name, table.primary_key, null]));
    }
    all.extend(table.unique_indexes.iter().map(|i| json!(["unique", i.name, i.columns, null])));
    all.extend(table.indexes.iter().map(|i| json!(["index", i.name, i.columns, null])));
    all.extend(table.checks.iter().map(|check| json!(["check", check.name, [], check.condition])));
    let keys = table.foreign_keys.iter();
    all.extend(keys.map(|key| json!(["foreign key", key.name, key.columns, reference(key)])));
    all.extend(table.triggers.iter().map(|one| json!(["trigger", one.name, [], firing(one)])));
    all
}

fn reference(key: &ForeignKey) -> String {
    let mut text = format!("REFERENCES {}", key.parent_table);
    if !key.parent_columns.is_empty() {
        text += &format!(" ({})", key.parent_columns.join(", "));
    }
    for (event, action) in [("DELETE", key.on_delete()), ("UPDATE", key.on_update())] {
        let action = match action {
            ReferentialAction::Unspecified => continue,
            ReferentialAction::Restrict => "RESTRICT",
            ReferentialAction::Cascade => "CASCADE",
            ReferentialAction::SetNull => "SET NULL",
            ReferentialAction::SetDefault => "SET DEFAULT",
        };
        text += &format!(" ON {event} {action}");
    }
    text
}

fn firing(trigger: &Trigger) -> String {
    let events = [
        trigger.after_insert.then_some("INSERT"),
        trigger.after_update.then_some("UPDATE"),
        trigger.after_delete.then_some("DELETE"),
    ];
    let events = Vec::from_iter(events.into_iter().flatten()).join(", ");
    format!("AFTER {events} AS {}", trigger.body.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn definitions_read_as_sql() {
        let key = ForeignKey {
            parent_table: "dbo.orders".into(),
            parent_columns: vec!["id".into()],
            on_update: ReferentialAction::SetNull.into(),
            ..Default::default()
        };
        assert_eq!(reference(&key), "REFERENCES dbo.orders (id) ON UPDATE SET NULL");
        let body = "\n PRINT 1\n".into();
        let trigger =
            Trigger { after_insert: true, after_delete: true, body, ..Default::default() };
        assert_eq!(firing(&trigger), "AFTER INSERT, DELETE AS PRINT 1");
        assert_eq!(numbering(Identity { start: Some(7), ..Default::default() }), "from 7 by 1");
    }
}
