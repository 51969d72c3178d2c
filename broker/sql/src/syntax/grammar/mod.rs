//! The grammar of statements, as functions that take a [`Cursor`]. This module dispatches on the
//! first keyword, and has the statements that contain others: blocks, IF and triggers. Each
//! submodule parses one family of simple statements, from the token after that keyword.

mod access;
mod alter;
mod control;
mod ddl;
mod schema;
mod settings;
mod table;
mod write;

pub use access::membership;
use sillage_proto::{
    Result, limits,
    v1::{self, operation::Kind as Op},
};
use sqlparser::{keywords::Keyword, tokenizer::Token};

use super::{Control, Kind, Statement, WriteKind, cursor::Cursor, parse, spelling};
use crate::error::{syntax, too_deep, unsupported};

/// The statements that are refused by name.
const REFUSED: &[&str] = &[
    "ANALYZE",
    "BACKUP",
    "BULK INSERT",
    "CLOSE",
    "COMMENT",
    "DBCC",
    "DENY",
    "DO",
    "EXPLAIN",
    "FETCH",
    "GOTO",
    "LISTEN",
    "LOCK",
    "MERGE",
    "NOTIFY",
    "OPEN",
    "PREPARE",
    "RESTORE",
    "REVERT",
    "SAVE",
    "VACUUM",
    "WAITFOR",
    "WHILE",
    "BEGIN TRY",
    "DISABLE TRIGGER",
    "ENABLE TRIGGER",
];

/// Parses one statement. Every nested statement comes back through here, for the depth limit.
#[recursive::recursive]
pub fn statement(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.depth >= limits::SQL_NESTING {
        return Err(too_deep());
    }
    let (line, start, edits) = (cursor.line(), cursor.start(), cursor.notes.edits.len());
    let is_certain = cursor.notes.doubted != Some(start);
    cursor.depth += 1;
    let mut kind = statement_kind(cursor)?;
    cursor.depth -= 1;
    let is_compound = matches!(kind, Kind::Control(Control::If { .. }));
    if !is_compound && !cursor.is_at_end() {
        cursor.refuse(REFUSED)?;
        // A keyword after a complete statement starts a clause that is not supported.
        return Err(match cursor.peek() {
            Token::Word(word) if word.keyword != Keyword::NoKeyword => {
                unsupported(format!("{} in this place", word.value.to_uppercase()))
            }
            _ => cursor.expected("the end of the statement"),
        });
    }
    if !is_compound {
        end_statement(cursor, &kind);
    }
    // Any other statement may be stored, or sent to the leader, and is then read as a script.
    if cursor.lexer.has_subscript && !matches!(kind, Kind::Query(_) | Kind::CopyOut { .. }) {
        let what = "a subscript outside a query";
        cursor.note_divergence(
            cursor.parser.index().saturating_sub(1),
            what,
            "use unnest, or put a space before an alias",
        );
    }
    let span = start..cursor.end();
    match &mut kind {
        Kind::Write(write) => write.respelled = spelling::respelled(cursor, span.clone(), edits),
        Kind::Control(_) | Kind::Use(_) | Kind::IdentityInsert(_) => {
            cursor.findings.is_script |= is_certain
        }
        // PostgreSQL has CALL and EXECUTE, but none of these procedures.
        Kind::Execute { name, .. } => {
            cursor.findings.is_script |= name.name.to_lowercase().starts_with("sp_")
        }
        _ => {}
    }
    Ok(Statement { kind, line, span })
}

fn statement_kind(cursor: &mut Cursor) -> Result<Kind> {
    // A pool sends these to reset a connection. There are no cursors and no channels to let go of.
    if cursor.take("CLOSE ALL") {
        return Ok(Kind::Forget("CLOSE CURSOR ALL".into()));
    } else if cursor.take("UNLISTEN") {
        return cursor.expect_token(Token::Mul).map(|()| Kind::Forget("UNLISTEN".into()));
    }
    cursor.refuse(REFUSED)?;
    cursor.notes.databases.clear();
    if ["SELECT", "WITH", "VALUES"].iter().any(|word| cursor.sees(word))
        || *cursor.peek() == Token::LParen
    {
        let query = parse::query(cursor)?;
        cursor.refuse(&["OPTION"])?;
        return control::fetch_or_query(query);
    }
    // psql's spelling, as dump files have it.
    if cursor.take_token(Token::Backslash) {
        cursor.take_any(&["c", "connect"]).ok_or_else(|| unsupported("a backslash command"))?;
        return Ok(Kind::Use(cursor.identifier()?));
    }
    let word = match cursor.peek() {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_uppercase(),
        _ => return Err(cursor.expected("a statement")),
    };
    cursor.parser.advance_token();
    Ok(match word.as_str() {
        "INSERT" => write::insert(cursor)?,
        "UPDATE" => write::update(cursor)?,
        "DELETE" => write::delete(cursor)?,
        "COPY" => write::copy(cursor)?,
        "TRUNCATE" => schema::truncate(cursor)?,
        "CREATE" => {
            let or_replace = cursor.take_any(&["OR REPLACE", "OR ALTER"]).is_some();
            let create = if cursor.take("TRIGGER") { create_trigger } else { schema::create };
            create(cursor, or_replace)?
        }
        "ALTER" if cursor.take("TRIGGER") => create_trigger(cursor, true)?,
        "ALTER" => alter::alter(cursor)?,
        "DROP" => schema::drop(cursor)?,
        "GRANT" | "REVOKE" => access::grant(cursor, &word)?,
        "USE" => Kind::Use(cursor.identifier()?),
        "BEGIN" => begin(cursor)?,
        "START" => {
            cursor.expect("TRANSACTION")?;
            settings::begin(cursor, "START TRANSACTION")?
        }
        "COMMIT" | "END" => control::finish(cursor, Kind::Commit)?,
        "ROLLBACK" | "ABORT" => control::finish(cursor, Kind::Rollback)?,
        "SAVEPOINT" => Kind::Savepoint(cursor.identifier()?),
        "RELEASE" => Kind::Release(control::savepoint(cursor)?),
        "EXEC" | "EXECUTE" => control::execute(cursor)?,
        "CALL" => control::call(cursor)?,
        "SET" => settings::set(cursor)?,
        "RESET" => Kind::Reset(settings::setting(cursor)?),
        "SHOW" => Kind::Show(settings::setting(cursor)?),
        "DISCARD" => cursor.expect("ALL").map(|()| Kind::Forget("DISCARD ALL".into()))?,
        "DEALLOCATE" => {
            cursor.take("PREPARE");
            let name = if cursor.take("ALL") { "ALL".into() } else { cursor.identifier()? };
            Kind::Forget(format!("DEALLOCATE {name}"))
        }
        "DECLARE" => Kind::Control(Control::Declare(cursor.list(control::declaration)?)),
        "IF" => Kind::Control(branch(cursor)?),
        "PRINT" => Kind::Control(Control::Print(parse::expression(cursor)?.into())),
        "RAISERROR" | "THROW" => Kind::Control(control::raise(cursor, word == "THROW")?),
        "RETURN" => Kind::Control(Control::Return),
        _ => {
            cursor.parser.prev_token();
            return Err(cursor.expected("a statement"));
        }
    })
}

/// Parses what follows BEGIN: the start of a transaction, or a block.
fn begin(cursor: &mut Cursor) -> Result<Kind> {
    let is_named = control::transaction(cursor);
    let is_alone = matches!(cursor.peek(), Token::EOF | Token::SemiColon);
    if is_named || is_alone || settings::sees_mode(cursor) {
        return settings::begin(cursor, "BEGIN");
    }
    let mut statements = Vec::new();
    while cursor.has_statement()? && !cursor.sees("END") {
        statements.push(statement(cursor)?);
    }
    cursor.expect("END").map(|()| Kind::Control(Control::Block(statements)))
}

/// Parses what follows IF.
fn branch(cursor: &mut Cursor) -> Result<Control> {
    let inner = |cursor: &mut Cursor| statement(cursor).map(Box::new);
    let (condition, then) = (parse::expression(cursor)?.into(), inner(cursor)?);
    let otherwise = cursor.continues_with("ELSE").then(|| inner(cursor)).transpose()?;
    Ok(Control::If { condition, then, otherwise })
}

/// Parses CREATE or ALTER TRIGGER. The body is one block, or else the rest of the batch.
fn create_trigger(cursor: &mut Cursor, or_replace: bool) -> Result<Kind> {
    cursor.findings.is_script = true;
    let (table, mut trigger) = schema::trigger_head(cursor)?;
    let databases = std::mem::take(&mut cursor.notes.databases);
    trigger.body = spelling::text_of(cursor, |cursor| {
        if !matches!(statement(cursor)?.kind, Kind::Control(Control::Block(_))) {
            while cursor.has_statement()? {
                statement(cursor)?;
            }
        }
        Ok(())
    })?;
    cursor.notes.databases = databases;
    let create = v1::CreateTrigger { table, trigger: Some(trigger), or_replace };
    ddl::operations(cursor, "CREATE TRIGGER", vec![Op::CreateTrigger(create)])
}

/// Notes a finding if the statement is followed by another with no semicolon between them.
fn end_statement(cursor: &mut Cursor, kind: &Kind) {
    let Token::Word(word) = cursor.peek() else { return };
    let (keyword, at) = (word.keyword, cursor.parser.peek_token_ref().span.start);
    // END and ELSE continue an enclosing block or IF.
    if cursor.depth > 0 && matches!(keyword, Keyword::END | Keyword::ELSE) {
        return;
    }
    let (goes_on, can_have_alias) = match kind {
        Kind::Write(write) => {
            let sets = match &write.kind {
                WriteKind::Insert(insert) => insert.conflict.is_some(),
                other => matches!(other, WriteKind::Update(..)),
            };
            (sets && sees_assignment(cursor), true)
        }
        Kind::Operations { command, .. } => {
            let has_parts =
                command == "CREATE SCHEMA" && matches!(keyword, Keyword::CREATE | Keyword::GRANT);
            (has_parts || (command.starts_with("ALTER") && sees_assignment(cursor)), true)
        }
        other => (false, !matches!(other, Kind::Control(Control::Fetch(..)))),
    };
    let is_doubtful = can_have_alias && cursor.notes.doubted == Some(cursor.start());
    let shares_line = cursor.parser.get_current_token().span.end.line == at.line;
    let word = word.value.to_uppercase();
    let findings = &mut cursor.findings;
    let (finding, problem, advice) = match keyword {
        _ if goes_on => (
            &mut findings.refusal,
            "can go on with the statement before it, or start another",
            "; to set more columns, part them with commas",
        ),
        Keyword::END => (&mut findings.refusal, "closes no block", " to have it commit"),
        _ if is_doubtful => (
            match keyword == Keyword::DELETE && shares_line {
                true => &mut findings.refusal,
                false => &mut findings.doubt,
            },
            "can be an alias, or start a statement",
            ", or AS",
        ),
        _ => (&mut findings.unended, "starts a statement before the last has ended", ""),
    };
    finding.get_or_insert_with(|| {
        syntax(format!("syntax error: {word}{at} {problem}; put a semicolon before it{advice}"))
            .with("line", at.line)
    });
}

/// Whether `SET name =` comes next, or `SET name TO`.
fn sees_assignment(cursor: &Cursor) -> bool {
    let token = |n| cursor.peek_nth(n);
    cursor.sees("SET")
        && matches!(token(1), Token::Word(name) if !name.value.starts_with('@'))
        && match token(2) {
            Token::Word(word) => word.keyword == Keyword::TO,
            sign => matches!(sign, Token::Eq | Token::Period),
        }
}
