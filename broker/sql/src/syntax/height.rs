//! The height of a tree. The parser bounds nesting, but a chain of operators is as high as it is long.

use std::ops::ControlFlow;

use sillage_proto::limits;
use sqlparser::ast::{Expr, Query, SetExpr, Visitor};

/// Stops at a tree that is too high.
#[derive(Default)]
pub struct Height(usize);

impl Height {
    fn climb(&mut self, levels: usize) -> ControlFlow<()> {
        self.0 += levels;
        if self.0 > limits::SQL_CHAIN { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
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
        self.0 -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.climb(set_height(query))
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.0 -= set_height(query);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, _: &sqlparser::ast::TableFactor) -> ControlFlow<()> {
        self.climb(1)
    }

    fn post_visit_table_factor(&mut self, _: &sqlparser::ast::TableFactor) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }
}
