//! Limits the height of a syntax tree. sqlparser bounds only nesting, but a chain of operators or
//! of UNIONs is a tree as high as the chain is long.

use std::ops::ControlFlow;

use sillage_proto::limits;
use sqlparser::ast::{Expr, Query, SetExpr, TableFactor, Visitor};

/// A visitor that breaks at a tree that is too high.
#[derive(Default)]
pub struct Height(usize);

impl Height {
    fn climb(&mut self, levels: usize) -> ControlFlow<()> {
        self.0 += levels;
        super::stop_if(self.0 > limits::SQL_CHAIN)
    }

    fn descend(&mut self, levels: usize) -> ControlFlow<()> {
        self.0 -= levels;
        ControlFlow::Continue(())
    }
}

/// How many set operations lie above a query's deepest SELECT.
fn set_height(query: &Query) -> usize {
    let (mut open, mut height) = (vec![(&*query.body, 1)], 0);
    while let Some((body, level)) = open.pop() {
        height = height.max(level);
        if let SetExpr::SetOperation { left, right, .. } = body {
            open.extend([(&**left, level + 1), (&**right, level + 1)]);
        }
    }
    height
}

impl Visitor for Height {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.climb(1)
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.descend(1)
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.climb(set_height(query))
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.descend(set_height(query))
    }

    fn pre_visit_table_factor(&mut self, _: &TableFactor) -> ControlFlow<()> {
        self.climb(1)
    }

    fn post_visit_table_factor(&mut self, _: &TableFactor) -> ControlFlow<()> {
        self.descend(1)
    }
}
