//! The single-threaded executor that a whole run takes place on.
//!
//! Clients and faults are async tasks. A task waits only by sleeping in simulated time, which
//! schedules an event to wake it, so there are no wakers and the order of tasks is deterministic.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use fastrand::Rng;
use sillage_log::time::Micros;

use crate::{
    cluster::Cluster,
    env::{MILLI, MINUTE, Report},
    event::Event,
    model::Database,
    paths::Path,
    verdict::{Checker, Verdict},
};

/// No run takes this long unless something waits for ever.
const END_OF_TIME: Micros = 30 * MINUTE;

type Task = Pin<Box<dyn Future<Output = Verdict>>>;

/// A task's handle on the run.
#[derive(Clone)]
pub struct Sim(Rc<Shared>);

struct Shared {
    cluster: RefCell<Cluster>,
    /// A task is taken out while it runs, and for good when it ends.
    tasks: RefCell<Vec<Option<Task>>>,
    /// The number of the task that is being polled. The main task is 0.
    current: Cell<usize>,
    /// Set once the main task has ended or a promise is broken.
    ending: RefCell<Option<Verdict>>,
}

impl Sim {
    /// Runs until `main` ends or a promise is broken. A panic counts as a violation.
    pub fn run(cluster: Cluster, main: impl AsyncFnOnce(Sim) -> Verdict + 'static) -> Report {
        let (tasks, current, ending) = Default::default();
        let sim = Sim(Rc::new(Shared { cluster: RefCell::new(cluster), tasks, current, ending }));
        sim.spawn(main);
        let drive = || {
            sim.meanwhile(END_OF_TIME);
            sim.0.ending.take().unwrap_or_else(|| Checker::Progress.fails("the run never ends"))
        };
        let verdict = catch_unwind(AssertUnwindSafe(drive)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            Checker::Running.fails(format!("a panic: {text}"))
        });
        sim.0.tasks.take();
        sim.with(|cluster| cluster.env.report(verdict.err()))
    }

    /// Runs all other events for `span`. This is for a task that is inside a synchronous call, and
    /// so cannot sleep.
    pub fn meanwhile(&self, span: Micros) {
        let (caller, end) = (self.0.current.get(), self.now() + span);
        while self.0.ending.borrow().is_none()
            && let Some(event) = self.with(|cluster| cluster.env.next_event(end))
        {
            let ending = match event {
                Event::Wake(task) => {
                    self.poll(task).filter(|verdict| task == 0 || verdict.is_err())
                }
                event => self.with(|cluster| cluster.handle(event)).err().map(Err),
            };
            self.0.ending.replace_with(|earlier| earlier.take().or(ending));
        }
        self.0.current.set(caller);
    }

    fn poll(&self, number: usize) -> Option<Verdict> {
        let mut task = self.0.tasks.borrow_mut()[number].take()?;
        self.0.current.set(number);
        if let Poll::Ready(verdict) = task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return Some(verdict);
        }
        self.0.tasks.borrow_mut()[number] = Some(task);
        None
    }

    pub fn spawn(&self, task: impl AsyncFnOnce(Sim) -> Verdict + 'static) {
        let mut tasks = self.0.tasks.borrow_mut();
        self.with(|Cluster { env, .. }| env.schedule(env.now, Event::Wake(tasks.len())));
        tasks.push(Some(Box::pin(task(self.clone()))));
    }

    /// Gives `work` the cluster. No simulated time passes meanwhile.
    pub fn with<T>(&self, work: impl FnOnce(&mut Cluster) -> T) -> T {
        work(&mut self.0.cluster.borrow_mut())
    }

    pub fn now(&self) -> Micros {
        self.with(|cluster| cluster.env.now)
    }

    /// Forks a random generator for one task.
    pub fn random(&self) -> Rng {
        self.with(|cluster| cluster.env.random.fork())
    }

    pub fn reach(&self, path: Path) {
        self.with(|cluster| cluster.env.reach(path));
    }

    pub fn reach_if(&self, reached: bool, path: Path) {
        self.with(|cluster| cluster.env.reach_if(reached, path));
    }

    /// Whether faults are still being injected.
    pub fn is_stormy(&self) -> bool {
        self.with(|cluster| cluster.stormy)
    }

    /// True one time in `n` during a storm, and never after it.
    pub fn in_storm_one_in(&self, n: u32) -> bool {
        self.with(|cluster| cluster.stormy && cluster.env.one_in(n))
    }

    /// The model's database after the last commit.
    pub fn latest(&self) -> Rc<Database> {
        self.with(|cluster| cluster.ledger.latest())
    }

    pub async fn sleep(&self, span: Micros) {
        self.with(|Cluster { env, .. }| {
            env.schedule(env.now + span, Event::Wake(self.0.current.get()));
        });
        // The first poll suspends the task, and the next comes from the event.
        let mut next = Poll::Pending;
        poll_fn(|_| std::mem::replace(&mut next, Poll::Ready(()))).await;
    }

    /// Polls `look`, less and less often, until it finds something or `patience` runs out.
    pub async fn until<T>(
        &self,
        patience: Micros,
        mut look: impl FnMut(&mut Cluster) -> Option<T>,
    ) -> Option<T> {
        let began = self.now();
        loop {
            let (found, waited) = (self.with(&mut look), self.now() - began);
            if found.is_some() || waited >= patience {
                return found;
            }
            self.sleep((MILLI + waited / 3).min(100 * MILLI)).await;
        }
    }
}
