//! Parses the simple statements of a script: DECLARE, RAISERROR, THROW, EXEC, CALL, and the end of
//! a transaction.

use sillage_proto::{Result, name::matches, v1::ColumnType};
use sqlparser::{
    ast::{BinaryOperator, Expr, Query, SelectItem, SetExpr, Value},
    keywords::Keyword,
    tokenizer::Token,
};

use crate::{
    error::{instead, syntax, unsupported},
    syntax::{
        Control, Kind,
        cursor::Cursor,
        parse,
        walk::{self, Node, Step},
    },
};

const TRANSACTION: &[&str] = &["TRANSACTION", "TRAN", "WORK"];

/// Consumes TRANSACTION, TRAN or WORK if one comes next, and any name after it. Transactions do not
/// nest, so the name is ignored.
pub fn transaction(cursor: &mut Cursor) -> bool {
    let word = cursor.take_any(TRANSACTION);
    let has_name = matches!(word, Some("TRANSACTION" | "TRAN"))
        && matches!(cursor.peek(), Token::Word(name) if name.keyword == Keyword::NoKeyword);
    if has_name {
        cursor.parser.advance_token();
    }
    cursor.findings.is_script |= has_name || word == Some("TRAN");
    word.is_some()
}

/// Parses what follows COMMIT or ROLLBACK.
pub fn finish(cursor: &mut Cursor, kind: Kind) -> Result<Kind> {
    transaction(cursor);
    cursor.refuse(&["AND CHAIN", "PREPARED"])?;
    match kind {
        Kind::Rollback if cursor.take("TO") => savepoint(cursor).map(Kind::RollbackTo),
        kind => Ok(kind),
    }
}

/// Parses the name of a savepoint, after the optional word SAVEPOINT.
pub fn savepoint(cursor: &mut Cursor) -> Result<String> {
    if matches!(cursor.peek_nth(1), Token::Word(_)) {
        cursor.take("SAVEPOINT");
    }
    cursor.identifier()
}

pub fn declaration(cursor: &mut Cursor) -> Result<(String, ColumnType, Option<Expr>)> {
    let name = cursor.variable().ok_or_else(|| instead("a cursor", "DECLARE @name and a type"))?;
    cursor.take("AS");
    if cursor.sees("TABLE") {
        return Err(unsupported("a TABLE variable"));
    }
    let of = parse::data_type(cursor)?.plain();
    Ok((name, of, cursor.take_token(Token::Eq).then(|| parse::expression(cursor)).transpose()?))
}

pub fn raise(cursor: &mut Cursor, is_throw: bool) -> Result<Control> {
    let read = |cursor: &mut Cursor| cursor.list(parse::expression);
    let mut values = if is_throw { read(cursor)? } else { cursor.enclosed(read)? }.into_iter();
    cursor.take("WITH NOWAIT");
    let (Some(first), Some(second), Some(_)) = (values.next(), values.next(), values.next()) else {
        return Err(syntax("write RAISERROR('text', 16, 1) or THROW 50000, 'text', 1"));
    };
    let (message, severity) = if is_throw { (second, None) } else { (first, Some(second.into())) };
    Ok(Control::Raise { message: message.into(), severity, values: values.collect() })
}

/// Whether a word comes next, and then the token `by`.
fn is_named(cursor: &Cursor, by: Token) -> bool {
    matches!(cursor.peek(), Token::Word(_)) && *cursor.peek_nth(1) == by
}

pub fn execute(cursor: &mut Cursor) -> Result<Kind> {
    if *cursor.peek() == Token::LParen || cursor.sees("AS") {
        return Err(instead(format!("EXEC {}", cursor.peek()), "name a procedure"));
    }
    let status = is_named(cursor, Token::Eq).then(|| cursor.variable()).flatten();
    let _ = status.is_some() && cursor.take_token(Token::Eq);
    let name = parse::name(cursor)?;
    let arguments = match cursor.is_at_end() {
        true => Vec::new(),
        false => cursor.list(|cursor| argument(cursor, Token::Eq))?,
    };
    Ok(Kind::Execute { name, arguments, status })
}

pub fn call(cursor: &mut Cursor) -> Result<Kind> {
    let name = parse::name(cursor)?;
    let arguments = cursor.enclosed(|cursor| match cursor.peek() {
        Token::RParen => Ok(Vec::new()),
        _ => cursor.list(|cursor| argument(cursor, Token::RArrow)),
    })?;
    Ok(Kind::Execute { name, arguments, status: None })
}

fn argument(cursor: &mut Cursor, naming: Token) -> Result<(Option<String>, Option<Expr>)> {
    let name = is_named(cursor, naming.clone()).then(|| cursor.identifier()).transpose()?;
    let _ = name.is_some() && cursor.take_token(naming);
    let value = match (!cursor.take("DEFAULT")).then(|| parse::expression(cursor)).transpose()? {
        // T-SQL takes a bare word as text.
        Some(Expr::Identifier(word)) if !word.value.starts_with('@') => {
            Some(Expr::value(Value::SingleQuotedString(word.value)))
        }
        value => value,
    };
    cursor.refuse(&["OUTPUT", "OUT"])?;
    Ok((name.map(|name| name.trim_start_matches('@').to_lowercase()), value))
}

/// Classifies a query. A SELECT in which every item is `@a = x` sets variables, and returns no
/// rows.
pub fn fetch_or_query(mut query: Box<Query>) -> Result<Kind> {
    fn assignment(item: &mut SelectItem) -> Option<(String, &mut Expr)> {
        let SelectItem::UnnamedExpr(Expr::BinaryOp { left, op: BinaryOperator::Eq, right }) = item
        else {
            return None;
        };
        let Expr::Identifier(name) = &**left else { return None };
        (name.quote_style.is_none() && name.value.starts_with('@'))
            .then(|| (name.value.clone(), &mut **right))
    }
    let SetExpr::Select(select) = &mut *query.body else { return Ok(Kind::Query(query)) };
    let pairs: Option<Vec<_>> = select.projection.iter_mut().map(assignment).collect();
    let Some(pairs) = pairs else { return Ok(Kind::Query(query)) };
    let take = |value| SelectItem::UnnamedExpr(std::mem::replace(value, Expr::value(Value::Null)));
    let (variables, values): (Vec<String>, _) =
        pairs.into_iter().map(|(name, value)| (name, take(value))).unzip();
    select.projection = values;
    let is_assigned = |name: &str| variables.iter().any(|variable| matches(variable, name));
    let sums = walk::any(
        &select.projection,
        |step| matches!(step, Step::Enter(Node::Expr(Expr::Identifier(name))) if is_assigned(&name.value)),
    );
    if sums && !select.from.is_empty() {
        let what = "SELECT that sets a variable from itself, row by row";
        return Err(instead(what, "use sum or string_agg"));
    }
    Ok(Kind::Control(Control::Fetch(variables, query)))
}
