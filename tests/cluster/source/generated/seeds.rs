//! Runs many seeds at once, and goes on after one fails. A worker is a thread with one PostgreSQL
//! server, in which each of its seeds gets a new database.

use std::{env, ops::Range, panic::AssertUnwindSafe, thread};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{runtime, time::sleep};

use super::{
    application::{Application, DATABASE},
    script::{self, Action, Step},
};
use crate::support::{Postgres, Release, within};

const SETTINGS: [&str; 3] = ["wal_level = logical", "shared_buffers = 16MB", "jit = off"];

/// What is tried while the application plays a script.
pub trait Trial: Sized {
    /// Whether the script's rests matter to it.
    const RESTS: bool = true;

    /// `last` is the worker's trial of its last seed.
    async fn start(seed: u64, last: Option<Self>) -> Self;

    /// Does its part of a step, after the application's main session and beside its writer.
    async fn act(&mut self, step: &Step, url: &str, application: &Application) -> Result<()>;

    async fn finish(&mut self, application: &Application) -> Result<()>;

    /// What helps to understand a failure.
    async fn evidence(&self, postgres: &Postgres) -> String;
}

pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

pub fn run<T: Trial>(release: Release) {
    let (first, count) = (setting("SILLAGE_TEST_FIRST_SEED", 0), setting("SILLAGE_TEST_SEEDS", 3));
    let (seeds, failed) = (Mutex::new(first..first + count), Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for _ in 0..setting("SILLAGE_TEST_WORKERS", 3).clamp(1, count) {
            scope.spawn(|| {
                let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
                runtime.block_on(work::<T>(release, &seeds, &failed));
            });
        }
    });
    let mut failed = failed.into_inner();
    failed.sort();
    let lines = failed.iter().map(|(seed, cause)| format!("\n  {seed}: {cause:.400}"));
    assert!(
        failed.is_empty(),
        "{} of {count} seeds failed; run one with SILLAGE_TEST_SEEDS=1 SILLAGE_TEST_FIRST_SEED=N{}",
        failed.len(),
        String::from_iter(lines)
    );
}

async fn work<T: Trial>(
    release: Release,
    seeds: &Mutex<Range<u64>>,
    failed: &Mutex<Vec<(u64, String)>>,
) {
    let (next, mut server, mut last) = (|| seeds.lock().next(), None, None);
    while let Some(seed) = next() {
        let mut postgres = match server.take() {
            Some(postgres) => postgres,
            None => Postgres::start_with(release, &SETTINGS).await,
        };
        let steps = script::generate(seed, release == Release::Newest);
        let (mut trial, mut done) = (T::start(seed, last.take()).await, 0);
        // The harness fails by panics.
        let play = AssertUnwindSafe(play(&mut trial, &mut postgres, &steps, &mut done));
        let outcome = play.catch_unwind().await.unwrap_or_else(|panic| {
            Err(anyhow!("a panic: {}", panic.downcast_ref::<String>().map_or("", String::as_str)))
        });
        let Err(error) = outcome else {
            (server, last) = (Some(postgres), Some(trial));
            continue;
        };
        let script = String::from_iter(steps.iter().take(done + 1).map(Step::to_string));
        let evidence = trial.evidence(&postgres).await;
        eprintln!(
            "=== seed {seed} ===\n{error:#}\n--- the script, up to there ---\n{script}{evidence}\n"
        );
        last = Some(trial);
        failed.lock().push((seed, format!("{error:#}").replace('\n', " ")));
    }
}

/// Counts the steps that are done. If it succeeds, it leaves the server as it found it.
async fn play<T: Trial>(
    trial: &mut T,
    postgres: &mut Postgres,
    steps: &[Step],
    done: &mut usize,
) -> Result<()> {
    // The default strategy would log every page, for a crash to replay.
    let create = format!("CREATE DATABASE {DATABASE} STRATEGY file_copy");
    postgres.connect().await.batch_execute(&create).await?;
    let (url, mut application) = (postgres.url_of(DATABASE), Application::connect(postgres).await);
    for step in steps {
        if let Action::CrashPostgres = step.action {
            postgres.restart().await;
            application = Application::connect(postgres).await;
        }
        let act = async {
            match &step.action {
                Action::Run { sql, probes } => application.run(sql, probes).await?,
                Action::Linger(sql) => application.linger(sql).await?,
                _ => {}
            }
            trial.act(step, &url, &application).await
        };
        within("a step", async { tokio::try_join!(act, application.write(&step.beside)) }).await?;
        if T::RESTS {
            sleep(step.rest).await;
        }
        *done += 1;
    }
    within("the end", trial.finish(&application)).await?;
    let remove = format!("DROP DATABASE {DATABASE} WITH (FORCE)");
    Ok(postgres.connect().await.batch_execute(&remove).await?)
}
