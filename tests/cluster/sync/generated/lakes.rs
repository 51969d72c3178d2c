//! The source's script and the house, synced into a lake in a folder, a lake in a catalog, and a log. No sync
//! may stop. At each check pyiceberg and DuckDB must read every table as the source has it, and Spark at the last.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    house::House,
    reader::{self, Expected},
};
use crate::{
    lake::outside::{Outside, cells},
    source::generated::{
        application::Application,
        script::{Action, Dice, Step},
        seeds::{self, Trial},
        trial::WithSource,
    },
    support::*,
};

const SYNCS: [&str; 3] = ["folder", "catalog", "log"];

#[test]
#[ignore = "needs PostgreSQL, SeaweedFS, pyiceberg, DuckDB and Spark"]
fn lakes_keep_their_promises() {
    seeds::run::<WithLakes>(Release::OnPath);
}

struct WithLakes {
    source: WithSource,
    house: House,
    outside: Outside,
    seed: u64,
    last: Vec<Expected>,
}

impl WithLakes {
    /// The seeds of a worker share one catalog.
    fn namespace(&self, schema: &str) -> String {
        format!("{schema}_{}", self.seed)
    }

    async fn add(&self, name: &str) -> Result<()> {
        let url = match name {
            "catalog" => self.outside.signed_url(),
            _ => format!("iceberg://{}?", self.source.cluster.folder().join(name).display()),
        };
        let settings = SyncSettings {
            all: true,
            log: name == "log",
            on_destructive: if name == "log" { 0 } else { OnDestructive::Apply.into() },
            commit_every: Some(Default::default()),
            schemas: ["public", "house"].map(|own| (own.into(), self.namespace(own))).into(),
            ..Default::default()
        };
        let (client, connection) = (
            &self.source.client,
            Some(Connection { url: url + "&keep-snapshots=5s", password: None }),
        );
        let job = Job {
            database: client.database().into(),
            name: name.into(),
            connection,
            kind: Some(job::Kind::Sync(settings)),
        };
        let problems = client.add_job(job).await?.problems;
        ensure!(problems.is_empty(), "{name} was refused: {problems:?}");
        Ok(())
    }

    async fn verify(&self, name: &str) -> Result<()> {
        let client = &self.source.client;
        eventually("a lake to verify", async || {
            let mut jobs = client.list_jobs().await.ok()?.into_iter();
            let status =
                jobs.find(|own| own.job.as_ref().is_some_and(|job| job.name == name))?.status?;
            let blocked = status.tables.iter().find(|own| own.state() == TableState::Blocked);
            if status.state() == JobState::Stopped
                || blocked.is_some_and(|own| !own.cause.contains("healing"))
            {
                return Some(Err(anyhow::anyhow!(
                    "unattended: {name} needs a person: {} {blocked:?}",
                    status.last_error
                )));
            }
            let verified = client.verify_job(name, false).await.ok()?;
            let differs = verified.tables.into_iter().find(|own| own.differences > 0);
            Some(differs.map_or(Ok(()), |table| Err(anyhow::anyhow!("{name} differs: {table:?}"))))
        })
        .await
    }

    async fn read(&self, reader: &str) -> Result<()> {
        for table in &self.last {
            let (schema, columns) = (
                self.namespace(&table.schema),
                Vec::from_iter(table.columns.iter().map(|own| &own.name)),
            );
            let folder =
                self.source.cluster.folder().join("folder").join(&schema).join(&table.name);
            for place in [json!(folder), json!([schema, table.name])] {
                let rows = self
                    .outside
                    .try_call("read", json!({"reader": reader, "table": place, "columns": columns}))
                    .await?;
                let found = table.compare(&place.to_string(), cells(rows));
                ensure!(found.is_none(), "for {reader}, {}", found.unwrap_or_default());
            }
        }
        Ok(())
    }
}

impl Trial for WithLakes {
    async fn start(seed: u64, last: Option<Self>) -> WithLakes {
        let outside = match last {
            Some(last) => last.outside,
            None => Outside::start().await,
        };
        WithLakes {
            source: WithSource::start(seed, None).await,
            house: House::new(Dice::new(!seed)),
            outside,
            seed,
            last: Vec::new(),
        }
    }

    async fn act(&mut self, step: &Step, url: &str, application: &Application) -> Result<()> {
        let is_check = matches!(step.action, Action::Check(_));
        for sql in if is_check { Vec::new() } else { self.house.draw() } {
            application.run(&sql, &[]).await?;
        }
        self.source.act(step, url, application).await?;
        for name in SYNCS {
            match step.action {
                Action::AddSource => self.add(name).await?,
                Action::Check(_) => self.verify(name).await?,
                _ => {}
            }
        }
        if is_check {
            self.last = reader::expected(&self.source.client, &application.main).await?;
            self.read("pyiceberg").await.and(self.read("duckdb").await)?;
        }
        Ok(())
    }

    async fn finish(&mut self, application: &Application) -> Result<()> {
        self.read("spark").await?;
        for name in SYNCS {
            self.source
                .client
                .drop_job(name, false)
                .await
                .context("harmless: it cannot be dropped")?;
        }
        self.source.finish(application).await
    }

    async fn evidence(&self, postgres: &Postgres) -> String {
        let jobs = self.source.cluster.cli(["sync", "list"]).run().await.stdout;
        format!(
            "--- the house ---\n{}\n{jobs}{}",
            self.house.script.join(";\n"),
            self.source.evidence(postgres).await
        )
    }
}
