//! Helpers for scripted runs, each of which plays one scenario. Every checker stays on meanwhile.

use sillage_core::{Command, Outcome, Request};
use sillage_proto::{
    Lsn, row,
    v1::{Freshness, Insert, Row, operation::Kind},
};

use crate::{
    all_nodes_catch_up,
    check::{Page, PageRead},
    cluster::Cluster,
    env::MINUTE,
    sim::Sim,
    verdict::Verdict,
    workload::{create_tables, schema::operation, write},
};

/// Runs `script` for a few seeds, on three nodes that have the workload's tables.
pub fn play(script: impl AsyncFn(&Sim) -> Verdict + Copy + 'static) {
    play_on(false, script);
}

/// Like [`play`], with the tables and users of the SQL workload too.
pub fn play_with_sql(script: impl AsyncFn(&Sim) -> Verdict + Copy + 'static) {
    play_on(true, script);
}

fn play_on(with_sql: bool, script: impl AsyncFn(&Sim) -> Verdict + Copy + 'static) {
    for seed in 0..4 {
        let report = Sim::run(Cluster::new(seed, 3), async move |sim| {
            sim.spawn(crate::raft_snapshots::transfer);
            create_tables(&sim, with_sql).await?;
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

/// An insert into a table with no key, which adds a row each time that it takes effect.
pub fn event() -> Command {
    insert("events", row!["a", 1])
}

impl Sim {
    pub async fn commit(&self, command: Command) -> Verdict<Outcome> {
        Ok(self.retry(&self.request(command)).await?.into_result()?)
    }

    /// Sends a request to node `n` once, and waits for the answer.
    pub async fn call(&self, n: usize, request: &Request) -> Outcome {
        let reply = self.send(n, request);
        self.until(MINUTE, |_| reply.take()).await.expect("the leader answers")
    }

    pub async fn leader(&self) -> usize {
        self.until(MINUTE, |cluster| cluster.leader()).await.expect("a leader is elected")
    }

    pub async fn lsn_of(&self, command: Command) -> Verdict<Lsn> {
        Ok(self.commit(command).await?.commit.unwrap_or_default().lsn())
    }

    /// A read of all changes of one instance.
    pub fn ask_for(&self, name: &str) -> PageRead {
        let database = self.latest();
        let instance = database.instance(name).expect("the instance exists");
        PageRead::after(vec![instance.clone()], instance.start)
    }

    pub async fn kept_page(&self, ask: &PageRead) -> Verdict<Page> {
        Ok(self.page(ask, Freshness::Latest).await?.expect("the range has not expired"))
    }
}

/// The two nodes other than `n`.
pub fn others(n: usize) -> [usize; 2] {
    [(n + 1) % 3, (n + 2) % 3]
}
