//! What one key's past costs, as the history grows. Two nodes hold the same table, and differ only in how many
//! changes lie before the moment that is asked for.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use sillage_client::{
    Lsn, Session, Transaction, row,
    v1::{Column, TypeKind},
};
use sillage_harness::Cluster;

use crate::{load, report::Figure};

const QUERIES: u64 = 200;

/// A node whose table has had all its keys written over and over.
pub struct History {
    _cluster: Cluster,
    session: Session,
    keys: u64,
    passes: u64,
    /// The commits that a hundredth of a pass, and a whole one, have followed.
    moments: [Lsn; 2],
}

impl History {
    pub async fn write(changes: u64, keys: u64) -> Result<History> {
        let cluster = Cluster::start(env!("CARGO_BIN_EXE_sillage-tested"), 1).await;
        let (client, passes) = (cluster.client(), changes / keys);
        let columns = ["id", "pass"].map(|name| Column::new(name, TypeKind::Int64));
        client
            .write(
                Transaction::new()
                    .create_table("t", columns, ["id"])
                    .enable_database_capture()
                    .enable_capture("t"),
            )
            .await?;
        let write = async |run: std::ops::Range<u64>, pass: u64| {
            let rows = run.map(|key| row![key as i64, pass as i64]);
            client.write(Transaction::new().upsert("t", rows)).await.map(|commit| commit.lsn)
        };
        let mut moments = [Lsn::ZERO; 2];
        for pass in 0..passes {
            moments[1] = moments[0];
            let commits =
                stream::iter(load::runs(keys, keys / 100)).map(|run| write(run, pass)).buffered(4);
            moments[0] = commits.try_fold(Lsn::ZERO, async |last, lsn| Ok(last.max(lsn))).await?;
        }
        write(0..keys / 100, passes).await?;
        client.bounds(["dbo_t"]).await?;
        Ok(History { session: client.session().await?, _cluster: cluster, keys, passes, moments })
    }

    /// The mean time of a query for one key, which has changed since, at each of the moments.
    pub async fn time(&mut self) -> Result<Vec<Figure>> {
        let mut figures = Vec::new();
        for (back, (lsn, since)) in
            (1..).zip(self.moments.into_iter().zip([self.keys / 100, self.keys + self.keys / 100]))
        {
            let start = Instant::now();
            for key in (0..QUERIES).map(|query| query * 7 % (self.keys / 100)) {
                let found = self
                    .session
                    .sql(format!("SELECT pass FROM t FOR SYSTEM_TIME AS OF {lsn} WHERE id = {key}"))
                    .await?;
                ensure!(
                    found[0].rows == [row![(self.passes - back) as i64]],
                    "key {key} was {:?} at {lsn}",
                    found[0].rows
                );
            }
            figures.push(Figure::millis(
                &format!("{since} changes ago"),
                start.elapsed() / QUERIES as u32,
            ));
        }
        Ok(figures)
    }
}
