//! The promises that a run checks, and the violation that ends a run when one is broken.

use std::fmt;

use sillage_storage::fault::Fault;

/// A promise of Sillage that the simulation checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checker {
    /// What was committed survives every crash.
    Durable,
    /// A request id takes effect once, and always gets the same answer.
    Once,
    /// Changes come in commit order.
    Ordered,
    /// A read gives every change in its range, and no other.
    Gapless,
    /// A page ends where a transaction ends, unless that alone overflows it.
    Whole,
    /// A closed range reads the same at any time on any node.
    Repeatable,
    /// A position lies after all that was delivered, and before all that was not.
    Resumable,
    /// The table at A, plus the net changes of (A, B], is the table at B.
    Net,
    /// A snapshot, plus the changes after it, is the table.
    Seamless,
    /// The table as of L is the snapshot that was taken at L.
    Faithful,
    /// Only its holder moves a consumer, and cleanup heeds its hold.
    Independent,
    /// Values arrive as they were written.
    Exact,
    /// Answers and reads are those of one order of commits, which agrees with real time.
    Linearizable,
    /// A transaction reads what it would read alone: at its snapshot, and at its commit.
    Serializable,
    /// A login and a privilege hold from the commit that gives them to the one that ends them.
    Authorized,
    /// A mirror gets each upstream transaction once and in order, from the newest run alone.
    Mirrored,
    /// Every node holds the same rows and changes at the same LSN.
    EqualReplicas,
    /// Commit times never decrease, and every node maps times and LSNs alike.
    Times,
    /// Once faults stop, all work ends within a deadline.
    Progress,
    /// No node panics, or stops on a disk that works.
    Running,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which promise was broken.
    pub checker: Checker,
    /// What was seen, and what was expected.
    pub detail: String,
}

pub type Verdict<T = ()> = Result<T, Violation>;

impl Checker {
    pub(crate) fn fails<T>(self, detail: impl Into<String>) -> Verdict<T> {
        Err(Violation { checker: self, detail: detail.into() })
    }

    pub(crate) fn requires(self, holds: bool, detail: impl FnOnce() -> String) -> Verdict {
        if holds { Ok(()) } else { self.fails(detail()) }
    }

    pub(crate) fn expects<T: PartialEq + fmt::Debug>(self, what: &str, got: T, due: T) -> Verdict {
        self.requires(got == due, || format!("{what} is {got:?}, and should be {due:?}"))
    }

    /// Compares two sequences, and reports only the first item that differs.
    pub(crate) fn expects_all<T: PartialEq + fmt::Debug>(
        self,
        what: &str,
        got: impl IntoIterator<Item = T>,
        due: impl IntoIterator<Item = T>,
    ) -> Verdict {
        let (mut got, mut due) = (got.into_iter(), due.into_iter());
        loop {
            match (got.next(), due.next()) {
                (None, None) => return Ok(()),
                (got, due) => self.expects(what, got, due)?,
            }
        }
    }
}

impl Violation {
    /// Whether this only reports a disk that was made to fail, which is no fault of the product.
    pub(crate) fn is_outage(&self) -> bool {
        self.detail.contains("the power is out")
    }

    /// Reports the violation under another promise, and keeps the first one's name in the detail.
    pub(crate) fn blaming(self, checker: Checker) -> Violation {
        Violation { checker, detail: format!("{:?}: {}", self.checker, self.detail) }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.checker, self.detail)
    }
}

impl From<sillage_storage::Error> for Violation {
    fn from(error: sillage_storage::Error) -> Violation {
        Violation { checker: Checker::Running, detail: error.to_string() }
    }
}

impl From<sillage_proto::Error> for Violation {
    fn from(error: sillage_proto::Error) -> Violation {
        let detail = format!("a sound call was refused: {error}");
        Violation { checker: Checker::Running, detail }
    }
}

impl From<Fault> for Violation {
    fn from(fault: Fault) -> Violation {
        match fault {
            Fault::Refused(error) => error.into(),
            Fault::Storage(error) => error.into(),
        }
    }
}
