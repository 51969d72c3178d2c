//! The PostgreSQL reading of a syntax tree. Where a spelling would have one result as a script and
//! another in PostgreSQL, the tree is rewritten to have PostgreSQL's, or else the spelling is noted
//! as a divergence, which `Script::check` refuses. A T-SQL spelling that means nothing in
//! PostgreSQL, such as TOP, is left alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
};

use sillage_proto::{excerpt, name, v1::TypeKind};
use sqlparser::{
    ast::{
        BinaryOperator, Expr, Ident, ObjectName, OrderByKind, Query, Select, SelectItem, SetExpr,
        TableAlias, TableFactor, Value, VisitMut, VisitorMut,
    },
    tokenizer::Location,
};

use super::{
    Reading, column_type,
    cursor::{Cursor, Namespace},
    labels::{bare, folded, postgres_label, script_label},
    tokens::is_word,
    walk::{self, Node, Step},
};

/// The functions that take both bytes and numbers.
const GENERAL: [&str; 8] =
    ["coalesce", "concat", "concat_ws", "greatest", "least", "max", "min", "nullif"];

/// PostgreSQL's functions that return random values.
const RANDOM: [&str; 2] = ["gen_random_uuid", "random"];

/// Rewrites a tree to have PostgreSQL's meaning, and notes where that cannot be done.
pub fn compare_tree(cursor: &mut Cursor, tree: &mut impl VisitMut) {
    let _ = tree.visit(&mut PostgresVisitor { cursor, takes_numbers: Vec::new() });
}

/// In the PostgreSQL reading, gives the item of RETURNING that was just parsed PostgreSQL's name.
pub fn compare_returned(cursor: &mut Cursor, item: &mut SelectItem) {
    if cursor.reading == Reading::Postgres
        && let Some(alias) = compare_item(cursor, item)
    {
        let end = cursor.end();
        cursor.notes.edits.push((end..end, format!(" AS {alias}")));
    }
}

/// Gives an item of a select list PostgreSQL's meaning and name. Returns the alias, if it adds one.
fn compare_item(cursor: &mut Cursor, item: &mut SelectItem) -> Option<Ident> {
    let expr = match item {
        SelectItem::ExprWithAlias { expr, alias } => {
            let token = token_of(cursor, alias.span.start);
            let before = &cursor.parser.token_at(token.saturating_sub(1)).token;
            if alias.quote_style == Some('\'') && !is_word(before, "as") {
                cursor.note_divergence(token, "text after a value", "put || or AS before it");
            }
            fold(cursor, alias);
            note_hex(cursor, expr);
            return None;
        }
        SelectItem::UnnamedExpr(expr) => expr,
        _ => return None,
    };
    note_hex(cursor, expr);
    // In parentheses, `name = value` is no alias.
    if let Expr::BinaryOp { left, op: BinaryOperator::Eq, .. } = expr
        && let Expr::Identifier(name) = &**left
        && !name.value.starts_with('@')
    {
        respell(cursor, name, |name| format!("({name})"));
        **left = Expr::Nested(left.clone());
    }
    if matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) {
        return None;
    }
    let alias = postgres_label(expr).filter(|label| *label != script_label(expr))?;
    let (alias, expr) =
        (Ident::with_quote('"', alias), std::mem::replace(expr, Expr::value(Value::Null)));
    *item = SelectItem::ExprWithAlias { expr, alias: alias.clone() };
    Some(alias)
}

fn is_call_of(expr: &Expr, names: &[&str]) -> bool {
    matches!(expr, Expr::Function(_))
        && postgres_label(expr).is_some_and(|name| names.contains(&&*name))
}

/// Notes a `0x` literal, which is bytes in T-SQL and a number in PostgreSQL.
fn note_hex(cursor: &mut Cursor, expr: &Expr) {
    if let Expr::Value(value) = bare(expr)
        && matches!(value.value, Value::HexStringLiteral(_))
    {
        let advice = "write a number in decimal digits, or CAST(0x... AS bytea)";
        note_at(cursor, value.span.start, "0x", advice);
    }
}

/// Notes a CTE of random values that is read twice. PostgreSQL runs a CTE once, however often it is
/// named, while Sillage runs it for each use.
fn note_repeated_random(cursor: &mut Cursor, query: &Query) {
    let Some(with) = &query.with else { return };
    let key = |table: &ObjectName| name::fold(&table.to_string().replace('"', ""));
    let mut uses = BTreeMap::<_, usize>::new();
    walk::any(query, |step| {
        if let Step::Enter(Node::Relation(table)) = step {
            *uses.entry(key(table)).or_default() += 1;
        }
        false
    });
    let mut drawn = BTreeSet::new();
    for part in &with.cte_tables {
        let draws = walk::any(&part.query, |step| match step {
            Step::Enter(Node::Expr(expr)) => is_call_of(expr, &RANDOM),
            Step::Enter(Node::Relation(table)) => drawn.contains(&key(table)),
            _ => false,
        });
        let own = name::fold(&part.alias.name.value);
        if draws {
            if uses.get(&own) > Some(&1) {
                let what = "a WITH of random values that is read twice";
                note_at(cursor, part.alias.name.span.start, what, "read it once");
            }
            drawn.insert(own);
        }
    }
}

/// The index of the token that starts at `start`.
pub fn token_of(cursor: &Cursor, start: Location) -> usize {
    let (mut low, mut high) = (0, cursor.spans.len());
    while low < high {
        let middle = low.midpoint(high);
        match cursor.parser.token_at(middle).span.start < start {
            true => low = middle + 1,
            false => high = middle,
        }
    }
    low
}

fn note_at(cursor: &mut Cursor, start: Location, what: &str, advice: &str) {
    cursor.note_divergence(token_of(cursor, start), what, advice);
}

fn respell(cursor: &mut Cursor, name: &Ident, spell: impl FnOnce(&str) -> String) {
    if let Some(span) = cursor.spans.get(token_of(cursor, name.span.start)).cloned() {
        cursor.notes.edits.push((span.clone(), spell(&cursor.text[span])));
    }
}

/// Folds an unquoted alias to lower case, in the tree and in the text.
fn fold(cursor: &mut Cursor, alias: &mut Ident) {
    if folded(alias) != alias.value {
        respell(cursor, alias, str::to_ascii_lowercase);
        alias.value.make_ascii_lowercase();
    }
}

fn fold_columns(cursor: &mut Cursor, alias: &mut TableAlias) {
    alias.columns.iter_mut().for_each(|column| fold(cursor, &mut column.name));
}

/// Records a name. It is a divergence if it differs only in case from an earlier name of the
/// namespace, as PostgreSQL would tell the two apart.
pub fn note_name(cursor: &mut Cursor, namespace: Namespace, name: &Ident) {
    if cursor.reading == Reading::Postgres {
        let own = folded(name);
        let known = cursor.notes.names.entry((namespace, name::fold(&own)));
        if *known.or_insert_with(|| own.clone()) != own {
            note_clash(cursor, name);
        }
    }
}

fn note_clash(cursor: &mut Cursor, name: &Ident) {
    let what = format!("{}, which differs from another name only in case,", excerpt(&name.value));
    note_at(cursor, name.span.start, &what, "rename one of them");
}

struct PostgresVisitor<'s, 'a> {
    cursor: &'s mut Cursor<'a>,
    /// For each enclosing expression, whether it accepts both bytes and numbers as operands.
    takes_numbers: Vec<bool>,
}

impl VisitorMut for PostgresVisitor<'_, '_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.takes_numbers.push(false);
        note_repeated_random(self.cursor, query);
        for part in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            note_name(self.cursor, Namespace::Relations, &part.alias.name);
            fold_columns(self.cursor, &mut part.alias);
        }
        let (SetExpr::Select(select), Some(OrderByKind::Expressions(terms))) =
            (&*query.body, query.order_by.as_ref().map(|order| &order.kind))
        else {
            return ControlFlow::Continue(());
        };
        // ORDER BY prefers a result to a column, so a term must not match an alias here that it
        // would not match in PostgreSQL.
        let renamed = select.projection.iter().filter_map(|item| {
            let SelectItem::ExprWithAlias { expr, alias } = item else { return None };
            let column = match expr {
                Expr::Identifier(column) => Some(column),
                Expr::CompoundIdentifier(parts) => parts.last(),
                _ => None,
            };
            let is_own = column.is_some_and(|own| name::matches(&own.value, &alias.value));
            (!is_own).then(|| (name::fold(&alias.value), folded(alias)))
        });
        let renamed = BTreeMap::from_iter(renamed);
        for term in terms {
            if let Expr::Identifier(name) = bare(&term.expr)
                && renamed.get(&name::fold(&name.value)).is_some_and(|own| *own != folded(name))
            {
                note_clash(self.cursor, name);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.takes_numbers.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        select.projection.iter_mut().for_each(|item| drop(compare_item(self.cursor, item)));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        let (own, alias) = match factor {
            TableFactor::Table { name, alias, .. } => {
                (name.0.last().and_then(|part| part.as_ident()), alias)
            }
            TableFactor::Derived { alias, .. } => (None, alias),
            _ => return ControlFlow::Continue(()),
        };
        own.inspect(|own| note_name(self.cursor, Namespace::Relations, own));
        let label = alias.as_ref().map(|alias| &alias.name).or(own);
        label.inspect(|label| note_name(self.cursor, Namespace::Labels, label));
        alias.iter_mut().for_each(|alias| fold_columns(self.cursor, alias));
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if self.takes_numbers.last() == Some(&true) {
            note_hex(self.cursor, expr);
        }
        self.takes_numbers.push(match &*expr {
            Expr::Identifier(name)
                if name.quote_style.is_none() && name.value.eq_ignore_ascii_case("user") =>
            {
                let advice = "write current_user, or \"user\" for a column";
                note_at(self.cursor, name.span.start, "user", advice);
                false
            }
            Expr::Cast { data_type, kind, .. } => {
                if *kind != sqlparser::ast::CastKind::TryCast {
                    self.cursor.findings.note_type(data_type);
                }
                column_type(data_type).is_ok_and(|to| to.kind() != TypeKind::Bytes)
            }
            Expr::BinaryOp { op, .. } => {
                matches!(op, BinaryOperator::Plus | BinaryOperator::StringConcat)
            }
            Expr::Function(_) => is_call_of(expr, &GENERAL),
            other => matches!(other, Expr::Case { .. }),
        });
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<()> {
        self.takes_numbers.pop();
        ControlFlow::Continue(())
    }
}
