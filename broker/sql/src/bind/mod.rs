//! The binder: resolves a statement's names, checks its types and chooses its join order, to give a
//! [`Plan`]. Variables and parameters are bound as constants, so a statement is bound anew each
//! time that it runs.
//!
//! The modules form three layers, and each uses only those below it:
//!
//! - `write` binds INSERT, UPDATE and DELETE, and `window` window functions, with the help of a [`Binder`].
//! - `expression`, `calls`, `query` and `from` walk the syntax tree. They are mutually recursive,
//!   as SQL is, and so they are all methods of [`Binder`].
//! - The others are plain functions over types, bound expressions and plans, which never bind a
//!   subexpression or a subquery. Those that need state take a `Context`.
//!
//! Every recursion among those methods passes through `Binder::deeper`, which enforces the depth
//! limit and grows the stack.

mod aggregates;
mod arrays;
mod calls;
mod casts;
mod coerce;
mod columns;
mod context;
mod expression;
mod from;
mod joins;
mod json;
mod literals;
mod moment;
mod operators;
mod query;
mod scope;
mod types;
mod window;
mod write;
mod zone;

use std::sync::Arc;

use context::Context;
pub use scope::POSTGRES;
use scope::{Item, Read, Scope, Scopes};
use sillage_proto::{
    limits,
    types::Variant,
    v1::{Column, ColumnType, TypeKind},
};
use sqlparser::ast::{Expr, Query};
pub use types::wider;
pub use zone::ZONE;

use crate::{
    Host, Relation, Result,
    error::too_deep,
    plan::{Expression, Plan, WritePlan},
    syntax::Write,
    value::Casting,
};

/// Binds one statement.
pub struct Binder<'a> {
    cx: Context<'a>,
    scopes: Scopes,
    /// How deep the walk is, in the levels that `deeper` counts.
    depth: usize,
}

impl<'a> Binder<'a> {
    pub fn new(host: &'a dyn Host) -> Binder<'a> {
        Binder { cx: Context::new(host, None), scopes: Scopes::default(), depth: 0 }
    }

    /// A binder that infers the types of the parameters `$1`, `$2`... that `declared` leaves
    /// unspecified. Its plans only describe a statement, and must not be run.
    pub fn describing(host: &'a dyn Host, declared: Vec<TypeKind>) -> Binder<'a> {
        Binder { cx: Context::new(host, Some(declared)), scopes: Scopes::default(), depth: 0 }
    }

    /// The types of the parameters, as far as they were declared or inferred.
    pub fn into_parameters(self) -> Vec<TypeKind> {
        self.cx.parameters.unwrap_or_default()
    }

    /// Binds a query.
    pub fn query(&mut self, query: &Query) -> Result<Plan> {
        let mut plan = self.open_query(query)?;
        plan.columns.iter_mut().for_each(types::settle);
        Ok(plan)
    }

    /// Binds a query whose rows go to a client, which gets the name of an object in place of its number.
    pub fn result(&mut self, query: &Query) -> Result<Plan> {
        let plan = self.query(query)?;
        let is_reg = |column: &Column| matches!(column.column_type().variant, Variant::Reg(_));
        if !plan.columns.iter().any(is_reg) {
            return Ok(plan);
        }
        let shown = |column: &Column| {
            if is_reg(column) { TypeKind::Text.into() } else { column.column_type() }
        };
        let types = Vec::from_iter(plan.columns.iter().map(shown));
        columns::retype(&mut self.cx, plan, &types, Casting::Explicit)
    }

    /// Binds an expression that reads no row. If `to` is given, adds an assignment cast to that
    /// type.
    pub fn value(&mut self, expr: &Expr, to: Option<ColumnType>) -> Result<Expression> {
        self.within(Scope::default(), |this| {
            let value = this.scalar(expr)?;
            to.map_or(Ok(value.clone()), |to| coerce::assign(&mut this.cx, value, to, "the value"))
        })
    }

    /// Binds a condition on a row of `columns`, whose names may be qualified by `table`.
    pub fn condition(
        &mut self,
        expr: &Expr,
        table: &str,
        columns: &[Column],
    ) -> Result<Expression> {
        let mut scope = Scope::default();
        scope.add(Item::new(table, columns.to_vec()))?;
        self.within(scope, |this| {
            Ok(Expression { scalar: this.test(expr)?, of: TypeKind::Bool.into() })
        })
    }

    /// Binds a write of `table`. Also returns whether the statement reads that table's values.
    /// `overriding` lets an INSERT give values to an identity column.
    pub fn write(
        &mut self,
        write: &Write,
        table: &Arc<Relation>,
        overriding: bool,
    ) -> Result<(WritePlan, bool)> {
        write::bind(self, write, table, overriding)
    }

    /// Runs `bind` with `scope` as the innermost scope.
    fn within<T>(&mut self, scope: Scope, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.stack.push(scope);
        let bound = bind(self);
        self.scopes.stack.pop();
        bound
    }

    /// Runs `bind` for a part that lies `levels` deeper in the plan, within the depth limit.
    #[recursive::recursive]
    fn deeper<T>(&mut self, levels: usize, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.cx.spend(levels)?;
        if self.depth + levels > 2 * limits::SQL_CHAIN {
            return Err(too_deep().into());
        }
        self.depth += levels;
        let bound = bind(self);
        self.depth -= levels;
        bound
    }

    /// Runs `bind`, and also returns the columns that it read from the scopes that are open now.
    fn with_reads<T>(
        &mut self,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<Read>)> {
        let before = self.scopes.reads.len();
        let bound = bind(self)?;
        let mut reads = self.scopes.reads.split_off(before);
        reads.retain(|(scope, _)| *scope < self.scopes.stack.len());
        reads.sort_unstable();
        reads.dedup();
        self.scopes.reads.extend(&reads);
        Ok((bound, reads))
    }
}
