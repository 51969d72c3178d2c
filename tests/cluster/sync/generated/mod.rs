//! The whole way from a source to six targets at once, with nobody attending but for what a sync asks for.
//!
//! The [source's script](crate::source::generated) gives DDL of every kind, pauses and kills. Beside it the
//! [`house`] writes tables that each target had first, and an [`odd`] one. In each target a [`tenant`] has
//! things of its own, and makes trouble. Then each [`lane`] must have kept the promises, as a [`reader`] that
//! shares no code with the sync finds. The variables are those of the source's test.

mod house;
mod lakes;
mod lane;
mod odd;
mod reader;
mod tenant;

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};

use self::{house::House, lane::Lane};
use super::server::{Flavor, Server};
use crate::{
    source::generated::{
        application::Application,
        script::{Action, Dice, Step},
        seeds::{self, Trial},
        trial::WithSource,
    },
    support::{Brand, Postgres, Release},
};

#[test]
#[ignore = "needs PostgreSQL, MySQL and MariaDB"]
fn syncs_keep_their_promises() {
    seeds::run::<WithSyncs>(Release::OnPath);
}

struct WithSyncs {
    source: WithSource,
    house: House,
    lanes: Vec<Lane>,
    is_down: bool,
}

async fn servers() -> Vec<(&'static str, Server)> {
    vec![
        ("postgres", Server::postgres(Release::OnPath).await),
        ("newest_postgres", Server::postgres(Release::Newest).await),
        ("mariadb", Server::mysql(Brand::MariaDb).await),
        ("mysql_8", Server::mysql(Brand::Mysql(8)).await),
        ("mysql_9", Server::mysql(Brand::Mysql(9)).await),
        ("sqlite", Server::None),
    ]
}

impl Trial for WithSyncs {
    async fn start(seed: u64, last: Option<Self>) -> WithSyncs {
        let servers = match last {
            Some(last) => last.lanes.into_iter().map(|lane| (lane.name, lane.server)).collect(),
            None => servers().await,
        };
        let (source, mut lanes) = (WithSource::start(seed, None).await, Vec::new());
        for (number, (name, server)) in (1..).zip(servers) {
            let mut dice = Dice::new(seed + (number << 32));
            let flavor = match server {
                Server::Postgres(_) if dice.one_in(2) => Flavor::Postgres,
                Server::Postgres(_) => Flavor::PlainPostgres,
                Server::Mysql(_) => Flavor::Mysql,
                _ => Flavor::Sqlite,
            };
            lanes.push(Lane::new(name, (flavor, server), &source, dice).await);
        }
        WithSyncs { source, house: House::new(Dice::new(!seed)), lanes, is_down: false }
    }

    async fn act(&mut self, step: &Step, url: &str, application: &Application) -> Result<()> {
        let is_check = matches!(step.action, Action::Check(_));
        for sql in if is_check { Vec::new() } else { self.house.draw() } {
            application.run(&sql, &[]).await?;
        }
        self.source.act(step, url, application).await?;
        match step.action {
            Action::KillNode => self.is_down = true,
            Action::StartNode => self.is_down = false,
            _ => {}
        }
        let expected = match is_check {
            true => reader::expected(&self.source.client, &application.main).await?,
            false => Vec::new(),
        };
        let act = async |lane: &mut Lane| {
            let acted = match step.action {
                Action::AddSource => lane.add().await,
                Action::Check(_) => lane.check(&expected).await,
                _ => lane.draw(self.is_down).await,
            };
            acted.with_context(|| format!("in {}", lane.name))
        };
        try_join_all(self.lanes.iter_mut().map(act)).await.map(drop)
    }

    async fn finish(&mut self, application: &Application) -> Result<()> {
        for lane in &mut self.lanes {
            lane.finish().await.with_context(|| format!("in {}", lane.name))?;
        }
        self.source.finish(application).await
    }

    async fn evidence(&self, postgres: &Postgres) -> String {
        let lanes = join_all(self.lanes.iter().map(Lane::evidence)).await.concat();
        let (house, source) = (self.house.script.join(";\n"), self.source.evidence(postgres).await);
        format!("--- the house ---\n{house}\n{lanes}{source}")
    }
}
