//! Name resolution. Each query has a scope, which lists its FROM items and assigns slots to their
//! columns. Scopes nest as queries do, and a name resolves in the innermost scope that has it.

use std::sync::Arc;

use sillage_proto::{
    Error, Reason, excerpt,
    name::{self, matches},
    v1::{Column, ColumnType},
};
use sqlparser::ast::{Ident, NamedWindowDefinition};

use super::context::Context;
use crate::{
    Result,
    error::misuse,
    plan::{Action, Computed, Expression, Plan, Scalar, Slot},
    syntax::folded,
    value::Casting,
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
    /// The columns that need no label, in the order of `*`, as the positions of the item and the column.
    pub visible: Vec<(usize, usize)>,
    /// The query's aggregates, window functions and set-returning functions so far.
    pub computed: Vec<Computed>,
    /// Which of those the clause that is being bound can have.
    pub allows: Allows,
    /// The windows that its WINDOW clause names.
    pub windows: Vec<NamedWindowDefinition>,
}

/// Each level includes those before it.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Allows {
    #[default]
    Nothing,
    Aggregates,
    Windows,
    Sets,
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
    /// For each column, whether it has been referred to.
    pub used: Vec<bool>,
    /// The columns that USING has merged with one of a wider type, which they have where no label is given.
    pub widened: Vec<(usize, ColumnType)>,
}

impl Item {
    pub fn new(label: &str, columns: Vec<Column>) -> Item {
        let (used, widened) = (vec![false; columns.len()], Vec::new());
        Item { label: label.into(), columns, at: 0, key: None, needs_label: false, used, widened }
    }

    pub fn is_read(&self) -> bool {
        self.used.contains(&true)
    }

    /// A reference to a column by its name, which has a label or not.
    pub fn refer(&mut self, place: usize, up: usize, has_label: bool) -> Expression {
        self.used[place] = true;
        let column = self.column(place, up);
        match self.widened.iter().rfind(|(own, _)| *own == place && !has_label) {
            Some(&(_, of)) => Expression {
                scalar: Scalar::Apply(Action::Cast(of, Casting::Explicit), vec![column.scalar]),
                of,
            },
            None => column,
        }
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
        let (at, n) = (self.width, self.items.len());
        self.visible
            .extend((0..item.columns.len()).filter(|_| !item.needs_label).map(|place| (n, place)));
        self.width += item.columns.len();
        self.items.push(Item { at, ..item });
        Ok(())
    }

    /// The columns that `*` or `label.*` stands for.
    pub fn columns(&self, label: Option<&str>) -> impl Iterator<Item = (usize, usize)> {
        let items = self.items.iter().enumerate();
        let items =
            items.filter(move |(_, item)| label.is_some_and(|label| matches(label, &item.label)));
        let labelled =
            items.flat_map(|(n, item)| (0..item.columns.len()).map(move |place| (n, place)));
        labelled.chain(self.visible.iter().copied().take(if label.is_some() {
            0
        } else {
            usize::MAX
        }))
    }

    pub fn is_named(&self, (item, place): (usize, usize), wanted: &str) -> bool {
        matches(&self.items[item].columns[place].name, wanted)
    }

    /// Each column that the name could mean, as the positions of its item and of the column.
    pub fn find(&self, label: Option<&str>, wanted: &str) -> Vec<(usize, usize)> {
        self.columns(label)
            .filter(|&column| !self.is_hidden && self.is_named(column, wanted))
            .collect()
    }

    /// Adds a computed value, unless the query has an equal one, and returns a reference to its slot.
    pub fn compute(
        &mut self,
        cx: &mut Context,
        new: Computed,
        of: ColumnType,
    ) -> Result<Expression> {
        cx.spend(self.computed.len())?;
        let place = self.computed.iter().position(|other| *other == new).unwrap_or_else(|| {
            self.computed.push(new);
            self.computed.len() - 1
        });
        Ok(Expression { scalar: Scalar::column(self.width + place), of })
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

pub fn unknown_column(name: &str) -> Error {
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
                    self.reads.push((level, item.at + place));
                    let name = item.columns[place].name.clone();
                    let column = item.refer(place, levels - 1 - level, label.is_some());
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
