//! The pieces that statements share, and that sqlparser parses: expressions, queries, names and
//! types. All go through [`tree`], which bounds the stack, the time and the height of the result.

use sillage_proto::{Result, v1};
use sqlparser::{
    ast::{BinaryOperator, Expr, Query, Visit, VisitMut},
    parser::{Parser, ParserError},
    tokenizer::Token,
};

use super::{
    Bare, Name, Reading, bare_names, column_type, cursor::Cursor, dialect::FUEL, height, postgres,
    spelling,
};
use crate::error::{syntax, too_deep};

/// The most stack that dropping one level of a tree takes. A chain of operators is as deep as it is
/// long, so the stack is sized by the tokens that are left.
const STACK_BYTES_PER_TOKEN: usize = 256;

/// Runs `read` on sqlparser's parser. The tree is returned only if it is shallow enough to walk and
/// to drop. In the PostgreSQL reading, it is rewritten to have PostgreSQL's meaning.
pub fn tree<T: Visit + VisitMut>(
    cursor: &mut Cursor,
    read: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
) -> Result<T> {
    let left = cursor.spans.len().saturating_sub(cursor.parser.index());
    let stack = (256 << 10) + STACK_BYTES_PER_TOKEN * left;
    FUEL.set(10_000 + 16 * left);
    stacker::maybe_grow(stack, 2 * stack, || {
        let tree = read(&mut cursor.parser);
        spelling::take_alias_notes(cursor);
        let mut tree = tree.map_err(|error| match error {
            ParserError::RecursionLimitExceeded => too_deep(),
            ParserError::ParserError(text) if text.to_lowercase().contains("share, found: system_time") => {
    syntax("FOR SYSTEM_TIME follows an alias; put it between the table's name and the alias")
}
ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                let text = &text[..text.floor_char_boundary(300)];
                syntax(format!("syntax error: {text}; correct the statement"))
            }
        })?;
        if height::is_too_high(&tree) {
            return Err(too_deep());
        }
        bare_names::note_tree(cursor, &tree);
        if cursor.reading == Reading::Postgres {
            postgres::compare_tree(cursor, &mut tree);
        }
        Ok(tree)
    })
}

pub fn expression(cursor: &mut Cursor) -> Result<Expr> {
    tree(cursor, Parser::parse_expr)
}

pub fn query(cursor: &mut Cursor) -> Result<Box<Query>> {
    tree(cursor, Parser::parse_query)
}

pub fn name(cursor: &mut Cursor) -> Result<Name> {
    if !matches!(cursor.peek(), Token::Word(_)) {
        return Err(cursor.expected("a name"));
    }
    Name::of(&tree(cursor, |parser| parser.parse_object_name(false))?)
}

/// Parses the name of an object that the search path applies to.
pub fn object_name(cursor: &mut Cursor, role: Bare) -> Result<Name> {
    let (start, name) = (cursor.start(), name(cursor)?);
    bare_names::note(cursor, start, &name, role);
    Ok(name)
}

pub fn data_type(cursor: &mut Cursor) -> Result<v1::ColumnType> {
    let named = tree(cursor, |parser| parser.parse_data_type())?;
    cursor.findings.note_type(&named);
    column_type(&named)
}

/// Parses `= value`, or a compound assignment such as `+= value`, and returns the new value of
/// `target`.
pub fn assigned(cursor: &mut Cursor, target: Expr) -> Result<Expr> {
    let signs = [
        (Token::Plus, BinaryOperator::Plus),
        (Token::Minus, BinaryOperator::Minus),
        (Token::Mul, BinaryOperator::Multiply),
        (Token::Div, BinaryOperator::Divide),
    ];
    let operator = signs.into_iter().find(|(sign, _)| cursor.take_token(sign.clone()));
    cursor.expect_token(Token::Eq)?;
    let value = expression(cursor)?;
    Ok(match operator {
        Some((_, op)) => Expr::BinaryOp { left: target.into(), op, right: value.into() },
        None => value,
    })
}

/// Parses all of `text` with `read`, and refuses anything that follows.
pub fn whole<T>(text: &str, read: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    let mut cursor = Cursor::new(text, Reading::Script);
    cursor.has_statement()?;
    let value = read(&mut cursor)?;
    if cursor.has_statement()? || cursor.lexer.next < text.len() {
        return Err(cursor.expected("the end"));
    }
    Ok(value)
}
