//! Parses the columns and constraints of CREATE TABLE and ALTER TABLE.

use sillage_proto::{
    Result,
    v1::{self, Column, CreateTable, Identity, ReferentialAction, TypeKind},
};
use sqlparser::tokenizer::Token;

use super::ddl::{new_name, refuse_options, table_name};
use crate::{
    error::{instead, misuse, unsupported},
    syntax::{cursor::Cursor, parse, spelling},
};

/// The precedence of a comparison, so that a NOT NULL after a default is not parsed as part of it.
const DEFAULT_PRECEDENCE: u8 = 20;

pub fn create_table(cursor: &mut Cursor, if_not_exists: bool) -> Result<CreateTable> {
    let name = new_name(cursor)?;
    if name.contains(".#") {
        return Err(instead("a temporary table", "create a table, and drop it"));
    }
    if cursor.sees("AS") {
        return Err(instead("CREATE TABLE AS", "create it, then INSERT from the SELECT"));
    }
    let mut table = CreateTable { table: name, if_not_exists, ..Default::default() };
    cursor.enclosed(|cursor| {
        cursor.list(|cursor| match cursor.peek() {
            // T-SQL allows a trailing comma.
            Token::RParen => Ok(()),
            _ => element(cursor, &mut table),
        })
    })?;
    placement(cursor)?;
    Ok(table)
}

/// Skips `ON PRIMARY`, the one filegroup that is accepted.
fn placement(cursor: &mut Cursor) -> Result<()> {
    refuse_options(cursor)?;
    if cursor.take("ON") && !cursor.identifier()?.eq_ignore_ascii_case("primary") {
        return Err(instead("a table ON a filegroup", "leave that out"));
    }
    Ok(())
}

pub fn sees_constraint(cursor: &Cursor) -> bool {
    ["CONSTRAINT", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY", "CHECK"].iter().any(|w| cursor.sees(w))
}

/// Reads a column or a constraint into `table`.
pub fn element(cursor: &mut Cursor, table: &mut CreateTable) -> Result<()> {
    cursor.refuse(&["LIKE", "EXCLUDE", "PERIOD FOR"])?;
    if !sees_constraint(cursor) {
        return column_definition(cursor, table);
    }
    let name = constraint_name(cursor)?;
    match add_constraint(cursor, table, name, None)? {
        true => Ok(()),
        false => Err(cursor.expected("a constraint")),
    }
}

pub fn constraint_name(cursor: &mut Cursor) -> Result<String> {
    if cursor.take("CONSTRAINT") { cursor.identifier() } else { Ok(String::new()) }
}

pub fn default_expression(cursor: &mut Cursor) -> Result<String> {
    spelling::text_of(cursor, |cursor| {
        parse::tree(cursor, |parser| parser.parse_subexpr(DEFAULT_PRECEDENCE))
    })
}

fn column_definition(cursor: &mut Cursor, table: &mut CreateTable) -> Result<()> {
    let name = cursor.identifier()?;
    if cursor.sees("AS") {
        return Err(instead("a computed column", "use a view"));
    }
    let mut column = match cursor.take_any(&["smallserial", "serial", "bigserial"]) {
        None => Column::new(&name, parse::data_type(cursor)?),
        Some(serial) => {
            let kind = match serial {
                "smallserial" => TypeKind::Int16,
                "serial" => TypeKind::Int32,
                _ => TypeKind::Int64,
            };
            Column { identity: Some(Identity::default()), ..Column::new(&name, kind) }
        }
    };
    loop {
        cursor.refuse(&["COLLATE", "SPARSE", "ROWGUIDCOL", "NOT FOR REPLICATION", "MASKED"])?;
        let constraint = constraint_name(cursor)?;
        match cursor.take_any(&["NOT NULL", "NULL", "DEFAULT", "IDENTITY", "GENERATED"]) {
            Some("DEFAULT") => {
                column.default_expression = default_expression(cursor)?;
                column.default_name = constraint;
            }
            Some("IDENTITY") => column.identity = Some(identity(cursor)?),
            Some("GENERATED") => column.identity = Some(generated(cursor)?),
            Some(rule) => column.not_null = rule == "NOT NULL",
            None if add_constraint(cursor, table, constraint, Some(&name))? => {}
            None => break,
        }
    }
    table.columns.push(column);
    Ok(())
}

fn identity(cursor: &mut Cursor) -> Result<Identity> {
    cursor.findings.has_transact_type = true;
    let mut identity = Identity { always: true, ..Identity::default() };
    if cursor.take_token(Token::LParen) {
        identity.start = Some(cursor.integer()?);
        cursor.expect_token(Token::Comma)?;
        identity.step = Some(cursor.integer()?);
        cursor.expect_token(Token::RParen)?;
    }
    Ok(identity)
}

fn generated(cursor: &mut Cursor) -> Result<Identity> {
    let when = cursor.take_any(&["ALWAYS AS IDENTITY", "BY DEFAULT AS IDENTITY"]);
    let when = when.ok_or_else(|| instead("a GENERATED column", "use a view"))?;
    let mut identity = Identity { always: when.starts_with("ALWAYS"), ..Identity::default() };
    if cursor.take_token(Token::LParen) {
        while !cursor.take_token(Token::RParen) {
            match cursor.take_any(&["START WITH", "START", "INCREMENT BY", "INCREMENT"]) {
                Some("START WITH" | "START") => identity.start = Some(cursor.integer()?),
                Some(_) => identity.step = Some(cursor.integer()?),
                None => return Err(cursor.unsupported_word("an identity's")),
            }
        }
    }
    Ok(identity)
}

/// Parses the columns of a key or an index. ASC and DESC change no result, and are ignored.
pub fn key_columns(cursor: &mut Cursor) -> Result<Vec<String>> {
    let columns = cursor.enclosed(|cursor| {
        cursor.list(|cursor| {
            let name = cursor.identifier();
            if *cursor.peek() == Token::LParen {
                return Err(unsupported("an index on an expression"));
            }
            cursor.take_any(&["ASC", "DESC"]);
            name
        })
    })?;
    placement(cursor).map(|()| columns)
}

/// Parses a constraint into `table`, and returns whether one came next. A constraint that lists no
/// columns applies to `column`.
pub fn add_constraint(
    cursor: &mut Cursor,
    table: &mut CreateTable,
    name: String,
    column: Option<&str>,
) -> Result<bool> {
    let kind = match cursor.sees("REFERENCES") {
        true => Some("FOREIGN KEY"),
        false => cursor.take_any(&["PRIMARY KEY", "UNIQUE", "FOREIGN KEY", "CHECK"]),
    };
    let Some(kind) = kind else { return Ok(false) };
    if kind == "CHECK" {
        let condition = cursor.enclosed(|cursor| spelling::text_of(cursor, parse::expression))?;
        table.checks.push(v1::CheckConstraint { name, condition });
        return Ok(true);
    }
    cursor.take_any(&["CLUSTERED", "NONCLUSTERED"]);
    cursor.refuse(&["NULLS NOT DISTINCT"])?;
    let columns = match column.filter(|_| *cursor.peek() != Token::LParen) {
        Some(column) => vec![column.to_owned()],
        None => key_columns(cursor)?,
    };
    match kind {
        "UNIQUE" => table.unique_indexes.push(v1::UniqueIndex { name, columns }),
        "FOREIGN KEY" => table.foreign_keys.push(reference(cursor, name, columns)?),
        _ if table.primary_key.is_empty() => {
            (table.primary_key, table.primary_key_name) = (columns, name)
        }
        _ => return Err(misuse("42P16", "the table has two primary keys; make one UNIQUE")),
    }
    let immediate = ["NOT DEFERRABLE INITIALLY IMMEDIATE", "NOT DEFERRABLE", "INITIALLY IMMEDIATE"];
    cursor.take_any(&immediate);
    cursor.refuse(&["DEFERRABLE", "INITIALLY DEFERRED", "NOT VALID", "INCLUDE"]).map(|()| true)
}

fn reference(cursor: &mut Cursor, name: String, columns: Vec<String>) -> Result<v1::ForeignKey> {
    cursor.expect("REFERENCES")?;
    let (parent_table, parent_columns) = (table_name(cursor)?, cursor.optional_names()?);
    let mut key =
        v1::ForeignKey { name, columns, parent_table, parent_columns, ..Default::default() };
    cursor.take("MATCH SIMPLE");
    cursor.refuse(&["MATCH FULL", "MATCH PARTIAL"])?;
    while let Some(event) = cursor.take_any(&["ON DELETE", "ON UPDATE"]) {
        let actions = ["NO ACTION", "RESTRICT", "CASCADE", "SET NULL", "SET DEFAULT"];
        let action = match cursor.expect_any(&actions, "an action")? {
            "RESTRICT" => ReferentialAction::Restrict,
            "CASCADE" => ReferentialAction::Cascade,
            "SET NULL" => ReferentialAction::SetNull,
            "SET DEFAULT" => ReferentialAction::SetDefault,
            _ => ReferentialAction::Unspecified,
        };
        if event == "ON DELETE" { key.set_on_delete(action) } else { key.set_on_update(action) }
    }
    Ok(key)
}
