//! The simulated clients. Each client repeats its round while faults are injected, and then runs
//! one more round. So a run that ends has shown that every kind of client makes progress.

pub mod changes;
mod past;
pub mod policies;
mod reads;
pub mod requests;
pub mod schema;
pub mod source;
pub mod sql;
mod tables;
mod transactions;

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use fastrand::Rng;
pub use reads::Side;
pub use requests::write;
use sillage_log::time::Micros;
use sillage_proto::v1::PageLimits;

use crate::{
    env::{MILLI, SECOND},
    model::{Instance, PASSING_INSTANCE},
    sim::Sim,
    verdict::Verdict,
};

/// The names of the clients that have not finished.
#[derive(Clone, Default)]
pub struct Clients(Rc<RefCell<BTreeSet<String>>>);

impl Clients {
    pub fn busy(&self) -> Vec<String> {
        self.0.borrow().iter().cloned().collect()
    }

    /// Adds a client that rests up to `rest` between rounds.
    pub fn add(
        &self,
        sim: &Sim,
        name: &str,
        rest: Micros,
        mut round: impl AsyncFnMut(&Sim, &mut Rng) -> Verdict + 'static,
    ) {
        let (clients, name) = (self.clone(), format!("{name} {}", self.0.borrow().len()));
        self.0.borrow_mut().insert(name.clone());
        sim.spawn(async move |sim| {
            let (mut random, mut stormy) = (sim.random(), true);
            while stormy {
                sim.sleep(random.i64(1..rest)).await;
                stormy = sim.is_stormy();
                round(&sim, &mut random).await?;
            }
            clients.0.borrow_mut().remove(&name);
            Ok(())
        });
    }
}

/// Creates the workload's tables and instances in one commit, so that all instances have one start.
pub async fn create_tables(sim: &Sim, with_sql: bool) -> Verdict {
    let mut definitions = schema::create_all();
    if with_sql {
        source::create(sim).await?;
        definitions.extend(sql::create_all(&mut sim.random()));
    }
    sim.retry(&sim.request(write(definitions))).await?.into_result()?;
    Ok(())
}

/// Creates the tables and the consumers, before any fault, and starts every client. With
/// `with_sql`, SQL clients and a source replace most clients of the table API.
pub async fn start(sim: &Sim, clients: &Clients, with_sql: bool) -> Verdict {
    create_tables(sim, with_sql).await?;
    let mut random = sim.random();
    let consumers = [("all", false), ("net", true), ("stalled", false)]
        .map(|(name, net)| (name, changes::follower(sim, net, &mut random)));
    for (name, ask) in &consumers {
        changes::create_consumer(sim, name, ask).await?;
    }
    for (name, ask) in [&consumers[0], &consumers[0], &consumers[1]].map(Clone::clone) {
        let round = async move |sim: &Sim, random: &mut Rng| {
            changes::consume(sim, name, ask.clone(), random).await
        };
        clients.add(sim, "consumer", 4 * SECOND, round);
    }
    for net in [false, true] {
        let mut ask = changes::follower(sim, net, &mut random);
        let round = async move |sim: &Sim, random: &mut Rng| {
            changes::read_on(sim, &mut ask, random).await.map(drop)
        };
        clients.add(sim, "follower", (100 * MILLI) << random.u32(1..6), round);
    }
    for _ in 0..if with_sql { 1 } else { 3 } {
        clients.add(sim, "writer", 700 * MILLI, tables::write_once);
        clients.add(sim, "getter", 400 * MILLI, tables::get);
    }
    for _ in 0..if with_sql { 2 } else { 0 } {
        let mut caller = None;
        let visit =
            async move |sim: &Sim, random: &mut Rng| sql::visit(sim, &mut caller, random).await;
        clients.add(sim, "user", 500 * MILLI, visit);
        clients.add(sim, "administrator", 500 * MILLI, sql::work);
        clients.add(sim, "definer", 1500 * MILLI, sql::define);
        clients.add(sim, "source", 3 * SECOND, source::follow);
    }
    clients.add(sim, "scanner", 2 * SECOND, tables::scan);
    clients.add(sim, "copier", 3 * SECOND, tables::copy);
    clients.add(sim, "historian", 2 * SECOND, past::recall);
    clients.add(sim, "rereader", 2 * SECOND, changes::reread);
    clients.add(sim, "time mapper", 3 * SECOND, changes::map_times);
    clients.add(sim, "comparer", 8 * SECOND, policies::compare_replicas);
    if random.u32(..3) > 0 {
        policies::change_retention(sim, &mut random).await?;
        clients.add(sim, "retention setter", 10 * SECOND, policies::change_retention);
        clients.add(sim, "janitor", SECOND, policies::clean_up_what_is_due);
    }
    if random.bool() {
        clients.add(sim, "cleaner", 4 * SECOND, policies::clean_up_on_demand);
    }
    if random.u32(..3) == 0 {
        clients.add(sim, "job setter", 6 * SECOND, policies::pause_capture_job);
    }
    Ok(())
}

fn limits(random: &mut Rng) -> PageLimits {
    let max_rows = (random.u32(..3) > 0).then(|| random.u32(1..20));
    PageLimits { max_rows, max_bytes: (random.u32(..3) == 0).then(|| random.u32(1..2000)) }
}

/// A random, non-empty choice among the instances that are never disabled.
fn some_instances(sim: &Sim, need_keys: bool, random: &mut Rng) -> Vec<Rc<Instance>> {
    let mut instances = sim.latest().instances.clone();
    instances.retain(|one| *one.name != *PASSING_INSTANCE && !(need_keys && one.key.is_empty()));
    random.shuffle(&mut instances);
    instances.truncate(random.usize(1..=instances.len()));
    instances
}
