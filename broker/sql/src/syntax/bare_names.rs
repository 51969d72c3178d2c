//! Notes the names that a statement writes with no schema, if the cursor asks for them. See [`path`](super::path).

use sillage_proto::name::matches;
use sqlparser::{
    ast::{Expr, FunctionArg, FunctionArgExpr, Ident, TableFactor, Visit},
    tokenizer::Location,
};

use super::{
    Bare, BareName, Name,
    cursor::Cursor,
    postgres::token_of,
    walk::{self, Node, Step},
};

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
