//! Parses INSERT, UPDATE, DELETE and COPY.

use sillage_proto::{
    Result,
    name::{matches, quote},
};
use sqlparser::{
    ast::{Expr, Ident, SelectItem, TableFactor, TableWithJoins},
    parser::Parser,
    tokenizer::Token,
};

use crate::{
    error::{instead, syntax},
    syntax::{
        Bare, Conflict, Insert, Kind, Name, Selection, Write, WriteKind,
        aliases::{AliasOf, is_alias, is_reserved},
        bare_names,
        cursor::{Cursor, Namespace},
        factors, parse, postgres, spelling,
    },
};

pub fn insert(cursor: &mut Cursor) -> Result<Kind> {
    refuse_top(cursor)?;
    cursor.take("INTO");
    let table = parse::object_name(cursor, Bare::Relation)?;
    let alias = cursor.take("AS").then(|| table_alias(cursor)).transpose()?;
    let columns = cursor.optional_names()?;
    refuse_output(cursor)?;
    let overriding = cursor.take("OVERRIDING SYSTEM VALUE");
    cursor.refuse(&["OVERRIDING USER VALUE", "EXEC", "EXECUTE"])?;
    let rows = (!cursor.take("DEFAULT VALUES")).then(|| parse::query(cursor)).transpose()?;
    let conflict = cursor.take("ON CONFLICT").then(|| on_conflict(cursor)).transpose()?;
    let insert = Insert { columns, rows, overriding, conflict };
    finish_write(cursor, table, alias, WriteKind::Insert(insert))
}

fn on_conflict(cursor: &mut Cursor) -> Result<Conflict> {
    let constraint = cursor.take("ON CONSTRAINT").then(|| cursor.identifier()).transpose()?;
    let (columns, mut assignments, mut condition) = (cursor.optional_names()?, Vec::new(), None);
    if !cursor.take("DO NOTHING") {
        cursor.expect("DO UPDATE")?;
        if columns.is_empty() && constraint.is_none() {
            return Err(syntax("DO UPDATE needs a key; write ON CONFLICT (its columns)"));
        }
        (assignments, condition) = (set_clause(cursor)?, where_clause(cursor)?);
    }
    Ok(Conflict { columns, constraint, assignments, condition })
}

pub fn update(cursor: &mut Cursor) -> Result<Kind> {
    let (start, mut table, mut alias) = target(cursor, true)?;
    let assignments = set_clause(cursor)?;
    let selection = selected_rows(cursor, start, &mut table, &mut alias)?;
    finish_write(cursor, table, alias, WriteKind::Update(assignments, selection))
}

pub fn delete(cursor: &mut Cursor) -> Result<Kind> {
    cursor.take("FROM");
    let (start, mut table, mut alias) = target(cursor, false)?;
    let selection = selected_rows(cursor, start, &mut table, &mut alias)?;
    finish_write(cursor, table, alias, WriteKind::Delete(selection))
}

/// Parses the table of an UPDATE or a DELETE, and its alias. Also gives where its name starts.
fn target(cursor: &mut Cursor, is_update: bool) -> Result<(usize, Name, Option<String>)> {
    refuse_top(cursor)?;
    cursor.take("ONLY");
    let (start, table) = (cursor.start(), parse::object_name(cursor, Bare::Relation)?);
    if cursor.sees("WITH") && *cursor.peek_nth(1) == Token::LParen {
        return Err(instead("a table hint", "leave it out: transactions are serializable"));
    }
    let has_alias = cursor.take("AS")
        || match cursor.peek() {
            _ if cursor.sees("SET") => false,
            // SET must still follow, so any other word here is an alias.
            Token::Word(word) if is_update && !is_reserved(word) => {
                if cursor.is_at_end() {
                    cursor.notes.edits.push((cursor.start()..cursor.start(), "AS ".into()));
                }
                true
            }
            _ => is_alias(&cursor.parser, cursor.parser.index(), AliasOf::Table),
        };
    spelling::take_alias_notes(cursor);
    let alias = has_alias.then(|| table_alias(cursor)).transpose()?;
    let last = cursor.parser.get_current_token();
    if let Token::Word(label) = &last.token {
        let label = label.clone().into_ident(last.span);
        postgres::note_name(cursor, Namespace::Labels, &label);
    }
    Ok((start, table, alias))
}

fn table_alias(cursor: &mut Cursor) -> Result<String> {
    if matches!(cursor.peek(), Token::Word(word) if is_reserved(word)) {
        let what = format!("{} as an alias", cursor.peek());
        cursor.note_divergence(cursor.parser.index(), &what, "put it in double quotes");
    }
    cursor.identifier()
}

fn set_clause(cursor: &mut Cursor) -> Result<Vec<(String, Expr)>> {
    cursor.expect("SET")?;
    cursor.list(|cursor| {
        if *cursor.peek() == Token::LParen || cursor.variable().is_some() {
            return Err(instead("SET of a row or a variable", "set one column at a time"));
        }
        let column = parse::name(cursor)?;
        let parts = column.schema.iter().chain([&column.name]);
        let target = Expr::CompoundIdentifier(parts.map(|n| Ident::with_quote('"', n)).collect());
        Ok((column.name, parse::assigned(cursor, target)?))
    })
}

/// Parses FROM or USING, and WHERE. If the target names an item of FROM, as in T-SQL, `table` and
/// `alias` are replaced with those of that item.
fn selected_rows(
    cursor: &mut Cursor,
    start: usize,
    table: &mut Name,
    alias: &mut Option<String>,
) -> Result<Selection> {
    refuse_output(cursor)?;
    let from = match cursor.take_any(&["FROM", "USING"]) {
        Some(_) => cursor.list(|cursor| parse::tree(cursor, Parser::parse_table_and_joins))?,
        None => Vec::new(),
    };
    let listed = alias.is_none().then(|| find_listed(&from, table)).flatten();
    let lists_table = listed.is_some();
    if let Some(listed) = listed {
        (*table, *alias) = listed;
        if alias.is_some() {
            bare_names::forget(cursor, start);
        }
    }
    Ok(Selection { from, lists_table, condition: where_clause(cursor)? })
}

fn where_clause(cursor: &mut Cursor) -> Result<Option<Expr>> {
    cursor.refuse(&["WHERE CURRENT OF"])?;
    cursor.take("WHERE").then(|| parse::expression(cursor)).transpose()
}

/// Refuses `TOP (n)`. The lookahead is needed because a table can be named `top`.
fn refuse_top(cursor: &Cursor) -> Result<()> {
    let [_, after, count] = cursor.parser.peek_tokens();
    let is_count = match count {
        Token::Word(word) => word.value.starts_with('@'),
        other => matches!(other, Token::Number(..) | Token::Placeholder(_)),
    };
    match cursor.sees("TOP") && after == Token::LParen && is_count {
        true => Err(instead("TOP in a write", "choose the keys with a subquery")),
        false => Ok(()),
    }
}

fn refuse_output(cursor: &Cursor) -> Result<()> {
    if cursor.sees("OUTPUT") { Err(instead("OUTPUT", "end with RETURNING")) } else { Ok(()) }
}

/// Parses RETURNING, and builds the statement.
fn finish_write(
    cursor: &mut Cursor,
    table: Name,
    alias: Option<String>,
    kind: WriteKind,
) -> Result<Kind> {
    refuse_output(cursor)?;
    let start = cursor.parser.index();
    let returning = match cursor.take("RETURNING") {
        true => cursor.list(|cursor| {
            let mut item = parse::tree(cursor, Parser::parse_select_item)?;
            postgres::compare_returned(cursor, &mut item);
            Ok(item)
        })?,
        false => Vec::new(),
    };
    if let WriteKind::Update(_, selection) | WriteKind::Delete(selection) = &kind
        && !selection.from.is_empty()
        && returning.iter().any(|item| matches!(item, SelectItem::Wildcard(_)))
    {
        // In PostgreSQL, `*` also returns the columns of the other tables.
        cursor.note_divergence(start, "RETURNING * after FROM or USING", "write table.*");
    }
    cursor.refuse(&["OPTION"])?;
    Ok(Kind::Write(Box::new(Write { table, kind, respelled: None, alias, returning })))
}

pub fn copy(cursor: &mut Cursor) -> Result<Kind> {
    let query =
        (*cursor.peek() == Token::LParen).then(|| cursor.enclosed(parse::query)).transpose()?;
    let table = query.is_none().then(|| parse::object_name(cursor, Bare::Relation)).transpose()?;
    let columns = if table.is_some() { cursor.optional_names()? } else { Vec::new() };
    let is_in = table.is_some() && cursor.take("FROM STDIN");
    if !is_in && !cursor.take("TO STDOUT") {
        return Err(instead(
            "a COPY that is neither FROM STDIN nor TO STDOUT",
            "use psql's \\copy",
        ));
    }
    cursor.take("WITH");
    let mut options = Vec::new();
    if *cursor.peek() == Token::LParen {
        options = cursor.enclosed(|cursor| cursor.list(copy_option))?;
    }
    while !cursor.is_at_end() {
        if cursor.take("FORCE QUOTE") {
            let all = cursor.take_token(Token::Mul).then(|| vec!["*".to_owned()]);
            let names = all.map_or_else(|| cursor.list(Cursor::identifier), Ok)?;
            options.push(("force_quote".into(), Some(names.join(","))));
            continue;
        }
        cursor.refuse(&["WHERE", "FORCE"])?;
        options.push(match cursor.take_any(&["csv", "binary", "header"]) {
            Some("header") => ("header".into(), None),
            Some(format) => ("format".into(), Some(format.into())),
            None => copy_option(cursor)?,
        });
    }
    let query = match (table, query) {
        (Some(table), _) if is_in => return Ok(Kind::Copy { table, columns, options }),
        (_, Some(query)) => query,
        (table, None) => {
            let parts =
                table.into_iter().flat_map(|own| [own.database, own.schema, Some(own.name)]);
            let table = Vec::from_iter(parts.flatten().map(|part| quote(&part))).join(".");
            let list = Vec::from_iter(columns.iter().map(|name| quote(name))).join(", ");
            parse::whole(
                &format!("SELECT {} FROM {table}", if list.is_empty() { "*" } else { &list }),
                parse::query,
            )?
        }
    };
    Ok(Kind::CopyOut { query, options })
}

fn copy_option(cursor: &mut Cursor) -> Result<(String, Option<String>)> {
    let name = cursor.identifier()?.to_lowercase();
    cursor.take("AS");
    let value = match cursor.peek() {
        Token::Comma | Token::RParen => None,
        Token::Mul => cursor.take_token(Token::Mul).then(|| "*".into()),
        Token::LParen => Some(cursor.optional_names()?.join(",")),
        Token::Word(_) => Some(cursor.identifier()?.to_lowercase()),
        Token::Number(..) => Some(cursor.integer()?.to_string()),
        _ => Some(cursor.string()?),
    };
    Ok((name, value))
}

/// The table and the alias of the FROM item that goes by the name `target`.
fn find_listed(from: &[TableWithJoins], target: &Name) -> Option<(Name, Option<String>)> {
    factors(from).find_map(|factor| {
        let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
        let (name, alias) = (Name::of(name).ok()?, alias.as_ref().map(|a| a.name.value.clone()));
        let is_it = match &alias {
            Some(alias) => target.schema.is_none() && matches(alias, &target.name),
            None => matches(&name.table().to_string(), &target.table().to_string()),
        };
        is_it.then_some((name, alias))
    })
}
