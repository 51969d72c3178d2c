//! Parses CREATE, DROP and TRUNCATE.

use sillage_proto::{
    Result,
    name::{DEFAULT_SCHEMA, TableName},
    v1::{self, alter_table::Action, operation::Kind as Op},
};
use sqlparser::tokenizer::Token;

use super::{
    access,
    ddl::{new_name, operations, refuse_options, restrict, table_name},
    table,
};
use crate::{
    error::{instead, unsupported},
    syntax::{Bare, Kind, Name, Reading, bare_names, cursor::Cursor, parse, spelling},
};

/// Parses what follows `CREATE [OR REPLACE]`, for any object but a trigger.
pub fn create(cursor: &mut Cursor, or_replace: bool) -> Result<Kind> {
    if cursor.take("VIEW") {
        return create_view(cursor, or_replace);
    }
    let unique = cursor.take("UNIQUE");
    cursor.take_any(&["CLUSTERED", "NONCLUSTERED"]);
    let objects = ["INDEX", "DATABASE", "SCHEMA", "TABLE", "USER", "LOGIN", "ROLE"];
    let allowed = if or_replace { &[][..] } else { &objects[..if unique { 1 } else { 7 }] };
    let object = cursor.take_any(allowed).ok_or_else(|| cursor.unsupported_word("CREATE"))?;
    cursor.refuse(&["CONCURRENTLY"])?;
    let if_not_exists = cursor.take("IF NOT EXISTS");
    let operation = match object {
        "DATABASE" => {
            let name = cursor.identifier()?;
            refuse_options(cursor)?;
            return Ok(Kind::CreateDatabase { name, if_not_exists });
        }
        "SCHEMA" => {
            Op::CreateSchema(v1::CreateSchema { name: cursor.identifier()?, if_not_exists })
        }
        "TABLE" => Op::CreateTable(table::create_table(cursor, if_not_exists)?),
        "INDEX" => create_index(cursor, unique, if_not_exists)?,
        _ => Op::CreatePrincipal(access::create_principal(cursor, object, if_not_exists)?),
    };
    operations(cursor, &format!("CREATE {object}"), vec![operation])
}

fn create_index(cursor: &mut Cursor, unique: bool, lenient: bool) -> Result<Op> {
    let name = if cursor.sees("ON") { String::new() } else { cursor.identifier()? };
    cursor.expect("ON")?;
    let table = table_name(cursor)?;
    if !cursor.take("USING btree") && cursor.sees("USING") {
        return Err(unsupported("an index USING another method than btree"));
    }
    let columns = table::key_columns(cursor)?;
    cursor.refuse(&["INCLUDE", "NULLS"])?;
    if cursor.sees("WHERE") {
        return Err(unsupported("an index with WHERE"));
    }
    let action = Some(match unique {
        true => Action::AddUniqueIndex(v1::UniqueIndex { name, columns }),
        false => Action::AddIndex(v1::Index { name, columns }),
    });
    Ok(Op::AlterTable(v1::AlterTable { table, lenient, action, ..Default::default() }))
}

pub fn create_view(cursor: &mut Cursor, or_replace: bool) -> Result<Kind> {
    let (view, columns) = (new_name(cursor)?, cursor.optional_names()?);
    cursor.refuse(&["WITH"])?;
    cursor.expect("AS")?;
    let query = spelling::text_of(cursor, parse::query)?;
    cursor.refuse(&["WITH CHECK OPTION"])?;
    let create = v1::CreateView { view, query, columns, or_replace };
    operations(cursor, "CREATE VIEW", vec![Op::CreateView(create)])
}

/// Parses a trigger from its name to the AS before its body. Also returns its table.
pub fn trigger_head(cursor: &mut Cursor) -> Result<(String, v1::Trigger)> {
    let mut trigger = v1::Trigger { name: parse::name(cursor)?.name, ..Default::default() };
    cursor.refuse(&["BEFORE", "INSTEAD OF"])?;
    if cursor.sees("AFTER") {
        let advice = "write CREATE TRIGGER name ON table AFTER UPDATE AS statements";
        return Err(instead("a trigger that runs a function", advice));
    }
    cursor.expect("ON")?;
    cursor.refuse(&["DATABASE", "ALL SERVER"])?;
    let table = table_name(cursor)?;
    cursor.refuse(&["BEFORE", "INSTEAD OF", "WITH"])?;
    cursor.expect_any(&["AFTER", "FOR"], "AFTER")?;
    loop {
        match cursor.expect_any(&["INSERT", "UPDATE", "DELETE"], "INSERT, UPDATE or DELETE")? {
            "INSERT" => trigger.after_insert = true,
            "UPDATE" => trigger.after_update = true,
            _ => trigger.after_delete = true,
        }
        if !cursor.take_token(Token::Comma) && !cursor.take("OR") {
            break;
        }
    }
    cursor.refuse(&["NOT FOR REPLICATION", "FOR EACH ROW", "WITH"])?;
    cursor.expect("AS").map(|()| (table, trigger))
}

pub fn drop(cursor: &mut Cursor) -> Result<Kind> {
    let objects =
        ["DATABASE", "SCHEMA", "TABLE", "VIEW", "INDEX", "TRIGGER", "USER", "LOGIN", "ROLE"];
    let object = cursor.take_any(&objects).ok_or_else(|| cursor.unsupported_word("DROP"))?;
    let if_exists = cursor.take("IF EXISTS");
    if object == "DATABASE" {
        let name = cursor.identifier()?;
        return refuse_options(cursor).map(|()| Kind::DropDatabase { name, if_exists });
    }
    let drops = cursor.list(|cursor| {
        Ok(match object {
            "SCHEMA" => Op::DropSchema(v1::DropSchema { name: cursor.identifier()?, if_exists }),
            "TABLE" => Op::DropTable(v1::DropTable { table: table_name(cursor)?, if_exists }),
            "VIEW" => Op::DropView(v1::DropView { view: table_name(cursor)?, if_exists }),
            "INDEX" => {
                let (name, table) = part_of_table(cursor, Bare::Index)?;
                // PostgreSQL looks only in the default schema.
                let default = (cursor.reading == Reading::Postgres).then_some(DEFAULT_SCHEMA);
                let schema = name.schema.or(default.map(String::from)).unwrap_or_default();
                Op::DropIndex(v1::DropIndex { name: name.name, table, if_exists, schema })
            }
            "TRIGGER" => {
                let (mut name, table) = part_of_table(cursor, Bare::Trigger)?;
                if !table.is_empty() {
                    name.schema = Some(table.parse::<TableName>()?.schema);
                }
                let trigger = name.table().to_string();
                Op::DropTrigger(v1::DropTrigger { trigger, if_exists, table })
            }
            _ => Op::DropPrincipal(v1::DropPrincipal { name: cursor.identifier()?, if_exists }),
        })
    })?;
    restrict(cursor)?;
    operations(cursor, &format!("DROP {object}"), drops)
}

/// Reads `name [ON table]`.
fn part_of_table(cursor: &mut Cursor, role: Bare) -> Result<(Name, String)> {
    let (start, name) = (cursor.start(), parse::object_name(cursor, role)?);
    if cursor.sees("ON") {
        bare_names::forget(cursor, start);
    }
    cursor.notes.databases.extend(name.database.clone());
    let table = cursor.take("ON").then(|| table_name(cursor)).transpose()?;
    Ok((name, table.unwrap_or_default()))
}

pub fn truncate(cursor: &mut Cursor) -> Result<Kind> {
    cursor.take("TABLE");
    let tables = cursor.list(table_name)?;
    cursor.take("CONTINUE IDENTITY");
    cursor.refuse(&["RESTART IDENTITY"])?;
    restrict(cursor)?;
    let truncates = tables.into_iter().map(|table| Op::Truncate(v1::Truncate { table }));
    operations(cursor, "TRUNCATE TABLE", truncates.collect())
}
