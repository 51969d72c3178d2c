//! Exactly once, whatever happens to the writer. One transaction writes several tables, and each snapshot of
//! each table must be as of the LSN that it names. A log must have each change once.

use std::cell::{Cell, RefCell};

use super::*;

pub const TABLES: [&str; 3] = ["a", "b", "heap"];

/// Writes numbered commits. After the commit N, each table has the rows from N-4 to N, and the row 0 has N.
#[derive(Default)]
pub struct Writer {
    lsns: RefCell<Vec<String>>,
}

impl Writer {
    pub async fn new(lake: &Lake<'_>) -> Writer {
        for name in TABLES {
            let key = if name == "heap" { "" } else { "PRIMARY KEY" };
            lake.ours.run(&format!("CREATE TABLE {name} (id bigint {key}, v bigint); INSERT INTO {name} VALUES (0, 0)")).await;
        }
        Writer::default()
    }

    pub async fn write(&self, client: &Client) {
        let n = self.lsns.borrow().len() as i64 + 1;
        let one = |all: Transaction, name: &str| {
            let identity = |id: i64, v: i64| if name == "heap" { row![id, v] } else { row![id] };
            let all =
                all.insert(name, [row![n, n]]).update(name, ["v"], [(identity(0, n - 1), row![n])]);
            if n > 5 { all.delete(name, [identity(n - 5, n - 5)]) } else { all }
        };
        let lsn = commit(client, TABLES.into_iter().fold(tx(), one)).await;
        self.lsns.borrow_mut().push(lsn.to_string());
    }

    pub async fn during(&self, client: &Client, trouble: impl Future<Output = ()>) {
        let is_over = Cell::new(false);
        let write = async {
            while !is_over.get() {
                self.write(client).await;
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        };
        tokio::join!(write, trouble.map(|()| is_over.set(true)));
    }

    /// Checks a table's snapshots by their counts, and a sample by their rows if there is a reader.
    pub async fn check(&self, lake: &Lake<'_>, table: &str, is_log: bool) {
        let (snapshots, lsns) = (lake.snapshots(table).await, self.lsns.borrow().clone());
        for (number, snapshot) in snapshots.iter().enumerate() {
            let (summary, id) = (&snapshot["summary"], &snapshot["snapshot-id"]);
            let n = lsns
                .iter()
                .filter(|lsn| Some(lsn.as_str()) <= summary["sillage.lsn"].as_str())
                .count() as i64;
            let total = |name: &str| summary[name].as_str().unwrap().parse::<i64>().unwrap();
            let rows = if is_log { 1 + 2 * n + (n - 5).max(0) } else { 1 + n.min(5) };
            assert_eq!(
                total("total-records") - total("total-position-deletes"),
                rows,
                "{table}: {snapshot}"
            );
            // A load would hide a lost or a doubled change.
            assert!(
                number == 0
                    || !is_log
                    || ["append", "replace"].contains(&summary["operation"].as_str().unwrap())
            );
            if let Some(outside) =
                lake.outside.filter(|_| !is_log && number % snapshots.len().div_ceil(8) == 0)
            {
                let call = json!({"reader": "pyiceberg", "table": lake.place(table), "columns": ["id", "v"], "snapshot": id});
                let mut expected = Vec::from_iter(
                    ((n - 4).max(1)..=n).map(|id| format!("{id},{id}")).chain([format!("0,{n}")]),
                );
                expected.sort();
                assert_eq!(
                    lines(outside.call("read", call).await),
                    expected,
                    "{table}: {snapshot}"
                );
            }
        }
    }
}

/// Adds a second sync, which is a log, to a lake's database.
pub async fn add_log<'a>(cluster: &Cluster, lake: &Lake<'a>) -> Lake<'a> {
    let mut log = Lake::in_folder(cluster, &lake.name, lake.outside).await;
    (log.sync.name, log.sync.url, log.folder) =
        (format!("{}_log", lake.name), lake.url.clone(), lake.folder.clone());
    log.add(SyncSettings { log: true, commit_every: millis(0), ..log.all() }).await;
    log
}

pub async fn assert_exactly_once(cluster: &Cluster, writer: &Writer, lakes: [&Lake<'_>; 2]) {
    writer.write(&lakes[0].client).await;
    for (lake, is_log) in lakes.into_iter().zip([false, true]) {
        assert!(lake.assert_verifies().await >= 6);
        for table in TABLES {
            writer.check(lake, table, is_log).await;
            if lake.outside.is_some() {
                lake.until_unused(table, 0).await;
            }
        }
    }
    assert!(cluster.nodes.iter().all(|node| !node.log().contains("loaded again")));
}

async fn kill_often(outside: Option<&Outside>) {
    let mut cluster = Cluster::start(BINARY, 1).await;
    let lake = Lake::in_folder(&cluster, "shop", outside).await;
    let writer = Writer::new(&lake).await;
    lake.add(SyncSettings { commit_every: millis(0), ..lake.all() }).await;
    let (log, mut random) = (add_log(&cluster, &lake).await, fastrand::Rng::with_seed(1));
    let kills = async {
        for _ in 0..crate::source::generated::seeds::setting("SILLAGE_TEST_KILLS", 8) {
            // The tables of one transaction are being committed.
            let (watched, table) =
                (if random.bool() { &lake } else { &log }, TABLES[random.usize(..3)]);
            let hint = watched.folder_of(table).unwrap().join("metadata/version-hint.text");
            for _ in 0..2 {
                let seen = std::fs::read(&hint).unwrap();
                within("a commit", async {
                    while std::fs::read(&hint).unwrap() == seen {
                        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
                    }
                })
                .await;
            }
            cluster[0].kill();
            cluster[0].start().await;
        }
    };
    writer.during(&lake.client, kills).await;
    assert_exactly_once(&cluster, &writer, [&lake, &log]).await;
}

#[tokio::test]
async fn kills_between_the_commits_of_tables_lose_and_double_nothing() {
    kill_often(None).await;
}

#[tokio::test]
#[ignore = "needs pyiceberg, DuckDB and SeaweedFS"]
async fn after_kills_each_snapshot_reads_as_of_its_lsn_and_no_file_is_left() {
    kill_often(Some(&Outside::start().await)).await;
}

#[tokio::test]
async fn a_table_that_is_restored_or_lost_is_loaded_again_and_a_copied_one_is_refused() {
    let cluster = Cluster::start(BINARY, 1).await;
    let lake = Lake::in_folder(&cluster, "shop", None).await;
    let writer = Writer::new(&lake).await;
    lake.add(lake.all()).await;
    let (folder, saved) = (lake.folder_of("a").unwrap(), cluster.folder().join("saved"));
    let copy = |from, to| {
        assert!(
            std::process::Command::new("cp").arg("-r").args([from, to]).status().unwrap().success()
        )
    };
    copy(&folder, &saved);
    writer.write(&lake.client).await;
    lake.assert_verifies().await;
    lake.control(JobAction::Pause).await;
    std::fs::remove_dir_all(&folder).unwrap();
    copy(&saved, &folder);
    lake.control(JobAction::Resume).await;
    assert_eq!(lake.assert_verifies().await, 6);

    std::fs::remove_dir_all(&folder).unwrap();
    assert_says(&lake.failure(JobState::Stopped).await, &["no longer has shop.a", "sync recopy"]);
    lake.control(JobAction::Recopy).await;
    assert_eq!(lake.assert_verifies().await, 6);

    let moved = cluster.folder().join("moved");
    copy(lake.folder.as_ref().unwrap(), &moved);
    let connection =
        Some(Connection { url: format!("iceberg://{}", moved.display()), password: None });
    let job = Job { name: "other".into(), connection, ..lake.job(lake.all()) };
    assert_says(&findings(&lake.client.check_job(job).await.unwrap().problems), &["was made in"]);
}
