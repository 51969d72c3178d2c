//! The search path. Everywhere else a name with no schema means one in `dbo`. So a session with another path
//! writes the schemas into a statement's text before it runs that. What is then stored, as a view is, or sent to
//! the leader, has one meaning for everybody.

use sillage_proto::{
    Result,
    name::{matches, quote},
};
use sqlparser::{
    ast::{Expr, FunctionArg, FunctionArgExpr, Ident, TableFactor, Visit},
    tokenizer::Location,
};

use super::{
    Name, Reading,
    cursor::Cursor,
    grammar,
    postgres::token_of,
    walk::{self, Node, Step},
};

/// What a name with no schema stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Bare {
    /// A table or a view that exists.
    Relation,
    /// One that the statement creates.
    New,
    Index,
    Trigger,
}

/// A name with no schema, and the offset at which it starts.
pub struct BareName(usize, String, Bare);

pub fn note(cursor: &mut Cursor, start: usize, name: &Name, role: Bare) {
    if let (Some(names), None, None) = (&mut cursor.notes.bare, &name.schema, &name.database) {
        names.push(BareName(start, name.name.clone(), role));
    }
}

/// Takes back the note of the name at an offset, which has turned out to need no schema.
pub fn forget(cursor: &mut Cursor, start: usize) {
    cursor.notes.bare.iter_mut().for_each(|names| names.retain(|name| name.0 != start));
}

/// The table that an item of FROM names with no schema: itself, or the argument of CHANGETABLE.
fn bare_table(factor: &TableFactor) -> Option<&Ident> {
    let TableFactor::Table { name, args, .. } = factor else { return None };
    let [name] = &name.0[..] else { return None };
    match args.as_ref().map(|list| list.args.first()) {
        None => name.as_ident(),
        Some(Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(table))))) => {
            matches(&name.as_ident()?.value, "changetable").then_some(table)
        }
        Some(_) => None,
    }
}

/// Notes the tables of a tree. A query of WITH hides a table from the end of its own definition on.
pub fn note_tree(cursor: &mut Cursor, tree: &impl Visit) {
    if cursor.notes.bare.is_none() {
        return;
    }
    let mut scopes: Vec<Vec<(String, Location)>> = Vec::new();
    walk::any(tree, |step| {
        match step {
            Step::Enter(Node::Query(query)) => {
                let parts = query.with.iter().flat_map(|with| &with.cte_tables);
                scopes.push(
                    parts
                        .map(|own| {
                            (own.alias.name.value.clone(), own.closing_paren_token.0.span.start)
                        })
                        .collect(),
                );
            }
            Step::Leave(Node::Query(_)) => drop(scopes.pop()),
            Step::Enter(Node::TableFactor(factor)) if let Some(table) = bare_table(factor) => {
                let hides = |(name, end): &(String, Location)| {
                    *end < table.span.start && matches(name, &table.value)
                };
                let start =
                    cursor.spans.get(token_of(cursor, table.span.start)).map(|span| span.start);
                if let Some(start) = start.filter(|_| !scopes.iter().flatten().any(hides)) {
                    note(cursor, start, &Name::bare(&table.value), Bare::Relation);
                }
            }
            _ => {}
        }
        false
    });
}

/// The text of one statement, with a schema before each name that `schema_of` gives one for. `None` if it
/// gives none.
pub fn qualify<E: From<sillage_proto::Error>>(
    text: &str,
    reading: Reading,
    mut schema_of: impl FnMut(&str, Bare) -> Result<Option<String>, E>,
) -> Result<Option<String>, E> {
    let mut cursor = Cursor::new(text, reading);
    cursor.notes.bare = Some(Vec::new());
    cursor.has_statement()?;
    grammar::statement(&mut cursor)?;
    let mut names = cursor.notes.bare.unwrap_or_default();
    names.sort_by_key(|name| name.0);
    let (mut qualified, mut copied, mut new) = (String::new(), 0, Vec::new());
    for BareName(start, name, role) in &names {
        new.extend((*role == Bare::New).then_some(name));
        let is_new = *role == Bare::Relation && new.iter().any(|own| matches(own, name));
        if let Some(schema) = schema_of(name, if is_new { Bare::New } else { *role })? {
            qualified.extend([&text[copied..*start], " ", &quote(&schema), "."]);
            copied = *start;
        }
    }
    Ok((copied > 0).then(|| qualified + &text[copied..]))
}
