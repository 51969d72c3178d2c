//! The one read-only walk over a syntax tree. Each visitor type compiles a copy of the code for all
//! of sqlparser's nodes, so every caller passes a `dyn` closure to this one.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, ObjectName, Query, TableFactor, Visit, Visitor};

/// A node of a tree.
#[derive(Clone, Copy)]
pub enum Node<'a> {
    Expr(&'a Expr),
    Query(&'a Query),
    TableFactor(&'a TableFactor),
    Relation(&'a ObjectName),
}

/// What a walk does next.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Enter(Node<'a>),
    Leave(Node<'a>),
}

/// Walks `tree` depth first until `is_it` holds, and says whether it did.
pub fn any(tree: &impl Visit, mut is_it: impl FnMut(Step) -> bool) -> bool {
    tree.visit(&mut Walker(&mut is_it)).is_break()
}

struct Walker<'a>(&'a mut dyn FnMut(Step) -> bool);

impl Walker<'_> {
    fn step(&mut self, step: Step) -> ControlFlow<()> {
        if (self.0)(step) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Visitor for Walker<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        self.step(Step::Enter(Node::Expr(expr)))
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        self.step(Step::Leave(Node::Expr(expr)))
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.step(Step::Enter(Node::Query(query)))
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.step(Step::Leave(Node::Query(query)))
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.step(Step::Enter(Node::TableFactor(factor)))
    }

    fn post_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.step(Step::Leave(Node::TableFactor(factor)))
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        self.step(Step::Enter(Node::Relation(name)))
    }
}
