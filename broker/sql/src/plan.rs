//! Statements with their names looked up and their types worked out. A plan never changes.
//!
//! Each SELECT has one row of slots, in which the columns of its FROM items lie side by side and
//! its aggregates follow. A subquery reaches the rows of the queries around it.

use std::{cmp::Ordering, sync::Arc};

use sillage_proto::v1::{Column, ColumnType, TypeKind};

use crate::{
    Datum, Handle, Relation,
    functions::Builtin,
    value::{Casting, arithmetic::Operator},
};

/// An expression, and its type.
#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    pub(crate) scalar: Scalar,
    /// Unspecified for NULL or text that has not met a type.
    pub of: ColumnType,
}

/// A slot of the row that is `up` queries out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub up: usize,
    pub at: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scalar {
    Constant(Datum),
    /// Stands only in a statement that is described, and not run.
    Parameter(usize),
    Column(Slot),
    Apply(Action, Vec<Scalar>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    Cast(ColumnType, Casting),
    Compare(Comparison),
    Arithmetic(Operator, TypeKind),
    And,
    Or,
    Not,
    /// Equality in which NULL equals NULL.
    Same,
    /// Conditions and results in turn, and the result if none holds.
    Case,
    Coalesce,
    /// Whether its operand is one of these, which are sorted.
    Among(Vec<Datum>),
    Builtin(Identity<Builtin>, TypeKind),
    Host(Identity<Handle>),
    Subquery(Identity<Subquery>, Wanted),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Comparison::Equal => ordering.is_eq(),
            Comparison::NotEqual => ordering.is_ne(),
            Comparison::Less => ordering.is_lt(),
            Comparison::LessOrEqual => ordering.is_le(),
            Comparison::Greater => ordering.is_gt(),
            Comparison::GreaterOrEqual => ordering.is_ge(),
        }
    }

    /// With its sides swapped.
    pub fn mirrored(self) -> Comparison {
        match self {
            Comparison::Less => Comparison::Greater,
            Comparison::LessOrEqual => Comparison::GreaterOrEqual,
            Comparison::Greater => Comparison::Less,
            Comparison::GreaterOrEqual => Comparison::LessOrEqual,
            symmetric => symmetric,
        }
    }

    pub fn negated(self) -> Comparison {
        match self {
            Comparison::Equal => Comparison::NotEqual,
            Comparison::NotEqual => Comparison::Equal,
            Comparison::Less => Comparison::GreaterOrEqual,
            Comparison::LessOrEqual => Comparison::Greater,
            Comparison::Greater => Comparison::LessOrEqual,
            Comparison::GreaterOrEqual => Comparison::Less,
        }
    }
}

/// Something that is told apart by a name alone.
pub(crate) struct Identity<T>(pub String, pub Arc<T>);

impl<T> Clone for Identity<T> {
    fn clone(&self) -> Self {
        Identity(self.0.clone(), self.1.clone())
    }
}

impl<T> PartialEq for Identity<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> std::fmt::Debug for Identity<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) struct Subquery {
    pub plan: Plan,
    /// What it reads of the rows around it, as seen from where it stands. With none, it runs once.
    pub reads: Vec<Slot>,
}

/// What is wanted of a subquery.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wanted {
    Value,
    Exists,
    /// Whether the operands compare so with any of its rows.
    Any(Comparison),
}

impl Scalar {
    /// Visits each slot that it reads.
    #[recursive::recursive]
    pub fn each_slot(&self, visit: &mut dyn FnMut(Slot)) {
        match self {
            Scalar::Column(slot) => visit(*slot),
            Scalar::Apply(action, operands) => {
                if let Action::Subquery(subquery, _) = action {
                    subquery.1.reads.iter().copied().for_each(&mut *visit);
                }
                operands.iter().for_each(|operand| operand.each_slot(visit));
            }
            Scalar::Constant(_) | Scalar::Parameter(_) => {}
        }
    }

    /// Whether it can differ each time that it is worked out.
    pub fn is_volatile(&self) -> bool {
        self.has(&|action| matches!(action, Action::Builtin(builtin, _) if builtin.1.is_volatile))
    }

    #[recursive::recursive]
    fn has(&self, wanted: &dyn Fn(&Action) -> bool) -> bool {
        let Scalar::Apply(action, operands) = self else { return false };
        wanted(action) || operands.iter().any(|operand| operand.has(wanted))
    }
}

impl Expression {
    /// Whether it can differ each time that it is worked out.
    pub fn is_volatile(&self) -> bool {
        self.scalar.is_volatile()
    }

    pub fn has_subquery(&self) -> bool {
        self.scalar.has(&|action| matches!(action, Action::Subquery(..)))
    }

    /// Whether it depends on its row alone.
    pub fn is_repeatable(&self) -> bool {
        // Those with no parameter read the clock, or chance.
        !self.scalar.has(&|action| match action {
            Action::Builtin(builtin, _) => builtin.1.parameters.is_empty(),
            other => matches!(other, Action::Subquery(..) | Action::Host(_)),
        })
    }

    /// The places of the columns that it reads, if it was bound to a row.
    pub fn columns(&self) -> Vec<usize> {
        let mut places = Vec::new();
        self.scalar.each_slot(&mut |slot| places.push(slot.at));
        places.sort_unstable();
        places.dedup();
        places
    }
}

/// A query.
pub struct Plan {
    pub columns: Vec<Column>,
    /// Its rows can have more values than `columns`, to be sorted by.
    pub(crate) body: Body,
    pub(crate) distinct: bool,
    pub(crate) order: Vec<Sort>,
    pub(crate) offset: Option<Scalar>,
    pub(crate) limit: Option<Scalar>,
}

impl Plan {
    pub(crate) fn new(columns: Vec<Column>, body: Body) -> Plan {
        Plan { columns, body, distinct: false, order: Vec::new(), offset: None, limit: None }
    }
}

pub(crate) enum Body {
    Select(Box<Select>),
    Values(Vec<Vec<Scalar>>),
    /// Works these out for each row of another query.
    Project(Box<Plan>, Vec<Scalar>),
    Union(Box<[Plan; 2]>),
    /// The rows of the first that the second has too, or that it lacks.
    Overlap {
        sides: Box<[Plan; 2]>,
        shared: bool,
        all: bool,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Sort {
    pub place: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

pub(crate) struct Select {
    /// The slots of its FROM items.
    pub width: usize,
    /// Conditions on no FROM item.
    pub gate: Vec<Scalar>,
    /// Nested loops, the outermost first.
    pub steps: Vec<Step>,
    pub group: Option<Group>,
    pub outputs: Vec<Scalar>,
}

/// Fills the slots of one FROM item.
pub(crate) struct Step {
    pub input: Input,
    pub slots: std::ops::Range<usize>,
    pub access: Access,
    /// What a row must meet to match.
    pub on: Vec<Scalar>,
    /// Set for a left join, with what a row must meet after NULLs have stood in for no match.
    pub outer: Option<Vec<Scalar>>,
}

pub(crate) enum Input {
    Relation {
        relation: Arc<Relation>,
        arguments: Vec<Scalar>,
        locate: bool,
    },
    /// A query, and how many queries out the rows lie that surround it.
    Query(Arc<Plan>, usize),
    /// The start, the end and the step.
    Series(Vec<Scalar>),
}

/// A way to get at least the matching rows.
pub(crate) enum Access {
    All,
    Seek {
        key: usize,
        equal: Vec<Candidates>,
        low: Option<Edge>,
        high: Option<Edge>,
    },
    /// Reads all rows once, and files them by `build`.
    Hash {
        build: Vec<Scalar>,
        probe: Vec<Scalar>,
    },
}

/// The values that a column of a key can have.
pub(crate) enum Candidates {
    One(Scalar),
    List(Vec<Datum>),
    Query(Arc<Subquery>),
}

pub(crate) struct Edge {
    pub value: Scalar,
    pub inclusive: bool,
}

pub(crate) struct Group {
    pub keys: Vec<Scalar>,
    pub aggregates: Vec<Aggregate>,
    pub having: Option<Scalar>,
}

#[derive(PartialEq)]
pub(crate) struct Aggregate {
    pub fold: Fold,
    /// The value, and for `Join` the separator.
    pub operands: Vec<Scalar>,
    pub distinct: bool,
    pub filter: Option<Scalar>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fold {
    Count,
    Sum(TypeKind),
    Average(TypeKind),
    Min,
    Max,
    Join,
}

/// An INSERT, UPDATE or DELETE. The host stores what it works out.
pub struct WritePlan {
    /// The places of the columns that are given values.
    pub places: Vec<usize>,
    /// Gives those values. For UPDATE and DELETE, each row ends with what locates the stored one.
    pub rows: Plan,
    /// For each row of an INSERT, or for all of an UPDATE, which of `places` say DEFAULT.
    pub defaults: Vec<Vec<bool>>,
    pub conflict: Option<ConflictPlan>,
    /// On the row as it is stored, or as it was before a delete.
    pub returning: Option<(Vec<Column>, Vec<Expression>)>,
}

/// What an INSERT does with a row whose key is taken. Expressions are on the stored row followed
/// by the new one.
pub struct ConflictPlan {
    /// Empty does nothing.
    pub assignments: Vec<(usize, Expression)>,
    pub condition: Option<Expression>,
}
