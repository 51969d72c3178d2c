//! Plans: statements whose names are resolved and whose types are known. The binder builds a plan,
//! and the executor only reads it.
//!
//! Each SELECT works on one wide row of slots. The columns of its FROM items lie side by side in
//! that row, and the results of its aggregates, window functions and set-returning functions follow them. A column reference is a slot's
//! position, with the number of queries to go outwards if the subquery is correlated.

use std::{
    cmp::Ordering,
    ops::{Bound, Range},
    sync::Arc,
};

use sillage_proto::{
    types::array::Element,
    v1::{Column, ColumnType, TypeKind},
};

use crate::{
    Datum, Handle, Relation,
    functions::Builtin,
    value::{Casting, arithmetic::Operator},
};

/// A bound expression, and its type.
#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    pub(crate) scalar: Scalar,
    /// Unspecified for a NULL or a text literal that has not yet been coerced to a type.
    pub of: ColumnType,
}

/// A column reference: slot `at` in the row of the query that is `up` levels further out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub up: usize,
    pub at: usize,
}

/// The tree of a bound expression. The operands of an action are already cast to the types it
/// takes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scalar {
    Constant(Datum),
    /// `$n`, counted from 0. Occurs only in a statement that is described, and never run.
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
    /// `IS NOT DISTINCT FROM`: equality in which NULL equals NULL.
    Same,
    /// The operands are conditions and their results in turn, and last the result of ELSE.
    Case,
    Coalesce,
    /// `IN` with a list of constants, which is sorted for binary search.
    Among(Vec<Datum>),
    /// `= ANY` and the like: whether the comparison holds between a value and any item of an array.
    AnyItem(Comparison),
    /// `ARRAY[...]`.
    Array(Element),
    Builtin(Named<Arc<Builtin>>, TypeKind),
    Host(Named<Handle>),
    Subquery(Named<Arc<Subquery>>, Wanted),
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

    /// The comparison that means the same with the sides swapped.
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

/// A value that is compared and printed by its name alone, so that expressions can be compared
/// though they hold functions and plans.
#[derive(Clone)]
pub(crate) struct Named<T> {
    pub name: String,
    pub value: T,
}

impl<T> PartialEq for Named<T> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl<T> std::fmt::Debug for Named<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

pub(crate) struct Subquery {
    pub plan: Plan,
    /// The slots of outer rows that the subquery reads, relative to the query that contains it. If
    /// there are none, the subquery is uncorrelated and runs only once.
    pub reads: Vec<Slot>,
}

/// How an expression uses the rows of a subquery.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wanted {
    Value,
    Exists,
    /// `ARRAY(...)`: its values, in order.
    Array(Element),
    /// `= ANY` and the like: whether the comparison holds between the operands and any row.
    Any(Comparison),
}

impl Scalar {
    /// A reference to a slot of the current query's row.
    pub fn column(at: usize) -> Scalar {
        Scalar::Column(Slot { up: 0, at })
    }

    /// Whether the expression reads any slot that is `wanted`.
    pub fn reads(&self, wanted: impl Fn(Slot) -> bool) -> bool {
        let mut found = false;
        self.each_slot(&mut |slot| found |= wanted(slot));
        found
    }

    /// Visits each slot that the expression reads, including those that its subqueries read.
    #[recursive::recursive]
    pub fn each_slot(&self, visit: &mut dyn FnMut(Slot)) {
        match self {
            Scalar::Column(slot) => visit(*slot),
            Scalar::Apply(action, operands) => {
                if let Action::Subquery(subquery, _) = action {
                    subquery.value.reads.iter().copied().for_each(&mut *visit);
                }
                operands.iter().for_each(|operand| operand.each_slot(visit));
            }
            Scalar::Constant(_) | Scalar::Parameter(_) => {}
        }
    }

    /// Whether the result can differ from one evaluation to the next, as that of `random()` does.
    pub fn is_volatile(&self) -> bool {
        self.has(&|action| matches!(action, Action::Builtin(call, _) if call.value.is_volatile))
    }

    #[recursive::recursive]
    fn has(&self, wanted: &dyn Fn(&Action) -> bool) -> bool {
        let Scalar::Apply(action, operands) = self else { return false };
        wanted(action) || operands.iter().any(|operand| operand.has(wanted))
    }
}

impl Expression {
    pub(crate) fn kind(&self) -> TypeKind {
        self.of.kind()
    }

    /// Whether the result can differ from one evaluation to the next, as that of `random()` does.
    pub fn is_volatile(&self) -> bool {
        self.scalar.is_volatile()
    }

    pub fn has_subquery(&self) -> bool {
        self.scalar.has(&|action| matches!(action, Action::Subquery(..)))
    }

    /// Whether the result depends only on the row: not on the clock, chance, a subquery or the
    /// host.
    pub fn is_repeatable(&self) -> bool {
        // The built-in functions with no parameter read the clock or are random.
        !self.scalar.has(&|action| match action {
            Action::Builtin(builtin, _) => builtin.value.parameters.is_empty(),
            other => matches!(other, Action::Subquery(..) | Action::Host(_)),
        })
    }

    /// The sorted positions of the columns that the expression reads, in the row it was bound to.
    pub fn columns(&self) -> Vec<usize> {
        let mut places = Vec::new();
        self.scalar.each_slot(&mut |slot| places.push(slot.at));
        places.sort_unstable();
        places.dedup();
        places
    }
}

/// A bound query: a body, to which DISTINCT, ORDER BY, OFFSET and LIMIT apply in that order.
pub struct Plan {
    pub columns: Vec<Column>,
    /// The body's rows can have more values than `columns`. The extra ones are sort keys.
    pub(crate) body: Body,
    pub(crate) distinct: bool,
    /// The positions of the values of DISTINCT ON. Of the rows that share those, the first by `order` stays.
    pub(crate) distinct_on: Vec<usize>,
    pub(crate) order: Vec<Sort>,
    pub(crate) offset: Option<Scalar>,
    pub(crate) limit: Option<Scalar>,
}

impl Plan {
    pub(crate) fn new(columns: Vec<Column>, body: Body) -> Plan {
        Plan {
            columns,
            body,
            distinct: false,
            distinct_on: Vec::new(),
            order: Vec::new(),
            offset: None,
            limit: None,
        }
    }
}

pub(crate) enum Body {
    Select(Box<Select>),
    Values(Vec<Vec<Scalar>>),
    /// Evaluates the expressions for each row of another query.
    Project(Box<Plan>, Vec<Scalar>),
    Union(Box<[Plan; 2]>),
    /// The rows of the first side that the second has too if `shared`, and else those that it
    /// lacks.
    IntersectOrExcept {
        sides: Box<[Plan; 2]>,
        shared: bool,
        all: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Sort {
    pub place: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

pub(crate) struct Select {
    /// How many slots the FROM items fill.
    pub width: usize,
    /// Conditions that read no FROM item, and so are tested once, before the loops.
    pub gate: Vec<Scalar>,
    /// Nested loops, the outermost first.
    pub steps: Vec<Step>,
    pub group: Option<Group>,
    /// What fills each slot after those of the FROM items.
    pub computed: Vec<Computed>,
    pub outputs: Vec<Scalar>,
}

/// One loop of a nested-loop join, which fills the slots of one FROM item.
pub(crate) struct Step {
    pub input: Input,
    pub slots: Range<usize>,
    pub access: Access,
    /// The conditions that a row must meet to match.
    pub on: Vec<Scalar>,
    /// Set for a left join. These conditions are tested after a missing match is padded with NULLs.
    pub outer: Option<Vec<Scalar>>,
}

pub(crate) enum Input {
    Relation {
        relation: Arc<Relation>,
        arguments: Vec<Scalar>,
        locate: bool,
        /// For each column, whether the statement reads it.
        used: Vec<bool>,
    },
    /// A derived table, a view or a CTE, and how many levels out its own outer query lies.
    Query(Arc<Plan>, usize),
    /// A set-returning function. Each row ends with its number, from 1.
    Set(SetCall),
}

/// An access path. It finds at least the matching rows, and may find more.
pub(crate) enum Access {
    All,
    /// Seeks by a key: equality on its leading columns, and a range on the next.
    Seek {
        key: usize,
        equal: Vec<Candidates>,
        low: Bound<Scalar>,
        high: Bound<Scalar>,
    },
    /// A hash join. Reads all rows once into a table keyed by `build`, and looks up `probe`.
    Hash {
        build: Vec<Scalar>,
        probe: Vec<Scalar>,
    },
}

/// The values that a seek tries for one column of a key.
pub(crate) enum Candidates {
    One(Scalar),
    List(Vec<Datum>),
    Query(Arc<Subquery>),
}

pub(crate) struct Group {
    pub keys: Vec<Scalar>,
    pub having: Option<Scalar>,
}

/// A value that takes more than one row to work out, or gives more than one. The three kinds are worked out
/// in this order, so each can read those before it.
#[derive(PartialEq)]
pub(crate) enum Computed {
    Aggregate(Aggregate),
    Window(Window),
    Set(SetCall),
}

#[derive(PartialEq)]
pub(crate) struct Aggregate {
    pub fold: Fold,
    /// The value, for `StringAgg` the separator, and then the keys of `order`.
    pub operands: Vec<Scalar>,
    pub order: Vec<Sort>,
    pub distinct: bool,
    pub filter: Option<Scalar>,
}

/// An aggregate function, with the kind that it sums in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fold {
    Count,
    Sum(TypeKind),
    Average(TypeKind),
    Min,
    Max,
    StringAgg,
    ArrayAgg(Element),
}

/// A call of a window function.
#[derive(PartialEq)]
pub(crate) struct Window {
    pub function: WindowFunction,
    /// The keys of PARTITION BY, and then those of ORDER BY.
    pub keys: Vec<Scalar>,
    /// How many of `keys` are those of PARTITION BY.
    pub partition: usize,
    /// One for each of `keys`.
    pub order: Vec<Sort>,
    pub frame: WindowFrame,
}

#[derive(PartialEq)]
pub(crate) enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(Scalar),
    /// `lead`, or with the direction -1 `lag`: the value, the distance, and the default.
    Shifted(i64, [Scalar; 3]),
    /// `nth_value`: the value, and its number in the frame. `None` is the last.
    Nth(Scalar, Option<Scalar>),
    Aggregate(Aggregate),
}

/// The rows around the current one that a window function reads. An absent end is that of the partition.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct WindowFrame {
    /// Whether the ends count groups of peers, which are equal by ORDER BY, and not rows.
    pub by_peers: bool,
    pub start: Option<i64>,
    pub end: Option<i64>,
}

impl Window {
    /// Every expression that it evaluates for a row.
    pub fn scalars(&self) -> impl Iterator<Item = &Scalar> {
        let (own, more) = match &self.function {
            WindowFunction::Ntile(count) => (std::slice::from_ref(count), None),
            WindowFunction::Shifted(_, operands) => (&operands[..], None),
            WindowFunction::Nth(value, number) => (std::slice::from_ref(value), number.as_ref()),
            WindowFunction::Aggregate(own) => (&own.operands[..], own.filter.as_ref()),
            _ => (&[][..], None),
        };
        self.keys.iter().chain(own).chain(more)
    }
}

/// A call of a function that gives any number of values.
#[derive(PartialEq)]
pub(crate) struct SetCall {
    pub function: SetFunction,
    pub operands: Vec<Scalar>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SetFunction {
    /// `generate_series`: the start, the end and the step.
    Series,
    Unnest,
    /// `generate_subscripts`: the array and a dimension.
    Subscripts,
    /// `_pg_expandarray`: each item with its number.
    Expand,
    /// `pg_partition_ancestors`, which gives nothing, as no table is a partition.
    Ancestors,
}

/// A bound INSERT, UPDATE or DELETE: a query for the rows to write. The host does the writing.
pub struct WritePlan {
    /// The positions of the table's columns that the statement gives values to.
    pub places: Vec<usize>,
    /// Yields a value for each of `places`. For UPDATE and DELETE, each row ends with the locator
    /// of the stored row.
    pub rows: Plan,
    /// For each row of an INSERT, or for all of an UPDATE, which of `places` say DEFAULT.
    pub defaults: Vec<Vec<bool>>,
    pub conflict: Option<ConflictPlan>,
    /// RETURNING, which is evaluated on the row as stored, or as it was before a DELETE.
    pub returning: Option<(Vec<Column>, Vec<Expression>)>,
}

/// ON CONFLICT: what an INSERT does with a row whose key is taken. The expressions read the stored
/// row followed by the proposed one.
pub struct ConflictPlan {
    /// Empty for DO NOTHING.
    pub assignments: Vec<(usize, Expression)>,
    pub condition: Option<Expression>,
}
