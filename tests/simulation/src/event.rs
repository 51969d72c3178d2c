//! The events that the simulation schedules.

use std::{cell::RefCell, rc::Rc};

use sillage_core::{Outcome, Request, replication::Message};

/// A one-shot mailbox, in which a node leaves an answer for the task that polls it.
pub type Slot<T> = Rc<RefCell<Option<T>>>;

/// Something that happens at a simulated time. Nodes are named by their place in the cluster.
pub enum Event {
    /// Resumes the task with this number.
    Wake(usize),
    /// Starts a node's process.
    Start(usize),
    /// Runs one step of one thread of a node.
    Step(usize, Thread),
    /// Hands a Raft message to a node.
    Deliver { from: usize, to: usize, message: Message },
    /// Puts a request in the queue of a node's machine.
    Submit { to: usize, request: Box<Request>, caller: Slot<Outcome> },
}

/// The threads of a node, each of which is stepped on its own.
#[derive(Clone, Copy, Debug)]
pub enum Thread {
    Replica,
    Machine,
    Reader,
}

impl Thread {
    pub const ALL: [Thread; 3] = [Thread::Replica, Thread::Machine, Thread::Reader];
}
