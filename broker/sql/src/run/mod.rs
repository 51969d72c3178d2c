//! The executor. It is push-based: each operator calls the next with one row at a time, so results
//! stream, and a consumer that has enough rows stops its producers.
//!
//! Rows that must be buffered, to sort, group or hash them, are counted against one limit for the
//! statement, and charged to the node's memory budget.

mod group;
mod loops;
mod query;
mod scalar;
mod sets;
mod window;

use std::{
    cell::{Cell, RefCell},
    cmp::Ordering,
    collections::HashMap,
    rc::Rc,
};

use sillage_memory::Lease;
use sillage_proto::{Error, limits};

use crate::{
    Datum, Flow, Host, Result, Sink,
    plan::{Expression, Plan, Sort, Step, Subquery},
};

type Row = Vec<Datum>;

/// Executes the plans of one statement. It caches uncorrelated subqueries and hash tables by the
/// addresses of their plan nodes, so the data must not change under it, and the plans that it is
/// given must outlive it.
pub struct Executor<'a> {
    host: &'a dyn Host,
    memory: Rc<MemoryUse>,
    subqueries: RefCell<HashMap<*const Subquery, Rc<scalar::SubqueryResult>>>,
    hashed: RefCell<HashMap<*const Step, Rc<loops::HashTable>>>,
}

/// The current row of a query, linked to the current rows of the enclosing queries.
#[derive(Clone, Copy)]
struct Frame<'a> {
    row: &'a [Datum],
    outer: Outer<'a>,
}

type Outer<'a> = Option<&'a Frame<'a>>;

impl<'a> Frame<'a> {
    fn out(&'a self, up: usize) -> Outer<'a> {
        (0..up).try_fold(self, |frame, _| frame.outer)
    }
}

/// The memory that all of a statement's reservations add up to.
struct MemoryUse {
    bytes: Cell<usize>,
    lease: Lease,
}

/// A share of the statement's memory, which is released on drop.
struct Reservation {
    total: Rc<MemoryUse>,
    bytes: usize,
}

impl Reservation {
    fn add(&mut self, row: &[Datum]) -> Result<()> {
        self.add_bytes(2 * size_of::<Row>() + row.iter().map(Datum::size).sum::<usize>())
    }

    fn add_bytes(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        let total = self.total.bytes.get() + bytes;
        self.total.bytes.set(total);
        if total > limits::QUERY_BYTES {
            let message = "the statement needs over 256 MiB to sort, group or join; narrow it with \
                           WHERE or LIMIT, or add an index";
            let error = Error::limit(limits::QUERY_BYTES, message);
            return Err(error.with("sqlstate", "53200").into());
        }
        // Twice, as a growing hash table or vector has spare capacity, and is copied to grow.
        Ok(self.total.lease.cover(2 * total)?)
    }

    fn clear(&mut self) {
        self.total.bytes.set(self.total.bytes.get() - std::mem::take(&mut self.bytes));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.clear();
    }
}

impl<'a> Executor<'a> {
    pub fn new(host: &'a dyn Host) -> Executor<'a> {
        let memory =
            Rc::new(MemoryUse { bytes: Cell::new(0), lease: host.memory().lease("the statement") });
        let (subqueries, hashed) = Default::default();
        Executor { host, memory, subqueries, hashed }
    }

    /// Runs a query, and sends its rows to `sink`.
    pub fn rows(&self, plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
        self.query(plan, None, sink).map(drop)
    }

    /// Evaluates an expression on a row of the columns that it was bound to.
    pub fn value(&self, expression: &Expression, row: &[Datum]) -> Result<Datum> {
        self.scalar(&expression.scalar, &Frame { row, outer: None })
    }

    /// Starts an empty reservation.
    fn hold(&self) -> Reservation {
        Reservation { total: self.memory.clone(), bytes: 0 }
    }
}

/// A consumer of a SELECT's joined rows, before projection.
type Emit<'a> = dyn FnMut(&[Datum]) -> Result<Flow> + 'a;

const MORE: Result<Flow> = Ok(Flow::Continue(()));

/// Calls `visit` until it says to stop.
fn each<T>(
    items: impl IntoIterator<Item = T>,
    mut visit: impl FnMut(T) -> Result<Flow>,
) -> Result<Flow> {
    for item in items {
        if visit(item)?.is_break() {
            return Ok(Flow::Break(()));
        }
    }
    MORE
}

fn compare(order: &[Sort], a: &Row, b: &Row) -> Ordering {
    let by = |sort: &Sort| match (&a[sort.place], &b[sort.place]) {
        (a, b) if a.is_null() != b.is_null() => {
            (a.is_null() != sort.nulls_first).cmp(&(b.is_null() != sort.nulls_first))
        }
        (a, b) if sort.descending => b.cmp(a),
        (a, b) => a.cmp(b),
    };
    order.iter().map(by).find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}
