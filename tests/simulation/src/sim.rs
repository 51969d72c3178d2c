//! The one thread that everything runs on.
//!
//! Time moves only from one event to the next, and ties go to the event that was planned first.
//! Clients and faults are tasks, which wait only by sleeping. So a seed decides the whole run.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::poll_fn,
    hash::{DefaultHasher, Hash, Hasher},
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use fastrand::Rng;
use sillage_log::time::Micros;

use crate::{
    Report,
    check::{Checker, Verdict},
    cluster::{Cluster, Event},
    paths::Path,
};

pub const MILLI: Micros = 1000;
pub const SECOND: Micros = 1000 * MILLI;
pub const MINUTE: Micros = 60 * SECOND;
/// The true time at the start of a run.
const EPOCH: Micros = 1_767_225_600 * SECOND;
/// No run takes this long unless something waits for ever.
const END_OF_TIME: Micros = 30 * MINUTE;

/// Time, chance, and the record of a run.
pub struct Env {
    pub now: Micros,
    pub random: Rng,
    agenda: BTreeMap<(Micros, u64), Event>,
    planned: u64,
    digest: DefaultHasher,
    reached: BTreeMap<Path, u64>,
    story: Vec<String>,
}

impl Env {
    pub fn new(seed: u64) -> Env {
        let (now, agenda, planned, digest, reached, story) = Default::default();
        Env { now, random: Rng::with_seed(seed), agenda, planned, digest, reached, story }
    }

    /// The time by a clock that is right.
    pub fn wall(&self) -> Micros {
        EPOCH + self.now
    }

    pub fn plan(&mut self, at: Micros, event: Event) {
        self.planned += 1;
        self.agenda.insert((at, self.planned), event);
    }

    fn next_event(&mut self, end: Micros) -> Option<Event> {
        let next = self.agenda.first_entry().filter(|next| next.key().0 <= end)?;
        let ((at, number), event) = next.remove_entry();
        self.now = at;
        self.witness(number);
        Some(event)
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.random.u32(..n) == 0
    }

    pub fn reach(&mut self, path: Path) {
        *self.reached.entry(path).or_default() += 1;
    }

    pub fn reach_if(&mut self, reached: bool, path: Path) {
        if reached {
            self.reach(path);
        }
    }

    #[cfg(test)]
    pub fn has_reached(&self, path: Path) -> bool {
        self.reached.contains_key(&path)
    }

    /// Adds to the digest that a replay must match.
    pub fn witness(&mut self, what: impl Hash) {
        (self.now, what).hash(&mut self.digest);
    }

    /// Adds a line to the story that a failed run tells.
    pub fn tell(&mut self, what: String) {
        self.story.push(format!("{:8.3} {what}", self.now as f64 / SECOND as f64));
    }
}

type Task = Pin<Box<dyn Future<Output = Verdict>>>;

/// A task's handle on the run.
#[derive(Clone)]
pub struct Sim(Rc<Shared>);

struct Shared {
    cluster: RefCell<Cluster>,
    /// A task is taken out while it runs, and for good when it ends.
    tasks: RefCell<Vec<Option<Task>>>,
    current: Cell<usize>,
    ending: RefCell<Option<Verdict>>,
}

impl Sim {
    /// Runs until `main` ends or a checker objects.
    pub fn run(cluster: Cluster, main: impl AsyncFnOnce(Sim) -> Verdict + 'static) -> Report {
        let (tasks, current, ending) = Default::default();
        let sim = Sim(Rc::new(Shared { cluster: RefCell::new(cluster), tasks, current, ending }));
        sim.spawn(main);
        let drive = || {
            sim.meanwhile(END_OF_TIME);
            sim.0.ending.take().unwrap_or_else(|| Checker::RaftStatus.fails("the run never ends"))
        };
        let verdict = catch_unwind(AssertUnwindSafe(drive)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            Checker::Running.fails(format!("a panic: {text}"))
        });
        sim.0.tasks.take();
        sim.with(|Cluster { env, .. }| Report {
            violation: verdict.err(),
            digest: env.digest.finish(),
            reached: std::mem::take(&mut env.reached),
            story: std::mem::take(&mut env.story),
        })
    }

    /// Lets all else run for `span`. It is for a task that is inside a call, and cannot sleep.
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
        self.with(|Cluster { env, .. }| env.plan(env.now, Event::Wake(tasks.len())));
        tasks.push(Some(Box::pin(task(self.clone()))));
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Cluster) -> T) -> T {
        work(&mut self.0.cluster.borrow_mut())
    }

    pub fn now(&self) -> Micros {
        self.with(|cluster| cluster.env.now)
    }

    /// A generator for one task.
    pub fn random(&self) -> Rng {
        self.with(|cluster| cluster.env.random.fork())
    }

    pub fn reach(&self, path: Path) {
        self.with(|cluster| cluster.env.reach(path));
    }

    pub async fn sleep(&self, span: Micros) {
        self.with(|Cluster { env, .. }| {
            env.plan(env.now + span, Event::Wake(self.0.current.get()));
        });
        let mut slept = false;
        poll_fn(
            |_| if std::mem::replace(&mut slept, true) { Poll::Ready(()) } else { Poll::Pending },
        )
        .await;
    }

    /// Looks, less and less often, until `look` finds something or `patience` runs out.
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
