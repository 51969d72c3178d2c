//! Parses ALTER. An ALTER TABLE with several changes becomes one operation for each change.

use sillage_proto::{
    Result,
    name::TableName,
    v1::{self, AlterColumn, CreateTable, alter_table::Action, operation::Kind as Op},
};
use sqlparser::{
    ast::{Expr, Ident},
    tokenizer::Token,
};

use super::{
    access,
    ddl::{operations, refuse_options, restrict, table_name},
    schema, table,
};
use crate::{
    error::instead,
    syntax::{Kind, column_type, cursor::Cursor, parse},
};

/// How much of the statement's text each operation carries.
const STATEMENT_BYTES: usize = 4096;

/// Each change of a table, and whether it has IF EXISTS or IF NOT EXISTS.
type Changes = Vec<(Action, bool)>;

pub fn alter(cursor: &mut Cursor) -> Result<Kind> {
    let start = cursor.end() - "ALTER".len();
    let objects = ["TABLE", "VIEW", "DATABASE", "USER", "LOGIN", "ROLE", "SERVER ROLE"];
    match cursor.take_any(&objects).ok_or_else(|| cursor.unsupported_word("ALTER"))? {
        "TABLE" => alter_table(cursor, start),
        "VIEW" => schema::create_view(cursor, true),
        "DATABASE" => alter_database(cursor),
        object => access::alter_principal(cursor, object),
    }
}

fn alter_database(cursor: &mut Cursor) -> Result<Kind> {
    cursor.findings.is_script = true;
    if !cursor.take("CURRENT") {
        let name = cursor.identifier()?;
        cursor.notes.databases.push(name);
    }
    if !(cursor.take("SET CHANGE_TRACKING") && cursor.take_token(Token::Eq) && cursor.take("ON")) {
        let what = "an ALTER DATABASE other than SET CHANGE_TRACKING = ON";
        return Err(instead(what, "use the sp_cdc procedures for capture"));
    }
    if *cursor.peek() == Token::LParen {
        let what = "CHANGE_RETENTION or AUTO_CLEANUP";
        return Err(instead(what, "set @retention with sp_cdc_change_job"));
    }
    operations(cursor, "ALTER DATABASE", vec![Op::EnableDatabaseCapture(Default::default())])
}

fn alter_table(cursor: &mut Cursor, start: usize) -> Result<Kind> {
    let if_exists = cursor.take("IF EXISTS");
    cursor.take("ONLY");
    let table = table_name(cursor)?;
    if let Some(switch) = cursor.take_any(&["ENABLE CHANGE_TRACKING", "DISABLE CHANGE_TRACKING"]) {
        return tracking(cursor, table, switch.starts_with("ENABLE"));
    }
    cursor.take("WITH CHECK");
    cursor.refuse(&["WITH NOCHECK"])?;
    let (mut changes, mut verb) = (Changes::new(), None);
    cursor.list(|cursor| {
        // T-SQL says ADD or DROP COLUMN once for a list.
        verb = cursor.take_any(&["ADD", "DROP", "ALTER", "RENAME"]).or(verb);
        match verb.ok_or_else(|| cursor.unsupported_word("ALTER TABLE"))? {
            "ADD" => add(cursor, &mut changes),
            "DROP" => drop_part(cursor).map(|change| changes.push(change)),
            "ALTER" => alter_column(cursor).map(|action| changes.push((action, false))),
            _ => rename_part(cursor).map(|action| changes.push((action, false))),
        }
    })?;
    refuse_options(cursor)?;
    let statement = &cursor.text[start..cursor.end()];
    let statement = &statement[..statement.floor_char_boundary(STATEMENT_BYTES)];
    let alters = changes.into_iter().map(|(action, lenient)| {
        let (table, statement, action) = (table.clone(), statement.into(), Some(action));
        Op::AlterTable(v1::AlterTable { table, if_exists, lenient, statement, action })
    });
    operations(cursor, "ALTER TABLE", alters.collect())
}

/// Parses ENABLE or DISABLE CHANGE_TRACKING. Change tracking is a capture instance that keeps only
/// keys. It always keeps update masks, so TRACK_COLUMNS_UPDATED changes nothing.
fn tracking(cursor: &mut Cursor, table: String, is_on: bool) -> Result<Kind> {
    cursor.findings.is_script = true;
    if cursor.take("WITH") {
        cursor.enclosed(|cursor| {
            cursor.expect("TRACK_COLUMNS_UPDATED")?;
            cursor.expect_token(Token::Eq)?;
            cursor.expect_any(&["ON", "OFF"], "ON or OFF")
        })?;
    }
    let name: TableName = table.parse()?;
    let instance = format!("{}_{}_tracking", name.schema, name.table);
    let steps = if is_on {
        let enable = v1::EnableCapture { table, instance, keys_only: true, ..Default::default() };
        vec![Op::EnableDatabaseCapture(Default::default()), Op::EnableCapture(enable)]
    } else {
        let target = Some(v1::disable_capture::Target::Instance(instance));
        vec![Op::DisableCapture(v1::DisableCapture { target })]
    };
    operations(cursor, "ALTER TABLE", steps)
}

fn add(cursor: &mut Cursor, changes: &mut Changes) -> Result<()> {
    let (mut added, mut lenient) = (CreateTable::default(), false);
    if table::sees_constraint(cursor) || cursor.sees("DEFAULT") {
        let name = table::constraint_name(cursor)?;
        if cursor.take("DEFAULT") {
            let default_expression = Some(table::default_expression(cursor)?);
            let column = cursor.expect("FOR").and_then(|()| cursor.identifier())?;
            let default_name = name;
            let alter =
                AlterColumn { column, default_expression, default_name, ..Default::default() };
            changes.push((Action::AlterColumn(alter), false));
        } else if !table::add_constraint(cursor, &mut added, name, None)? {
            return Err(cursor.expected("a constraint"));
        }
    } else {
        cursor.take("COLUMN");
        lenient = cursor.take("IF NOT EXISTS");
        table::element(cursor, &mut added)?;
        cursor.take("WITH VALUES");
    }
    let key = v1::UniqueIndex { name: added.primary_key_name, columns: added.primary_key };
    let actions = (added.columns.into_iter().map(Action::AddColumn))
        .chain(Some(key).filter(|key| !key.columns.is_empty()).map(Action::AddPrimaryKey))
        .chain(added.unique_indexes.into_iter().map(Action::AddUniqueIndex))
        .chain(added.checks.into_iter().map(Action::AddCheck))
        .chain(added.foreign_keys.into_iter().map(Action::AddForeignKey));
    changes.extend(actions.map(|action| (action, lenient)));
    Ok(())
}

fn drop_part(cursor: &mut Cursor) -> Result<(Action, bool)> {
    let is_constraint = cursor.take_any(&["CONSTRAINT", "COLUMN"]) == Some("CONSTRAINT");
    let (lenient, name) = (cursor.take("IF EXISTS"), cursor.identifier()?);
    restrict(cursor)?;
    let action = if is_constraint { Action::DropConstraint } else { Action::DropColumn };
    Ok((action(name), lenient))
}

fn rename_part(cursor: &mut Cursor) -> Result<Action> {
    cursor.refuse(&["CONSTRAINT"])?;
    if cursor.take("TO") {
        return Ok(Action::RenameTo(cursor.identifier()?));
    }
    cursor.take("COLUMN");
    let column = cursor.identifier()?;
    cursor.expect("TO")?;
    Ok(Action::RenameColumn(v1::RenameColumn { column, name: cursor.identifier()? }))
}

fn alter_column(cursor: &mut Cursor) -> Result<Action> {
    cursor.take("COLUMN");
    let mut alter = AlterColumn { column: cursor.identifier()?, ..Default::default() };
    let forms =
        ["SET NOT NULL", "DROP NOT NULL", "SET DEFAULT", "DROP DEFAULT", "SET DATA TYPE", "TYPE"];
    match cursor.take_any(&forms) {
        Some("SET NOT NULL") => alter.not_null = Some(true),
        Some("DROP NOT NULL") => alter.not_null = Some(false),
        Some("SET DEFAULT") => alter.default_expression = Some(table::default_expression(cursor)?),
        Some("DROP DEFAULT") => alter.default_expression = Some(String::new()),
        None if cursor.take_any(&["SET", "DROP", "ADD"]).is_some() || cursor.sees("RESTART") => {
            return Err(cursor.unsupported_word("ALTER COLUMN with"));
        }
        _ => {
            let of = parse::data_type(cursor)?;
            (alter.r#type, alter.source_type) = (Some(of.plain()), Some(of.source_type()));
            alter.not_null = cursor.take_any(&["NOT NULL", "NULL"]).map(|rule| rule == "NOT NULL");
            if cursor.take("USING") {
                plain_cast(cursor, &alter)?;
            }
        }
    }
    Ok(Action::AlterColumn(alter))
}

/// Accepts a USING only if it casts the column to its new type, which is done anyway.
fn plain_cast(cursor: &mut Cursor, alter: &AlterColumn) -> Result<()> {
    if let Expr::Cast { expr, data_type, .. } = &parse::expression(cursor)?
        && let Expr::Identifier(Ident { value, .. }) = &**expr
        && sillage_proto::name::matches(value, &alter.column)
        && Some(column_type(data_type)?.kind) == alter.r#type.map(|of| of.kind)
    {
        return Ok(());
    }
    Err(instead("USING with anything but a cast of the column", "UPDATE the column first"))
}
