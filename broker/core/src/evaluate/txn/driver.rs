//! What evaluation needs from the place where it runs, which is the leader or a SQL session: a
//! bound on its work, randomness, counters, and the system views.

use std::cell::{Cell, RefCell};

use sillage_proto::Error;
use sillage_sql::{Datum, Flow, Function, Handle, Host, Relation, Scan, Sink, When, syntax::Name};
use sillage_storage::fault::Result;

use crate::{
    Command, Reserve,
    request::sql::deferred,
    state::{Rights, Table, past::Tick},
};

/// Runs an evaluation.
pub trait Driver {
    /// Is called for each small piece of work. An error ends the evaluation.
    fn tick(&self) -> Result<()>;

    /// Random bits.
    fn random(&self) -> u128;

    /// Has the leader reserve numbers, and gives the first. `None` on the leader itself.
    fn reserve(&self, reserve: Reserve) -> Result<Option<i64>>;

    /// `None` on the leader, whose writers must not wait for the log reader.
    fn system(&self) -> Option<&dyn System>;

    /// Whether the transaction has turned triggers off.
    fn skips_triggers(&self) -> bool {
        false
    }
}

/// The relations and functions that are not of hosted tables, such as those of `cdc` and `sys`.
/// Each checks `rights` as it is handed out.
pub trait System {
    /// The relation of this name, if there is one. `host` binds the views whose columns it lists.
    fn relation(&self, name: &Name, rights: &Rights, host: &dyn Host) -> Result<Option<Relation>>;

    /// A table as it was, or with all the versions of its rows.
    fn past(&self, table: &Table, when: When, rights: &Rights) -> Result<Relation>;
    /// The function of this name, if there is one.
    fn function(&self, name: &Name, rights: &Rights) -> Result<Option<Function>>;

    /// Reads one of its relations.
    fn scan(&self, scan: &Scan<'_>, tick: Tick<'_>, sink: &mut Sink<'_>) -> Result<Flow>;

    /// Calls one of its functions.
    fn call(&self, function: &Handle, arguments: &[Datum]) -> Result<Datum>;
}

/// The leader as a driver. Every other writer waits while it evaluates, so its work is bounded.
pub struct Budget {
    steps: Cell<u64>,
    defers: bool,
    random: RefCell<fastrand::Rng>,
}

impl Budget {
    /// For a SQL statement at first: about a millisecond.
    const SHORT: u64 = 20_000;
    /// For a statement that has kept losing to other writers.
    const INSISTING: u64 = 1_000_000;
    /// For a write of the API, which has nowhere else to run: some seconds.
    const LONG: u64 = 50_000_000;

    pub fn new(command: &Command, random: fastrand::Rng) -> Budget {
        let steps = match command {
            Command::Statement(statement) if statement.insists => Budget::INSISTING,
            Command::Statement(_) => Budget::SHORT,
            _ => Budget::LONG,
        };
        Budget { steps: steps.into(), defers: steps < Budget::LONG, random: random.into() }
    }
}

impl Driver for Budget {
    fn tick(&self) -> Result<()> {
        if self.steps.replace(self.steps.get().saturating_sub(1)) > 0 {
            return Ok(());
        }
        let message = "the write, with its triggers and cascades, takes over 50 million steps; write \
                       fewer rows at a time, or add the indexes that its triggers need";
        let error = Error::limit(Budget::LONG, message);
        Err(if self.defers { deferred(error) } else { error }.into())
    }

    fn random(&self) -> u128 {
        self.random.borrow_mut().u128(..)
    }

    fn reserve(&self, _: Reserve) -> Result<Option<i64>> {
        Ok(None)
    }

    fn system(&self) -> Option<&dyn System> {
        None
    }
}
