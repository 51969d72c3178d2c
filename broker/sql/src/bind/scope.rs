//! Name resolution. Each query has a scope, which lists its FROM items and assigns slots to their
//! columns. Scopes nest as queries do, and a name resolves in the innermost scope that has it.

use std::sync::Arc;

use sillage_proto::{
    Error, Reason, excerpt,
    name::{self, matches},
    v1::Column,
};
use sqlparser::ast::Ident;

use super::context::Context;
use crate::{
    Result,
    error::misuse,
    plan::{Aggregate, Expression, Plan, Scalar, Slot},
    syntax::folded,
};

/// The join planner keeps a set of items in a `u64`.
const MAX_ITEMS: usize = 64;

/// The host variable that is set while a statement runs in [`Reading::Postgres`].
///
/// [`Reading::Postgres`]: crate::syntax::Reading::Postgres
pub const POSTGRES: &str = "@@postgres";

/// A column that was read: the position of its scope in the stack, and its slot.
pub type Read = (usize, usize);

/// Everything that a name can refer to at the current position. A view starts with none.
#[derive(Default)]
pub struct Scopes {
    /// The scopes of the enclosing queries, the outermost first.
    pub stack: Vec<Scope>,
    /// The visible queries of WITH, the innermost last.
    pub ctes: Vec<Cte>,
    /// Each column that has been resolved, from which a subquery learns if it is correlated.
    pub reads: Vec<Read>,
}

/// A common table expression: a query that WITH has named.
pub struct Cte {
    pub name: String,
    pub columns: Vec<Column>,
    pub plan: Arc<Plan>,
    /// How many scopes enclosed its definition.
    pub level: usize,
    /// The columns that it reads from those scopes.
    pub reads: Vec<Read>,
}

/// The FROM items of one query.
#[derive(Default)]
pub struct Scope {
    pub items: Vec<Item>,
    /// How many slots the items fill.
    pub width: usize,
    /// Set while the next FROM item is bound, which must not see the earlier ones.
    pub is_hidden: bool,
    /// The query's aggregates so far. `None` in a clause that allows no aggregate.
    pub aggregates: Option<Vec<Aggregate>>,
}

/// A FROM item, as names see it.
pub struct Item {
    /// The alias, or else the table's name.
    pub label: String,
    pub columns: Vec<Column>,
    /// The slot of the first column.
    pub at: usize,
    /// The columns of a unique key. Grouping by them determines all other columns.
    pub key: Option<Vec<usize>>,
    /// Whether the columns resolve only when qualified, as those of `excluded` do.
    pub needs_label: bool,
    /// Whether any of the columns has been referred to.
    pub is_read: bool,
}

impl Item {
    pub fn new(label: &str, columns: Vec<Column>) -> Item {
        Item { label: label.into(), columns, at: 0, key: None, needs_label: false, is_read: false }
    }

    pub fn column(&self, place: usize, up: usize) -> Expression {
        let scalar = Scalar::Column(Slot { up, at: self.at + place });
        Expression { scalar, of: self.columns[place].column_type() }
    }
}

impl Scope {
    pub fn add(&mut self, item: Item) -> Result<()> {
        if self.items.len() == MAX_ITEMS {
            return Err(Error::limit(MAX_ITEMS, "a query joins over 64 tables; split it").into());
        }
        if self.items.iter().any(|other| !item.label.is_empty() && other.label == item.label) {
            let message = format!("FROM has {} twice; give one an alias", excerpt(&item.label));
            return Err(misuse("42712", message).into());
        }
        let at = self.width;
        self.width += item.columns.len();
        self.items.push(Item { at, ..item });
        Ok(())
    }

    /// Each column that the name could mean, as the positions of its item and of the column.
    pub fn find(&self, label: Option<&str>, wanted: &str) -> Vec<(usize, usize)> {
        let mut found = Vec::new();
        for (n, item) in self.items.iter().enumerate().filter(|_| !self.is_hidden) {
            if label.map_or(!item.needs_label, |label| matches(label, &item.label)) {
                let columns = item.columns.iter().enumerate();
                let named = columns.filter(|(_, column)| matches(&column.name, wanted));
                found.extend(named.map(|(at, _)| (n, at)));
            }
        }
        found
    }
}

pub fn unknown_label(label: &str) -> Error {
    let message = format!("FROM has no table or alias {}; add it there", excerpt(label));
    Error::new(Reason::UnknownTable, message)
}

/// The position of a column that a write names.
pub fn place(columns: &[Column], wanted: &str) -> Result<usize> {
    let found = name::position(columns.iter().map(|column| column.name.as_str()), wanted);
    Ok(found.ok_or_else(|| unknown_column(wanted))?)
}

fn unknown_column(name: &str) -> Error {
    let message = format!(
        "there is no column {} here; check the name, or put text in 'single quotes'",
        excerpt(name)
    );
    Error::new(Reason::UnknownColumn, message)
}

impl Scopes {
    /// The innermost scope.
    pub fn current(&mut self) -> &mut Scope {
        self.stack.last_mut().expect("expressions are bound within a scope")
    }

    /// Resolves a column reference. Also returns the name as the column's definition spells it.
    pub fn column(&mut self, cx: &Context, parts: &[Ident]) -> Result<(Expression, String)> {
        let mut names = parts.iter().rev().map(|part| part.value.as_str());
        let (wanted, label) = (names.next().unwrap_or_default(), names.next());
        let levels = self.stack.len();
        for (level, scope) in self.stack.iter_mut().enumerate().rev() {
            match scope.find(label, wanted)[..] {
                [] => {}
                [(item, place)] => {
                    let item = &mut scope.items[item];
                    item.is_read = true;
                    self.reads.push((level, item.at + place));
                    let name = item.columns[place].name.clone();
                    let column = item.column(place, levels - 1 - level);
                    if let [bare] = parts {
                        self.check_case(cx, bare, &name, level)?;
                    }
                    return Ok((column, name));
                }
                _ => {
                    let name = excerpt(wanted);
                    let message = format!("many columns are named {name}; write table.column");
                    return Err(misuse("42702", message).into());
                }
            }
        }
        let mut items = self.stack.iter().filter(|s| !s.is_hidden).flat_map(|scope| &scope.items);
        Err(match label.filter(|label| !items.any(|item| matches(&item.label, label))) {
            Some(label) => unknown_label(label).into(),
            None => unknown_column(wanted).into(),
        })
    }

    /// Refuses a name that PostgreSQL would resolve differently. Names here ignore case, but
    /// PostgreSQL skips a column whose name differs in case, and takes one of an outer query.
    fn check_case(&self, cx: &Context, wanted: &Ident, found: &str, level: usize) -> Result<()> {
        if level == 0 || cx.definer.is_some() {
            return Ok(());
        }
        let wanted = folded(wanted);
        let has_it = |scope: &Scope| {
            let mut found = scope.find(None, &wanted).into_iter();
            found.any(|(item, place)| scope.items[item].columns[place].name == wanted)
        };
        if wanted != found
            && self.stack[..level].iter().any(has_it)
            && cx.host.variable(POSTGRES).is_some()
        {
            let (inner, outer) = (excerpt(found), excerpt(&wanted));
            let message =
                format!("the columns {inner} and {outer} differ only in case; write table.column");
            return Err(misuse("42702", message).into());
        }
        Ok(())
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.stack.iter().any(|scope| !scope.find(None, name).is_empty())
    }
}
