//! Looks names up and works types out: from a statement to a [`Plan`].
//!
//! Variables and parameters go in as constants, so a statement is bound each time that it runs.

mod builtins;
mod calls;
mod casts;
mod from;
mod intervals;
mod joins;
mod keys;
mod operators;
mod query;
mod scalar;
mod scope;
mod select;
mod types;
mod write;
mod zone;

use std::sync::Arc;

pub(crate) use query::bare;
use scope::{Item, Scope};
pub(crate) use select::label;
use sillage_memory::Lease;
use sillage_proto::{
    Error, limits,
    v1::{Column, ColumnType, TypeKind},
};
use sqlparser::ast::{Expr, Query};
pub use types::wider;
pub use zone::ZONE;

pub use self::scope::POSTGRES;
use crate::{
    Host, Result,
    error::too_deep,
    plan::{Expression, Plan},
};

/// The parts of a plan. Views and some operators bind the same text many times.
const MOST_PARTS: usize = limits::SQL_TOKENS;
const PART_BYTES: usize = 128;

/// Binds one statement.
pub struct Binder<'a> {
    host: &'a dyn Host,
    /// The queries around the current place, the outermost first.
    scopes: Vec<Scope>,
    /// The queries that WITH has named, the innermost last.
    named: Vec<Named>,
    /// The scope and the slot of each column that has been looked up.
    reads: Vec<(usize, usize)>,
    /// The owner of the view that is being bound.
    definer: Option<crate::Owner>,
    /// The types of `$1` and on, while describing.
    parameters: Option<Vec<TypeKind>>,
    depth: usize,
    parts: usize,
    lease: Lease,
    zone: Option<zone::Zone>,
}

#[derive(Clone)]
struct Named {
    name: String,
    columns: Vec<Column>,
    plan: Arc<Plan>,
    /// How many scopes were around it, and what it reads of them.
    level: usize,
    reads: Vec<(usize, usize)>,
}

impl<'a> Binder<'a> {
    pub fn new(host: &'a dyn Host) -> Binder<'a> {
        let (scopes, named, reads, definer, parameters, depth, parts) = Default::default();
        let zone = host.variable(ZONE).map(|(name, _)| zone::Zone(name.to_string(), Vec::new()));
        Binder {
            host,
            scopes,
            named,
            reads,
            definer,
            parameters,
            depth,
            parts,
            lease: host.memory().lease("the statement"),
            zone,
        }
    }

    /// A binder that works out the types of `$1` and on, where `declared` leaves them open. Its
    /// plans are not to be run.
    pub fn describing(host: &'a dyn Host, declared: Vec<TypeKind>) -> Binder<'a> {
        Binder { parameters: Some(declared), ..Binder::new(host) }
    }

    /// The types of `$1` and on, as far as they are known.
    pub fn into_parameters(self) -> Vec<TypeKind> {
        self.parameters.unwrap_or_default()
    }

    /// Binds a query.
    pub fn query(&mut self, query: &Query) -> Result<Plan> {
        let mut plan = self.open_query(query)?;
        plan.columns.iter_mut().for_each(types::settle);
        Ok(plan)
    }

    /// Binds an expression that reads no row. With a type, it is converted as for storing.
    pub fn value(&mut self, expr: &Expr, to: Option<ColumnType>) -> Result<Expression> {
        self.within(Scope::default(), |this| {
            let value = this.scalar(expr)?;
            to.map_or(Ok(value.clone()), |to| this.assign(value, to, "the value"))
        })
    }

    /// Binds a condition on a row of `columns`, which can be named with `table`.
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

    fn within<T>(&mut self, scope: Scope, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(scope);
        let bound = bind(self);
        self.scopes.pop();
        bound
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("expressions are bound within a scope")
    }

    /// Counts work towards the limit.
    fn spend(&mut self, parts: usize) -> Result<()> {
        self.parts += parts;
        if self.parts > MOST_PARTS {
            let message = "the statement is too large once its views are written out; split it";
            return Err(Error::limit(MOST_PARTS, message).with("sqlstate", "54001").into());
        }
        self.lease.cover(self.parts * PART_BYTES)?;
        self.host.tick()
    }

    /// Binds something that lies `levels` deeper in the plan.
    #[recursive::recursive]
    fn deeper<T>(&mut self, levels: usize, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.spend(levels)?;
        if self.depth + levels > 2 * limits::SQL_CHAIN {
            return Err(too_deep().into());
        }
        self.depth += levels;
        let bound = bind(self);
        self.depth -= levels;
        bound
    }

    /// Binds something, and also gives what it reads of the scopes around it.
    fn watching<T>(
        &mut self,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<(usize, usize)>)> {
        let before = self.reads.len();
        let bound = bind(self)?;
        let mut reads = self.reads.split_off(before);
        reads.retain(|(scope, _)| *scope < self.scopes.len());
        reads.sort_unstable();
        reads.dedup();
        self.reads.extend(&reads);
        Ok((bound, reads))
    }
}
