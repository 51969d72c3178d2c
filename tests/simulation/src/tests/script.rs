//! What scripted runs share. Every checker stays on while a script runs.

use std::rc::Rc;

use sillage_core::{Command, Outcome};
use sillage_proto::{
    row,
    v1::{Insert, Row, operation::Kind},
};

use crate::{
    all_nodes_catch_up,
    check::Verdict,
    cluster::Cluster,
    model::Instance,
    sim::{MINUTE, Sim},
    workload::{create_all, operation, write},
};

/// Runs `script` for a few seeds, on three nodes that have the workload's tables.
pub fn play(script: impl AsyncFn(&Sim) -> Verdict + Copy + 'static) {
    for seed in 0..4 {
        let report = Sim::run(Cluster::new(seed, 3), async move |sim| {
            sim.commit(write(create_all())).await?;
            all_nodes_catch_up(&sim).await?;
            script(&sim).await?;
            sim.with(|cluster| cluster.network.cut.clear());
            all_nodes_catch_up(&sim).await
        });
        if let Some(violation) = report.violation {
            panic!("{}\nseed {seed} breaks {violation}", report.story.join("\n"));
        }
    }
}

pub fn insert(table: &str, row: Row) -> Command {
    let insert = Insert { table: table.into(), columns: Vec::new(), rows: vec![row] };
    write(vec![operation(Kind::Insert(insert))])
}

/// Its table has no key, so each time that it takes effect it adds a row.
pub fn event() -> Command {
    insert("events", row!["a", 1])
}

impl Sim {
    pub async fn commit(&self, command: Command) -> Verdict<Outcome> {
        Ok(self.retry(&self.request(command)).await?.into_result()?)
    }

    pub async fn leader(&self) -> usize {
        self.until(MINUTE, |cluster| cluster.leader()).await.expect("a leader is elected")
    }

    pub fn instance(&self, name: &str) -> Vec<Rc<Instance>> {
        self.with(|cluster| cluster.ledger.latest().instance(name).cloned().into_iter().collect())
    }
}

/// The two nodes beside `n`.
pub fn others(n: usize) -> [usize; 2] {
    [(n + 1) % 3, (n + 2) % 3]
}
