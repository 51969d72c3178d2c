//! Parses SET, the names of settings, and the modes of a transaction.

use sillage_proto::Result;
use sqlparser::{ast::Expr, tokenizer::Token};

use crate::syntax::{Bare, Control, Kind, Scope, cursor::Cursor, parse, quote_ident};

const LEVELS: &[&str] =
    &["SERIALIZABLE", "REPEATABLE READ", "READ COMMITTED", "READ UNCOMMITTED", "SNAPSHOT"];

const MODES: &[&str] =
    &["ISOLATION LEVEL", "READ ONLY", "READ WRITE", "NOT DEFERRABLE", "DEFERRABLE"];

pub fn set(cursor: &mut Cursor) -> Result<Kind> {
    if let Some(name) = cursor.variable() {
        let value = parse::assigned(cursor, Expr::Identifier(name.as_str().into()))?;
        return Ok(Kind::Control(Control::Assign(name, value.into())));
    }
    if cursor.take("IDENTITY_INSERT") {
        let table = parse::object_name(cursor, Bare::Relation)?;
        let state = cursor.expect_any(&["ON", "OFF"], "ON or OFF")?;
        return Ok(Kind::IdentityInsert(Some(table).filter(|_| state == "ON")));
    }
    cursor.refuse(&["SESSION AUTHORIZATION"])?;
    let has_scope = !cursor.sees("SESSION CHARACTERISTICS");
    let scope = match has_scope.then(|| cursor.take_any(&["LOCAL", "SESSION"])).flatten() {
        Some("LOCAL") => Scope::Local,
        _ => Scope::Session,
    };
    cursor.refuse(&["ROLE", "SESSION AUTHORIZATION", "CONSTRAINTS", "TRANSACTION SNAPSHOT"])?;
    if let Some(of) = cursor.take_any(&["TRANSACTION", "SESSION CHARACTERISTICS AS TRANSACTION"]) {
        if !sees_mode(cursor) {
            return Err(cursor.expected("READ ONLY, READ WRITE or ISOLATION LEVEL"));
        }
        let prefix = if of == "TRANSACTION" { "" } else { "default_" };
        let value = transaction_modes(cursor)?.map(|read_only| read_only.to_string());
        let what = if value.is_some() { "read_only" } else { "isolation" };
        return Ok(Kind::Set { name: format!("{prefix}transaction_{what}"), value, scope });
    }
    let has_sign = !cursor.sees("TIME ZONE");
    let name = setting(cursor)?;
    // T-SQL has no `=` or TO, as in `SET NOCOUNT ON`.
    if has_sign && !cursor.take_token(Token::Eq) && !cursor.take("TO") {
        cursor.findings.is_script = true;
    }
    let value = match cursor.take("DEFAULT") || (!has_sign && cursor.take("LOCAL")) {
        true => None,
        false if name == "search_path" => {
            Some(cursor.list(|cursor| Ok(quote_ident(&setting_value(cursor)?)))?.join(", "))
        }
        false => Some(cursor.list(setting_value)?.join(", ")),
    };
    Ok(Kind::Set { name, value, scope })
}

/// The name of a setting, in lower case.
pub fn setting(cursor: &mut Cursor) -> Result<String> {
    Ok(match cursor.take_any(&["TIME ZONE", "TRANSACTION ISOLATION LEVEL"]) {
        Some("TIME ZONE") => "timezone".into(),
        Some(_) => "transaction_isolation".into(),
        None => parse::name(cursor)?.to_string().to_lowercase(),
    })
}

fn setting_value(cursor: &mut Cursor) -> Result<String> {
    match cursor.peek() {
        Token::SingleQuotedString(_) => cursor.string(),
        Token::Minus | Token::Number(..) => Ok(cursor.integer()?.to_string()),
        Token::Word(word) if !cursor.is_at_end() && !word.value.starts_with('@') => {
            cursor.identifier()
        }
        _ => Err(cursor.expected("a word, a number or text in single quotes")),
    }
}

/// Parses the modes after BEGIN or START TRANSACTION.
pub fn begin(cursor: &mut Cursor, command: &'static str) -> Result<Kind> {
    Ok(Kind::Begin { command, read_only: transaction_modes(cursor)? })
}

pub fn sees_mode(cursor: &Cursor) -> bool {
    MODES.iter().any(|mode| cursor.sees(mode))
}

/// Parses a list of modes. Returns `true` for READ ONLY, `false` for READ WRITE, and `None` for
/// neither. Every transaction is serializable, which satisfies any isolation level.
fn transaction_modes(cursor: &mut Cursor) -> Result<Option<bool>> {
    let mut read_only = None;
    while let Some(mode) = cursor.take_any(MODES) {
        match mode {
            "ISOLATION LEVEL" => _ = cursor.expect_any(LEVELS, "a level")?,
            "READ ONLY" | "READ WRITE" => read_only = Some(mode == "READ ONLY"),
            _ => {}
        }
        cursor.take_token(Token::Comma);
    }
    Ok(read_only)
}
