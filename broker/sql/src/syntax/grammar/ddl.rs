//! The pieces that all statements which change the catalog share.

use sillage_proto::{
    Result,
    v1::{Operation, operation::Kind as Op},
};
use sqlparser::tokenizer::Token;

use crate::{
    error::instead,
    syntax::{Bare, Kind, Reading, cursor::Cursor, parse},
};

/// Finishes a statement as catalog operations, with the databases and quoted tables that it named.
pub fn operations(cursor: &mut Cursor, command: &str, kinds: Vec<Op>) -> Result<Kind> {
    let operations = kinds.into_iter().map(|kind| Operation { kind: Some(kind) }).collect();
    let databases = std::mem::take(&mut cursor.notes.databases);
    let quoted = std::mem::take(&mut cursor.notes.quoted);
    Ok(Kind::Operations { command: command.into(), operations, databases, quoted })
}

/// Parses a table's name into the form that operations carry, and notes its database and quoting.
pub fn table_name(cursor: &mut Cursor) -> Result<String> {
    name_as(cursor, Bare::Relation)
}

/// As [`table_name`], for a table or a view that the statement creates.
pub fn new_name(cursor: &mut Cursor) -> Result<String> {
    name_as(cursor, Bare::New)
}

fn name_as(cursor: &mut Cursor, role: Bare) -> Result<String> {
    let name = parse::object_name(cursor, role)?;
    cursor.notes.databases.extend(name.database.clone());
    if cursor.reading == Reading::Postgres && cursor.text[..cursor.end()].ends_with('"') {
        cursor.notes.quoted.push(name.table());
    }
    Ok(name.table().to_string())
}

/// Refuses a WITH that starts options. `WITH name AS` starts the next statement, and is left.
pub fn refuse_options(cursor: &Cursor) -> Result<()> {
    let starts_query = matches!(cursor.peek_nth(2), Token::Word(word)
        if word.value.eq_ignore_ascii_case("AS"));
    match cursor.sees("WITH") && !starts_query {
        true => Err(instead("WITH and its options", "leave them out")),
        false => Ok(()),
    }
}

/// Consumes RESTRICT, which is the default, and refuses CASCADE.
pub fn restrict(cursor: &mut Cursor) -> Result<()> {
    cursor.take("RESTRICT");
    if cursor.sees("CASCADE") {
        return Err(instead("CASCADE here", "name each object, those that depend on others first"));
    }
    Ok(())
}
