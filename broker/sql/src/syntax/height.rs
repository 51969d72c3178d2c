//! Limits the height of a syntax tree. sqlparser bounds only nesting, but a chain of operators or
//! of UNIONs is a tree as high as the chain is long.

use sillage_proto::limits;
use sqlparser::ast::{Query, SetExpr, Visit};

use super::walk::{self, Node, Step};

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

pub fn is_too_high(tree: &impl Visit) -> bool {
    let levels = |node: Node| match node {
        Node::Expr(_) | Node::TableFactor(_) => 1,
        Node::Query(query) => set_height(query),
        Node::Relation(_) => 0,
    };
    let mut height = 0;
    walk::any(tree, |step| {
        match step {
            Step::Enter(node) => height += levels(node),
            Step::Leave(node) => height -= levels(node),
        }
        height > limits::SQL_CHAIN
    })
}
