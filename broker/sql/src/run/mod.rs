//! Runs plans. Each operator pushes its rows into the next, so a result streams, and stops as soon
//! as no more is wanted. What must be held, to sort, group or join, counts towards one cap, and
//! draws on the node's memory.

mod group;
mod loops;
mod query;
mod scalar;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use sillage_memory::Lease;
use sillage_proto::{Error, limits};

use crate::{
    Datum, Flow, Host, Result, Sink,
    plan::{Expression, Plan, Step, Subquery},
};

type Row = Vec<Datum>;

/// One run of a statement. It keeps what it has worked out, so the data must not change under it,
/// and the plans that it is given must outlive it.
pub struct Executor<'a> {
    host: &'a dyn Host,
    memory: Rc<Total>,
    subqueries: RefCell<HashMap<*const Subquery, Rc<scalar::Answer>>>,
    hashed: RefCell<HashMap<*const Step, Rc<loops::Hashed>>>,
}

/// The row of a query, and those of the queries around it.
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

/// All that a run holds.
struct Total {
    bytes: Cell<usize>,
    lease: Lease,
}

/// Memory that is counted until this is dropped.
struct Held {
    total: Rc<Total>,
    bytes: usize,
}

impl Held {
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
            return Err(Error::limit(limits::QUERY_BYTES, message)
                .with("sqlstate", "53200")
                .into());
        }
        // A table or a list that grows has room to spare, and is there twice for a moment.
        Ok(self.total.lease.cover(2 * total)?)
    }

    fn clear(&mut self) {
        self.total.bytes.set(self.total.bytes.get() - std::mem::take(&mut self.bytes));
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.clear();
    }
}

impl<'a> Executor<'a> {
    pub fn new(host: &'a dyn Host) -> Executor<'a> {
        let memory =
            Rc::new(Total { bytes: Cell::new(0), lease: host.memory().lease("the statement") });
        let (subqueries, hashed) = Default::default();
        Executor { host, memory, subqueries, hashed }
    }

    /// Gives the rows of a query to `sink`.
    pub fn rows(&self, plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
        self.query(plan, None, sink).map(drop)
    }

    /// Works out an expression for a row of the columns that it was bound to.
    pub fn value(&self, expression: &Expression, row: &[Datum]) -> Result<Datum> {
        self.scalar(&expression.scalar, &Frame { row, outer: None })
    }

    fn hold(&self) -> Held {
        Held { total: self.memory.clone(), bytes: 0 }
    }
}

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
